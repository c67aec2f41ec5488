"""Calls from a kernel: to the functions that the tracer supplies, and to plain Python."""

from collections.abc import Iterable, Iterator
from operator import is_not
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import Any

from cubepy.errors import KernelError
from cubepy.frontend.branches import branch
from cubepy.frontend.frames import Frame
from cubepy.frontend.hints import is_comptime
from cubepy.frontend.inlining import Function
from cubepy.frontend.loops import unrolled_values
from cubepy.frontend.records import CONTAINERS, contents, mutables, still_holds
from cubepy.frontend.scalar import Scalar, truth
from cubepy.frontend.supplied import SUPPLIED
from cubepy.frontend.watch import PACKAGE_FOLDER, outer_values

#: Builtins that leave their arguments as they are, and so need no watching.
_READERS = frozenset(
    map(id, (abs, divmod, enumerate, getattr, hasattr, list, reversed, sum, tuple, type, zip))
)

#: Containers whose methods change nothing but the container.
_BUILT_IN = (list, dict, set)


def call(frame: Frame, function: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
    """Calls anything. A `@cube` function inlines itself, since a trace is active."""
    plain = function.__func__ if type(function) is MethodType else function
    if type(plain) is FunctionType:
        if plain.__code__.co_filename.startswith(PACKAGE_FOLDER):
            return function(*args, **kwargs)
        frame.walk.watched.note_helper(plain)
    elif type(plain) is Function:
        return function(*args, **kwargs)
    elif type(plain) in (BuiltinFunctionType, type):
        if plain is any or plain is all:
            return quantify(frame, plain is any, *args)
        if plain is super and not args:
            return _super(frame)
        if plain.__name__ == "format" and not is_comptime((*args, *kwargs.values())):
            raise KernelError("format() cannot take a device value; use an f-string")
        if plain in SUPPLIED:
            return SUPPLIED[plain](*args, **kwargs)
    result = _guarded(frame, function, args, kwargs)
    if isinstance(function, type):
        frame.walk.ownership.adopt(result)
    return _adopted(frame, result)


def quantify(frame: Frame, wanted: bool, values: Iterable[object]) -> Scalar | bool:
    """Python's `any` if `wanted` is true, else `all`. It stops early on the device too."""
    pending = unrolled_values(frame, values)
    exhausted = False

    def following() -> Scalar | bool:
        nonlocal exhausted
        for value in pending:
            return truth(value)
        exhausted = True
        return not wanted

    result = following()
    while not exhausted and result is not wanted:
        arms = (lambda: wanted, following)
        result = truth(branch(frame, result, *(arms if wanted else arms[::-1])))
    return result


def _guarded(frame: Frame, function: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
    """Runs plain Python, and refuses if it changed an object from outside the device region."""
    ownership = frame.walk.ownership
    if not ownership.fenced:
        return function(*args, **kwargs)
    for value in args:
        if isinstance(value, Iterator):
            ownership.check(value)
    owner = getattr(function, "__self__", None)
    if id(function) in _READERS or (type(owner) in _BUILT_IN and ownership.owns(owner)):
        return function(*args, **kwargs)
    outer = outer_values(function)
    containers = [value for value in outer if isinstance(value, CONTAINERS)]
    roots = [function, owner, *args, *kwargs.values(), *containers]
    foreign = [(value, contents(value)) for value in mutables(roots) if not ownership.owns(value)]
    result = function(*args, **kwargs)
    for value, before in foreign:
        if not still_holds(value, before):
            ownership.check(value)
        ownership.keep_age(value)
    if any(map(is_not, outer, outer_values(function))):
        raise KernelError(
            f"{function.__name__}() rebinds a global or nonlocal name in a device branch or loop, "
            "which would happen once, at compile time; keep that state in a @struct"
        )
    for value in mutables([result]):
        ownership.adopt(value)
    return result


def _adopted(frame: Frame, result: Any) -> Any:
    if isinstance(result, (*CONTAINERS, Iterator)):
        frame.walk.ownership.adopt(result)
    return result


def _super(frame: Frame) -> Any:
    """`super()`. The class is found by name, since attrs replaces a class to give it slots."""
    instance = next(iter(frame.locals.values()))
    name = frame.environment.qualname.rpartition(".")[0]
    owner = instance if isinstance(instance, type) else type(instance)
    for cls in owner.__mro__:
        if cls.__qualname__ == name:
            return super(cls, instance)
    raise KernelError("super() works only in a method")
