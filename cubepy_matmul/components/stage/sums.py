"""A partition's sums: plain, or gathered block by block of K and scaled."""

from collections.abc import Iterable
from typing import Any

from attrs import frozen

from cubepy import Array, DType, Vector, cube, pin_registers, unroll
from cubepy_matmul.components.job import Job
from cubepy_matmul.components.operand import SCALE_DEPTH, Side
from cubepy_matmul.components.sizes import MatmulSize
from cubepy_matmul.components.stage.partition import Partition
from cubepy_matmul.components.stage.protocol import ScalePair, Sums
from cubepy_matmul.components.tile.dtypes import sum_dtype
from cubepy_matmul.components.tile.scaling import Factors
from cubepy_std import StridedStageMemory

FactorPair = tuple[Factors | None, Factors | None]


@frozen
class PlainSums:
    """Products go straight into the totals. Scales that hold for all of K are applied last."""

    partition: Partition
    job: Job
    total: Array[Any]
    fixed: FactorPair

    @property
    def lag(self) -> int:
        return int(self.partition.tile.asynchronous)

    @cube
    def add(self, lhs: StridedStageMemory, rhs: StridedStageMemory, k: int) -> None:
        self.partition.multiply(lhs, rhs, range(self.partition.size.m), self.total, fresh=False)

    @cube
    def wait(self, pending: int) -> None:
        self.partition.wait(self.total, pending)

    @cube
    def settle(self, k: int) -> None:
        pass

    @cube
    def finish(self) -> None:
        if any(factors is not None for factors in self.fixed):
            _fetch(self.fixed, 0)
            layout, scale = self.partition.tile.accumulator, _Scale.of(self.partition, self.fixed)
            for m, n, run in _runs_of(self.partition, range(self.partition.size.m)):
                sums = self.partition.sums_of(self.total, m, n)
                layout.write(sums, run, scale.times(layout.read(sums, run), m, n, run))

    def tiles(self, side: Side) -> Iterable[int]:
        return unroll(self.partition.size.m if side is Side.LHS else self.partition.size.n)

    def runs(self) -> Iterable[int]:
        return unroll(self.partition.tile.accumulator.runs)

    @cube
    def corner(self, m: int, n: int) -> tuple[int, int]:
        row, col = self.partition.corner(m, n)
        return self.job.rows.start + row, self.job.cols.start + col

    @cube
    def read(self, m: int, n: int, run: int) -> Vector[Any]:
        return self.partition.tile.accumulator.read(self.partition.sums_of(self.total, m, n), run)


@frozen
class BlockSums(PlainSums):
    """Each block of K is summed apart, then scaled and added to the totals in f32.

    That also makes up for `wgmma`, which keeps only about 14 bits when it sums FP8 products.
    With `wgmma`, the rows of tiles take turns in `block`, which so needs fewer registers.
    """

    block: Array[Any]
    varying: FactorPair
    depth: int

    @property
    def lag(self) -> int:
        return 0

    @property
    def _in_turns(self) -> bool:
        return self.partition.tile.asynchronous

    @cube
    def add(self, lhs: StridedStageMemory, rhs: StridedStageMemory, k: int) -> None:
        rows = self.partition.size.m
        if not self._in_turns:
            self.partition.multiply(lhs, rhs, range(rows), self.block, fresh=False)
            return
        for m in unroll(rows):
            if m:
                self.wait(0)
                self._fold(range(m - 1, m))
                # Else the compiler may put the fold off, and keep a copy of the block for it.
                pin_registers(self.total.slice((m - 1) * len(self.block), len(self.block)))
            pin_registers(self.block)
            self.partition.multiply(lhs, rhs, range(m, m + 1), self.block, fresh=True)

    @cube
    def wait(self, pending: int) -> None:
        self.partition.wait(self.block, 0)

    @cube
    def settle(self, k: int) -> None:
        rows, end = self.partition.size.m, k + self.depth
        if self._in_turns:
            self._fold(range(rows - 1, rows))
            _fetch(self.varying, end)
        elif self.depth == SCALE_DEPTH or end % SCALE_DEPTH == 0 or end >= self.job.depth.end:
            self._fold(range(rows))
            self.block.fill(0)
            _fetch(self.varying, end)

    @cube
    def _fold(self, rows: range) -> None:
        layout, scale = self.partition.tile.accumulator, _Scale.of(self.partition, self.varying)
        for m, n, run in _runs_of(self.partition, rows):
            total = self.partition.sums_of(self.total, m, n)
            block = layout.read(self.partition.sums_of(self.block, m - rows.start, n), run)
            layout.write(total, run, layout.read(total, run) + scale.times(block, m, n, run))


@frozen
class _Scale:
    """The scales last fetched, ready to multiply runs of sums."""

    partition: Partition
    factors: FactorPair
    values: tuple[list[Any], ...]

    @staticmethod
    @cube
    def of(partition: Partition, factors: FactorPair) -> "_Scale":
        values = tuple([[] if side is None else side.values() for side in factors])
        return _Scale(partition, factors, values)

    @cube
    def times(self, sums: Vector[Any], m: int, n: int, run: int) -> Vector[Any]:
        row, col = self.partition.offset(m, n, run)
        return Vector.of(*[self._apply(value, row, col + lane) for lane, value in enumerate(sums)])

    @cube
    def _apply(self, value: Any, row: int, col: int) -> Any:
        found = [
            values[side.slot(offset)]
            for side, values, offset in zip(self.factors, self.values, (row, col), strict=True)
            if side is not None
        ]
        # The scales are multiplied first, as many sums share their product.
        return value * (found[0] * found[1] if len(found) == 2 else found[0]) if found else value


def _runs_of(partition: Partition, rows: range) -> list[tuple[int, int, int]]:
    runs = range(partition.tile.accumulator.runs)
    return [(m, n, run) for m in rows for n in range(partition.size.n) for run in runs]


def _lines_held(partition: Partition) -> list[tuple[int, ...]]:
    """The rows, then the columns, that a unit has sums in, counted from its first."""
    starts = [partition.offset(*run) for run in _runs_of(partition, range(partition.size.m))]
    lanes = range(partition.tile.accumulator.width)
    rows, cols = {row for row, _ in starts}, {col + lane for _, col in starts for lane in lanes}
    return [tuple(sorted(rows)), tuple(sorted(cols))]


@cube
def _fetch(factors: FactorPair, k: int) -> None:
    for side in factors:
        if side is not None:
            side.fetch(k)


@cube
def _open(
    partition: Partition, job: Job, extent: MatmulSize, scales: ScalePair, by_depth: bool
) -> FactorPair:
    corner, origin = partition.corner(0, 0), partition.tile.accumulator.origin(partition.unit)
    lhs, rhs = [
        None
        if view is None or view.by_depth != by_depth
        else Factors.open(
            view,
            job.batch,
            span,
            size,
            span.start + corner[i] + origin[i],
            _lines_held(partition)[i],
        )
        for i, (view, span, size) in enumerate(
            zip(scales, (job.rows, job.cols), (extent.m, extent.n), strict=True)
        )
    ]
    return lhs, rhs


@cube
def begin_sums(
    partition: Partition, dtype: DType, job: Job, extent: MatmulSize, scales: ScalePair
) -> Sums:
    """Zeroed sums for a partition of a stage of `extent` elements that multiplies `dtype`."""
    tile, size = partition.tile, partition.size
    total = tile.accumulator.allocate(sum_dtype(dtype), size.mn)
    total.fill(0)
    fixed = _open(partition, job, extent, scales, by_depth=False)
    varying = _open(partition, job, extent, scales, by_depth=True)
    inexact = tile.asynchronous and dtype.is_float and dtype.bits == 8
    if not inexact and all(factors is None for factors in varying):
        return PlainSums(partition, job, total, fixed)
    block = tile.accumulator.allocate(total.dtype, size.n if tile.asynchronous else size.mn)
    block.fill(0)
    _fetch(varying, job.depth.start)
    return BlockSums(partition, job, total, fixed, block, varying, extent.k)
