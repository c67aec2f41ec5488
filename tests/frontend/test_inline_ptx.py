"""Inline PTX, and its stand-in."""

import numpy as np
import pytest

from cubepy import UNIT_POS, KernelError, cube, f32, i8, inline_ptx, kernel, u32
from tests.frontend.probing import launch, poisoned, tracing


@cube
def sorted_pair(a, b):
    if a < b:
        return a, b
    return b, a


@kernel
def order(x, out):
    text = "{ .reg .f32 t; min.f32 t, %2, %3; max.f32 %1, %2, %3; mov.f32 %0, t; }"
    pair = x[UNIT_POS, 0], x[UNIT_POS, 1]
    low, high = inline_ptx(text, *pair, returns=(f32, f32), stand_in=sorted_pair)
    lane = inline_ptx("mov.u32 %0, %%laneid;", returns=u32, stand_in=lambda: UNIT_POS % 32)
    inline_ptx('// a "comment" \\ of 100%%\n', stand_in=lambda: None)
    out[UNIT_POS, 0], out[UNIT_POS, 1], out[UNIT_POS, 2] = low, high, lane


def test_the_ptx_and_its_stand_in_give_the_result(client):
    x, out = np.random.default_rng(0).standard_normal((64, 2), np.float32), poisoned(f32, (64, 3))
    launch(client, order, 1, 64, x, out)
    np.testing.assert_array_equal(out, np.column_stack([np.sort(x), np.arange(64) % 32]))


def test_a_gpu_gets_the_ptx():
    x = np.zeros((1, 3), np.float32)
    assert "min.f32 t," in order.compile(x, x, cube_dim=1, target="sm_80").ptx


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda: inline_ptx("", i8(1), stand_in=lambda x: None), "no register for i8"),
        (lambda: inline_ptx("mov.f32 %0, %1;", returns=f32, stand_in=lambda: 1), "names %1"),
        (lambda: inline_ptx("", returns=f32, stand_in=lambda: None), "returns 0 values"),
        (lambda: inline_ptx("", returns=u32, stand_in=lambda: 0.5), "does not convert"),
    ],
)
def test_bad_use_is_refused(use, message):
    with tracing(), pytest.raises(KernelError, match=message):
        use()
