"""Brings the next stage's operands into a CPU's caches while this one is multiplied."""

from typing import Any, Protocol

from cubepy import DType, Pointer, ceil_div, cube, rolled, select, struct

#: The bytes that one prefetch brings.
_CACHE_LINE = 64
#: With more to fetch in each turn, memory is the limit, and the CPU's own prefetcher is faster.
_FASTEST_PACE = 12


class Region(Protocol):
    """Lines of global memory that a reader will load next."""

    @property
    def lines(self) -> int:
        """How many there are."""
        ...

    @property
    def length(self) -> int:
        """The elements in each."""
        ...

    @property
    def stored_dtype(self) -> DType:
        """The type of those elements."""
        ...

    def pointer(self, line: int, at: int) -> Pointer[Any]:
        """Where an element lies."""
        ...


@struct
class Lookahead:
    """Prefetches a region a little at a time, as a burst would hold up the product's own loads.

    Attributes:
        region: What to prefetch.
        across: The prefetches that cover a line.
        pace: The prefetches in a turn.
        line: The line of the next prefetch.
        piece: Its place among that line's.
    """

    region: Region
    across: int
    pace: int
    line: int = 0
    piece: int = 0

    @staticmethod
    @cube
    def over(region: Region, turns: int) -> "Lookahead":
        """One that has covered the region after `turns` calls of `advance`, if that is enough."""
        size = region.length * region.stored_dtype.itemsize
        # A line that starts inside a cache line reaches into one more.
        across = ceil_div(size, _CACHE_LINE) + min(size, 1)
        pace = ceil_div(region.lines * across, turns)
        return Lookahead(region, across, select(pace <= _FASTEST_PACE, pace, 0))

    @cube
    def advance(self) -> None:
        """Takes one turn."""
        step = _CACHE_LINE // self.region.stored_dtype.itemsize
        for _ in rolled(range(self.pace)):
            self.region.pointer(self.line, self.piece * step).prefetch()
            self.piece += 1
            if self.piece == self.across:
                self.line, self.piece = self.line + 1, 0
                self.pace = select(self.line < self.region.lines, self.pace, 0)
