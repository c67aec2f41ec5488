"""A reader of one's own, which turns 4-bit codes into weights on their way to shared memory.

A reader has three sides. The reader itself is the part, and checks the operand on the host. Its
source is what the kernel is passed. Its cursor is one unit's work on one job.
"""

import numpy as np
from attrs import evolve, frozen

from cubepy import (
    Barrier,
    Comptime,
    ConstantArray,
    DeviceProperties,
    InvalidConfigError,
    MatrixLayout,
    cube,
    f32,
    i8,
)
from cubepy_matmul import linear, plan
from cubepy_matmul.components import (
    Cursor,
    MultiStage,
    Operand,
    OperandView,
    Route,
    Source,
    Transfer,
    Window,
)
from cubepy_std import StridedStageMemory

CODES = 16


@frozen
class CodebookReader:
    """Reads i8 elements, and stages the level that the low four bits of each one name."""

    levels: tuple[float, ...]

    def __attrs_post_init__(self) -> None:
        if len(self.levels) != CODES:
            raise InvalidConfigError(f"a codebook has {CODES} levels, not {len(self.levels)}")

    def check_available(self, device: DeviceProperties) -> None:
        """Every device can run it."""

    def bind(self, operand: Operand, route: Route) -> Source:
        if operand.values.dtype is not i8 or operand.layout is not MatrixLayout.ROW_MAJOR:
            raise InvalidConfigError(f"a codebook reads row-major i8, not {operand.format}")
        return CodebookSource(operand.view(), self.levels, route.units)


@frozen
class CodebookSource:
    codes: OperandView
    levels: Comptime[tuple[float, ...]]
    units: Comptime[int]
    transfer = Transfer.REGISTERS  # tells the main loop how to wait for the stage

    @cube
    def open(self, window: Window, unit: int) -> Cursor:
        return CodebookCursor(self, window, unit)


@frozen
class CodebookCursor:
    source: CodebookSource
    window: Window
    unit: int

    @cube
    def start(self, k: int, stage: StridedStageMemory, barrier: Barrier | None) -> None:
        source, window = self.source, self.window
        codes, levels = source.codes.matrix(window.batch), ConstantArray(f32, source.levels)
        for index in range(self.unit, stage.config.elements, source.units):
            row, col = divmod(index, stage.config.cols)
            stored = source.codes.stored_row(window.rows.start + row, window.rows.end)
            weight = f32(0)  # what lies past an edge is staged as zero
            if stored >= 0 and k + col < window.depth.end:
                weight = levels[int(codes[stored, k + col]) % CODES]
            stage.at(row, col).store(weight)

    @cube
    def land(self, k: int, stage: StridedStageMemory) -> None:
        """`start` leaves nothing in registers."""


def main() -> None:
    rng = np.random.default_rng(0)
    levels = np.sinh(np.linspace(-2, 2, CODES, dtype=np.float32))
    x, codes = (
        rng.standard_normal((70, 100), np.float32),
        rng.integers(0, CODES, (90, 100), np.int8),
    )

    usual = plan(linear, x, codes, strategy="double_unit").algorithm
    reader = CodebookReader(tuple(levels.tolist()))
    y = linear(x, codes, strategy=evolve(usual, global_=MultiStage(rhs=reader)))

    exact = x.astype(np.float64) @ levels[codes].astype(np.float64).T
    assert np.linalg.norm(y - exact) < 2e-6 * np.linalg.norm(exact)
    print(f"a product with {codes.shape} weights from a codebook matches float64")


if __name__ == "__main__":
    main()
