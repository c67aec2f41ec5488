"""How much stack one unit of a kernel needs."""

from cubepy.ir.device import KIB
from cubepy.ir.kernel import KernelDefinition, walk
from cubepy.ir.operations import Declare
from cubepy.ir.values import Memory, Value

# For the library's own calls, and for signal handlers, which run on whatever stack is current.
_SPARE_BYTES = 128 * KIB
# Room for an operation's temporaries, should the compiler reuse no slot.
_BYTES_PER_OPERATION = 128
_COPIES_OF_A_VALUE = 4


def stack_bytes(definition: KernelDefinition) -> int:
    """An upper bound, which is cheap: pages that are never touched cost nothing."""
    total = _SPARE_BYTES
    for operation in walk(definition.body):
        total += _BYTES_PER_OPERATION
        if isinstance(out := getattr(operation, "out", None), Value):
            total += _COPIES_OF_A_VALUE * out.type.bytes
        elif isinstance(operation, Declare):
            target = operation.target
            total += target.type.bytes * (target.length if isinstance(target, Memory) else 1)
    return total
