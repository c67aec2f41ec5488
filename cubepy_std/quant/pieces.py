"""Cutting an array into pieces, each small enough to hold while its scale is found."""

from __future__ import annotations

from attrs import frozen

from cubepy import assume_non_negative, ceil_div, cube
from cubepy_std.layout.coordinates import Coordinates, unravel


def next_power_of_two(count: int) -> int:
    """The least power of two that is not below `count`."""
    return 1 << (count - 1).bit_length()


@frozen
class Cut:
    """An axis of `extent` elements in blocks of `side`, each of them whole or cut into pieces."""

    extent: int
    side: int
    piece: int | None = None

    @property
    def length(self) -> int:
        """The most elements in a piece."""
        return self.piece or self.side

    @property
    def pieces_per_block(self) -> int:
        """The pieces in a block that the edge does not cut short."""
        return ceil_div(self.side, self.length)

    @property
    def count(self) -> int:
        """The pieces along the axis. None of them is empty."""
        blocks, rest = divmod(self.extent, self.side)
        return blocks * self.pieces_per_block + ceil_div(rest, self.length)

    @cube
    def span(self, index: int) -> tuple[int, int]:
        """The first element of a piece, and how many it has."""
        # The minimum is as wide as the extent, so the products cannot overflow.
        side = min(self.side, self.extent)
        if self.piece is None:
            start, length = index * side, side
        else:
            block, part = divmod(index, ceil_div(side, self.piece))
            offset = part * min(self.piece, side)
            start, length = block * side + offset, min(self.piece, side - offset)
        return assume_non_negative(start), assume_non_negative(min(length, self.extent - start))


@frozen
class Piece:
    """A rectangle of one matrix, in a kernel. `place` is its position in the grid of pieces."""

    place: Coordinates
    top: int
    height: int
    left: int
    width: int

    @cube
    def position(self, row: int, col: int) -> Coordinates:
        """The position in the array of the piece's element (row, col)."""
        return (*self.place[:-2], self.top + row, self.left + col)


@frozen
class Pieces:
    """How the last two axes of an array are cut."""

    rows: Cut
    cols: Cut

    @staticmethod
    def of(shape: tuple[int, ...], sides: tuple[int, int], vector: int, most: int) -> Pieces:
        """Whole blocks if one has at most `most` vectors, counted in powers of two; else parts."""
        rows, cols = shape[-2:]

        def fits(height: int, width: int) -> bool:
            return next_power_of_two(height) * next_power_of_two(ceil_div(width, vector)) <= most

        height, width = sides if fits(*sides) else (min(sides[0], rows), min(sides[1], cols))
        if fits(height, width):
            return Pieces(Cut(rows, height), Cut(cols, width))
        across = min(most, next_power_of_two(ceil_div(width, vector)))
        down = min(most // across, next_power_of_two(height))
        return Pieces(Cut(rows, height, down), Cut(cols, width, across * vector))

    @property
    def are_blocks(self) -> bool:
        """Whether each piece is a whole block."""
        return self.rows.piece is None

    @cube
    def get(self, index: int, grid: Coordinates) -> Piece:
        """Piece number `index`, in row-major order, of a grid of pieces of this shape."""
        place = unravel(index, grid)
        return Piece(place, *self.rows.span(place[-2]), *self.cols.span(place[-1]))
