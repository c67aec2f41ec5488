"""The order in which cubes visit the tiles of the result, which decides what they share in L2."""

from typing import Protocol

from attrs import Attribute, field, frozen

from cubepy import Comptime, InvalidConfigError, assume_non_negative, cube, select


class GlobalOrder(Protocol):
    """A path through a grid of tiles that visits each of them once."""

    def place(self, index: int, rows: int, cols: int) -> tuple[int, int]:
        """The (row, column) of the path's tile number `index`, which is below `rows * cols`."""
        ...


@frozen
class RowMajor:
    """Along each row in turn."""

    @cube
    def place(self, index: int, rows: int, cols: int) -> tuple[int, int]:
        """The (row, column) of tile number `index`."""
        return _divide(index, cols)


@frozen
class ColMajor:
    """Down each column in turn."""

    @cube
    def place(self, index: int, rows: int, cols: int) -> tuple[int, int]:
        """The (row, column) of tile number `index`."""
        col, row = _divide(index, rows)
        return row, col


def _check_width(order: object, _: "Attribute[int]", w: int) -> None:
    if not isinstance(w, int) or w < 1:
        raise InvalidConfigError(f"{order} needs strips of a whole number of tiles, 1 or more")


@frozen
class SwizzleRowMajor:
    """Snakes through strips of `w` rows. The last strip is narrower if `w` does not divide."""

    w: Comptime[int] = field(validator=_check_width)

    @cube
    def place(self, index: int, rows: int, cols: int) -> tuple[int, int]:
        """The (row, column) of tile number `index`."""
        return _snake(index, rows, cols, self.w)


@frozen
class SwizzleColMajor:
    """Snakes through strips of `w` columns. The last strip is narrower if `w` does not divide."""

    w: Comptime[int] = field(validator=_check_width)

    @cube
    def place(self, index: int, rows: int, cols: int) -> tuple[int, int]:
        """The (row, column) of tile number `index`."""
        col, row = _snake(index, cols, rows, self.w)
        return row, col


@cube
def _divide(index: int, count: int) -> tuple[int, int]:
    """`divmod` with one division and no sign fix."""
    quotient = assume_non_negative(index) // assume_non_negative(count)
    return quotient, assume_non_negative(index - quotient * count)


@cube
def _snake(index: int, breadth: int, length: int, w: int) -> tuple[int, int]:
    """The place (across, along) in strips that lie side by side, `w` broad and `length` long."""
    # Dividing in two steps avoids w * length, which could overflow.
    strip = _divide(index, length)[0] // w
    first = strip * w
    width = min(w, breadth - first)
    step, offset = _divide(index - first * length, width)
    across = first + select(step % 2 == 0, offset, width - 1 - offset)
    along = select(strip % 2 == 0, step, length - 1 - step)
    return assume_non_negative(across), assume_non_negative(along)
