"""Runs plain Python for a kernel, and refuses if it changes what a device region may not."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from operator import is_not
from typing import Any

from cubepy.errors import KernelError
from cubepy.frontend.frames import Frame
from cubepy.frontend.records import CONTAINERS, contents, is_plain_object, mutables, still_holds
from cubepy.frontend.watch import outer_values

#: Builtins that leave their arguments as they are, and so need no watching.
_READERS = frozenset(map(id, (abs, divmod, enumerate, hasattr, list, reversed, sum, tuple, zip)))

#: Containers whose methods change nothing but the container.
_BUILT_IN = (list, dict, set)


def run_plain(frame: Frame, function: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
    """Calls a function that the tracer does not walk."""
    ownership = frame.walk.ownership
    owner = getattr(function, "__self__", None)
    ownership.check_iterator(owner)
    is_harmless = id(function) in _READERS or (type(owner) in _BUILT_IN and ownership.owns(owner))
    if is_harmless or not ownership.fenced:
        return function(*args, **kwargs)
    outer = outer_values(function)
    containers = [value for value in outer if isinstance(value, CONTAINERS)]
    with unchanged(frame, [function, owner, *args, *kwargs.values(), *containers]):
        result = function(*args, **kwargs)
    if any(map(is_not, outer, outer_values(function))):
        raise KernelError(
            f"{function.__name__}() rebinds a global or nonlocal name in a device branch or loop, "
            "which would happen once, at compile time; keep that state in a @struct"
        )
    for value in mutables([result]):
        ownership.adopt(value)
    return result


def operate(frame: Frame, operator: Callable[..., Any], *operands: Any) -> Any:
    """Applies an operator, which is a call like any other if an operand's class defines it."""
    for operand in operands:
        if is_plain_object(type(operand)) or type(operand) is defaultdict:
            return run_plain(frame, operator, list(operands), {})
    return operator(*operands)


@contextmanager
def unchanged(frame: Frame, roots: Iterable[object]) -> Iterator[None]:
    """Refuses a change to an object from outside the device region, that the roots reach."""
    ownership = frame.walk.ownership
    foreign = [(value, contents(value)) for value in mutables(roots) if not ownership.owns(value)]
    yield
    for value, before in foreign:
        if not still_holds(value, before):
            ownership.check(value)
        ownership.keep_age(value)
