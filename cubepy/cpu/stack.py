"""How much stack one unit of a kernel needs."""

from cubepy.errors import UnavailableError
from cubepy.ir.device import KIB, MIB, DeviceProperties
from cubepy.ir.kernel import KernelDefinition, walk
from cubepy.ir.operations import Declare
from cubepy.ir.values import Memory, Value

#: The largest local array. A GPU gives each unit 512 KiB of local memory.
MAX_LOCAL_BYTES_CPU = 2 * MIB
MAX_LOCAL_BYTES_GPU = 512 * KIB

# For the library's own calls, and for signal handlers, which run on whatever stack is current.
_SPARE_BYTES = 128 * KIB
# Room for an operation's temporaries, should the compiler reuse no slot.
_BYTES_PER_OPERATION = 128


def stack_bytes(definition: KernelDefinition, device: DeviceProperties) -> int:
    """An upper bound, which is cheap: pages that are never touched cost nothing."""
    total = _SPARE_BYTES
    for operation in walk(definition.body):
        total += _BYTES_PER_OPERATION
        if isinstance(out := getattr(operation, "out", None), Value):
            total += 4 * out.type.bytes
        elif isinstance(operation, Declare):
            total += _declared_bytes(operation, device)
    return total


def _declared_bytes(declare: Declare, device: DeviceProperties) -> int:
    target = declare.target
    size = target.type.bytes * (target.length if isinstance(target, Memory) else 1)
    limit = MAX_LOCAL_BYTES_GPU if device.is_gpu else MAX_LOCAL_BYTES_CPU
    if size > limit:
        raise UnavailableError(
            f"{declare.site}: a local array of {size} bytes is over the limit of {limit} on "
            f"{device.target}; make it smaller, or keep the data in a tensor"
        )
    return size
