"""Looking inside Python objects: the fields of records, and the contents of what can change."""

import dataclasses
import sys
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from enum import Enum
from functools import partial
from types import FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import attrs
import numpy as np

from cubepy.ir.reflection import per_class

CONTAINERS = (list, dict, set, deque, bytearray, np.ndarray)

#: How far `mutables` follows references.
_DEPTH = 5


@per_class
def record_fields(cls: type) -> tuple[str, ...] | None:
    """The fields of a frozen attrs class or dataclass, or None for any other class."""
    if cls.__module__.startswith("cubepy.ir."):
        return None
    if attrs.has(cls) and cls.__setattr__.__name__ == "_frozen_setattrs":
        return tuple(part.name for part in attrs.fields(cls))
    if dataclasses.is_dataclass(cls) and cls.__setattr__ is not object.__setattr__:
        return tuple(part.name for part in dataclasses.fields(cls))
    return None


def parts(value: Any) -> dict[str, Any] | None:
    """The items of a tuple or the fields of a frozen record, by name; None for anything else."""
    if isinstance(value, tuple):
        names = getattr(value, "_fields", None) or map(str, range(len(value)))
        return dict(zip(names, value, strict=True))
    fields = record_fields(value.__class__)
    return None if fields is None else {name: getattr(value, name) for name in fields}


def rebuild(like: Any, values: Sequence[object]) -> Any:
    """A tuple or record of the same class with other parts. No validator or converter runs."""
    cls = like.__class__
    if isinstance(like, tuple):
        return tuple.__new__(cls, values)
    record = object.__new__(cls)
    for name, value in zip(record_fields(cls) or (), values, strict=True):
        object.__setattr__(record, name, value)
    return record


def leaves(value: object) -> Iterator[object]:
    """What a value holds, through any depth of tuples and records."""
    inner = parts(value)
    if inner is None:
        yield value
    else:
        for part in inner.values():
            yield from leaves(part)


def mutables(roots: Iterable[object]) -> list[object]:
    """The containers and plain objects that can be reached from these values."""
    found: list[object] = []
    seen: dict[int, object] = {}
    level = list(roots)
    for _ in range(_DEPTH):
        below: list[object] = []
        for value in level:
            if _is_opaque(value.__class__) or id(value) in seen:
                continue
            seen[id(value)] = value
            if (inner := parts(value)) is not None:
                below += inner.values()
            elif isinstance(value, FunctionType):
                below += closure_values(value)
            elif isinstance(value, MethodType):
                below += (value.__self__, value.__func__)
            elif isinstance(value, partial):
                below += (value.func, *value.args, *value.keywords.values())
            else:
                found.append(value)
                below += contents(value)
        level = below
    return found


def is_python_state(value: object) -> bool:
    """Whether setting a value's attribute or item changes Python's memory, not the device's."""
    return isinstance(value, (type, ModuleType)) or not _is_opaque(value.__class__)


def contents(value: Any) -> list[object]:
    """A shallow copy of what a container or plain object holds now."""
    if isinstance(value, (np.ndarray, bytearray)):
        return [bytes(value) if isinstance(value, bytearray) else value.tobytes()]
    if isinstance(value, dict):
        return [*value, *value.values()]
    if isinstance(value, CONTAINERS):
        return list(value)
    slots = getattr(value.__class__, "__slots__", ())
    held = [getattr(value, slot, None) for slot in slots if not slot.startswith("__")]
    return [*held, *getattr(value, "__dict__", {}).values()]


def still_holds(value: object, before: list[object]) -> bool:
    """Whether `contents` gives the very same objects as before."""
    now = contents(value)
    return len(now) == len(before) and all(
        a is b or (type(a) is bytes and a == b) for a, b in zip(now, before, strict=True)
    )


def closure_values(function: FunctionType) -> list[object]:
    """The values of a function's closure cells, but for those still empty."""
    values = []
    for cell in function.__closure__ or ():
        with suppress(ValueError):
            values.append(cell.cell_contents)
    return values


@per_class
def _is_opaque(cls: type) -> bool:
    """Whether instances never change, or are the tracer's own business."""
    if issubclass(cls, (*CONTAINERS, tuple, FunctionType, MethodType, partial, SimpleNamespace)):
        return False
    package = cls.__module__.partition(".")[0]
    return (
        package == "cubepy"
        or (package in sys.stdlib_module_names and package != "test")
        or issubclass(cls, (type, ModuleType, Enum, np.generic, np.dtype))
        or hasattr(cls, "__cubepy_struct__")
    )
