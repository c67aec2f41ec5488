"""Epilogues fuse into every kind of writer."""

import math

import numpy as np
import pytest
from attrs import frozen

from cubepy import cube
from cubepy_matmul import Epilogue, bias, gelu, linear, matmul, plan, relu, residual, scale, silu
from tests.devices import on
from tests.matmul.reference import BF16, F16, F32, I8, TOLERANCES, blank, error, random, wide


def exact_gelu(x):
    return 0.5 * x * (1 + np.vectorize(math.erf)(x / math.sqrt(2)))


@cube
def leaky(value: float, slope: float, floor: float) -> float:
    if value < 0:
        return max(value * slope, floor)
    return value


def check_bias_gelu_residual(m, n, strategy):
    x, w = random((m, 264), BF16), random((n, 264), BF16, seed=1)
    row, matrix = random((n,), F32), random((m, n), BF16)
    steps = scale(0.125) | bias(row) | gelu() | residual(matrix)
    result = linear(x, w, blank((m, n), BF16), strategy=strategy, epilogue=steps)
    expected = exact_gelu(wide(x) @ wide(w).T / 8 + row) + wide(matrix)
    assert error(result, expected) < TOLERANCES["bfloat16"]


@on("emulator:sm_90a")
@pytest.mark.parametrize(
    "strategy", ["hopper", "hopper_ping_pong", "few_rows", "split_k", "simple", "simple_unit"]
)
def test_bias_gelu_and_residual(client, strategy):
    check_bias_gelu_residual(136, 200, strategy)


def test_a_width_that_no_vector_divides(client):
    check_bias_gelu_residual(37, 51, None)


def test_a_users_function_with_its_own_tensor(client):
    a, b = random((3, 20, 32), F16), random((32, 24), F16)
    slopes = random((3, 20, 1), F16)
    result = matmul(a, b, epilogue=Epilogue.of(leaky, slopes, -2.0))
    product = wide(a) @ wide(b)
    expected = np.where(product < 0, np.maximum(product * wide(slopes), -2), product)
    assert error(result, expected) < TOLERANCES["float16"]


def test_relu_keeps_nan_and_silu_follows(client):
    a, b = random((8, 16), F32), random((16, 8), F32)
    a[3, 0] = np.nan
    result = matmul(a, b, epilogue=[relu(), silu()])
    assert np.isnan(result[3]).all()
    positive = np.delete(np.maximum(wide(a) @ wide(b), 0), 3, axis=0)
    assert error(np.delete(result, 3, axis=0), positive / (1 + np.exp(-positive))) < 2e-6


def test_a_bare_function_combines_on_either_side():
    @cube
    def negated(value: float) -> float:
        return -value

    a = np.ones((4, 4), F32)
    assert (matmul(a, a, epilogue=negated | relu()) == 0).all()
    assert (matmul(a, a, epilogue=relu() | negated) == -4).all()
    with pytest.raises(TypeError, match="not int"):
        relu() | 3


def test_the_residual_may_be_out(client):
    a, b, c = random((24, 16), F32), random((16, 40), F32), random((24, 40), F32)
    expected = wide(a) @ wide(b) + c
    assert error(matmul(a, b, c, epilogue=residual(c)), expected) < 2e-6


def test_a_new_number_is_used_and_compiles_nothing(client):
    a = np.ones((8, 8), F32)
    assert [matmul(a, a, epilogue=scale(factor))[0, 0] for factor in (2.0, 0.5)] == [16, 4]
    first, second = (plan(a, a, epilogue=scale(f)).schedule.launches[0] for f in (2.0, 0.5))
    assert first.definition is second.definition


def test_integer_sums_can_be_scaled_to_floats(client):
    a, b, factors = random((16, 32), I8), random((32, 24), I8), random((24,), F32)
    result = matmul(a, b, out_dtype=F32, epilogue=scale(factors))
    assert error(result, wide(a) @ wide(b) * factors) < 2e-6
    with pytest.raises(TypeError, match="float out_dtype"):
        matmul(a, b, epilogue=scale(factors))


@pytest.mark.parametrize(
    ("epilogue", "kind", "says"),
    [
        (bias(np.ones(5, F32)), ValueError, r"shape \(5,\).*\(4, 4\)"),
        (bias("row"), TypeError, "not a str"),
        (gelu, TypeError, r"as in gelu\(\)"),
        (relu() | bias, TypeError, r"as in bias\(row\)"),
        (leaky, TypeError, r"Epilogue.of\(leaky, ...\)"),
        ("gelu", TypeError, "@cube function or an Epilogue"),
    ],
)
def test_a_wrong_epilogue_is_refused(epilogue, kind, says):
    with pytest.raises(kind, match=says):
        matmul(np.ones((4, 4), F32), np.ones((4, 4), F32), epilogue=epilogue)


FACTOR = 2.0


@cube
def times_factor(value: float) -> float:
    return value * FACTOR


@cube
def by_way_of_a_helper(value: float) -> float:
    return times_factor(value)


class Shift:
    amount = 1.0

    def __call__(self, value):
        return value + self.amount


def test_a_repeated_call_follows_edits_to_what_an_epilogue_reads(monkeypatch):
    a, shift = np.ones((4, 4), F32), Shift()

    def product():
        return matmul(a, a, strategy="naive", epilogue=relu() | by_way_of_a_helper | shift)[0, 0]

    assert product() == 9
    monkeypatch.setitem(globals(), "FACTOR", 3.0)
    assert product() == 13
    shift.amount = 2.0
    assert product() == 14
    monkeypatch.setitem(globals(), "times_factor", lambda value: -value)
    assert product() == -2


def test_a_built_in_function_is_an_epilogue():
    a = np.ones((4, 4), F32)
    assert (matmul(a, a, strategy="naive", epilogue=Epilogue.of(max, 5.0)) == 5).all()


def test_an_epilogue_that_returns_nothing_is_named():
    @cube
    def forgetful(value: float):
        value *= 2

    with pytest.raises(TypeError, match="the epilogue forgetful returns nothing"):
        matmul(np.ones((4, 4), F32), np.ones((4, 4), F32), epilogue=forgetful)


@frozen
class TimesFactor:
    def __call__(self, value):
        return value * FACTOR


def test_a_repeated_call_follows_edits_to_what_a_callable_record_reads(monkeypatch):
    a = np.ones((4, 4), F32)
    assert (matmul(a, a, strategy="naive", epilogue=TimesFactor()) == 8).all()
    monkeypatch.setitem(globals(), "FACTOR", 3.0)
    assert (matmul(a, a, strategy="naive", epilogue=TimesFactor()) == 12).all()
