"""The printer drops guards on the word of these intervals, so they must hold for every input."""

import random
from itertools import product

from cubepy.cpp.ranges import Ranges
from cubepy.ir import operations as ops
from cubepy.ir.kernel import KernelOptions
from cubepy.ir.types import I32
from cubepy.ir.values import Operand, Value
from tests.cpp.sketch import COMPARISONS, i32
from tests.cpp.test_integers import binary_rules, wrapped

UNITS = 8
CONSTANTS = (-(2**31), -9, -1, 0, 1, 3, 16, 31, 2**30, 2**31 - 1)


def test_every_value_lies_in_its_interval() -> None:
    draw = random.Random(0)
    rules = [(op, rule) for op, rule in binary_rules(32).items() if op not in COMPARISONS]
    inputs = list(product(range(UNITS), CONSTANTS))
    proven = 0
    for _ in range(60):
        ranges, unit, argument = Ranges(KernelOptions((UNITS, 1, 1))), Value(I32), Value(I32)
        ranges.learn(ops.Position(unit, ops.Builtin.UNIT_POS_X))
        values: dict[Operand, list[int]] = {i32(c): [c] * len(inputs) for c in CONSTANTS}
        values[unit], values[argument] = map(list, zip(*inputs, strict=True))
        for _ in range(40):
            (op, rule), (lhs, rhs) = draw.choice(rules), draw.choices(list(values), k=2)
            exact = [x for x in map(rule, values[lhs], values[rhs]) if x is not None]
            if len(exact) < len(inputs):
                continue
            ranges.learn(ops.Binary(out := Value(I32), ops.BinaryOp(op), lhs, rhs))
            values[out] = [wrapped(x, I32) for x in exact]
            if ranges.never_wraps(out):
                proven += 1
                assert ranges.of(out).low <= min(exact) <= max(exact) <= ranges.of(out).high, op
    assert proven > 500
