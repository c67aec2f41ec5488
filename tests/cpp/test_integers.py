"""Integer operators against Python's own, wrapped to the type's width."""

import operator
from collections.abc import Callable
from itertools import product

import numpy as np
import pytest

from cubepy import ComputeClient, gpu_properties
from cubepy.cpp.types import SIGNED, UNSIGNED, limits
from cubepy.cuda import compile_kernel
from cubepy.ir.operations import Fma, Select
from cubepy.ir.types import BOOL, ScalarType
from tests.cpp.sketch import COMPARISONS, Table, numpy_type
from tests.devices import on

TYPES = [*SIGNED.values(), *UNSIGNED.values()]
CONSTANTS = {"shl": 3, "shr": 3, "floor_div": 8, "floor_mod": 8, "div": 7, "rem": 7}


def samples(type: ScalarType) -> list[int]:
    least, greatest = limits(type)
    small = [0, 1, 2, 7, 48, type.bits - 1, type.bits, 100]
    negative = [-1, -2, -7, least + 1] if least else [greatest // 2, greatest // 2 + 1, 3, 129]
    return [*small, *negative, least, greatest - 1, greatest, greatest // 3]


def wrapped(number: int, type: ScalarType) -> int:
    least = limits(type)[0]
    return (number - least) % (1 << type.bits) + least


def binary_rules(bits: int) -> dict[str, Callable[[int, int], int | None]]:
    """None stands for any result."""
    return {
        **{op: getattr(operator, op) for op in ("add", "sub", "mul", "xor", *COMPARISONS)},
        "and": operator.and_,
        "or": operator.or_,
        "min": min,
        "max": max,
        "mul_hi": lambda a, b: a * b >> bits,
        "div": lambda a, b: a // b if a >= 0 and b > 0 else None,
        "rem": lambda a, b: a % b if a >= 0 and b > 0 else None,
        "floor_div": lambda a, b: a // b if b else None,
        "floor_mod": lambda a, b: a % b if b else None,
        "shl": lambda a, b: a << (b if 0 <= b < bits else bits),
        "shr": lambda a, b: a >> (b if 0 <= b < bits else bits),
    }


def unary_rules(bits: int) -> dict[str, Callable[[int], int]]:
    def digits(a: int) -> str:
        return f"{a % (1 << bits):0{bits}b}"

    return {
        "neg": operator.neg,
        "not": operator.invert,
        "abs": abs,
        "count_ones": lambda a: digits(a).count("1"),
        "leading_zeros": lambda a: bits - len(digits(a).lstrip("0")),
        "trailing_zeros": lambda a: bits - len(digits(a).rstrip("0")),
        "reverse_bits": lambda a: int(digits(a)[::-1], 2),
    }


def every_operator(type: ScalarType) -> tuple[Table, dict[str, list[int | None]]]:
    """A kernel of all operators, on scalars and on vectors, and what each should give."""
    pairs = list(product(samples(type), repeat=2))
    columns = [(type, np.array(side, numpy_type(type))) for side in zip(*pairs, strict=True)]
    table, expected = Table(), dict[str, list[int | None]]()
    for lanes in (1, 4):
        with table.rows(lanes, *columns) as (a, b):
            for op, binary in binary_rules(type.bits).items():
                table.record(f"{op} x{lanes}", table.binary(op, a, b))
                expected[f"{op} x{lanes}"] = [binary(*pair) for pair in pairs]
                if lanes == 1 and op in CONSTANTS:
                    table.record(f"{op} by a constant", table.binary(op, a, CONSTANTS[op]))
                    expected[f"{op} by a constant"] = [binary(x, CONSTANTS[op]) for x, _ in pairs]
            for op, unary in unary_rules(type.bits).items():
                table.record(f"{op} x{lanes}", table.unary(op, a))
                expected[f"{op} x{lanes}"] = [unary(x) for x, _ in pairs]
            table.record(f"fma x{lanes}", table.value(Fma, a.type, a, b, a))
            expected[f"fma x{lanes}"] = [x * y + x for x, y in pairs]
            table.record(
                f"select x{lanes}", table.value(Select, a.type, table.binary("lt", a, b), b, a)
            )
            expected[f"select x{lanes}"] = [max(pair) for pair in pairs]
            # A compiler that assumed no overflow would fold this, and a promoted type would differ.
            table.record(f"wraps x{lanes}", table.binary("gt", table.binary("add", a, b), a))
            expected[f"wraps x{lanes}"] = [wrapped(x + y, type) > x for x, y in pairs]
    return table, expected


@on("cpu")
@pytest.mark.parametrize("type", TYPES, ids=str)
def test_operators_match_python(client: ComputeClient, type: ScalarType) -> None:
    table, expected = every_operator(type)
    for name, result in table.results(client).items():
        pairs = zip(result.tolist(), expected[name], strict=True)
        wrong = [
            (got, want) for got, want in pairs if want is not None and got != wrapped(want, type)
        ]
        assert not wrong, name


@pytest.mark.parametrize("type", TYPES, ids=str)
def test_operators_compile_for_a_gpu(type: ScalarType) -> None:
    table, _ = every_operator(type)
    assert "warning" not in compile_kernel(table.definition(), gpu_properties("sm_80")).log


@pytest.mark.parametrize("lanes", [1, 4])
def test_logic(client: ComputeClient, lanes: int) -> None:
    left, right = np.array([0, 0, 1, 1], bool), np.array([0, 1, 0, 1], bool)
    table = Table()
    with table.rows(lanes, (BOOL, left), (BOOL, right)) as (a, b):
        for op in ("and", "or", "xor", "eq"):
            table.record(op, table.binary(op, a, b))
        table.record("not", table.unary("not", table.binary("or", a, table.unary("not", b))))
    assert {op: column.view(np.uint8).tolist() for op, column in table.results(client).items()} == {
        "and": [0, 0, 0, 1],
        "or": [0, 1, 1, 1],
        "xor": [0, 1, 1, 0],
        "eq": [1, 0, 0, 1],
        "not": [0, 1, 0, 0],
    }
