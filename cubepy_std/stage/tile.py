"""One tile of a stage, as a multiply instruction sees it."""

from __future__ import annotations

from typing import Any

from attrs import frozen

from cubepy import DType, MatrixLayout, Pointer, SharedMemory, cube
from cubepy_std.layout.swizzle import SwizzleMode, log2


@frozen
class TileAddressing:
    """Where the elements of a tile lie in a buffer. It works on the host too.

    Attributes:
        dtype: The type of the elements.
        start: The offset of the first element, before the swizzle.
        stride: Elements from one row to the next, or from column to column if column-major.
        swizzle: How 16-byte chunks are permuted.
        layout: Which side is contiguous.
        panel_stride: Elements from one panel to the next, or 0 if the stage is not in panels.
            A panel is `stride` elements wide, which is one swizzle span.
    """

    dtype: DType
    start: int
    stride: int
    swizzle: SwizzleMode
    layout: MatrixLayout
    panel_stride: int

    @cube
    def offset(self, row: int, col: int) -> int:
        """The place in the buffer of the tile's element (row, col), panels and swizzle applied."""
        outer, inner = self.layout.in_memory_order(row, col)
        itemsize = self.dtype.itemsize
        if self.panel_stride == 0:
            return self.swizzle.apply(self.start + outer * self.stride + inner, itemsize)
        shift, mask = log2(self.stride), self.stride - 1
        line, across = (self.start >> shift) + outer, (self.start & mask) + inner
        panel = across >> shift
        return panel * self.panel_stride + self.swizzle.place(line, across & mask, itemsize)

    def within(self, memory: SharedMemory[Any]) -> StridedTile:
        """The tile that lies at these offsets of a buffer."""
        return StridedTile(
            self.dtype,
            self.start,
            self.stride,
            self.swizzle,
            self.layout,
            self.panel_stride,
            memory,
        )


@frozen
class StridedTile(TileAddressing):
    """A window on shared memory, in a kernel.

    Attributes:
        memory: The whole buffer, which the offsets count from.
    """

    memory: SharedMemory[Any]

    @cube
    def at(self, row: int, col: int) -> Pointer[Any]:
        """A pointer to the tile's element (row, col)."""
        return self.memory.at(self.offset(row, col))
