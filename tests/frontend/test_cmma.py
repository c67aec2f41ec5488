"""Cooperative matrices, from tensors and from shared memory."""

import numpy as np
import pytest

from cubepy import (
    UNIT_POS,
    Comptime,
    DType,
    ExecutionError,
    InvalidConfigError,
    KernelError,
    MatrixIdent,
    MatrixLayout,
    SharedMemory,
    UnavailableError,
    bf16,
    cmma,
    cube,
    e4m3,
    f16,
    f32,
    f64,
    i8,
    i32,
    kernel,
    sync_cube,
    tf32,
)
from tests.devices import on
from tests.frontend.probing import launch, poisoned, small_integers, tracing

A, B, ACCUMULATOR = MatrixIdent
ROW_MAJOR, COL_MAJOR = MatrixLayout


@cube
def staged(x, size):
    shared = SharedMemory(x.dtype, size)
    for i in range(UNIT_POS, size, 32):
        shared[i] = x.flat[i]
    sync_cube()
    return shared.at(0)


@kernel
def multiply(
    a, b, c, d, dtype: Comptime[DType], size: Comptime[tuple], layout: Comptime[MatrixLayout]
):
    m, n, k = size
    lhs, rhs = cmma.Matrix(A, dtype, *size, layout), cmma.Matrix(B, dtype, *size, layout)
    before, after = [cmma.Matrix(ACCUMULATOR, c.dtype, *size, layout) for _ in range(2)]
    cmma.load(lhs, staged(a, m * k), layout.in_memory_order(m, k)[1])
    cmma.load(rhs, staged(b, k * n), layout.in_memory_order(k, n)[1])
    cmma.load(before, c.at(0, 0), c.strides[0])
    cmma.execute(lhs, rhs, before, after)
    cmma.store(d.at(0, 0), after, d.strides[0], ROW_MAJOR)


def check(client, dtype, acc_dtype, size, layout):
    m, n, k = size
    a, b = small_integers(dtype, (m, k), 1), small_integers(dtype, (k, n), 2)
    c = small_integers(acc_dtype, (m, n), 3)
    stored = [x if layout is ROW_MAJOR else x.T.copy() for x in (a, b, c)]
    d = poisoned(acc_dtype, (m, n + 1))
    expected = d.astype(np.float64)
    launch(client, multiply, 1, 32, *stored, d[:, :n], dtype, size, layout)
    expected[:, :n] = a.astype(np.float64) @ b.astype(np.float64) + c
    np.testing.assert_array_equal(d, expected)


@on("emulator:sm_89")
@pytest.mark.parametrize(
    ("dtype", "acc_dtype", "size", "layout"),
    [
        (f16, f32, (16, 16, 16), ROW_MAJOR),
        (f16, f16, (32, 8, 16), COL_MAJOR),
        (bf16, f32, (48, 24, 24), ROW_MAJOR),
        (tf32, f32, (16, 16, 8), COL_MAJOR),
        (e4m3, f32, (16, 16, 32), ROW_MAJOR),
        (i8, i32, (8, 32, 16), COL_MAJOR),
        (f64, f64, (16, 8, 8), ROW_MAJOR),
    ],
    ids=str,
)
def test_products(client, dtype, acc_dtype, size, layout):
    check(client, dtype, acc_dtype, size, layout)


@on("emulator:sm_75")
def test_an_older_gpu_takes_smaller_steps(client):
    check(client, f16, f32, (16, 16, 16), COL_MAJOR)


@kernel
def chain(x, out):
    a, b = cmma.Matrix(A, f16, 16, 16, 16), cmma.Matrix(B, f16, 16, 16, 16)
    sums = cmma.Matrix(ACCUMULATOR, f32, 16, 16, 16)
    cmma.load(a, x.at(0, 0), 32)
    cmma.load(b, x.at(0, 16), 32)
    cmma.fill(sums, 1.0)
    cmma.execute(a, b, sums)
    cmma.execute(cmma.cast(sums, f16, A), b, sums)
    shared = SharedMemory(f16, 256)
    cmma.store(shared.at(0), cmma.cast(sums, f16), 16)
    sync_cube()
    for i in range(UNIT_POS, 256, 32):
        out.flat[i] = shared[i]


@on("emulator:sm_90a")
def test_a_result_feeds_the_next_product(client):
    x, out = small_integers(f16, (16, 32)), poisoned(f16, (16, 16))
    launch(client, chain, 1, 32, x, out)
    a, b = np.hsplit(x.astype(np.float64), 2)
    first = a @ b + 1
    np.testing.assert_array_equal(out, (first @ b + first).astype(np.float16))


@kernel
def fill_tile(out):
    sums = cmma.Matrix(ACCUMULATOR, f32, 16, 16, 16)
    cmma.fill(sums, 1.0)
    cmma.store(out.at(0, 0), sums, out.strides[0])


@on("emulator:sm_80", gpu=False)
def test_a_tile_that_overhangs_a_row_is_reported(client):
    buffer = np.zeros((32, 16), np.float32)
    with pytest.raises(ExecutionError, match=r"test_cmma\.py:\d+"):
        fill_tile[1, 32](buffer[:, :8])
    assert not buffer[:, 8:].any()


def operands(dtype, acc_dtype, *size):
    dtypes = (dtype, dtype, acc_dtype)
    return [cmma.Matrix(*pair, *size) for pair in zip(MatrixIdent, dtypes, strict=True)]


@pytest.mark.parametrize(
    ("use", "error", "message"),
    [
        (lambda: cmma.Matrix(A, f16, 16, 16, 12), KernelError, "multiple of 8 x 8"),
        (lambda: cmma.execute(*operands(f16, f32, 16, 16, 16)[::-1]), KernelError, "A of this"),
        (lambda: cmma.execute(*operands(f16, f32, 8, 32, 16)), InvalidConfigError, "m16n8k8"),
        (lambda: cmma.execute(*operands(f32, f32, 16, 16, 8)), InvalidConfigError, "tf32 x tf32"),
        (lambda: cmma.execute(*operands(e4m3, f32, 16, 16, 32)), UnavailableError, "sm_89"),
        (lambda: cmma.cast(cmma.Matrix(A, f16, 16, 16, 16), tf32), KernelError, "lie differently"),
    ],
)
def test_bad_use_is_refused(use, error, message):
    with tracing("sm_80"), pytest.raises(error, match=message):
        use()
