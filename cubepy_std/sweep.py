"""Visiting every element of a tensor once, in the way that suits the device."""

from collections.abc import Callable
from math import gcd, prod
from typing import Self

from attrs import frozen

from cubepy import (
    ABSOLUTE_POS,
    Comptime,
    DeviceProperties,
    TensorHandle,
    assume_non_negative,
    ceil_div,
    cube,
    device_properties,
    rolled,
)
from cubepy_std.layout.coordinates import Coordinates, unravel

GPU_CUBE_DIM = 256
#: Elements for one cube of a CPU: enough to hide the cost of handing out cubes.
CPU_RUN = 16384


def float_lanes(device: DeviceProperties) -> int:
    """How many f32 fill one of a CPU's vector registers."""
    return device.vector_bytes // 4


@cube
def split_at_vectors(start: int, stop: int, size: int) -> tuple[tuple[range, int], ...]:
    """A span as (positions, size) pairs: the whole vectors, then the elements left over."""
    if size == 1:
        return ((range(start, stop), 1),)
    whole = assume_non_negative(stop - (stop - start) % size)
    return (range(start, whole, size), size), (range(whole, stop), 1)


@frozen
class Sweep:
    """The launch of an element-wise kernel, and the argument with which the kernel does its part.

    On a GPU each unit takes one vector. On a CPU each cube is one unit, and takes long runs.

    Attributes:
        cube_count: The cubes to launch.
        cube_dim: The units in each.
        vector: The elements in a whole vector.
        runs_per_unit: On a CPU, how many runs make one unit's work.
    """

    cube_count: int
    cube_dim: Comptime[int]
    vector: Comptime[int]
    runs_per_unit: int

    @classmethod
    def over(cls, out: TensorHandle, device: DeviceProperties, period: int = 0) -> Self:
        """Plans a kernel that writes `out`, which has at least one axis.

        Args:
            out: The tensor to visit. On a GPU its alignment sets the vector.
            device: Where the kernel runs.
            period: If given, no vector crosses a multiple of so many columns.
        """
        rows, cols = prod(out.shape[:-1]), out.shape[-1]
        if device.is_gpu:
            vector = gcd(out.vector_size, period)
            cubes = ceil_div(rows * ceil_div(cols, vector), GPU_CUBE_DIM)
            return cls(cubes, GPU_CUBE_DIM, vector, runs_per_unit=1)
        runs_per_unit = ceil_div(CPU_RUN, max(cols, 1))
        cubes = ceil_div(rows * ceil_div(cols, CPU_RUN), runs_per_unit)
        return cls(cubes, 1, gcd(float_lanes(device), period), runs_per_unit)

    @cube
    def each(self, shape: Coordinates, visit: Callable[[Coordinates, int], None]) -> None:
        """Calls `visit(position, size)` for this unit's vectors along the last axis of `shape`.

        The size is a compile-time value: `vector`, or 1 at the ragged end of a row.
        """
        is_gpu = device_properties().is_gpu
        length = self.vector if is_gpu else CPU_RUN
        grid = (*shape[:-1], assume_non_negative(shape[-1] - 1) // length + 1)
        runs = prod(grid)
        if not is_gpu:
            # The minimum is as wide as the count of runs, so the product cannot overflow.
            share = min(self.runs_per_unit, runs)
            first = ABSOLUTE_POS * share
            for run in range(first, first + min(share, runs - first)):
                self._visit_run(unravel(run, grid), length, shape[-1], visit)
        elif runs > ABSOLUTE_POS:
            self._visit_run(unravel(ABSOLUTE_POS, grid), length, shape[-1], visit)

    @cube
    def _visit_run(
        self, run: Coordinates, length: int, cols: int, visit: Callable[[Coordinates, int], None]
    ) -> None:
        row, start = run[:-1], assume_non_negative(run[-1] * length)
        if length > self.vector:
            stop = start + min(length, cols - start)
            for span, size in split_at_vectors(start, stop, self.vector):
                for col in span:
                    visit((*row, col), size)
        elif length == 1 or cols - start >= length:
            visit((*row, start), length)
        else:
            for col in rolled(range(start, cols), unroll=1):
                visit((*row, col), 1)
