"""A transpose through shared memory, so that both the reads and the writes run along rows."""

import numpy as np

from cubepy import (
    CUBE_DIM_Y,
    CUBE_POS_X,
    CUBE_POS_Y,
    UNIT_POS_X,
    UNIT_POS_Y,
    SharedMemory,
    Tensor,
    ceil_div,
    kernel,
    sync_cube,
    unroll,
)

TILE = 32

# One spare element in each row puts the elements of a column in different banks.
PITCH = TILE + 1


@kernel
def transpose(x: Tensor, out: Tensor) -> None:
    rows, cols = x.shape
    top, left = CUBE_POS_Y * TILE, CUBE_POS_X * TILE
    tile = SharedMemory(x.dtype, TILE * PITCH)

    for first in unroll(0, TILE, CUBE_DIM_Y):
        row, col = first + UNIT_POS_Y, UNIT_POS_X
        if top + row < rows and left + col < cols:
            tile[row * PITCH + col] = x[top + row, left + col]
    sync_cube()
    for first in unroll(0, TILE, CUBE_DIM_Y):
        row, col = UNIT_POS_X, first + UNIT_POS_Y
        if top + row < rows and left + col < cols:
            out[left + col, top + row] = tile[row * PITCH + col]


def main() -> None:
    rows, cols = 70, 100
    x = np.random.default_rng(0).standard_normal((rows, cols), np.float32)
    out = np.full((cols, rows), np.nan, np.float32)
    transpose[(ceil_div(cols, TILE), ceil_div(rows, TILE)), (TILE, 8)](x, out)

    np.testing.assert_array_equal(out, x.T)
    print(f"transposed {rows} x {cols} values")


if __name__ == "__main__":
    main()
