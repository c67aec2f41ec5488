"""Races and bad accesses in kernels that use only plain memory."""

import numpy as np
import pytest

import cubepy
from cubepy import (
    UNIT_POS,
    Array,
    Comptime,
    SharedMemory,
    atomic_add,
    atomic_load,
    atomic_store,
    cube,
    f32,
    i32,
    kernel,
    memory_fence,
    plane_sum,
    sync_cube,
    sync_plane,
    u8,
    wait_for_previous_kernel,
)
from tests.cpu.faults import marked_line, nans, reported
from tests.devices import on

pytestmark = on("emulator:sm_90a", gpu=False)


@kernel
def rotate_twice(out, shift: int, fault: Comptime[str]):
    ring = SharedMemory(f32, 64)
    ring[UNIT_POS] = UNIT_POS  # @fill
    if fault == "only a plane":
        sync_plane()
    elif fault == "only a shuffle":
        out[UNIT_POS] = plane_sum(f32(UNIT_POS))
    elif fault == "only a fence":
        memory_fence()
    elif fault != "no barrier":
        sync_cube()
    value = ring[max(UNIT_POS + shift, 0) % 64]  # @read
    if fault != "early refill":
        sync_cube()
    ring[UNIT_POS] = value  # @refill
    sync_cube()
    out[UNIT_POS] = ring[(UNIT_POS + shift) % 64]


def test_a_correct_kernel_runs_clean(client):
    out = nans(64)
    rotate_twice[1, 64](out, 1, "")
    np.testing.assert_array_equal(out, np.roll(np.arange(64), -2))


@pytest.mark.parametrize("fault", ["no barrier", "only a fence"])
def test_a_missing_barrier_is_found_though_the_value_is_right(client, fault):
    sides = r"unit 1 of cube \(0, 0, 0\) reads byte 0 of `ring`.*write by unit 0 of cube"
    with reported(sides, "read", "fill"):
        rotate_twice[1, 64](nans(64), -1, fault)


def test_a_plane_barrier_orders_only_its_own_lanes(client):
    with reported("unit 32 .* reads byte 124 .* by unit 31", "read", "fill"):
        rotate_twice[1, 64](nans(64), -1, "only a plane")


def test_a_shuffle_orders_nothing(client):
    with reported("reads .* in a race with the write", "read", "fill"):
        rotate_twice[1, 64](nans(64), -1, "only a shuffle")


def test_a_write_may_not_overtake_a_read(client):
    with reported("writes .* in a race with the read", "refill", "read"):
        rotate_twice[1, 64](nans(64), 1, "early refill")


def test_a_read_before_any_write_is_found(client):
    with reported("unit 0 .* reads byte 4 .* before anything has written it", "read"):
        rotate_twice[1, 64](nans(64), 1, "no barrier")


def test_without_the_checker_such_a_read_gives_poison(client):
    out = np.zeros(64, np.float32)
    with cubepy.ignore_races():
        rotate_twice[1, 64](out, 1, "no barrier")
    assert np.isnan(out[0])


@kernel
def write_bytes(out, group: int):
    flags = SharedMemory(u8, 64)
    flags[UNIT_POS // group] = UNIT_POS  # @byte
    out[UNIT_POS] = flags[UNIT_POS // group]


def test_neighbouring_bytes_do_not_race_but_one_byte_does(client):
    out = nans(64)
    write_bytes[1, 64](out, 1)
    np.testing.assert_array_equal(out, np.arange(64))
    with reported("unit 1 .* writes byte 0 .* write by unit 0", "byte"):
        write_bytes[1, 64](out, 2)


@kernel
def reread(out, turns: int, settle: bool):
    table = SharedMemory(f32, 1)
    if UNIT_POS == 0:
        table[0] = 1.0
    sync_cube()
    total = 0.0
    for _ in range(turns):
        total += table[0]
        sync_cube()
    if UNIT_POS == 5:
        total += table[0]  # @last read
    if settle:
        sync_cube()
    if UNIT_POS == 6:
        table[0] = total  # @overwrite
    out[UNIT_POS] = total


def test_one_late_read_is_kept_among_thousands(client):
    out = nans(64)
    reread[1, 64](out, 100, True)
    assert out[4:6].tolist() == [100, 101]
    with reported("unit 6 .* read by unit 5", "overwrite", "last read"):
        reread[1, 64](out, 100, False)


@kernel
def count(out, settle: bool):
    counter = SharedMemory(i32, 1)
    if UNIT_POS == 0:
        counter[0] = 0
    sync_cube()
    atomic_add(counter.at(0), 1)  # @add
    if settle:
        sync_cube()
    out[UNIT_POS] = counter[0]  # @total


def test_atomics_race_only_with_plain_accesses(client):
    out = nans(64)
    count[1, 64](out, True)
    np.testing.assert_array_equal(out, 64)
    with reported("atomically updates .* with the read", "add", "total"):
        count[1, 64](out, False)


@kernel
def elect(out):
    winner = SharedMemory(i32, 1)
    atomic_store(winner.at(0), 7)
    sync_cube()
    out[UNIT_POS] = atomic_load(winner.at(0)) + winner[0]


def test_an_atomic_store_needs_no_value_and_an_atomic_load_changes_none(client):
    out = nans(64)
    elect[1, 64](out)
    np.testing.assert_array_equal(out, 14)


@kernel
def pass_message(out, flag, fenced: bool):
    box = SharedMemory(f32, 1)
    if UNIT_POS == 32:
        box[0] = 7.0  # @send
        if fenced:
            memory_fence()
        atomic_store(flag.at(0), 1)
    if UNIT_POS == 0:
        while atomic_load(flag.at(0)) == 0:
            pass
        memory_fence()
        out[0] = box[0]  # @receive


def test_a_flag_between_fences_orders_accesses(client):
    out = nans(1)
    pass_message[1, 64](out, np.zeros(1, np.int32), True)
    assert out[0] == 7
    with reported("unit 0 .* write by unit 32", "receive", "send"):
        pass_message[1, 64](out, np.zeros(1, np.int32), False)


@cube
def fetch(memory, index):
    return memory[index]  # @fetch


@kernel
def reach(out, row: int, shared_index: int, local_index: int):
    tile, own = SharedMemory(f32, 8), Array(f32, 4)
    tile[0] = own[0] = 1.0
    first = fetch(tile, shared_index)  # @call
    out[row, 0] = first + own[local_index]  # @store


@pytest.mark.parametrize(
    ("indices", "message", "mark"),
    [
        ((3, 0, 0), "index 3 on axis 0 of `out`, whose size there is 3", "store"),
        ((0, 8, 0), "index 8 on axis 0 of `tile`, whose size there is 8", "fetch"),
        ((0, 0, -1), "index -1 on axis 0 of `own`", "store"),
    ],
)
def test_an_access_out_of_bounds_is_reported_and_not_made(client, indices, message, mark):
    buffer = nans(4, 2)
    with reported(message, mark):
        reach[1, 1](buffer[:3], *indices)
    assert np.isnan(buffer).all()


def test_a_report_quotes_the_line_and_its_callers(client):
    with pytest.raises(cubepy.ExecutionError) as caught:
        reach[1, 1](nans(1, 1), 0, 8, 0)
    assert "return memory[index]" in str(caught.value)
    assert f"called from {marked_line(__file__, 'call')}" in str(caught.value)


@kernel
def move_vector(x, source: int, target: int):
    tile = SharedMemory(f32, 16)
    values = x.at(source).load(4)  # @vector load
    tile.at(target).store(values)  # @vector store


def test_vectors_must_be_aligned(client):
    x = np.zeros(16, np.float32)
    with reported("misaligned.* multiple of 16 .* is 4 past one", "vector load"):
        move_vector[1, 1](x, 1, 0)
    with reported("misaligned.* byte 8 of `tile`", "vector store"):
        move_vector[1, 1](x, 4, 2)


@kernel
def follow(x, out, wait: bool, store: bool):
    value = x[0]  # @early read
    if wait:
        wait_for_previous_kernel()
    if store:
        out[0] = value  # @early write
    assert value == 2


def test_an_overlapping_launch_must_wait(client):
    x, out = np.full(1, 2, np.float32), nans(1)
    launch = follow.configure(overlap=True)[1, 1]
    with reported("writes global memory .* wait_for_previous_kernel", "early write"):
        launch(x, out, False, True)
    with reported("reads global memory .* wait_for_previous_kernel", "early read"):
        launch(x, out, False, False)
    launch(x, out, True, True)
    assert out[0] == 2
