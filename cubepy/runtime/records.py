"""Walking the tuples and records that arguments come in, and turning values into cache keys."""

import copy
import dataclasses
from collections.abc import Callable, Hashable
from typing import Any

import attrs
import numpy as np

from cubepy.errors import DTypeError
from cubepy.runtime.bounded import per_class
from cubepy.runtime.handle import TensorHandle


@per_class
def field_names(kind: type) -> tuple[str, ...] | None:
    """The fields of an attrs class, a dataclass or a named tuple; None for any other class."""
    if kind is TensorHandle:
        return None
    if attrs.has(kind):
        return tuple(field.name for field in attrs.fields(kind))
    if dataclasses.is_dataclass(kind):
        return tuple(field.name for field in dataclasses.fields(kind))
    return getattr(kind, "_fields", None) if issubclass(kind, tuple) else None


def parts_of(value: Any) -> dict[str | int, Any] | None:
    """A record's fields by name, a tuple's or list's items by position, or None for the rest."""
    names = field_names(type(value))
    if names is not None:
        return {name: getattr(value, name) for name in names}
    return dict(enumerate(value)) if isinstance(value, tuple | list) else None


def path_to(name: str, part: str | int) -> str:
    return f"{name}[{part}]" if isinstance(part, int) else f"{name}.{part}"


def with_parts(value: Any, parts: dict[str | int, Any]) -> Any:
    """A copy with all its parts replaced. No validator or converter runs."""
    if all(new is old for new, old in zip(parts.values(), _items(value), strict=True)):
        return value
    if isinstance(value, tuple):
        return tuple.__new__(type(value), parts.values())
    if isinstance(value, list):
        return list(parts.values())
    record = copy.copy(value)
    for name, part in parts.items():
        object.__setattr__(record, str(name), part)
    return record


def _items(value: Any) -> list[Any]:
    return list((parts_of(value) or {}).values())


def map_leaves(value: Any, name: str, change: Callable[[Any, str], Any]) -> Any:
    """Rebuild a value, with `change(leaf, its path)` for all that is not a tuple or a record."""
    parts = parts_of(value)
    if parts is None:
        return change(value, name)
    return with_parts(
        value, {key: map_leaves(part, path_to(name, key), change) for key, part in parts.items()}
    )


def tagged(value: Any) -> object:
    """A key that equals another only if a kernel could not tell their values apart.

    Python equates `1`, `1.0` and `True`, and `0.0` with `-0.0`; and no NaN equals itself.
    Containers are keyed by what they hold now.
    """
    kind = type(value)
    if (parts := parts_of(value)) is not None:
        return kind, *map(tagged, parts.values())
    if isinstance(value, float | complex):
        return kind, repr(value)
    if isinstance(value, np.ndarray | np.generic):
        return kind, value.dtype, value.shape, value.tobytes()
    if isinstance(value, dict):
        return kind, *map(tagged, value.items())
    if isinstance(value, set | frozenset):
        return kind, frozenset(map(tagged, value))
    if not isinstance(value, Hashable):
        raise DTypeError(
            f"a compile-time value must be hashable, and {value!r} is not; "
            "use a tuple, an attrs class or a dataclass"
        )
    return kind, value
