"""The tiling layout that TMA can fill, and the boxes that fill it."""

from attrs import frozen

from cubepy import InvalidConfigError, cube
from cubepy_std.layout.swizzle import CHUNK_BYTES, SwizzleMode
from cubepy_std.stage.config import BOX_ALIGNMENT, StageMemoryConfig
from cubepy_std.stage.layouts import ContiguousTilingLayout, StridedTilingLayout, panel_width
from cubepy_std.stage.memory import Other, TilingLayout, TilingLayoutEnum
from cubepy_std.stage.order import TmaTilingOrder
from cubepy_std.stage.tile import TileAddressing

MAX_BOX_SIDE = 256


@frozen
class TmaTilingLayout(TilingLayout):
    """Contiguous in `TmaTilingOrder` with no swizzle, and strided with one.

    Either way the stage is a row of boxes, each as long as the stage's outer side. A box is one
    tile wide with no swizzle, and one span wide with one.
    """

    def in_effect(self, config: StageMemoryConfig) -> TilingLayout:
        """The layout that this one amounts to for a stage."""
        if config.swizzle is SwizzleMode.NONE:
            return ContiguousTilingLayout(TmaTilingOrder())
        return StridedTilingLayout()

    @cube
    def locate(self, tile: tuple[int, int], config: StageMemoryConfig) -> TileAddressing:
        """Where the tile at (row, column) lies in a buffer."""
        return self.in_effect(config).locate(tile, config)

    @cube
    def offset(self, row: int, col: int, config: StageMemoryConfig) -> int:
        """The place in a buffer of the stage's element (row, col), with the swizzle applied."""
        return self.in_effect(config).offset(row, col, config)

    def to_enum(self) -> TilingLayoutEnum:
        """`Other()`."""
        return Other()

    def box(self, config: StageMemoryConfig) -> tuple[int, int]:
        """The (outer, inner) sides of one TMA copy, in memory order."""
        span = config.swizzle.span // config.dtype.itemsize
        return config.extents[0], span or config.tile_extents[1]

    def boxes(self, config: StageMemoryConfig) -> list[tuple[int, int, int]]:
        """The (row, column, offset in the buffer) at which each copy of a whole stage starts."""
        self.check(config)
        lines, width = self.box(config)
        return [
            (*config.matrix_layout.in_memory_order(0, inner), inner * lines)
            for inner in range(0, config.extents[1], width)
        ]

    def check(self, config: StageMemoryConfig) -> None:
        """Refuses what the layout in effect refuses, and a swizzle or box that TMA cannot do."""
        self.in_effect(config).check(config)
        (lines, width), side = self.box(config), config.extents[1]
        itemsize, box = config.dtype.itemsize, f"{lines} x {width} {config.dtype.name} elements"
        if config.swizzle.span and not panel_width(config):
            raise InvalidConfigError(
                f"TMA fills whole spans of swizzle {config.swizzle.name}, but the stage's "
                f"contiguous side is {side * itemsize} bytes; use a multiple of {width} elements, "
                "or a narrower swizzle"
            )
        if max(lines, width) > MAX_BOX_SIDE:
            raise InvalidConfigError(
                f"the stage needs TMA boxes of {box}; use sides of at most {MAX_BOX_SIDE}"
            )
        if width * itemsize % CHUNK_BYTES:
            raise InvalidConfigError(
                f"a TMA box of {box} has rows of {width * itemsize} bytes; use tiles whose "
                f"contiguous side is a multiple of {CHUNK_BYTES} bytes"
            )
        if side > width and lines * width * itemsize % BOX_ALIGNMENT:
            raise InvalidConfigError(
                f"TMA boxes of {box} would start {lines * width * itemsize} bytes apart; "
                f"use a stage that makes that a multiple of {BOX_ALIGNMENT}"
            )
