"""Atomics on tensors and shared memory, from many units and cubes at once."""

import numpy as np
import pytest

import cubepy
from cubepy import (
    ABSOLUTE_POS,
    CUBE_POS,
    UNIT_POS,
    Array,
    KernelError,
    SharedMemory,
    Vector,
    bf16,
    f16,
    f32,
    f64,
    i8,
    i32,
    kernel,
    sync_cube,
    u32,
    u64,
)
from tests.frontend.probing import launch, poisoned, small_integers, tensor, tracing


@kernel
def gather(x, totals):
    value = x[ABSOLUTE_POS]
    cubepy.atomic_add(totals.at(0), value)
    cubepy.atomic_sub(totals.at(1), value)
    cubepy.atomic_min(totals.at(2), value)
    cubepy.atomic_max(totals.at(3), value)


@pytest.mark.parametrize("dtype", [i32, u64, f32, f64, f16, bf16], ids=str)
def test_arithmetic(client, dtype):
    x, totals = small_integers(dtype, 96), np.array([0, 100, 3, 1]).astype(dtype.numpy)
    # Small enough that bf16 holds every partial sum, in any order.
    x[24:] = 0
    launch(client, gather, 3, 32, x, totals)
    x = x.astype(np.float64)
    assert totals.astype(np.float64).tolist() == [x.sum(), 100 - x.sum(), x.min(), x.max()]


@kernel
def take_tickets(tickets, bits):
    counter = SharedMemory(u32, 1)
    if UNIT_POS == 0:
        counter[0] = 0
    sync_cube()
    tickets[CUBE_POS, UNIT_POS] = cubepy.atomic_add(counter.at(0), 1)
    bit = u32(1) << u32(UNIT_POS % 8)
    cubepy.atomic_or(bits.at(0), bit)
    cubepy.atomic_and(bits.at(1), ~bit)
    cubepy.atomic_xor(bits.at(2), ABSOLUTE_POS + 1)


def test_each_unit_sees_its_own_old_value(client):
    tickets, bits = poisoned(u32, (2, 64)), np.uint32([0x100, 0xFFF, 0])
    launch(client, take_tickets, 2, 64, tickets, bits)
    np.testing.assert_array_equal(np.sort(tickets), [range(64)] * 2)
    assert bits.tolist() == [0x1FF, 0xF00, 128]


@kernel
def exchange(cell, seen):
    place = cell.at(0)
    seen[0] = cubepy.atomic_swap(place, 2)
    seen[1] = cubepy.atomic_compare_and_swap(place, 7, 3)
    seen[2] = cubepy.atomic_compare_and_swap(place, 2, 4)
    cubepy.memory_fence()
    seen[3] = cubepy.atomic_load(place)
    cubepy.atomic_store(place, 5)


@pytest.mark.parametrize("dtype", [i32, f64], ids=str)
def test_exchanges(client, dtype):
    cell, seen = np.ones(1, dtype.numpy), poisoned(dtype, 4)
    launch(client, exchange, 1, 1, cell, seen)
    assert [*seen, *cell] == [1, 2, 2, 4, 5]


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda: cubepy.atomic_add(tensor(f32)[0], 1), "must be a Pointer"),
        (lambda: cubepy.atomic_add(Array(f32, 1).at(0), 1), "not into a local array"),
        (lambda: cubepy.atomic_add(tensor(i8).at(0), 1), "bf16, not i8"),
        (lambda: cubepy.atomic_or(tensor(f32).at(0), 1), "u64, not f32"),
        (lambda: cubepy.atomic_add(tensor(i32).at(0), 0.5), "does not convert"),
        (lambda: cubepy.atomic_add(tensor(f32).at(0), Vector.zeros(f32, 2)), "not a vector"),
    ],
)
def test_bad_use_is_refused(use, message):
    with tracing(), pytest.raises(KernelError, match=message):
        use()
