"""The function that the CPU runtime calls, and how it runs a cube's units."""

from cubepy.cpp.memory import pointer_type
from cubepy.cpp.names import entry_name
from cubepy.cpp.source import Source
from cubepy.cpp.syntax import indented
from cubepy.ir import instructions as ir
from cubepy.ir.kernel import KernelDefinition, walk
from cubepy.ir.operations import Atomic, Loop, RangeLoop
from cubepy.ir.values import Constant, Memory, TensorMap

_COLLECTIVES = (ir.SyncCube, ir.SyncPlane, ir.Shuffle, ir.Ballot)

#: A loop of loops polls for Ctrl-C unless it is known to take at most this many turns.
_SHORT_LOOP = 1 << 16


def units_cooperate(definition: KernelDefinition) -> bool:
    """Whether a unit may wait for another, so that they cannot run one after the other."""
    return definition.options.units > 1 and any(
        isinstance(op, _COLLECTIVES)
        or (isinstance(op, Loop) and any(isinstance(inner, Atomic) for inner in walk(op.body)))
        for op in walk(definition.body)
    )


def _is_short(loop: RangeLoop) -> bool:
    match loop.start, loop.stop, loop.step:
        case Constant(value=start), Constant(value=stop), Constant(value=step):
            return abs(stop - start) <= _SHORT_LOOP * abs(step)
    return False


def may_run_long(loop: RangeLoop) -> bool:
    """Whether a counted loop must poll. Inner loops of 32 bits end soon enough, and stay fast."""
    if _is_short(loop):
        return False
    inner = (op for op in walk(loop.body) if isinstance(op, RangeLoop))
    return loop.out.type.element.bits == 64 or not all(map(_is_short, inner))


def _parameters(source: Source) -> list[str]:
    lines, offset = [], 0
    for parameter in source.definition.parameters:
        name = source[parameter]
        if isinstance(parameter, TensorMap):
            size, type = 128, "const void*"
        elif isinstance(parameter, Memory):
            size, type = 8, pointer_type(source, parameter)
        else:
            size, type = parameter.type.bytes, source.type(parameter.type)
        offset += -offset % size
        value = f"parameters + {offset}"
        if not isinstance(parameter, TensorMap):
            value = f"{load_function(source)}<{type}>({value})"
        declared = f"{type} const" if type.endswith("*") else f"const {type}"
        lines.append(f"{declared} {name} = {value};")
        offset += size
    return lines


def load_function(source: Source) -> str:
    """The template that reads any type from any address."""
    body = "T value;\n__builtin_memcpy(&value, address, sizeof value);\nreturn value;"
    return source.helper("T", "load", "const void* address", body, "class T")


def entry(source: Source, body: list[str], fibers: bool) -> list[str]:
    name, cube_dim = entry_name(source.definition), source.definition.options.cube_dim
    run = f"{name}(unit, parameters, unit->shared, "
    if fibers:
        launch = [f"{run}unit->unit_pos[0], unit->unit_pos[1], unit->unit_pos[2]);"]
    else:
        counts = dict(zip("xyz", cube_dim, strict=True))
        launch = [f"{run}{', '.join(axis if counts[axis] > 1 else '0' for axis in counts)});"]
        for axis, count in counts.items():
            if count > 1:
                loop = f"for (i32 {axis} = 0; {axis} < {count}; ++{axis}) {{"
                launch = [loop, *indented(launch), "}"]
    # Other units change shared memory during this one's calls, if it is a fiber.
    shared = "u8* const shared" if fibers else "u8* __restrict__ const shared"
    return [
        f"static void {name}(",
        f"    cubepy::Unit* const unit, const u8* __restrict__ const parameters, {shared},",
        "    const i32 unit_pos_x, const i32 unit_pos_y, const i32 unit_pos_z) {",
        *indented(_parameters(source) + body),
        "}",
        "",
        f'extern "C" const bool cubepy_fibers = {str(fibers).lower()};',
        "",
        'extern "C" void cubepy_kernel(cubepy::Unit* unit, const u8* parameters) {',
        *indented(launch),
        "}",
    ]
