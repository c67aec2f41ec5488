"""Asynchronous copies, mbarriers and named barriers, each carrying data between units."""

import numpy as np
import pytest

import cubepy
from cubepy import (
    CUBE_POS,
    CUBE_POS_CLUSTER,
    PLANE_POS,
    UNIT_POS,
    UNIT_POS_PLANE,
    Barriers,
    Comptime,
    KernelError,
    SharedMemory,
    UnavailableError,
    clamp,
    copy_async,
    f16,
    f32,
    kernel,
    sync_cube,
)
from tests.devices import on
from tests.frontend.probing import device_int, launch, poisoned, tensor, tracing


@kernel
def reverse_padded(x, out, count: Comptime[int]):
    shared, first = SharedMemory(x.dtype, 32 * count), UNIT_POS * count
    copy_async(shared.at(first), x.at(first), count, valid=clamp(len(x) - first, 0, count))
    cubepy.copy_async_commit()
    cubepy.copy_async_wait(0)
    cubepy.sync_plane()
    for i in range(UNIT_POS, len(shared), 32):
        out[i] = shared[len(shared) - 1 - i]


@on("emulator:sm_80")
@pytest.mark.parametrize("count", [2, 4, 8])
def test_a_copy_pads_what_it_does_not_read_with_zeros(client, count):
    x, out = np.arange(1, 44, dtype=np.float16), poisoned(f16, 32 * count)
    launch(client, reverse_padded, 1, 32, x, out, count)
    np.testing.assert_array_equal(out[::-1], np.pad(x, (0, len(out) - len(x))))


@kernel
def sum_rows(x, out, counted: Comptime[bool]):
    ring, full, empty = SharedMemory(f32, 2 * 32), Barriers(2), Barriers(2)
    if UNIT_POS == 0:
        for barrier in (*full, *empty):
            barrier.init(32)
    sync_cube()
    total = 0.0
    for step in range(len(x)):
        slot, parity = step % 2, step // 2 % 2
        if PLANE_POS == 0:
            empty[slot].wait(parity ^ 1)
            copy_async(ring.at(slot * 32 + UNIT_POS), x.at(step, UNIT_POS), 1)
            full[slot].arrive_after_copies(counted)
            if not counted:
                full[slot].arrive()
        else:
            full[slot].wait(parity)
            total += ring[slot * 32 + 31 - UNIT_POS_PLANE]
            empty[slot].arrive()
    if PLANE_POS == 1:
        out[31 - UNIT_POS_PLANE] = total
    sync_cube()
    if UNIT_POS == 0:
        full[0].invalidate()


@on("emulator:sm_80", "emulator:sm_90a")
@pytest.mark.parametrize("counted", [True, False])
def test_a_ring_of_barriers(client, counted):
    x, out = np.arange(7 * 32, dtype=np.float32).reshape(7, 32), poisoned(f32, 32)
    launch(client, sum_rows, 1, 64, x, out, counted)
    np.testing.assert_array_equal(out, x.sum(axis=0))


@kernel
def hand_over(out):
    cubepy.wait_for_previous_kernel()
    shared, greeted = SharedMemory(f32, 128), Barriers(1)[0]
    if UNIT_POS == 0:
        greeted.init(1)
        cubepy.fence_barrier_init()
    cubepy.sync_cluster()
    if UNIT_POS < 128:
        cubepy.shrink_registers(40)
        shared[UNIT_POS] = CUBE_POS * 128 + UNIT_POS
        cubepy.arrive_named(1, 256)
        if UNIT_POS == 0:
            greeted.arrive_at(1 - CUBE_POS_CLUSTER)
    else:
        cubepy.sync_named(1, 256)
        greeted.wait(0)
        out[CUBE_POS, UNIT_POS - 128] = shared[UNIT_POS - 128]
    cubepy.launch_next_kernel()
    cubepy.sync_cluster()


@on("emulator:sm_90a")
def test_named_and_remote_barriers(client):
    out = poisoned(f32, (2, 128))
    launch(client, hand_over.configure(cluster=2, cubes_per_sm=1), 2, 256, out)
    np.testing.assert_array_equal(out.ravel(), np.arange(256))


def shared(dtype=f16):
    return SharedMemory(dtype, 64).at(0)


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda: copy_async(tensor(f16).at(0), shared(), 8), "target must point into shared"),
        (lambda: copy_async(shared(f32), tensor(f16).at(0), 8), "does not convert f16 to f32"),
        (lambda: copy_async(shared(), tensor(f16).at(0), 1), "4, 8 or 16 bytes, not 2"),
        (lambda: copy_async(shared(), tensor(f16, alignment=4).at(0), 8), "aligned to 4"),
        (lambda: copy_async(shared(), tensor(f16, 2).T.at(0, 0), 8), "stride 1"),
        (lambda: copy_async(shared(), tensor(f16).at(0), 8, valid=9), "from 0 to 8, not 9"),
        (lambda: cubepy.copy_async_wait(device_int()), "known at compile time"),
        (lambda: Barriers(1)[0].init(0), "from 1 to 1048575, not 0"),
        (lambda: Barriers(1)[0].wait(2), "from 0 to 1, not 2"),
        (lambda: Barriers(1)[1].arrive(), "out of bounds for barriers"),
        (lambda: Barriers(1)[0].arrive_at(1), "from 0 to 0, not 1"),
        (lambda: cubepy.sync_named(16, 128), "from 0 to 15, not 16"),
        (lambda: cubepy.sync_named(1, 48), "no multiple of 32"),
        (lambda: cubepy.arrive_named(1, 256), "from 32 to 128, not 256"),
        (lambda: cubepy.grow_registers(100), "use 96"),
        (lambda: cubepy.shrink_registers(16), "from 24 to 256"),
    ],
)
def test_bad_use_is_refused(use, message):
    with tracing(), pytest.raises(KernelError, match=message):
        use()


def test_an_older_gpu_refuses_barriers_and_ignores_overlap():
    with tracing("sm_75") as builder:
        cubepy.wait_for_previous_kernel()
        cubepy.launch_next_kernel()
        assert not builder.ops
        with pytest.raises(UnavailableError, match="sm_80"):
            Barriers(1)
