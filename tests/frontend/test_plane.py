"""Shuffles, reductions, scans and votes."""

import numpy as np
import pytest

import cubepy
from cubepy import (
    UNIT_POS,
    UNIT_POS_PLANE,
    Comptime,
    KernelError,
    Vector,
    bf16,
    bool_,
    e4m3,
    f32,
    f64,
    i8,
    i64,
    kernel,
    u32,
)
from tests.frontend.probing import launch, poisoned, small_integers, tracing

LANES = np.arange(32)


def exclusive(scan, first):
    return lambda x: np.concatenate([np.full_like(x[:1], first), scan(x, axis=0)[:-1]])


# Each operation, and what it makes of one plane's values.
SHUFFLES = {
    lambda x: cubepy.plane_shuffle(x, 31 - UNIT_POS_PLANE): lambda x: x[::-1],
    lambda x: cubepy.plane_broadcast(x, 5): lambda x: x[5],
    lambda x: cubepy.plane_shuffle_xor(x, 9): lambda x: x[LANES ^ 9],
    lambda x: cubepy.plane_shuffle_up(x, 3): lambda x: x[np.where(LANES < 3, LANES, LANES - 3)],
    lambda x: cubepy.plane_shuffle_down(x, 3): lambda x: x[np.where(LANES > 28, LANES, LANES + 3)],
}
SUMS = {
    cubepy.plane_sum: lambda x: x.sum(axis=0),
    cubepy.plane_max: lambda x: x.max(axis=0),
    cubepy.plane_min: lambda x: x.min(axis=0),
    cubepy.plane_inclusive_sum: lambda x: x.cumsum(axis=0),
    cubepy.plane_exclusive_sum: exclusive(np.cumsum, 0),
}
PRODUCTS = {
    cubepy.plane_prod: lambda x: x.prod(axis=0),
    cubepy.plane_inclusive_prod: lambda x: x.cumprod(axis=0),
    cubepy.plane_exclusive_prod: exclusive(np.cumprod, 1),
}
VOTES = {
    cubepy.plane_any: lambda x: x.any(axis=0),
    cubepy.plane_all: lambda x: x.all(axis=0),
}


@kernel
def apply(x, out, operations: Comptime[tuple], size: Comptime[int]):
    value = x[UNIT_POS, 0] if size == 1 else x.at(UNIT_POS, 0).load(size)
    for i, operation in enumerate(operations):
        out.at(i, UNIT_POS, 0).store(operation(value))


def check(client, operations, x):
    """Runs each operation in two planes, with one row of `x` for each unit."""
    out = poisoned(f64, (len(operations), *x.shape))
    launch(client, apply, 1, 64, x, out, tuple(operations), x.shape[1])
    for seen, reference in zip(out, operations.values(), strict=True):
        for plane in (slice(0, 32), slice(32, 64)):
            expected = reference(x[plane].astype(np.float64))
            np.testing.assert_array_equal(seen[plane], np.broadcast_to(expected, x[plane].shape))


@pytest.mark.parametrize(
    ("dtype", "size"), [(f32, 1), (f64, 2), (bf16, 4), (i8, 1), (i64, 1)], ids=str
)
def test_shuffles_and_sums(client, dtype, size):
    x = small_integers(dtype, (64, size))
    check(client, SHUFFLES | SUMS, x)


def test_products(client):
    check(client, PRODUCTS, np.random.default_rng(0).choice(np.float32([-1, 0.5, 2]), (64, 2)))


def test_narrow_floats_shuffle(client):
    check(client, SHUFFLES, small_integers(e4m3, (64, 2)))


def test_votes(client):
    x = np.stack([np.arange(64) == 40, np.arange(64) != 7], axis=1)
    check(client, VOTES | SHUFFLES, x.astype(bool_.numpy))


@kernel
def poll(out):
    out[0, UNIT_POS] = cubepy.plane_ballot(UNIT_POS % 3 == 0)
    out[1, UNIT_POS] = cubepy.plane_ballot(cubepy.plane_elect())
    out[2, UNIT_POS] = cubepy.plane_sum(UNIT_POS < 40)


def test_ballots(client):
    out = poisoned(u32, (3, 64))
    launch(client, poll, 1, 64, out)
    thirds = [sum(1 << lane for lane in range(32) if (first + lane) % 3 == 0) for first in (0, 32)]
    np.testing.assert_array_equal(out, np.repeat([thirds, [1, 1], [32, 8]], 32, axis=1))


def test_bad_use_is_refused():
    with tracing(units=48):
        with pytest.raises(KernelError, match="has 48 units; launch it with 64"):
            cubepy.plane_sum(1.0)
        with pytest.raises(KernelError, match="from 0 to 31, not 32"):
            cubepy.plane_shuffle(1.0, 32)
        with pytest.raises(KernelError, match="one condition"):
            cubepy.plane_ballot(Vector.zeros(f32, 2) > 0)
