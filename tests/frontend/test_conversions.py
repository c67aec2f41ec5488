"""Casts from f32, on every tie and edge of the FP8 formats, against the hardware model."""

import numpy as np
import pytest

from cubepy import (
    ABSOLUTE_POS,
    Comptime,
    DType,
    bf16,
    e4m3,
    e5m2,
    f16,
    i32,
    kernel,
    reinterpret,
    tf32,
)
from tests import hardware_model as model
from tests.frontend.probing import launch


def hard_cases():
    codes = np.arange(256, dtype=np.uint8)
    grid = np.concatenate([codes.view(t.numpy).astype(np.float32) for t in (e4m3, e5m2)])
    grid = np.unique(grid[np.isfinite(grid)])
    ties = (grid[1:] + grid[:-1]) / 2
    beside = [np.nextafter(ties, np.float32(end)) for end in (np.inf, -np.inf)]
    edges = np.float32([np.nan, np.inf, 0, 464, 465, 1e9, 65519, 65520, 3.4e38, 1e-40, 2.5, 3e9])
    fine = 1 + np.arange(64, dtype=np.float32) / 4096
    noise = np.random.default_rng(0).standard_normal(256, np.float32)
    return np.resize(np.concatenate([grid, ties, *beside, edges, -edges, fine, noise]), 2048)


@kernel
def convert(x, one_by_one, in_vectors, dtype: Comptime[DType]):
    first = ABSOLUTE_POS * 4
    for i in range(first, first + 4):
        one_by_one[i] = reinterpret(dtype(x[i]), one_by_one.dtype)
    in_vectors.at(first).store(reinterpret(dtype(x.at(first).load(4)), in_vectors.dtype))


@pytest.mark.parametrize("dtype", [e4m3, e5m2, bf16, f16, tf32, i32], ids=str)
def test_casts_match_the_model(client, dtype):
    x = hard_cases()
    results = np.full((2, len(x)), 99, f"u{dtype.itemsize}")
    launch(client, convert, len(x) // 4 // 64, 64, x, *results, dtype)
    with np.errstate(invalid="ignore"):
        expected = model.convert(x, dtype.name)
        for bits in results:
            seen = bits.view(np.int32) if dtype is i32 else model.decode(bits, dtype.name)
            np.testing.assert_array_equal(seen, expected)
