"""Shared memory, local arrays and constant arrays."""

import itertools

import numpy as np
import pytest

from cubepy import (
    UNIT_POS,
    Array,
    ConstantArray,
    ExecutionError,
    KernelError,
    SharedMemory,
    Vector,
    f16,
    f32,
    i32,
    kernel,
    sync_cube,
    u8,
    u32,
)
from cubepy.ir.operations import Binary
from tests.devices import on
from tests.frontend.probing import device_int, emitted, launch, poisoned, tracing


@kernel
def regroup_bytes(x, start, words, halves):
    shared = SharedMemory(u8, 64)
    shared.at(UNIT_POS * 8).store(x.at(UNIT_POS * 8).load(8))
    sync_cube()
    view = shared.slice(start, 32).reinterpret(u32)
    words[UNIT_POS] = view[UNIT_POS]
    halves[UNIT_POS] = view.slice(2, 4).reinterpret(halves.dtype)[UNIT_POS]


BYTES = np.arange(64, dtype=np.uint8)


def test_slices_and_reinterpreted_views_see_the_same_bytes(client):
    words, halves = np.zeros(8, np.uint32), np.zeros(8, np.uint16)
    launch(client, regroup_bytes, 1, 8, BYTES, 12, words, halves)
    np.testing.assert_array_equal(words, BYTES[12:44].view(np.uint32))
    np.testing.assert_array_equal(halves, BYTES[20:36].view(np.uint16))


@on("emulator:sm_90a", gpu=False)
@pytest.mark.parametrize("start", [36, 13], ids=["past the end", "between two words"])
def test_the_emulator_reports_a_bad_slice(client, start):
    with pytest.raises(ExecutionError, match=r"test_memory\.py:\d+"):
        regroup_bytes[1, 8](BYTES, start, np.zeros(8, np.uint32), np.zeros(8, np.uint16))


@kernel
def use_arrays(out):
    squares = ConstantArray(f16, [i * i for i in range(8)])
    pairs, long = Array(f32, 4, vector_size=2), Array(i32, 1000)
    pairs.fill(0.5)
    long.fill(7)
    pairs[UNIT_POS] += Vector.of(squares[UNIT_POS], squares[-1])
    long.at(4).store(Vector.of(1, 2, 3, 4))
    out.at(UNIT_POS, 0).store(pairs.at(0).load(8))
    out.at(UNIT_POS, 8).store(long.slice(UNIT_POS, 996).at(0).load(8))


def test_local_and_constant_arrays(client):
    out = poisoned(f32, (4, 16))
    launch(client, use_arrays, 1, 4, out)
    for unit, row in enumerate(out):
        pairs = np.full((4, 2), 0.5)
        pairs[unit] += unit * unit, 49
        assert row.tolist() == [*pairs.flat, *[7, 7, 7, 7, 1, 2, 3, 4, 7, 7, 7][unit : unit + 8]]


@kernel
def walk(x, out):
    pointer = x.at(0)
    for i in range(len(out)):
        out[i] = pointer.read()
        pointer = pointer.offset(i)


def test_a_loop_carries_a_pointer(client):
    out = poisoned(f32, 5)
    launch(client, walk, 1, 1, np.arange(8, dtype=np.float32), out)
    assert out.tolist() == [0, 0, 1, 3, 6]


def test_a_slice_at_a_device_start_costs_one_addition():
    with tracing() as builder:
        SharedMemory(f16, 4096).slice(device_int(), 1024).at(device_int()).load(8)
    assert len(emitted(builder, Binary)) == 1


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda: SharedMemory(f32, device_int()), "known at compile time"),
        (lambda: SharedMemory(f32, 0), "at least 1, not 0"),
        (lambda: SharedMemory(np.float32, 8), "element type such as f32"),
        (lambda: SharedMemory(f32, 8)[8], "index 8 is out of bounds.*length is 8"),
        (lambda: SharedMemory(f32, 8)[-9], "out of bounds"),
        (lambda: SharedMemory(f32, 8).at(6).load(4), "6 to 9 are out of bounds"),
        (lambda: SharedMemory(f32, 8).slice(6, 4), "6 to 9 are out of bounds"),
        (lambda: SharedMemory(f32, 8).slice(2, 4)[4], "length is 4"),
        (lambda: SharedMemory(u8, 6).reinterpret(f32), "multiples of 4 bytes"),
        (lambda: SharedMemory(u8, 16).slice(2, 8).reinterpret(f32), "multiples of 4 bytes"),
        (lambda: Array(f32, 2**20), "from 1 to 131072"),
        (lambda: Array(f32, 4, vector_size=3), "power of two"),
        (lambda: Array(f32, 4, vector_size=4).fill(Vector.zeros(f32, 2)), "2 lanes does not fit"),
        (lambda: Array(f32, 4, vector_size=4).at(0).load(2), "4 lanes at a time"),
        (lambda: ConstantArray(i32, [1]).at(0).store(2), "cannot be written"),
        (lambda: ConstantArray(i32, [device_int()]), "known at compile time"),
        (lambda: ConstantArray(u8, [256]), "does not fit u8"),
        (lambda: ConstantArray(i32, itertools.count()), "from 1 to 16384 values"),
    ],
)
def test_bad_use_is_refused(use, message):
    with tracing(), pytest.raises(KernelError, match=message):
        use()
