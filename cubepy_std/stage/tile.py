"""One tile of a stage, as a multiply instruction sees it."""

from __future__ import annotations

from typing import Any

from attrs import astuple, field, frozen

from cubepy import DType, MatrixLayout, Pointer, SharedMemory, cube
from cubepy_std.layout.swizzle import SwizzleMode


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
        across: In a panel, how far along its line the tile starts.
        phase: In a panel, the tile's first line, give or take whole periods of the swizzle.
    """

    dtype: DType
    start: int
    stride: int
    swizzle: SwizzleMode
    layout: MatrixLayout
    panel_stride: int = 0
    across: int = 0
    phase: int = 0

    @cube
    def offset(self, row: int, col: int) -> int:
        """The place in the buffer of the tile's element (row, col), panels and swizzle applied."""
        outer, inner = self.layout.in_memory_order(row, col)
        itemsize, line = self.dtype.itemsize, self.start + outer * self.stride
        if self.panel_stride == 0:
            return self.swizzle.apply(line + inner, itemsize)
        # Only the place within one span goes through the exclusive or. Tiles then share that
        # term, and differ by a constant that the instruction holds.
        within = (self.across + inner) & (self.stride - 1)
        panels = (self.across + inner - within) * (self.panel_stride // self.stride)
        flipped = within ^ self.swizzle.flip(self.phase + outer, itemsize)
        return line - self.across + panels + flipped

    def within(self, memory: SharedMemory[Any]) -> StridedTile:
        """The tile that lies at these offsets of a buffer."""
        return StridedTile(*astuple(self, recurse=False), memory=memory)


@frozen
class StridedTile(TileAddressing):
    """A window on shared memory, in a kernel.

    Attributes:
        memory: The whole buffer, which the offsets count from.
    """

    memory: SharedMemory[Any] = field(kw_only=True)

    @cube
    def at(self, row: int, col: int) -> Pointer[Any]:
        """A pointer to the tile's element (row, col)."""
        return self.memory.at(self.offset(row, col))
