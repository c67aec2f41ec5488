"""Coordinate layouts: each maps the positions of a view to those of what lies under it."""

from math import prod
from typing import Protocol

from attrs import frozen

from cubepy import Comptime, InvalidConfigError, assume_non_negative, cube

#: A position or a shape, with one number for each axis.
Coordinates = tuple[int, ...]


class Layout(Protocol):
    """A change of coordinates. `source` is the shape of what lies under the view."""

    def shape(self, source: Coordinates) -> Coordinates:
        """The shape of the view."""
        ...

    def to_source(self, position: Coordinates, source: Coordinates) -> Coordinates:
        """The position in the source of one within the view. It may lie outside the source."""
        ...

    @property
    def keeps_rows(self) -> bool:
        """Whether neighbours along the view's last axis are neighbours along the source's."""
        ...


@cube
def unravel(index: int, shape: Coordinates) -> Coordinates:
    """The position of element number `index`, which is not negative, in row-major order."""
    if len(shape) <= 1:
        return (assume_non_negative(index),)[: len(shape)]
    rest = assume_non_negative(index) // assume_non_negative(shape[-1])
    return (*unravel(rest, shape[:-1]), assume_non_negative(index - rest * shape[-1]))


@cube
def ravel(position: Coordinates, shape: Coordinates) -> int:
    """The number of the element at `position`, in row-major order."""
    index = 0
    for coordinate, size in zip(position, shape, strict=True):
        index = index * size + coordinate
    return index


@frozen
class SliceLayout:
    """A window of the given `size` at `start`. It may hang over any edge of its source."""

    start: Coordinates
    size: Coordinates

    def shape(self, source: Coordinates) -> Coordinates:
        """The window's size."""
        if not len(self.start) == len(self.size) == len(source):
            raise InvalidConfigError(
                f"a slice has {len(self.start)} starts and {len(self.size)} sizes; "
                f"give one of each for all {len(source)} axes"
            )
        return self.size

    @cube
    def to_source(self, position: Coordinates, source: Coordinates) -> Coordinates:
        """The position, moved by `start`."""
        return tuple([first + step for first, step in zip(self.start, position, strict=True)])

    @property
    def keeps_rows(self) -> bool:
        """Always."""
        return True


@frozen
class PermutedLayout:
    """Axis `i` of the view is axis `axes[i]` of the source."""

    axes: Comptime[tuple[int, ...]]

    def shape(self, source: Coordinates) -> Coordinates:
        """The source's sizes, in the new order."""
        if sorted(self.axes) != list(range(len(source))):
            raise InvalidConfigError(
                f"{self.axes} is no order of {len(source)} axes; "
                f"name each of 0 to {len(source) - 1} once"
            )
        return tuple(source[axis] for axis in self.axes)

    def to_source(self, position: Coordinates, source: Coordinates) -> Coordinates:
        """The coordinates, back in the source's order."""
        return tuple(position[self.axes.index(axis)] for axis in range(len(source)))

    @property
    def keeps_rows(self) -> bool:
        """If the last axis stays last."""
        return self.axes[-1] == len(self.axes) - 1


@frozen
class ReshapedLayout:
    """The same elements in row-major order, in another shape."""

    size: Coordinates

    def shape(self, source: Coordinates) -> Coordinates:
        """The new shape."""
        return self.size

    @cube
    def to_source(self, position: Coordinates, source: Coordinates) -> Coordinates:
        """The position that has the same number in row-major order."""
        return unravel(ravel(position, self.size), source)

    @property
    def keeps_rows(self) -> bool:
        """Never, since a row of the view may run over the end of one of the source."""
        return False


@frozen
class LinearLayout:
    """All the elements along one axis, in row-major order."""

    def shape(self, source: Coordinates) -> Coordinates:
        """The count of elements."""
        return (prod(source),)

    @cube
    def to_source(self, position: Coordinates, source: Coordinates) -> Coordinates:
        """The position of the element with that number."""
        return unravel(position[0], source)

    @property
    def keeps_rows(self) -> bool:
        """Never, since the axis runs over the ends of the source's rows."""
        return False
