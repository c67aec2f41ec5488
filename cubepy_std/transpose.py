"""The copy between two tensors that are contiguous along different axes."""

from math import prod

from cubepy import (
    CUBE_POS,
    UNIT_POS,
    Comptime,
    Schedule,
    Tensor,
    TensorHandle,
    Vector,
    assume_non_negative,
    ceil_div,
    cube,
    device_properties,
    kernel,
    launch_next_kernel,
    rolled,
    unroll,
    wait_for_previous_kernel,
)
from cubepy_std.layout.coordinates import unravel

#: A cube's tile is this many patches along each side.
SIDE = 16
#: The most elements along a side of a patch, which one unit holds in registers.
MAX_PATCH = 8


def transpose_into(schedule: Schedule, source: TensorHandle, target: TensorHandle) -> None:
    """Copies a source with contiguous columns to a target, of its shape, with contiguous rows.

    A unit reads the columns of a small patch as vectors and writes its rows as vectors, so both
    sides move whole sectors with no shared memory. On a CPU one unit takes all of a tile's patches.
    """
    is_gpu = schedule.device.is_gpu
    height = min(MAX_PATCH, 16 // source.dtype.itemsize) if is_gpu else MAX_PATCH
    width = min(MAX_PATCH, target.vector_size) if is_gpu else MAX_PATCH
    *batches, rows, cols = target.shape
    tiles = prod(batches) * ceil_div(rows, SIDE * height) * ceil_div(cols, SIDE * width)
    units = SIDE * SIDE if is_gpu else 1
    arguments = source.swapaxes(-1, -2), target, height, width
    schedule.launch(_transpose.configure(overlap=True), tiles, units, *arguments)


@kernel(checked=False)
def _transpose(source: Tensor, target: Tensor, height: Comptime[int], width: Comptime[int]) -> None:
    *batches, rows, cols = target.shape
    tiles = (*batches, ceil_div(rows, SIDE * height), ceil_div(cols, SIDE * width))
    *batch, tile_row, tile_col = unravel(CUBE_POS, tiles)
    source, target = source.select(*batch), target.select(*batch)
    launch_next_kernel()
    wait_for_previous_kernel()
    for patch in (UNIT_POS,) if device_properties().is_gpu else range(SIDE * SIDE):
        row = assume_non_negative((tile_row * SIDE + patch // SIDE) * height)
        col = assume_non_negative((tile_col * SIDE + patch % SIDE) * width)
        if rows - row >= height and cols - col >= width:
            _move_patch(source, target, row, col, height, width)
        else:
            for i in rolled(range(row, row + min(height, rows - row)), unroll=1):
                for j in rolled(range(col, col + min(width, cols - col)), unroll=1):
                    _move_patch(source, target, i, j, 1, 1)


@cube
def _move_patch(
    source: Tensor, target: Tensor, row: int, col: int, height: int, width: int
) -> None:
    columns = [source.at(col + j, row).load(height) for j in range(width)]
    for i in unroll(height):
        line = Vector.of(*[column[i] for column in columns])
        target.at(row + i, col).store(line.cast(target.dtype))
