"""Copies between tensors of any strides and types."""

from typing import Any

from cubepy import (
    DTypeError,
    Schedule,
    Tensor,
    TensorHandle,
    kernel,
    launch_next_kernel,
    routine,
    wait_for_previous_kernel,
)
from cubepy_std.layout.coordinates import Coordinates
from cubepy_std.layout.vectors import read_vector, write_vector
from cubepy_std.sweep import Sweep
from cubepy_std.transpose import transpose_into


def into_contiguous(array: Any) -> Any:
    """A row-major copy of an array, on its device and of its library; itself if it is row-major."""
    return _into_contiguous(array)


@routine
def _into_contiguous(schedule: Schedule, array: TensorHandle) -> TensorHandle:
    check_array("array", array)
    if array.is_contiguous:
        return array
    result = schedule.result(array.shape, array.dtype)
    copy_into(schedule, array, result)
    return result


def check_array(name: str, argument: object) -> None:
    """Raises `DTypeError` unless a routine's argument was an array."""
    if not isinstance(argument, TensorHandle):
        raise DTypeError(
            f"{name} is a {type(argument).__name__}; pass a NumPy, torch or DLPack array"
        )


def copy_into(schedule: Schedule, source: TensorHandle, target: TensorHandle) -> None:
    """Adds a copy to a routine's schedule.

    The source is broadcast to the target's shape and cast to its type. If the two overlap, the
    copy goes through scratch memory.

    Raises:
        ShapeError: The source does not broadcast to the target.
    """
    source = source.broadcast_to(target.shape)
    if target.size == 0:
        return
    if source.overlaps(target):
        spare = schedule.scratch(target.shape, target.dtype)
        copy_into(schedule, source, spare)
        source = spare
    source, target = _fewest_axes(source, target)
    if target.strides[-1] == 1 and source.strides[-1] != 1 and 1 in source.strides:
        axis = source.strides.index(1)
        transpose_into(schedule, source.swapaxes(axis, -2), target.swapaxes(axis, -2))
    else:
        sweep = Sweep.over(target, schedule.device)
        copy = _copy.configure(overlap=True)
        schedule.launch(copy, sweep.cube_count, sweep.cube_dim, source, target, sweep)


def _fewest_axes(source: TensorHandle, target: TensorHandle) -> tuple[TensorHandle, TensorHandle]:
    """Views with the target's tightest axis last, and axes joined wherever both sides allow."""
    axes = zip(target.shape, source.strides, target.strides, strict=True)
    joined: list[tuple[int, int, int]] = []
    for size, read, write in sorted(axes, key=lambda axis: -abs(axis[2])):
        if size == 1:
            continue
        if joined and joined[-1][1:] == (read * size, write * size):
            size *= joined.pop()[0]
        joined.append((size, read, write))
    shape, reads, writes = zip(*joined or [(1, 1, 1)], strict=True)
    return source.as_strided(shape, reads), target.as_strided(shape, writes)


@kernel(checked=False)
def _copy(source: Tensor, target: Tensor, sweep: Sweep) -> None:
    def move(position: Coordinates, size: int) -> None:
        write_vector(target, position, read_vector(source, position, size).cast(target.dtype))

    launch_next_kernel()
    wait_for_previous_kernel()
    sweep.each(target.shape, move)
