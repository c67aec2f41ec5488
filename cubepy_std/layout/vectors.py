"""Vectors along the last axis of a tensor of any strides."""

from cubepy import Tensor, Vector, cube, is_comptime, unroll
from cubepy_std.layout.coordinates import Coordinates


def has_contiguous_rows(tensor: Tensor) -> bool:
    """Whether the last axis is known, at compile time, to have stride 1."""
    return is_comptime(tensor.strides[-1]) and tensor.strides[-1] == 1


def step_along(position: Coordinates, count: int) -> Coordinates:
    """The position `count` further along the last axis."""
    return (*position[:-1], position[-1] + count)


@cube
def read_vector(tensor: Tensor, position: Coordinates, size: int) -> Vector:
    """`size` elements along the last axis, in as few accesses as strides and alignment allow.

    On a GPU the last coordinate must be a multiple of `size`.
    """
    if size == 1 or has_contiguous_rows(tensor):
        return tensor.at(*position).load(size)
    return Vector.of(*[tensor[step_along(position, lane)] for lane in range(size)])


@cube
def write_vector(tensor: Tensor, position: Coordinates, value: Vector) -> None:
    """The reverse of `read_vector`. It converts like any store."""
    if len(value) == 1 or has_contiguous_rows(tensor):
        tensor.at(*position).store(value)
    else:
        for lane in unroll(len(value)):
            tensor[step_along(position, lane)] = value[lane]
