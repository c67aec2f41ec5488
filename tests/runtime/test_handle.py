import random
from typing import Any

import numpy as np
import pytest
from numpy.typing import NDArray

from cubepy import ShapeError, TensorHandle, f16, f32, handle_of, u8


def assert_same_view(handle: TensorHandle, view: NDArray[Any], whole: NDArray[Any]) -> None:
    strides = [stride * whole.itemsize for stride in handle.strides]
    offset = handle.offset if handle.size else 0
    seen = np.ndarray(handle.shape, whole.dtype, whole.data, offset, strides)
    np.testing.assert_array_equal(seen, view, strict=True)
    assert handle.is_contiguous == view.flags.c_contiguous


@pytest.mark.parametrize("seed", range(5))
def test_views_agree_with_numpy(seed: int) -> None:
    draw = random.Random(seed)
    whole = np.arange(4 * 6 * 8, dtype=np.int32).reshape(4, 6, 8)
    for _ in range(200):
        choices: list[Any] = [1, -2, slice(None), slice(1, 3), slice(None, None, -2), slice(2, 2)]
        index = [draw.choice(choices) for _ in range(draw.randrange(3))]
        index.insert(draw.randrange(3), draw.choice([None, ...]))
        view, handle = whole[tuple(index)], handle_of(whole)[tuple(index)]
        order = draw.sample(range(view.ndim), view.ndim)
        view, handle = view.transpose(order), handle.transpose(*order)
        assert_same_view(handle, view, whole)

        shape = draw.choice([(-1,), (2, -1), (-1, 1, 2), (3, 2, -1)])
        if not view.size or view.size % np.prod(shape):
            continue
        if np.may_share_memory(view.reshape(shape), whole):
            assert_same_view(handle.reshape(shape), view.reshape(shape), whole)
        else:
            with pytest.raises(ShapeError, match="has no view of shape"):
                handle.reshape(shape)


def test_broadcasting_and_swapping() -> None:
    handle = TensorHandle.like((3, 1), f32).broadcast_to((2, 3, 5))
    assert (handle.shape, handle.strides) == ((2, 3, 5), (0, 1, 0))
    assert handle.swapaxes(-1, 1).strides == (0, 0, 1)
    with pytest.raises(ShapeError, match=r"\(2, 3, 5\) does not broadcast to \(4, 5\)"):
        handle.broadcast_to((4, 5))


def test_a_view_as_another_type_rescales_the_last_axis() -> None:
    handle = TensorHandle.like((3, 8), u8)
    assert (handle.view(f32).shape, handle.view(f32).strides) == ((3, 2), (2, 1))
    assert handle.view(f32).view(u8) == handle
    for awkward in (handle.T, handle[:, 1:5], handle[:, :6]):
        with pytest.raises(ShapeError, match="no view as f32"):
            awkward.view(f32)


def test_alignment_covers_the_base_and_the_strides() -> None:
    handle = TensorHandle.like((4, 64), f16)
    assert (handle.alignment, handle.vector_size) == (16, 8)
    assert (handle[:, 2:].alignment, handle[:, 2:].vector_size) == (4, 2)
    assert (handle.T.alignment, handle.T.vector_size) == (16, 1)
    assert handle.as_strided((4, 8), (12, 1)).alignment == 8
    assert handle.as_strided((4, 8), (1, 1)).alignment == 2
    assert handle.as_strided((1, 8), (7, 1)).alignment == 16


def test_overlap_is_that_of_the_spans() -> None:
    line = np.zeros(16, np.float32)
    for first, second in [(line[:8], line[8:]), (line[:9], line[8:]), (line[7::-1], line[8:])]:
        assert handle_of(first).overlaps(handle_of(second)) == np.may_share_memory(first, second)
    handle = handle_of(line)
    assert handle[:9].overlaps(handle[8:])
    assert not handle[:8].overlaps(handle[8:])
    assert not handle.overlaps(handle[3:3])
    assert not handle.overlaps(TensorHandle.like((16,), f32))
