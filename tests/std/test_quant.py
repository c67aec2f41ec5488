"""Block-scaled E4M3, bit for bit against NumPy."""

import ml_dtypes
import numpy as np
import pytest

from cubepy import (
    DTypeError,
    InvalidConfigError,
    ShapeError,
    TensorHandle,
    bf16,
    e4m3,
    f32,
    routine,
)
from cubepy_std import dequantize, dequantize_into, quantize, quantize_into, scales_shape

E4M3, BF16 = ml_dtypes.float8_e4m3fn, ml_dtypes.bfloat16


def sides_of(shape, block):
    return [side or extent for side, extent in zip(block, shape[-2:], strict=True)]


def spread(scales, shape, block):
    """Each element's scale."""
    rows, cols = sides_of(shape, block)
    return scales[..., np.arange(shape[-2])[:, None] // rows, np.arange(shape[-1]) // cols]


def reference_quantize(x, block=(1, 128)):
    """Divides in float64. Rounding a quotient of f32 twice gives what rounding it once does."""
    largest = np.abs(x.astype(np.float64))
    for axis, side in zip((-2, -1), sides_of(x.shape, block), strict=True):
        largest = np.fmax.reduceat(largest, np.arange(0, x.shape[axis], side), axis)
    scales = np.fmax((largest / 448).astype(np.float32), np.float32(1e-12))
    quotients = (x.astype(np.float64) / spread(scales, x.shape, block)).astype(np.float32)
    return np.clip(quotients, -448, 448).astype(E4M3), scales


def numbers(shape, dtype=np.float32):
    rng = np.random.default_rng(0)
    return (rng.standard_normal(shape) * 10 ** rng.uniform(-2, 2, shape)).astype(dtype)


def check(x, block):
    values, scales = quantize(x, block)
    expected_values, expected_scales = reference_quantize(x, block)
    assert (values.dtype, scales.dtype) == (E4M3, np.float32)
    np.testing.assert_array_equal(scales, expected_scales)
    np.testing.assert_array_equal(values.astype(np.float32), expected_values.astype(np.float32))


@pytest.mark.parametrize(
    ("shape", "dtype", "block"),
    [
        ((37, 512), BF16, (1, 128)),
        ((5, 200), np.float32, (1, 128)),
        ((3, 131), np.float16, (1, 128)),
        ((2, 136, 200), BF16, (128, 128)),
        ((5, 1000), np.float32, (1, None)),
        ((2, 20000), BF16, (1, 20000)),
        ((2, 300, 264), BF16, (None, None)),
        ((20, 31), np.float32, (3, 5)),
        ((700, 424), BF16, (300, 400)),
        ((9, 16), np.float32, (None, 1)),
        ((9, 16), np.float32, (10**9, 10**12)),
    ],
)
def test_quantize(client, shape, dtype, block):
    check(numbers(shape, dtype), block)


def test_any_strides(client):
    check(numbers((256, 6)).T, (1, 128))
    check(numbers((3, 2, 5, 260), BF16).swapaxes(0, 1)[:, :, ::-2, 1:257], (1, 128))


def test_zeros_ties_and_values_that_are_not_finite(client):
    x = np.zeros((5, 128), np.float32)
    x[1, :5] = 448, 17, 19, -21, 2.0**-10
    x[2, :3] = np.nan, 896, -4
    x[3] = np.nan
    x[4, :2] = np.inf, 1
    values, scales = quantize(x)
    np.testing.assert_array_equal(scales.ravel(), np.float32([1e-12, 1, 2, 1e-12, np.inf]))
    expected = x.copy()
    expected[1, :5] = 448, 16, 20, -20, 0
    expected[4] = np.nan
    np.testing.assert_array_equal(dequantize(values, scales), expected)


def test_rounds_as_true_division_does_next_to_every_tie(client):
    steps = np.arange(127, dtype=np.uint8).view(E4M3).astype(np.float64)
    ties = np.array([*(steps[:-1] + steps[1:]) / 2, -0.0, 448])
    scales = np.float32(10 ** np.random.default_rng(0).uniform(-11, 35, (200, 1)))
    exact = np.float32(ties * scales)
    x = np.concatenate([np.nextafter(exact, 0), exact, np.nextafter(-exact, -np.inf)])
    x[:, -1] = np.tile(exact[:, -1], 3)
    values, _ = quantize(x)
    np.testing.assert_array_equal(values.view(np.uint8), reference_quantize(x)[0].view(np.uint8))


def test_vectors_and_empty_arrays(client):
    x = numbers(200)
    values, scales = quantize(x)
    assert (values.shape, scales.shape) == ((200,), (2,))
    np.testing.assert_array_equal(dequantize(values, scales), dequantize(*quantize(x[None]))[0])
    for shape, expected in [((0, 200), (0, 2)), ((3, 0), (3, 0))]:
        values, scales = quantize(np.zeros(shape, np.float32))
        assert (scales.shape, dequantize(values, scales).shape) == (expected, shape)


@pytest.mark.parametrize(
    ("shape", "block", "scale_type"),
    [
        ((5, 203), (1, 128), np.float32),
        ((2, 130, 256), (128, 128), BF16),
        ((4, 100), (1, None), np.float16),
        ((20, 32), (3, 6), np.float32),
    ],
)
def test_dequantize(client, shape, block, scale_type):
    values = np.clip(numbers(shape), -448, 448).astype(E4M3)
    scales = np.asfortranarray(np.abs(numbers(scales_shape(shape, block), scale_type)))
    expected = values.astype(np.float64) * spread(scales, shape, block).astype(np.float64)
    np.testing.assert_array_equal(dequantize(values, scales, block), expected.astype(np.float32))


@pytest.mark.parametrize(
    ("scales", "block"),
    [
        (np.array(0.5, np.float32), (None, None)),
        (np.float32([0.5]), (None, None)),
        (np.float32([1, 2, 3, 4, 5, 6])[::-2], (1, None)),
    ],
)
def test_scales_may_leave_out_last_axes_of_length_one(client, scales, block):
    found = dequantize(np.full((3, 200), 2, E4M3), scales, block)
    np.testing.assert_array_equal(found, np.full((3, 200), 2) * scales.reshape(-1, 1))


def test_dequantize_to_a_narrow_type(client):
    values, scales = np.ones((128, 2), E4M3).T, np.float32([[0.75], [1.5]])
    result = dequantize(values, scales, dtype=bf16)
    assert result.dtype == BF16
    np.testing.assert_array_equal(result.astype(np.float32), np.repeat(scales, 128, axis=1))


@routine
def quantize_to(schedule, x, values, scales, block):
    quantize_into(schedule, x, values, scales, block)


def test_writes_only_its_outputs(client):
    x = numbers((5, 200))
    values, scales = np.full((6, 208), np.nan, E4M3), np.full((3, 8), np.nan, np.float32)
    expected = values.astype(np.float32), scales.copy()
    expected[0][:5, :200], expected[1].T[:5, :2] = reference_quantize(x)
    quantize_to(x, values[:5, :200], scales.T[:5, :2], (1, 128))
    np.testing.assert_array_equal(values.astype(np.float32), expected[0])
    np.testing.assert_array_equal(scales, expected[1])


def test_refusals():
    x, values = np.zeros((4, 200), np.float32), np.zeros((4, 200), E4M3)
    with pytest.raises(DTypeError, match="x is f64"):
        quantize(x.astype(np.float64))
    with pytest.raises(ShapeError, match="at least one axis"):
        quantize(np.zeros((), np.float32))
    for block in [(0, 128), (128,), 128, (1, 1.5)]:
        with pytest.raises(InvalidConfigError, match="block is"):
            quantize(x, block)
    with pytest.raises(ShapeError, match=r"scales has shape \(4, 1\).* need \(4, 2\)"):
        dequantize(values, np.ones((4, 1), np.float32))
    with pytest.raises(DTypeError, match="scales is a NoneType"):
        dequantize(values, None)
    with pytest.raises(DTypeError, match="values is f32"):
        dequantize(x, np.ones((4, 2), np.float32))


@routine
def round_trip(schedule, x, block):
    values, scales = (
        schedule.scratch(x.shape, e4m3),
        schedule.scratch(scales_shape(x.shape, block), f32),
    )
    quantize_into(schedule, x, values, scales, block)
    dequantize_into(schedule, values, scales, schedule.result(x.shape, x.dtype), block)


def compiled_for(shape, block):
    launches = round_trip.plan(TensorHandle.like(shape, bf16), block, target="sm_90a").launches
    return [launch.compile() for launch in launches]


@pytest.mark.parametrize(("block", "launches"), [((1, 128), 2), ((128, 128), 2), ((None, None), 4)])
def test_compiles_with_no_spills(block, launches):
    spills = [kernel.resources.spill_bytes for kernel in compiled_for((4096, 7168), block)]
    assert spills == [0] * launches


@pytest.mark.parametrize("block", [(1, 128), (128, 128)])
def test_a_new_size_compiles_nothing(block):
    sources = [
        [kernel.source for kernel in compiled_for(shape, block)]
        for shape in [(4096, 2048), (7, 512)]
    ]
    assert sources[0] == sources[1]
