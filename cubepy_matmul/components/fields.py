"""Checks that a part holds what its annotations say, so that a slip is named where it is made."""

from enum import Enum
from numbers import Integral

from attrs import fields, has
from typing_extensions import get_protocol_members, is_protocol

from cubepy import InvalidConfigError
from cubepy_matmul.components.sizes import GlobalPartitionSize, MatmulSize


def check_fields(part: object) -> None:
    """Refuses a part, size, enum or count of the wrong kind, in `part` or in the parts it holds."""
    kind = type(part)
    for field in fields(kind) if has(kind) else ():
        value = getattr(part, field.name)
        if isinstance(field.type, type) and (fault := _fault(value, field.type)):
            raise InvalidConfigError(f"{kind.__name__} has {field.name}={value!r}, which {fault}")
        check_fields(value)


def _fault(value: object, wanted: type) -> str | None:
    name = wanted.__name__
    if is_protocol(wanted):
        if isinstance(value, type):
            return f"is a class; build one, as in {value.__name__}(...)"
        missing = sorted(each for each in get_protocol_members(wanted) if not hasattr(value, each))
        return f"is not a {name}: it lacks {', '.join(missing)}" if missing else None
    if wanted is int and not isinstance(value, Integral):
        return "is not a whole number"
    if issubclass(wanted, Enum) and not isinstance(value, wanted):
        return f"is not a {name}; use one of {', '.join(map(str, wanted))}"
    if issubclass(wanted, MatmulSize | GlobalPartitionSize) and not isinstance(value, wanted):
        return f"is not a {name}; use {name}({', '.join(each.name for each in fields(wanted))})"
    return None
