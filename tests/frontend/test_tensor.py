"""Indexing, views and vector accesses on tensors."""

import mmap

import numpy as np
import pytest

from cubepy import (
    ABSOLUTE_POS,
    UNIT_POS,
    ExecutionError,
    KernelError,
    Vector,
    f16,
    f32,
    i32,
    kernel,
)
from cubepy.ir.operations import Binary, Load
from cubepy.ir.types import I32, I64
from tests.devices import on
from tests.frontend.probing import device_int, emitted, launch, poisoned, tensor, tracing

NUMBERED = np.arange(2 * 6 * 8, dtype=np.float32).reshape(2, 6, 8)


@kernel
def flatten(x, out):
    if len(x.flat) > ABSOLUTE_POS:
        out[ABSOLUTE_POS] = x.flat[ABSOLUTE_POS]


@pytest.mark.parametrize(
    "x", [NUMBERED[:, ::-2, 1:].transpose(2, 0, 1), NUMBERED[1, 2, 3, ...]], ids=["strided", "0-D"]
)
def test_flat_counts_in_row_major_order(client, x):
    out = poisoned(f32, x.size)
    launch(client, flatten, 2, 32, x, out)
    np.testing.assert_array_equal(out, x.ravel())


@on("cpu", "emulator:sm_90a", gpu=False)
def test_a_tensor_may_reach_past_32_bits(client):
    # Only the pages that are touched take memory.
    x = np.frombuffer(mmap.mmap(-1, 3 * 2**30), np.uint8).reshape(3, 2**30)[:, :16]
    x[:] = np.arange(48).reshape(3, 16)
    out = poisoned(f32, 48)
    launch(client, flatten, 2, 32, x, out)
    np.testing.assert_array_equal(out, np.arange(48))


@kernel
def look_around(x, out):
    matrix = x.select(1)
    out[0], out[1] = x[1, 2, 3], x[-1, -2, -3]
    out[2], out[3] = matrix[4, 5], matrix.T[4, 5]
    out[4], out[5] = matrix.select(-1, 2)[()], x.T.select(7)[1, 0]
    out[6], out[7], out[8], out[9] = len(x), len(matrix.T), matrix.size, matrix.ndim
    out[10] = matrix.at(1, 6).offset(3).read()
    x.at(100, 0, 0).prefetch()


def test_views_agree_with_numpy(client):
    x, out = NUMBERED, poisoned(f32, 11)
    launch(client, look_around, 1, 1, x, out)
    elements = [x[1, 2, 3], x[-1, -2, -3], x[1, 4, 5], x[1, 5, 4], x[1, -1, 2], x[0, 1, 7]]
    assert out.tolist() == [*elements, 2, 8, 48, 2, x[1, 2, 1]]


@kernel
def double(x, out):
    out.at(UNIT_POS * 16).store(x.at(UNIT_POS * 16).load(16) * 2)


@pytest.mark.parametrize("start", [0, 1])
def test_vector_accesses_work_at_any_alignment(client, start):
    x, buffer = np.arange(80, dtype=np.float16), poisoned(f32, 80)
    part, expected = slice(start, start + 64), buffer.copy()
    launch(client, double, 1, 4, x[part], buffer[part])
    expected[part] = x[part] * 2
    np.testing.assert_array_equal(buffer, expected)


@kernel
def peek_and_poke(x, places, out):
    batch, row, col = places[UNIT_POS, 0], places[UNIT_POS, 1], places[UNIT_POS, 2]
    out[UNIT_POS] = x.select(batch)[row, col]
    x[batch, row, col] = -1.0


OUTSIDE = np.array([[2, 0, 0], [0, 6, 0], [0, 0, 8], [1, 0, -1], [0, 2**32 + 1, 0]], np.int64)


@on("cpu", "cuda")
def test_each_axis_is_checked_at_the_full_width_of_its_index(client):
    x, out = NUMBERED + 1, poisoned(f32, len(OUTSIDE))
    peek_and_poke[1, len(OUTSIDE)](x, OUTSIDE, out)
    np.testing.assert_array_equal(out, 0)
    np.testing.assert_array_equal(x, NUMBERED + 1)


@on("emulator:sm_90a", gpu=False)
def test_the_emulator_reports_each_of_those(client):
    for place in OUTSIDE:
        with pytest.raises(ExecutionError, match=r"test_tensor\.py:\d+"):
            peek_and_poke[1, 1](NUMBERED.copy(), place[None], poisoned(f32, 1))


@pytest.mark.parametrize("index_type", [I32, I64], ids=str)
@pytest.mark.parametrize("tensor_type", [I32, I64], ids=str)
def test_offsets_are_as_wide_as_the_tensor_needs(tensor_type, index_type):
    with tracing() as builder:
        tensor(f32, 2, index_type=tensor_type)[device_int(index_type), device_int(index_type)]
    (load,) = emitted(builder, Load)
    assert [op.out.type for op in emitted(builder, Binary)] == [tensor_type] * 2
    widest = I64 if I64 in (tensor_type, index_type) else I32
    assert [bound.index.type for bound in load.address.bounds] == [widest] * 2


@pytest.mark.parametrize(("alignment", "lanes"), [(16, [8]), (8, [4, 4]), (2, [1] * 8)])
def test_a_gpu_loads_as_much_at_once_as_the_alignment_allows(alignment, lanes):
    with tracing() as builder:
        x = tensor(f16, 2, alignment)
        assert len(x.at(0, 0).load(8)) == 8
        assert (x.vector_size, x.T.vector_size) == (lanes[0], 1)
    assert [load.out.type.lanes for load in emitted(builder, Load)] == lanes


def test_only_a_store_marks_the_tensor_as_written():
    with tracing():
        source, target = tensor(f32), tensor(f32, 2)
        target.T.select(0)[0] = source[0]
    assert (source.memory.written, target.memory.written) == (False, True)


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda: tensor(f32, 2)[0], "takes 2 indexes, not 1"),
        (lambda: tensor(f32)[1:3], "not an object of type slice"),
        (lambda: tensor(f32)[0.5], "an integer is needed"),
        (lambda: tensor(f32).select(0, 0), "no 2 axes"),
        (lambda: list(tensor(f32)), r"range\(len\(x\)\)"),
        (lambda: tensor(f32).at(0).load(3), "power of two"),
        (lambda: tensor(f32).at(0).load(device_int()), "compile time"),
        (lambda: tensor(f32, 2).T.at(0, 0).load(2), "last axis of stride 1"),
        (lambda: tensor(i32).at(0).store(f32(1)), "does not convert to i32"),
        (lambda: tensor(f32).__setitem__(0, Vector.zeros(f32, 4)), r"x.at\(i\).store"),
    ],
)
def test_bad_use_is_refused(use, message):
    with tracing(), pytest.raises(KernelError, match=message):
        use()
