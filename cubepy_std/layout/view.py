"""Views: a tensor seen through a chain of coordinate layouts, with masked reads and writes."""

from __future__ import annotations

from typing import Any

from attrs import frozen

from cubepy import InvalidConfigError, Tensor, Vector, cube, unroll
from cubepy_std.layout.coordinates import (
    Coordinates,
    Layout,
    LinearLayout,
    PermutedLayout,
    ReshapedLayout,
    SliceLayout,
)
from cubepy_std.layout.vectors import read_vector, step_along, write_vector


@frozen
class View:
    """A tensor in other coordinates, in a kernel. `View(tensor)` is the tensor as it is.

    A position is in bounds only if it lies inside the view and inside every view under it, down
    to the tensor. `view[i, j]` does not test that; the masked methods do.

    Attributes:
        tensor: What is read and written.
        layouts: The changes of coordinates, from the tensor's own outwards.
    """

    tensor: Tensor
    layouts: tuple[Layout, ...] = ()

    @property
    def shape(self) -> Coordinates:
        """The sizes of the view's axes."""
        return self._shapes()[-1]

    def view(self, layout: Layout) -> View:
        """This view through one more layout."""
        layout.shape(self.shape)
        return View(self.tensor, (*self.layouts, layout))

    def slice(self, start: Coordinates, size: Coordinates) -> View:
        """A window, which may hang over the edges."""
        return self.view(SliceLayout(start, size))

    def permute(self, *axes: int) -> View:
        """The view with its axes in this order."""
        return self.view(PermutedLayout(axes))

    def reshape(self, *shape: int) -> View:
        """The same elements, in row-major order, in another shape."""
        return self.view(ReshapedLayout(shape))

    def linear(self) -> View:
        """All the elements along one axis, in row-major order."""
        return self.view(LinearLayout())

    @cube
    def is_in_bounds(self, position: Coordinates) -> bool:
        """Whether there is an element at `position`."""
        inside = True
        for level, shape in zip(self._positions(position), self._shapes(), strict=True):
            for coordinate, size in zip(level, shape, strict=True):
                inside = inside & (coordinate >= 0) & (coordinate < size)
        return inside

    def __getitem__(self, position: Coordinates | int) -> Any:
        return self.tensor[self._positions(position)[0]]

    def __setitem__(self, position: Coordinates | int, value: float) -> None:
        self.tensor[self._positions(position)[0]] = value

    @cube
    def read_masked(self, position: Coordinates, fill: float = 0) -> Any:
        """The element at `position`, or `fill` if there is none."""
        return self[position] if self.is_in_bounds(position) else self.tensor.dtype(fill)

    @cube
    def write_masked(self, position: Coordinates, value: float) -> None:
        """Stores the element at `position`, if there is one."""
        if self.is_in_bounds(position):
            self[position] = value

    @cube
    def read_vector(self, position: Coordinates, size: int, fill: float = 0) -> Vector:
        """`size` elements along the last axis, with `fill` for each that is out of bounds."""
        if self._is_one_access(position, size):
            return read_vector(self.tensor, self._positions(position)[0], size)
        return Vector.of(*[self.read_masked(step_along(position, i), fill) for i in range(size)])

    @cube
    def write_vector(self, position: Coordinates, value: Vector) -> None:
        """Stores those lanes that are in bounds, along the last axis."""
        if self._is_one_access(position, len(value)):
            write_vector(self.tensor, self._positions(position)[0], value)
        else:
            for lane in unroll(len(value)):
                self.write_masked(step_along(position, lane), value[lane])

    @cube
    def _is_one_access(self, position: Coordinates, size: int) -> bool:
        """Whether a vector lies whole and aligned in one row of the tensor."""
        if not all(layout.keeps_rows for layout in self.layouts):
            return False
        aligned = self._positions(position)[0][-1] % size == 0
        last = step_along(position, size - 1)
        return aligned & self.is_in_bounds(position) & self.is_in_bounds(last)

    def _shapes(self) -> list[Coordinates]:
        """The shape at each level, from the tensor's to the view's."""
        shapes = [tuple(self.tensor.shape)]
        for layout in self.layouts:
            shapes.append(layout.shape(shapes[-1]))
        return shapes

    def _positions(self, position: Coordinates | int) -> list[Coordinates]:
        """A position at each level, from the tensor's to the view's."""
        *sources, shape = self._shapes()
        positions = [position if isinstance(position, tuple) else (position,)]
        if len(positions[0]) != len(shape):
            raise InvalidConfigError(
                f"a view of {len(shape)} axes needs as many coordinates, not {len(positions[0])}"
            )
        for layout, source in zip(self.layouts[::-1], sources[::-1], strict=True):
            positions.insert(0, layout.to_source(positions[0], source))
        return positions
