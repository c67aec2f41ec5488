"""Functions of a number's bits."""

from typing import Any, TypeVar, cast

from cubepy.errors import KernelError
from cubepy.frontend.arithmetic import binary, unary
from cubepy.frontend.builder import current
from cubepy.frontend.element_types import DType, bool_
from cubepy.frontend.maths import device_terms
from cubepy.frontend.number import ir_type
from cubepy.frontend.scalar import on_device, wrap
from cubepy.ir.operations import BinaryOp, Reinterpret, UnaryOp
from cubepy.ir.values import Value

T = TypeVar("T")


def reinterpret(x: object, dtype: DType) -> Any:
    """The bytes of a scalar or vector as another type, with lane 0 in the lowest bytes.

    Returns:
        A scalar if the bytes make one element of `dtype`, and otherwise a `Vector`.
    """
    operand = on_device(x).operand
    lanes, spare = divmod(operand.type.bytes, dtype.itemsize)
    if spare:
        raise KernelError(
            f"the {operand.type.bytes} bytes of {operand.type} make no whole {dtype}; "
            f"reinterpret a vector of {dtype.itemsize} bytes or a multiple"
        )
    if dtype is bool_:
        raise KernelError("not every byte is a bool; reinterpret as u8, and compare with 0")
    if operand.type.element is not dtype.ir:
        operand = current().emit(Reinterpret(Value(ir_type(dtype, lanes)), operand)).out
    return wrap(operand)


def mul_hi(a: T, b: T | int) -> T:
    """The upper half of the double-width product of two integers."""
    terms = device_terms(a, b) or [on_device(a), on_device(b)]
    return cast(T, binary(BinaryOp.MUL_HI, *terms))


def count_ones(x: T) -> T:
    """How many of an integer's bits are set."""
    return _of_bits(UnaryOp.COUNT_ONES, x)


def leading_zeros(x: T) -> T:
    """How many zeros lie above an integer's highest set bit. Zero gives the type's width."""
    return _of_bits(UnaryOp.LEADING_ZEROS, x)


def trailing_zeros(x: T) -> T:
    """How many zeros lie below an integer's lowest set bit. Zero gives the type's width."""
    return _of_bits(UnaryOp.TRAILING_ZEROS, x)


def find_first_set(x: T) -> T:
    """The place of an integer's lowest set bit, counting from 1. Zero gives 0."""
    number = on_device(x)
    return cast(T, (trailing_zeros(number) + 1) * (number != 0))


def reverse_bits(x: T) -> T:
    """An integer with its bits in the opposite order."""
    return _of_bits(UnaryOp.REVERSE_BITS, x)


def _of_bits(op: UnaryOp, x: T) -> T:
    number = on_device(x)
    if not number.kind.is_integer:
        raise KernelError(f"{op} takes an integer, not {number.kind}; reinterpret the value first")
    return cast(T, unary(op, number))
