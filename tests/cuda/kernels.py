"""Small kernels and a routine that between them use all that the CUDA client offers."""

import numpy as np

from cubepy import (
    ABSOLUTE_POS,
    CUBE_POS,
    CUBE_POS_CLUSTER,
    UNIT_POS,
    Barriers,
    Schedule,
    SharedMemory,
    Tensor,
    TensorHandle,
    TensorMap,
    f32,
    f64,
    fence_async_proxy,
    i8,
    i32,
    kernel,
    routine,
    sync_cluster,
    sync_cube,
    wait_for_previous_kernel,
)

ROWS, COLS = 8, 16
LARGE_SHARED = 20_000


@kernel
def axpy(x: Tensor[f32], y: Tensor[f32], alpha: float) -> None:
    if ABSOLUTE_POS < len(x):
        y[ABSOLUTE_POS] += alpha * x[ABSOLUTE_POS]


@kernel
def add_one(x: Tensor[f32], y: Tensor[f32]) -> None:
    if ABSOLUTE_POS < len(x):
        y[ABSOLUTE_POS] = x[ABSOLUTE_POS] + 1.0


@routine
def add_two(schedule: Schedule, x: TensorHandle, out: TensorHandle | None = None) -> TensorHandle:
    between = schedule.scratch(x.shape, f32)
    out = schedule.result(x.shape, f32) if out is None else out
    schedule.launch(add_one, -(-x.size // 32), 32, x, between)
    schedule.launch(add_one, -(-x.size // 32), 32, between, out)
    return out


@kernel
def reverse_in_shared(x: Tensor[f32], y: Tensor[f32]) -> None:
    """Needs more than 48 KiB of shared memory."""
    shared = SharedMemory(f32, LARGE_SHARED)
    shared[LARGE_SHARED - 1 - UNIT_POS] = x[UNIT_POS]
    sync_cube()
    y[UNIT_POS] = shared[LARGE_SHARED - 32 + UNIT_POS]


@kernel
def write_ranks(ranks: Tensor[i32]) -> None:
    wait_for_previous_kernel()
    sync_cluster()
    if UNIT_POS == 0:
        ranks[CUBE_POS] = CUBE_POS_CLUSTER


@kernel
def load_box(small: i8, source: TensorMap, wide: f64, out: Tensor[f32]) -> None:
    """Its parameters are of mixed sizes, with a tensor map that needs padding before it."""
    box = SharedMemory(f32, ROWS * COLS, alignment=128)
    barrier = Barriers(1)[0]
    if UNIT_POS == 0:
        barrier.init(1)
        fence_async_proxy()
    sync_cube()
    if UNIT_POS == 0:
        barrier.expect(source.box_bytes)
        source.load(box.at(0), (ROWS, COLS), barrier)
    barrier.wait(0)
    out.flat[UNIT_POS] = box[UNIT_POS] * f32(small) + f32(wide)


@kernel(checked=False)
def write_far(y: Tensor[f32], index: int) -> None:
    y[index] = 1.0


def ramp(*shape: int) -> np.ndarray:
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape)


def nans(*shape: int) -> np.ndarray:
    return np.full(shape, np.nan, np.float32)
