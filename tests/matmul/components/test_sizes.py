"""The four sizes, and the scheme that multiplies them out."""

from collections.abc import Callable

import attrs
import numpy as np
import pytest

from cubepy import ComputeClient, InvalidConfigError, Tensor, i32, kernel, unroll
from cubepy_matmul.components.sizes import (
    GlobalPartitionSize,
    MatmulDim,
    MatmulSize,
    PartitionSize,
    StageSize,
    TileSize,
    TilingScheme,
)


def test_axes_and_products() -> None:
    size = PartitionSize(2, 3, 5)
    assert [size.get(dim) for dim in (MatmulDim.M, MatmulDim.N, MatmulDim.K)] == [2, 3, 5]
    assert (size.mn, size.mk, size.nk, size.mnk) == (6, 10, 15, 30)


def test_the_largest_partition_does_not_wrap() -> None:
    assert PartitionSize(255, 255, 255).mnk == 16581375
    assert PartitionSize(*np.full(3, 255, np.uint8)).mnk == 16581375


def test_converts_to_and_from_a_tuple() -> None:
    assert tuple(PartitionSize(*(4, 2, 1))) == (4, 2, 1)
    assert tuple(GlobalPartitionSize(1, 2, 3)) == (1, 2, 3)


def test_is_a_frozen_value_of_its_own_type() -> None:
    sizes = {PartitionSize(1, 2, 1), PartitionSize(1, 2, 1), StageSize(1, 2, 1), TileSize(1, 2, 1)}
    assert len(sizes) == 3
    with pytest.raises(attrs.exceptions.FrozenInstanceError):
        setattr(PartitionSize(1, 2, 1), MatmulDim.M.value, 2)


@pytest.mark.parametrize(
    ("build", "counts", "message"),
    [
        (PartitionSize, (256, 1, 1), "m = 256; use a count from 1 to 255"),
        (PartitionSize, (1, 0, 1), "n = 0"),
        (PartitionSize, (1, 1, -1), "k = -1"),
        (PartitionSize, (1.5, 1, 1), "whole number, not 1.5"),
        (TileSize, (16, 8, 0), "k = 0"),
        (StageSize, (1, 256, 1), "n = 256"),
        (StageSize, (2, 2, 2), "use k = 1"),
        (GlobalPartitionSize, (1, 1, 0), "batches = 0"),
    ],
)
def test_refuses(build: Callable[..., object], counts: tuple[float, ...], message: str) -> None:
    with pytest.raises(InvalidConfigError, match=message):
        build(*counts)


def test_a_scheme_multiplies_out() -> None:
    scheme = TilingScheme(
        TileSize(16, 8, 16), PartitionSize(4, 8, 2), StageSize(2, 3), GlobalPartitionSize(2, 1, 5)
    )
    assert scheme.tiles_per_stage == MatmulSize(8, 24, 2)
    assert scheme.elements_per_partition == MatmulSize(64, 64, 32)
    assert scheme.elements_per_stage == MatmulSize(128, 192, 32)
    assert scheme.cube_span == (256, 192, 5)


@kernel
def number_tiles(out: Tensor[i32], size: PartitionSize) -> None:
    for tile in unroll(size.mn):
        out[divmod(tile, size.get(MatmulDim.N))] = tile * size.k


def test_is_a_compile_time_value_in_a_kernel(client: ComputeClient) -> None:
    out = np.full((2, 3), -1, np.int32)
    number_tiles[1, 1](out, PartitionSize(2, 3, 5))
    assert out.tolist() == [[0, 5, 10], [15, 20, 25]]
