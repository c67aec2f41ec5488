"""The reader for a CPU: one unit packs the stage line by line, in SIMD vectors."""

from typing import Any

from attrs import frozen

from cubepy import (
    Array,
    Barrier,
    DeviceProperties,
    InvalidConfigError,
    Vector,
    ceil_div,
    clamp,
    cube,
    rolled,
)
from cubepy_matmul.components.global_.read.patch import Patch
from cubepy_matmul.components.global_.read.protocol import Cursor, Route, Source, Transfer, Window
from cubepy_matmul.components.global_.read.transposition import transposed
from cubepy_matmul.components.operand import Operand, OperandView
from cubepy import Comptime
from cubepy_std import StridedStageMemory


@frozen
class Packer:
    """One unit walks the operand in the order in which it lies, and prefetches as it goes.

    It takes any operand: it converts, scales, gathers rows, and transposes in registers. If the
    stage skips the tiles outside the problem, as `CacheBlocked` does, so does the packer.
    """

    def check_available(self, device: DeviceProperties) -> None:
        """Every device can run it."""

    def bind(self, operand: Operand, route: Route) -> Source:
        if route.units != 1:
            raise InvalidConfigError(
                f"a Packer is one unit, and {route.units} read this stage; "
                "use Reader(), or a stage of one unit such as CacheBlocked"
            )
        return PackedSource(operand.view(), route.staging.skips_edges)


@frozen
class PackedSource:
    operand: OperandView
    skips_edges: Comptime[bool]

    @property
    def transfer(self) -> Transfer:
        return Transfer.REGISTERS

    @cube
    def open(self, window: Window, unit: int) -> Cursor:
        return PackingCursor(self.operand, window, self.skips_edges)


@frozen
class PackingCursor:
    operand: OperandView
    window: Window
    skips_edges: bool

    @cube
    def start(self, k: int, stage: StridedStageMemory, barrier: Barrier | None) -> None:
        config, layout, window = stage.config, self.operand.layout, self.window
        rows = clamp(window.rows.end - window.rows.start, 0, config.rows)
        depth = clamp(window.depth.end - k, 0, config.cols)
        patch = Patch.of(self.operand, window.batch, (window.rows.start, k), (rows, depth), config)
        lines, length = layout.in_memory_order(
            self._filled(rows, config.tile_rows, config.rows),
            self._filled(depth, config.tile_cols, config.cols),
        )
        if layout is config.matrix_layout:
            _copy(patch, stage, lines, length)
        else:
            _transpose(patch, stage, lines, length)

    @cube
    def land(self, k: int, stage: StridedStageMemory) -> None:
        pass

    @cube
    def _filled(self, live: int, tile: int, side: int) -> int:
        """How much of one side of the stage is read, when `live` of it lies in the problem."""
        return max(ceil_div(live, tile), 1) * tile if self.skips_edges else side


@cube
def _copy(patch: Patch, stage: StridedStageMemory, lines: int, length: int) -> None:
    width, place = patch.width, patch.operand.layout.in_memory_order
    for index in range(lines):
        line = patch.line(index)
        whole = line.length // width * width
        for at in rolled(range(0, whole, width)):
            line.prefetch(at)
            stage.at(*place(index, at)).store(line.whole(at))
        for at in rolled(range(whole, length, width)):
            stage.at(*place(index, at)).store(line.padded(at))


@cube
def _transpose(patch: Patch, stage: StridedStageMemory, lines: int, length: int) -> None:
    width, place = patch.width, patch.operand.layout.in_memory_order
    side = stage.config.extents[0]
    for first in range(0, lines, width):
        strip = [patch.line(first + index) for index in range(width)]
        shortest = min([line.length for line in strip])
        for at in rolled(range(0, length, width)):
            if at + width <= shortest:
                for line in strip:
                    line.prefetch(at)
                square = tuple([line.whole(at) for line in strip])
            else:
                square = _padded_square(patch, first, at)
            for index, vector in enumerate(transposed(square)):
                if side % width == 0 or at + index < side:
                    stage.at(*place(first, at + index)).store(vector)


@cube
def _padded_square(patch: Patch, first: int, at: int) -> tuple[Vector[Any], ...]:
    """A square on an edge. It goes through memory so that its loop can stay rolled."""
    width = patch.width
    square = Array(patch.dtype, width * width)
    for index in rolled(range(width)):
        square.at(index * width).store(patch.line(first + index).padded(at))
    return tuple([square.at(index * width).load(width) for index in range(width)])
