"""Whatever `np.matmul` takes gives what `np.matmul` gives."""

import mmap
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import cubepy
from cubepy import CubeError, TensorHandle, bf16
from cubepy_matmul import matmul, plan
from cubepy_matmul.components import Repacked, TmaReader, Wgmma
from tests.devices import on
from tests.matmul.reference import BF16, F16, F32, assert_product, blank, random


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((3, 1, 2, 4), (1, 5, 4, 6)),
        ((2, 3, 1, 2, 3, 8), (3, 2, 2, 8, 8)),
        ((1, 256), (256, 512)),
        ((24,), (3, 24, 5)),
        ((3, 5, 24), (24,)),
        ((4, 3, 8), (8, 16)),
    ],
)
def test_vectors_and_broadcast_batches(client, left, right):
    a, b = random(left, F16), random(right, F16)
    assert_product(matmul(a, b), a, b)


def test_two_vectors_give_a_scalar(client):
    product = matmul(np.arange(5, dtype=F32), np.ones(5, F32))
    assert type(product) is F32 and product == 10


def test_lists_are_arrays():
    assert matmul([[1.0, 2.0]], [[3.0], [4.0]]).tolist() == [[11.0]]
    assert plan([[1.0, 2.0]], [[3.0], [4.0]]).selections[0].problem.k == 2


def test_unusual_strides(client):
    a, b = random((6, 40, 24), F32), random((24, 16), F32)
    views = [
        (np.broadcast_to(a[0], (3, 40, 24)), b),
        (as_strided(a[0], (1, 24), (12345 * 4, 4)), b),
        (a[::-1, ::-2, ::-1], b[::-1]),
        (np.broadcast_to(a[0, :, :1], (40, 24)), b),
        (a[0].astype(">f4"), b),
    ]
    for left, right in views:
        assert_product(matmul(left, right), left, right)


def test_any_layout_of_out(client):
    a, b = random((40, 24), F16), random((24, 56), F16)
    for out in (blank((56, 40), F16).T, blank((80, 112), F16)[::-2, ::2], blank((40, 56), ">f2")):
        assert matmul(a, b, out) is out
        assert_product(out.astype(F16), a, b)


def test_empty_axes(client):
    assert matmul(np.ones((0, 2, 3), F16), np.ones((1, 3, 4), F16)).shape == (0, 2, 4)
    assert matmul(np.ones((2, 3), F16), np.ones((3, 0), F16)).shape == (2, 0)
    out = matmul(np.ones((4, 0), F16), np.ones((0, 5), F16), blank((4, 5), F16))
    assert (out == 0).all()


@on("cpu", "cuda")
def test_more_batches_than_a_grid_axis_holds(client):
    a, b = random((65536, 16, 8), F16), random((65536, 8, 16), F16)
    product = matmul(a, b, blank((65536, 16, 16), F16))
    assert_product(product[-1], a[-1], b[-1])
    assert not np.isnan(product).any()


@pytest.mark.parametrize("target", ["sm_80", "sm_90a"])
def test_that_many_batches_fit_a_gpus_grid(target):
    a, b = TensorHandle.like((65536, 16, 8), bf16), TensorHandle.like((65536, 8, 16), bf16)
    (launch,) = plan(a, b, target=target).schedule.launches
    assert max(launch.cube_count.y, launch.cube_count.z) <= 65535


@pytest.mark.parametrize("which", range(3))
def test_a_misaligned_array_just_after_an_aligned_call(client, which):
    arrays = [random((64, 64), F16), random((64, 64), F16, seed=1), blank((64, 64), F16)]
    matmul(*arrays)
    buffer = np.full(4100, 7, F16)
    shifted = buffer[1:4097].reshape(64, 64)
    shifted[:] = np.nan if which == 2 else arrays[which]
    arrays[which] = shifted
    assert_product(matmul(*arrays), *arrays[:2])
    assert buffer[0] == 7 and (buffer[4097:] == 7).all()


@on("emulator:sm_90a")
def test_hopper_leaves_the_columns_beside_out_alone(client):
    a, b, buffer = random((256, 64), BF16), random((149, 64), BF16).T, blank((256, 160), BF16)
    assert isinstance(plan(a, b, buffer[:, :149]).algorithm.tile, Wgmma)
    assert_product(matmul(a, b, buffer[:, :149]), a, b)
    assert np.isnan(buffer[:, 149:]).all()


def test_a_large_operand_that_tma_cannot_read_is_repacked():
    a, b = TensorHandle.like((4097, 4093), bf16), TensorHandle.like((4095, 4093), bf16)
    algorithm = plan(a, b.T, target="sm_90a").algorithm
    assert isinstance(algorithm.tile, Wgmma) and algorithm.global_.lhs == Repacked(TmaReader())


def test_out_may_overlap_an_operand(client):
    a, b = random((72, 72), F32), random((72, 72), F32, seed=1)
    before = a.copy()
    assert_product(matmul(a, b, a), before, b)


@on("cpu", "emulator:sm_90a", gpu=False)
def test_rows_that_reach_past_two_to_the_31(client):
    pages = np.frombuffer(mmap.mmap(-1, 2**32 + 4096), F16)
    a = as_strided(pages, (3, 16), (2**31, 2))
    a[:] = np.arange(48).reshape(3, 16)
    b = np.eye(16, dtype=F16)
    np.testing.assert_array_equal(matmul(a, b), a)


def test_eight_threads_each_get_their_own_result(client):
    def work(seed):
        a, b = random((33, 40), F32, seed), random((40, 24), F32, seed)
        with cubepy.use(client.name):
            return [matmul(a, b) for _ in range(5)], a, b

    with ThreadPoolExecutor(8) as pool:
        for products, a, b in pool.map(work, range(8)):
            for product in products:
                assert_product(product, a, b)


ONES = np.ones((4, 4), F32)


@pytest.mark.parametrize(
    ("a", "b", "options", "kind", "says"),
    [
        (np.ones((4, 3), F32), ONES, {}, ValueError, r"a has shape \(4, 3\).*3 and 4"),
        (np.ones((2, 4, 4), F32), np.ones((3, 4, 4), F32), {}, ValueError, "do not broadcast"),
        (np.ones((), F32), ONES, {}, ValueError, "at least one axis"),
        (ONES, ONES.astype(np.int32), {}, TypeError, "b is i32"),
        (ONES.astype(np.complex64), ONES, {}, TypeError, "a.*complex64"),
        (ONES, "ones", {}, TypeError, "b is a str"),
        (ONES, np.ones((4, 5), F32), {}, ValueError, r"out has shape \(4, 4\).*\(4, 5\)"),
        (ONES, ONES, {"out_dtype": F16}, TypeError, "out is f32 but out_dtype is f16"),
        (ONES, ONES, {"strategy": 3}, TypeError, "strategy is 3"),
        (ONES, ONES, {"strategy": Wgmma}, TypeError, "strategy is <class.*use an Algorithm"),
        (ONES, ONES, {"strategy": lambda *_: None}, TypeError, "gave None; return an Algorithm"),
        (ONES, ONES, {"strategy": "hopper"}, cubepy.UnavailableError, "sm_90a"),
    ],
)
def test_a_wrong_call_names_the_cause_and_writes_nothing(a, b, options, kind, says):
    out = blank((4, 4), F32)
    with cubepy.use("cpu"), pytest.raises(kind, match=says) as raised:
        matmul(a, b, out, **options)
    assert isinstance(raised.value, CubeError) and np.isnan(out).all()


def test_a_read_only_out_is_refused():
    out = blank((4, 4), F32)
    out.flags.writeable = False
    with pytest.raises(ValueError, match=r"out.*read-only"):
        matmul(ONES, ONES, out)


def test_a_missing_compiler_leaves_out_untouched(monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    out = blank((4, 4), F32)
    with cubepy.use("cpu"), pytest.raises(cubepy.UnavailableError, match="no-such-compiler"):
        matmul(ONES, ONES, out, epilogue=lambda value: value + 12345)  # in no cache
    assert np.isnan(out).all()


def test_an_overlong_side_is_refused():
    long = np.broadcast_to(F32(1), (2**31,))
    with pytest.raises(ValueError, match="each side may be at most"):
        matmul(long, long)
