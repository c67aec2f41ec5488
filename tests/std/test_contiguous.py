"""Copies between any strides and types."""

import ml_dtypes
import numpy as np
import pytest

from cubepy import DTypeError, ShapeError, TensorHandle, bf16, routine
from cubepy_std import copy_into, into_contiguous


@routine
def copy(schedule, source, target):
    copy_into(schedule, source, target)


def numbers(shape, dtype):
    return np.random.default_rng(0).integers(-100, 100, shape).astype(dtype)


@pytest.mark.parametrize(
    ("array"),
    [
        pytest.param(numbers((9, 160), np.float16)[:, :149], id="padded"),
        pytest.param(numbers((9, 131), np.float16)[:, 1:129], id="misaligned"),
        pytest.param(numbers((3, 20000), np.float32)[:, 4:], id="long rows"),
        pytest.param(numbers((7, 50), np.float32)[::-1, ::-3], id="reversed"),
        pytest.param(np.broadcast_to(numbers((5, 1), np.int32), (3, 5, 8)), id="broadcast"),
        pytest.param(numbers((136, 200), ml_dtypes.bfloat16).T, id="transposed"),
        pytest.param(numbers((67, 35), np.float64).T, id="odd transposed"),
        pytest.param(numbers((24, 3, 19), np.int8).transpose(2, 1, 0), id="batched transposed"),
    ],
)
def test_into_contiguous(client, array):
    result = into_contiguous(array)
    assert result.flags.c_contiguous and result.dtype == array.dtype
    np.testing.assert_array_equal(result, array)


def test_a_contiguous_array_is_not_copied():
    array = numbers((3, 4), np.float32)
    assert into_contiguous(array) is array


@pytest.mark.parametrize("order", ["C", "F"])
def test_converts_and_leaves_the_neighbours(client, order):
    source = np.random.default_rng(0).standard_normal((21, 37)).astype(np.float32, order=order)
    buffer = np.full((23, 48), np.nan, np.float16)
    expected = buffer.copy()
    expected[1:22, 8:45] = source
    copy(source, buffer[1:22, 8:45])
    np.testing.assert_array_equal(buffer, expected)


def test_overlapping_arrays_copy_as_in_numpy(client):
    square = numbers((40, 40), np.float32)
    expected = square.T.copy()
    copy(square.T, square)
    np.testing.assert_array_equal(square, expected)


def test_one_element_and_none(client):
    target = np.full((), np.nan, np.float32)
    copy(np.array(3, np.float32), target)
    copy(np.zeros((0, 4), np.float32), np.zeros((0, 4), np.float32))
    assert target == 3


def test_refusals():
    with pytest.raises(ShapeError, match=r"\(3,\) does not broadcast to \(4,\)"):
        copy(np.zeros(3), np.zeros(4))
    with pytest.raises(DTypeError, match="array is a"):
        into_contiguous(3.0)


@pytest.mark.parametrize("transposed", [False, True])
def test_a_gpu_moves_16_bytes_at_a_time(transposed):
    source = TensorHandle.like((4096, 4096), bf16)
    source = source.T if transposed else source
    (launch,) = copy.plan(source, TensorHandle.like(source.shape, bf16), target="sm_90a").launches
    compiled = launch.compile()
    assert compiled.resources.spill_bytes == 0
    assert "ld.global.v4" in compiled.ptx.replace(".nc", "") and "st.global.v4" in compiled.ptx
