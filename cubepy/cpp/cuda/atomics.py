"""Atomic operations on a GPU. Like CUDA's own, they order nothing but their address."""

from cubepy.cpp.types import UNSIGNED, is_integer
from cubepy.ir.operations import AtomicOp
from cubepy.ir.types import ScalarType

_FUNCTIONS = {
    AtomicOp.SWAP: "atomicExch",
    AtomicOp.COMPARE_AND_SWAP: "atomicCAS",
    AtomicOp.ADD: "atomicAdd",
    AtomicOp.MIN: "atomicMin",
    AtomicOp.MAX: "atomicMax",
    AtomicOp.AND: "atomicAnd",
    AtomicOp.OR: "atomicOr",
    AtomicOp.XOR: "atomicXor",
}


def atomic_body(op: AtomicOp, type: ScalarType) -> str:
    if op is AtomicOp.LOAD:
        return f"return *static_cast<const volatile {type}*>(address);"
    if op is AtomicOp.STORE:
        return f"*static_cast<volatile {type}*>(address) = value;\nreturn value;"
    operands = "expected, value" if op is AtomicOp.COMPARE_AND_SWAP else "value"
    address = "address"
    # Where the sign makes no difference, CUDA may have only the unsigned function.
    if is_integer(type) and op not in (AtomicOp.MIN, AtomicOp.MAX) and type != UNSIGNED[type.bits]:
        address = f"reinterpret_cast<{UNSIGNED[type.bits]}*>(address)"
    return f"return {_FUNCTIONS[op]}({address}, {operands});"
