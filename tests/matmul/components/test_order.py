"""The orders in which cubes visit the result."""

from collections.abc import Callable
from itertools import product

import numpy as np
import pytest

from cubepy import ABSOLUTE_POS, ComputeClient, InvalidConfigError, Tensor, i32, kernel
from cubepy_matmul.components.batch.order import (
    ColMajor,
    GlobalOrder,
    RowMajor,
    SwizzleColMajor,
    SwizzleRowMajor,
)

SNAKE = [(0, 0), (1, 0), (1, 1), (0, 1), (0, 2), (1, 2)]
SNAKE += [(2, 2), (3, 2), (3, 1), (2, 1), (2, 0), (3, 0)]


def path(order: GlobalOrder, rows: int, cols: int) -> list[tuple[int, int]]:
    return [order.place(index, rows, cols) for index in range(rows * cols)]


def test_row_and_column_major() -> None:
    assert path(RowMajor(), 2, 3) == [(0, 0), (0, 1), (0, 2), (1, 0), (1, 1), (1, 2)]
    assert path(ColMajor(), 2, 3) == [(0, 0), (1, 0), (0, 1), (1, 1), (0, 2), (1, 2)]


def test_swizzled_orders_snake_through_strips() -> None:
    assert path(SwizzleRowMajor(2), 4, 3) == SNAKE
    assert path(SwizzleColMajor(2), 3, 4) == [(col, row) for row, col in SNAKE]


@pytest.mark.parametrize("swizzled", [SwizzleRowMajor, SwizzleColMajor])
def test_every_tile_is_visited_once_on_every_grid(swizzled: Callable[[int], GlobalOrder]) -> None:
    for w, rows, cols in product((1, 2, 3, 8), range(1, 11), range(1, 11)):
        assert sorted(path(swizzled(w), rows, cols)) == path(RowMajor(), rows, cols)


@pytest.mark.parametrize("swizzled", [SwizzleRowMajor, SwizzleColMajor])
def test_a_strip_needs_a_width(swizzled: Callable[[int], GlobalOrder]) -> None:
    with pytest.raises(InvalidConfigError, match=r"\(w=0\) needs strips"):
        swizzled(0)


@kernel
def trace_path(out: Tensor[i32], order: GlobalOrder, rows: int, cols: int) -> None:
    out[ABSOLUTE_POS, 0], out[ABSOLUTE_POS, 1] = order.place(ABSOLUTE_POS, rows, cols)


@pytest.mark.parametrize("order", [RowMajor(), ColMajor(), SwizzleRowMajor(3), SwizzleColMajor(4)])
def test_a_kernel_takes_the_same_path(client: ComputeClient, order: GlobalOrder) -> None:
    out = np.full((35, 2), -1, np.int32)
    trace_path[1, 35](out, order, 5, 7)
    np.testing.assert_array_equal(out, path(order, 5, 7))
