"""Bounds on integer values. Arithmetic that provably fits its type needs no guard."""

from typing import NamedTuple

from cubepy.cpp.types import is_integer, limits
from cubepy.ir.instructions import Shuffle
from cubepy.ir.kernel import KernelOptions
from cubepy.ir.operations import Binary, BinaryOp, Builtin, Cast, Position, Pure, RangeLoop, Select
from cubepy.ir.types import Kind, ScalarType
from cubepy.ir.values import Bound, Constant, Operand, Value


class Interval(NamedTuple):
    """Both ends are included."""

    low: int
    high: int

    def fits(self, type: ScalarType) -> bool:
        least, greatest = limits(type)
        return least <= self.low and self.high <= greatest


class Ranges:
    """The intervals of a kernel's integers, learnt operation by operation."""

    def __init__(self, options: KernelOptions) -> None:
        self._known: dict[Value, Interval] = {}
        axes = (Builtin.UNIT_POS_X, Builtin.UNIT_POS_Y, Builtin.UNIT_POS_Z)
        self._counts = dict(zip(axes, options.cube_dim, strict=True))
        self._counts[Builtin.CUBE_POS_CLUSTER] = options.cluster

    def of(self, operand: Operand) -> Interval:
        if isinstance(operand, Constant):
            return Interval(int(operand.value), int(operand.value))
        return self._known.get(operand) or Interval(*limits(operand.type.element))

    def never_wraps(self, value: Value) -> bool:
        return value in self._known

    def always_holds(self, bound: Bound) -> bool:
        index = self.of(bound.index)
        return (
            index.low >= 0 and index.high + self.of(bound.width).high <= self.of(bound.extent).low
        )

    def learn(self, operation: Pure | RangeLoop | Shuffle) -> None:
        type = operation.out.type
        if isinstance(type, ScalarType) and is_integer(type):
            interval = self._result(operation)
            if interval and interval.fits(type):
                self._known[operation.out] = interval

    def _result(self, operation: Pure | RangeLoop | Shuffle) -> Interval | None:
        match operation:
            case Binary():
                lhs, rhs = self.of(operation.lhs), self.of(operation.rhs)
                return _arithmetic(operation.op, lhs, rhs) or _natural(operation.op, lhs, rhs)
            case Position():
                return Interval(0, self._counts.get(operation.builtin, 2**31) - 1)
            case Cast() if operation.value.type.element.kind is not Kind.FLOAT:
                return self.of(operation.value)
            case Shuffle():  # every lane's value lies in the same interval
                return self.of(operation.value)
            case Select():
                return _hull(*self.of(operation.then), *self.of(operation.otherwise))
            case RangeLoop():
                start, stop = self.of(operation.start), self.of(operation.stop)
                if self.of(operation.step).low >= 0:
                    return Interval(start.low, max(start.low, stop.high - 1))
                return _hull(*start, *stop)
        return None


def _hull(*points: int) -> Interval:
    return Interval(min(points), max(points))


def _arithmetic(op: BinaryOp, a: Interval, b: Interval) -> Interval | None:
    match op:
        case BinaryOp.ADD:
            return Interval(a.low + b.low, a.high + b.high)
        case BinaryOp.SUB:
            return Interval(a.low - b.high, a.high - b.low)
        case BinaryOp.MUL:
            return _hull(a.low * b.low, a.low * b.high, a.high * b.low, a.high * b.high)
        case BinaryOp.SHR if b.low >= 0:
            return _hull(*(end >> min(count, 64) for end in a for count in b))
        case BinaryOp.MIN:
            return Interval(min(a.low, b.low), min(a.high, b.high))
        case BinaryOp.MAX:
            return Interval(max(a.low, b.low), max(a.high, b.high))
        case BinaryOp.AND if a.low >= 0 or b.low >= 0:
            return Interval(0, min(side.high for side in (a, b) if side.low >= 0))
        case BinaryOp.REM | BinaryOp.FLOOR_MOD if b.low >= 0:
            return Interval(0, max(b.high - 1, 0))
    return None


def _natural(op: BinaryOp, a: Interval, b: Interval) -> Interval | None:
    """The operations that are simple only when neither side is negative."""
    if a.low < 0 or b.low < 0:
        return None
    match op:
        case BinaryOp.DIV | BinaryOp.FLOOR_DIV:
            return Interval(0, a.high // max(b.low, 1))
        case BinaryOp.OR | BinaryOp.XOR:
            return Interval(0, (1 << max(a.high, b.high).bit_length()) - 1)
        case BinaryOp.SHL if b.high < 64:
            return Interval(0, a.high << b.high)
    return None
