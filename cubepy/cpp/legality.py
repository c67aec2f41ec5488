"""Refuses instructions that the target lacks, or that no GPU has, before a compiler sees them."""

from cubepy.errors import InvalidConfigError
from cubepy.ir.device import DeviceProperties, MmaForm
from cubepy.ir.instructions import Feature, Instruction, ManualMma, TmaLoad, Wgmma
from cubepy.ir.types import (
    BF16,
    E4M3,
    E5M2,
    F16,
    F32,
    I8,
    I32,
    TF32,
    U8,
    ScalarType,
    Type,
    VectorType,
)
from cubepy.ir.values import Space

_WGMMA_FAMILIES = ({F16}, {BF16}, {TF32}, {E4M3, E5M2}, {I8, U8})


def check_instruction(instruction: Instruction, device: DeviceProperties) -> None:
    if instruction.needs:
        where = f" at {instruction.site}" if instruction.site else ""
        device.require(instruction.needs, type(instruction).__name__ + where)
    match instruction:
        case ManualMma():
            _check_mma(instruction, device)
        case Wgmma():
            _check_wgmma(instruction)
        case TmaLoad() if instruction.multicast is not None:
            device.require(Feature.MULTICAST, "a TMA load into several cubes")


def mma_form(mma: ManualMma) -> MmaForm:
    """The element types of an mma, read from its registers."""
    a, b, c = (fragment[0].type.element for fragment in (mma.frag_a, mma.frag_b, mma.frag_c))
    return MmaForm(a, b, c, mma.shape)


def register_of(element: ScalarType) -> Type:
    """What one register of a matrix instruction holds."""
    return VectorType(element, 32 // element.bits) if element.bits < 32 else element


def _check_mma(mma: ManualMma, device: DeviceProperties) -> None:
    shape = mma.shape
    if not (mma.frag_a and mma.frag_b and mma.frag_c):
        raise InvalidConfigError(f"an mma {shape} needs registers in frag_a, frag_b and frag_c")
    form = mma_form(mma)
    device.require_mma(*form)
    fragments = [
        ("frag_a", mma.frag_a, form.a, shape.m * shape.k),
        ("frag_b", mma.frag_b, form.b, shape.k * shape.n),
        ("frag_c", mma.frag_c, form.accumulator, shape.m * shape.n),
    ]
    for name, registers, element, elements in fragments:
        register = register_of(element)
        count = elements // 32 // register.lanes
        if [operand.type for operand in registers] != [register] * count:
            given = ", ".join(str(operand.type) for operand in registers)
            raise InvalidConfigError(
                f"an mma {form} takes {count} registers of {register} as {name}, not ({given})"
            )
    result = mma.frag_d.memory
    needed = shape.m * shape.n // 32
    if (
        result.space is not Space.LOCAL
        or result.type.element != form.accumulator
        or result.length * result.type.lanes < needed
    ):
        raise InvalidConfigError(
            f"an mma {form} needs a local array of at least {needed} {form.accumulator} as frag_d, "
            f"not a {result.space.name.lower()} one of {result.length} {result.type}"
        )


def _check_wgmma(wgmma: Wgmma) -> None:
    a, b, shape = wgmma.a_type, wgmma.b_type, wgmma.shape
    if not any({a, b} <= family for family in _WGMMA_FAMILIES):
        raise InvalidConfigError(
            f"wgmma cannot multiply {a} by {b}; use f16, bf16, tf32, FP8 or 8-bit integers for both"
        )
    integer = a in (I8, U8)
    step = 16 if integer and shape.n > 32 else 8
    if (shape.m, shape.k) != (64, 256 // a.bits) or shape.n not in range(step, 257, step):
        raise InvalidConfigError(
            f"wgmma on {a} has no shape {shape}; "
            f"m is 64, k is {256 // a.bits}, and n a multiple of {step} up to 256"
        )
    if wgmma.d.type != (sums := I32 if integer else F32):
        raise InvalidConfigError(f"wgmma on {a} sums into {sums}, not {wgmma.d.type}")
    if (wgmma.transpose_a or wgmma.transpose_b) and a.bits != 16:
        raise InvalidConfigError(f"wgmma transposes only f16 and bf16; {a} must be K-major")
    if wgmma.transpose_a and len(wgmma.a) > 1:
        raise InvalidConfigError("wgmma transposes A only from shared memory, not from registers")
