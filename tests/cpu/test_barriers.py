"""Barriers, collectives and register hand-overs that a GPU would hang on or get wrong."""

import numpy as np
import pytest

from cubepy import (
    PLANE_POS,
    UNIT_POS,
    Barriers,
    Comptime,
    SharedMemory,
    arrive_named,
    f16,
    f32,
    grow_registers,
    kernel,
    load_matrix,
    plane_sum,
    shrink_registers,
    sync_cube,
    sync_named,
    sync_plane,
    wgmma_fence,
)
from tests.cpu.faults import nans, reported
from tests.devices import on

emulated = on("emulator:sm_90a", gpu=False)


@on("cpu", "emulator:sm_80", gpu=False)
def test_a_deadlock_says_who_waits_where(client):
    @kernel
    def split(out):
        if UNIT_POS < 16:
            sync_cube()  # @cube side
        elif UNIT_POS < 32:
            out[0] = plane_sum(f32(1))  # @plane side

    report = (
        r"deadlock.*\n  units 0 to 15 of cube \(0, 0, 0\): in sync_cube at .*\n"
        r"  units 16 to 31 .*: in a shuffle at .*\n  units 32 to 63 .*: exited"
    )
    with reported(report, "cube side", "plane side"):
        split[1, 64](nans(1))


@emulated
def test_a_reduction_needs_every_lane(client):
    @kernel
    def total(x, out):
        if len(x) <= UNIT_POS:
            return
        out[0] = plane_sum(x[UNIT_POS])  # @short plane

    with reported("unit 4 .* from lane 20 of its plane, which has exited", "short plane"):
        total[1, 32](nans(20), nans(1))


@on("cpu", "emulator:sm_80")
def test_a_barrier_does_not_wait_for_units_that_have_exited(client):
    @kernel
    def reverse(out):
        if len(out) <= UNIT_POS:
            return
        tile = SharedMemory(f32, 128)
        tile[UNIT_POS] = UNIT_POS
        sync_cube()
        out[UNIT_POS] = tile[len(out) - 1 - UNIT_POS]

    out = nans(50)
    reverse[1, 128](out)
    np.testing.assert_array_equal(out, np.arange(50)[::-1])


@kernel
def diverge(out, case: int):
    tile = SharedMemory(f16, 256)
    for i in range(8):
        tile[UNIT_POS % 32 * 8 + i] = 1.0
    sync_plane()
    if UNIT_POS < 8:
        if case == 0:
            sync_cube()  # @one barrier
        elif case == 1:
            sync_plane()  # @plane barrier
        elif case == 2:
            out[0] = load_matrix(tile.at(UNIT_POS * 8), 1)[0][0]  # @one load
    elif case == 0:
        sync_cube()  # @other barrier
    elif case < 4:
        out[0] = load_matrix(tile.at(0), 1)[0][0]  # @other load
    else:
        wgmma_fence()  # @warpgroup


@emulated
@pytest.mark.parametrize(
    ("case", "message", "marks"),
    [
        (0, "lanes of a plane must reach the same barrier", ["other barrier", "one barrier"]),
        (1, "sync_plane while .* waits for it in load_matrix", ["other load", "plane barrier"]),
        (2, "units of a plane must reach the same one", ["other load", "one load"]),
        (3, "needs all 32 units of its plane, but only 24", ["other load"]),
        (4, "needs all 128 units of its warpgroup, but only 24", ["warpgroup"]),
    ],
)
def test_lanes_must_reach_the_same_collective(client, case, message, marks):
    with reported(message, *marks):
        diverge[1, 32](nans(1), case)


@kernel
def hand_over(out, counts: Comptime[tuple[int, int]], arrivals: int):
    box = SharedMemory(f32, 32)
    if PLANE_POS == 0:
        box[UNIT_POS] = UNIT_POS  # @put
        for _ in range(arrivals):
            arrive_named(3, counts[0])  # @arrive
    elif PLANE_POS == 1:
        sync_named(3, counts[1])  # @sync
        out[UNIT_POS - 32] = box[UNIT_POS - 32]  # @get


@emulated
def test_a_named_barrier_orders_an_arrival_before_a_wait(client):
    out = nans(32)
    hand_over[1, 96](out, (64, 64), 1)
    np.testing.assert_array_equal(out, np.arange(32))


@emulated
@pytest.mark.parametrize(
    ("counts", "arrivals", "message", "marks"),
    [
        ((32, 32), 1, "in a race with the write", ["get", "put"]),
        ((96, 96), 1, "(?s)deadlock.*number 3, where 64 of 96 units have arrived", ["sync"]),
        ((96, 96), 2, "again before it has completed", ["arrive"]),
        ((96, 64), 1, "counts 64 units for named barrier 3, which counts 96", ["sync", "arrive"]),
    ],
)
def test_faults_of_named_barriers(client, counts, arrivals, message, marks):
    with reported(message, *marks):
        hand_over[1, 96](nans(32), counts, arrivals)


@kernel
def signal(count: int, inits: int, invalidate: bool, settle: bool):
    barrier = Barriers(1)[0]
    if UNIT_POS == 0:
        for turn in range(inits):
            if turn > 0 and invalidate:
                barrier.invalidate()
            barrier.init(count)  # @init
    if settle:
        sync_cube()
    barrier.arrive()  # @signal
    barrier.wait(0)


@emulated
@pytest.mark.parametrize(
    ("arguments", "message", "marks"),
    [
        ((32, 0, False, True), "which is not initialised", ["signal"]),
        ((32, 1, False, False), "in a race with its initialisation by unit 0", ["signal", "init"]),
        ((32, 2, False, True), "invalidate that barrier first", ["init"]),
        ((0, 1, False, True), "a count of 0; use 1 to 1048575", ["init"]),
        ((16, 1, False, True), "count of 16 is too small", ["signal"]),
    ],
)
def test_faults_of_mbarriers(client, arguments, message, marks):
    signal[1, 32](32, 2, True, True)
    with reported(message, *marks):
        signal[1, 32](*arguments)


@kernel
def tick(answer: bool):
    ticked, seen = Barriers(2)
    if UNIT_POS == 0:
        ticked.init(1)
        seen.init(1)
    sync_cube()
    for turn in range(2):
        if UNIT_POS == 0:
            ticked.wait(turn)  # @watch
            if answer:
                seen.arrive()
        elif UNIT_POS == 32:
            ticked.arrive()  # @tick
            ticked.wait(turn)
            if answer:
                seen.wait(turn)


@emulated
def test_a_waiter_may_not_fall_two_phases_behind(client):
    tick[1, 64](True)
    with reported("unit 0 .* two phases late", "watch", "tick"):
        tick[1, 64](False)


@kernel
def specialize(out, producer: Comptime[int], consumer: Comptime[int]):
    if UNIT_POS >= 256:
        shrink_registers(producer)  # @shrink
    else:
        grow_registers(consumer)  # @grow
    out[UNIT_POS] = 1.0


@emulated
def test_registers_come_from_the_cubes_own_allotment(client):
    launch, out = specialize.configure(cubes_per_sm=1)[1, 384], nans(384)
    launch(out, 40, 232)
    np.testing.assert_array_equal(out, 1)
    with reported("(?s)deadlock.*start with 168 registers.* freed only 56", "grow"):
        launch(out, 40, 240)
    with reported("grows its registers from 168 to 160", "grow"):
        launch(out, 40, 160)
    with reported("shrinks its registers from 168 to 176", "shrink"):
        launch(out, 176, 168)
