"""The fields of operations, which lets one pass serve every kind."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, TypeVar

from attrs import fields

from cubepy.ir.operations import Scope

T = TypeVar("T")


def per_class(function: Callable[[Any], T]) -> Callable[[type], T]:
    """Remembers a function's answer for each class."""
    return lru_cache(maxsize=4096)(function)


@per_class
def input_fields(kind: type[Any]) -> tuple[str, ...]:
    """The names of an operation's fields, but for its site and results."""
    return tuple(part.name for part in fields(kind) if part.name not in ("site", "out"))


@per_class
def scope_fields(kind: type[Any]) -> tuple[str, ...]:
    """The names of an operation's fields that hold scopes."""
    return tuple(part.name for part in fields(kind) if part.type == Scope)
