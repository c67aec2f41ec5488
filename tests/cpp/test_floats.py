"""Float operators and maths against NumPy in float64."""

import math
from collections.abc import Callable
from itertools import product

import numpy as np
import pytest

from cubepy import ComputeClient, gpu_properties
from cubepy.cuda import compile_kernel
from cubepy.ir.operations import Fma
from cubepy.ir.types import F32, F64, ScalarType
from cubepy.ir.values import Constant
from tests.cpp.sketch import Array, Table, numpy_type
from tests.devices import on

SAMPLES = [0.0, -0.0, 0.1, -0.75, 1.0, -1.0, 2.5, -3.5, 7.0, 40.0, math.inf, math.nan]
SAME_NAME = "abs floor ceil trunc rint sqrt cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan"
UNARY: dict[str, Callable[..., Array]] = {
    **{name: getattr(np, name) for name in [*SAME_NAME.split(), "sinh", "cosh", "tanh"]},
    **{f"a{f}": getattr(np, f"arc{f}") for f in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    "neg": np.negative,
    "is_nan": np.isnan,
    "is_inf": np.isinf,
    "rsqrt": lambda a: 1 / np.sqrt(a),
    "erf": np.vectorize(math.erf),
    "erfc": np.vectorize(math.erfc),
}
BINARY: dict[str, Callable[..., Array]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "rem": np.fmod,
    "floor_div": np.floor_divide,
    "floor_mod": np.mod,
    "min": np.fmin,
    "max": np.fmax,
    "pow": np.power,
    "atan2": np.arctan2,
    "hypot": np.hypot,
    "copysign": np.copysign,
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "ge": np.greater_equal,
}


def columns(type: ScalarType) -> list[Array]:
    return list(np.array(list(product(SAMPLES, repeat=2)), numpy_type(type)).T)


def every_operator(type: ScalarType, lanes: int) -> Table:
    table = Table()
    with table.rows(lanes, *((type, column) for column in columns(type))) as (a, b):
        for op in UNARY:
            table.record(op, table.unary(op, a))
        for op in BINARY:
            table.record(op, table.binary(op, a, b))
    return table


@on("cpu")
@pytest.mark.parametrize("lanes", [1, 8])
@pytest.mark.parametrize("type", [F32, F64], ids=str)
def test_operators_match_numpy(client: ComputeClient, type: ScalarType, lanes: int) -> None:
    a, b = (column.astype(np.float64) for column in columns(type))
    limits = np.finfo(numpy_type(type))
    for op, result in every_operator(type, lanes).results(client).items():
        with np.errstate(all="ignore"):
            expected = (UNARY[op](a) if op in UNARY else BINARY[op](a, b)).astype(result.dtype)
        np.testing.assert_allclose(result, expected, 4 * limits.eps, limits.tiny, err_msg=op)


@pytest.mark.parametrize(("type", "lanes"), [(F32, 2), (F64, 1)], ids=str)
def test_operators_compile_for_a_gpu(type: ScalarType, lanes: int) -> None:
    definition = every_operator(type, lanes).definition()
    assert "warning" not in compile_kernel(definition, gpu_properties("sm_75")).log


@pytest.mark.parametrize("type", [F32, F64], ids=str)
def test_fma_rounds_once(client: ComputeClient, type: ScalarType) -> None:
    eps = np.finfo(numpy_type(type)).eps
    factors = [(type, np.full(16, x, numpy_type(type))) for x in (1 + eps, 1 - eps, -1)]
    table = Table()
    for lanes in (1, 2, 4, 8, 16):
        with table.rows(lanes, *factors) as operands:
            table.record(f"x{lanes}", table.value(Fma, operands[0].type, *operands))
    for name, result in table.results(client).items():
        assert (result == -eps * eps).all(), name


@pytest.mark.parametrize("type", [F32, F64], ids=str)
def test_literals_keep_every_bit(client: ComputeClient, type: ScalarType) -> None:
    limits = np.finfo(numpy_type(type))
    edges = [limits.max, limits.smallest_subnormal, 1 + limits.eps, -math.inf, 1e22, *SAMPLES]
    numbers = np.array(edges, numpy_type(type))
    table = Table()
    with table.rows(1, (type, numbers[:1])):
        for index, number in enumerate(numbers.tolist()):
            table.record(str(index), Constant(number, type))
    assert np.concatenate(list(table.results(client).values())).tobytes() == numbers.tobytes()
    assert "warning" not in compile_kernel(table.definition(), gpu_properties("sm_80")).log


@on("cpu")
def test_vector_maths_is_within_two_ulps(client: ComputeClient) -> None:
    sweep = np.arange(0, 2**32, 2**15 - 1)[: 2**17].astype(np.uint32).view(np.float32)
    dense = [np.linspace(-limit, limit, 2**16, dtype=np.float32) for limit in (5, 105)]
    numbers = np.concatenate([sweep, *dense])
    table = Table()
    with table.rows(16, (F32, numbers)) as (a,):
        for op in ("exp", "tanh", "erf"):
            table.record(op, table.unary(op, a))
    for op, result in table.results(client).items():
        with np.errstate(all="ignore"):
            exact = UNARY[op](numbers.astype(np.float64))
            rounded = exact.astype(np.float32)
            ulps = np.abs(result - exact) / np.spacing(np.abs(rounded))
        finite = np.isfinite(rounded)
        assert ulps[finite].max() <= 2, op
        np.testing.assert_array_equal(result[~finite], rounded[~finite], err_msg=op)
