"""What each operation defines and uses, read from its fields."""

from collections.abc import Iterable

from cubepy.ir.kernel import Parameter, scopes
from cubepy.ir.operations import Declare, Operation, RangeLoop, Scope
from cubepy.ir.reflection import input_fields
from cubepy.ir.values import Address, Memory, Space, Value, Variable

Defined = Value | Variable | Memory


def definitions(op: Operation) -> tuple[Defined, ...]:
    """What an operation makes visible for the rest of its scope."""
    out: Value | tuple[Value, ...] | None = getattr(op, "out", None)
    if out is None:
        return (op.target,) if type(op) is Declare else ()
    if isinstance(out, tuple):
        return out
    return () if type(op) is RangeLoop else (out,)


def uses(op: Operation) -> list[Defined]:
    """The values, variables and memories that an operation names, outside its scopes."""
    found: list[Defined] = []
    if type(op) is not Declare:
        for name in input_fields(op.__class__):
            _collect(getattr(op, name), found)
    return found


def first_escape(body: Scope, parameters: Iterable[Parameter]) -> tuple[Operation, Defined] | None:
    """The first operation that uses something outside its scope, and what it uses."""
    visible: set[object] = set(parameters)

    def search(scope: Scope) -> tuple[Operation, Defined] | None:
        defined: list[Defined] = []
        for op in scope:
            for used in uses(op):
                lasting = isinstance(used, Memory) and used.space is not Space.LOCAL
                if used not in visible and not lasting:
                    return op, used
            counter = {op.out} if isinstance(op, RangeLoop) else set()
            visible.update(counter)
            for inner in scopes(op):
                if found := search(inner):
                    return found
            visible.difference_update(counter)
            defined += definitions(op)
            visible.update(definitions(op))
        visible.difference_update(defined)
        return None

    return search(body)


def _collect(part: object, found: list[Defined]) -> None:
    if isinstance(part, (Value, Variable)):
        found.append(part)
    elif isinstance(part, tuple):
        for item in part:
            _collect(item, found)
    elif isinstance(part, Address):
        found.append(part.memory)
        _collect(part.index, found)
        for bound in part.bounds:
            _collect((bound.index, bound.extent, bound.width), found)
