"""SiLU(gate) x up, plain and quantized."""

import ml_dtypes
import numpy as np
import pytest

from cubepy import ShapeError, TensorHandle, bf16, e4m3, f32, i32, routine
from cubepy_matmul.moe.activation import gated_silu
from cubepy_matmul.moe.routing import Routing
from tests.std.test_quant import reference_quantize, spread

ROWS, LIVE = 23, 18
OFFSETS = np.int32([0, 5, 5, LIVE])


@routine
def activate(schedule, gate_up, offsets, out, scales=None):
    unused = schedule.scratch((0,), i32)
    gated_silu(schedule, gate_up, Routing(offsets, unused, unused), out, scales)


def inputs(width, dtype):
    """The input, with NaN in its dead rows, and the float64 result for the live ones."""
    gate_up = (np.random.default_rng(0).standard_normal((ROWS, 2 * width)) * 3).astype(dtype)
    gate_up[0, :2] = -200, 200
    gate_up[LIVE:] = np.nan
    gate, up = np.split(gate_up[:LIVE].astype(np.float64), 2, axis=1)
    return gate_up, gate / (1 + np.exp(-gate)) * up


@pytest.mark.parametrize(("width", "dtype"), [(256, ml_dtypes.bfloat16), (37, np.float32)])
def test_plain(client, width, dtype):
    gate_up, expected = inputs(width, dtype)
    out = np.full((ROWS, width), np.nan, np.float32)
    out[LIVE:] = 7
    activate(gate_up, OFFSETS, out)
    np.testing.assert_allclose(out[:LIVE], expected, rtol=2e-6, atol=1e-30)
    assert (out[LIVE:] == 7).all()


@pytest.mark.parametrize("width", [256, 204])
def test_quantized(client, width):
    gate_up, expected = inputs(width, ml_dtypes.bfloat16)
    out = np.full((ROWS, width), np.nan, ml_dtypes.float8_e4m3fn)
    scales = np.full((ROWS, 2), np.nan, np.float32)
    out[LIVE:] = scales[LIVE:] = 7
    activate(gate_up, OFFSETS, out, scales)
    np.testing.assert_allclose(scales[:LIVE], reference_quantize(expected)[1], rtol=2e-6)
    # Half a step of E4M3: 1/16 of a normal value, or 2^-10 among the subnormals.
    quotients = expected / spread(scales[:LIVE], expected.shape, (1, 128))
    np.testing.assert_allclose(out[:LIVE].astype(np.float64), quotients, rtol=2**-4, atol=2**-10)
    assert (out[LIVE:] == 7).all() and (scales[LIVE:] == 7).all()


def test_refuses_a_width_that_is_not_half():
    with pytest.raises(ShapeError, match=r"gate_up has shape \(4, 9\) and out \(4, 4\)"):
        activate(np.zeros((4, 9), np.float32), OFFSETS, np.zeros((4, 4), np.float32))


@pytest.mark.parametrize("quantized", [False, True])
def test_is_one_kernel_with_no_spills(quantized):
    like = TensorHandle.like
    outputs = (
        (like((512, 512), e4m3), like((512, 4), f32)) if quantized else (like((512, 512), bf16),)
    )
    schedule = activate.plan(like((512, 1024), bf16), like((257,), i32), *outputs, target="sm_90a")
    assert [launch.compile().resources.spill_bytes for launch in schedule.launches] == [0]
