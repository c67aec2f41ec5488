"""Block scaling: the scales of the rows, or the columns, that one unit holds sums of."""

from typing import Any

from attrs import frozen

from cubepy import Array, cube, f32
from cubepy_matmul.components.job import Span
from cubepy_matmul.components.operand import ScaleView


@frozen
class Factors:
    """One operand's scales, in a unit's registers.

    They come straight from global memory, a step before they are used, so they may have any
    strides and type and take no room in the stages.

    Attributes:
        scales: Where they come from.
        batch: The job's batch position.
        offsets: The unit's rows of the operand, counted from its first; one if all share a scale.
        blocks: The block of scales that each of those lies in.
        held: The scales last fetched.
    """

    scales: ScaleView
    batch: tuple[int, ...]
    offsets: tuple[int, ...]
    blocks: tuple[int, ...]
    held: Array[Any]

    @staticmethod
    @cube
    def open(
        scales: ScaleView,
        batch: tuple[int, ...],
        span: Span,
        extent: int,
        first: int,
        offsets: tuple[int, ...],
    ) -> "Factors":
        """The factors for rows `first + offsets` of a job that covers `extent` rows of `span`."""
        if not scales.rows or (span.aligned and scales.rows % extent == 0):
            first, offsets = span.start, (0,)
        blocks = tuple([scales.block_of(min(first + offset, span.end - 1)) for offset in offsets])
        return Factors(scales, batch, offsets, blocks, Array(scales.values.dtype, len(offsets)))

    @cube
    def fetch(self, k: int) -> None:
        """Starts to load the scales that hold at `k`."""
        for slot, block in enumerate(self.blocks):
            self.held[slot] = self.scales.read(self.batch, block, k)

    @cube
    def values(self) -> list[f32]:
        """The scales last fetched, one for each of `offsets`."""
        return [f32(self.held[slot]) for slot in range(len(self.offsets))]

    def slot(self, offset: int) -> int:
        """Which of those belongs to the row at `offset`."""
        return self.offsets.index(offset) if len(self.offsets) > 1 else 0
