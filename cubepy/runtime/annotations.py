"""What the annotations of parameters and fields say about how arguments are passed."""

import inspect
import sys
from collections.abc import Mapping
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from cubepy.frontend.hints import COMPTIME
from cubepy.runtime.bounded import per_class


def resolve(annotation: Any, namespace: Mapping[str, Any]) -> Any:
    """An annotation as an object. One that names something out of reach says only what it must."""
    text = getattr(annotation, "__forward_arg__", annotation)
    if not isinstance(text, str):
        return annotation
    try:
        return resolve(eval(text, dict(namespace)), namespace)
    except (NameError, AttributeError, TypeError, SyntaxError):
        return Annotated[Any, COMPTIME] if "Comptime[" in text else Any


@per_class
def field_annotations(kind: type) -> dict[str, Any]:
    """The annotations of a class and its bases."""
    found = {}
    for base in reversed(kind.__mro__):
        namespace = getattr(sys.modules.get(base.__module__), "__dict__", {})
        for name, annotation in inspect.get_annotations(base).items():
            found[name] = resolve(annotation, namespace)
    return found


def part_annotation(value: object, annotation: Any, part: str | int) -> Any:
    """The annotation of a record's field, or of a tuple's item given that of the tuple."""
    if isinstance(part, str):
        return field_annotations(type(value)).get(part, Any)
    items = get_args(annotation) if get_origin(annotation) is tuple else ()
    if items[1:] == (...,):
        return items[0]
    return items[part] if part < len(items) else Any


def is_comptime_annotation(annotation: Any) -> bool:
    """Whether it is `Comptime[...]`, alone or in a union."""
    return any(
        get_origin(member) is Annotated and COMPTIME in get_args(member)[1:]
        for member in _members(annotation)
    )


def sole_type(annotation: Any) -> Any:
    """The one type that an annotation allows besides None; `Any` if there are several."""
    members = [member for member in _members(annotation) if member is not NoneType]
    if len(members) != 1:
        return Any
    return get_args(members[0])[0] if get_origin(members[0]) is Annotated else members[0]


def _members(annotation: Any) -> tuple[Any, ...]:
    return get_args(annotation) if get_origin(annotation) in (Union, UnionType) else (annotation,)
