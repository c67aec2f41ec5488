"""A call's arguments as a list of tensors and a line of JSON, which is all that an op can take.

The JSON is the call's *form*. It names classes and functions by module, so a graph from torch's
disk cache means the same in another process.
"""

import json
import sys
from collections.abc import Callable, Sequence
from enum import Enum
from functools import lru_cache, reduce
from inspect import signature
from typing import Any, TypeVar

import attrs
import numpy as np
import torch
from torch.fx.experimental.symbolic_shapes import guard_scalar

from cubepy.errors import InvalidConfigError
from cubepy.frontend.element_types import DType
from cubepy.runtime.records import field_names

F = TypeVar("F")
Builder = Callable[[Sequence[Any]], Any]

#: The classes, functions and other objects in forms. A compiled graph may name them at any time.
_named: dict[str, object] = {}


def _when_tracing(function: F) -> F:
    """Has torch.compile run a function once, in place of tracing it, and keep its result."""
    marked: F = torch.compiler.assume_constant_result(function)  # type: ignore[no-untyped-call]
    return marked


def form_of(value: object, tensors: list[Any]) -> str:
    """The form of a value, whose tensors are appended. torch.compile traces and guards this."""
    if isinstance(value, (torch.Tensor, np.ndarray)):
        tensors.append(value)
        return _tagged("tensor", [_json(len(tensors) - 1)])
    kind = type(value)
    if value is None or kind is str:
        return _json(value)
    if kind in (bool, int, float, torch.SymInt, torch.SymFloat):
        return _json(guard_scalar(value))  # type: ignore[arg-type]
    if kind is tuple or kind is list:
        return _tagged("tuple", [form_of(item, tensors) for item in value])  # type: ignore[attr-defined]
    if _is_record(kind):
        parts = [form_of(getattr(value, field), tensors) for field in _init_fields(kind)]
        return _tagged("record", [_name(kind, id(kind)), *parts])
    return _tagged("object", [_name(value, id(value))])


def _tagged(tag: str, parts: list[str]) -> str:
    return "[" + ",".join([_json(tag), *parts]) + "]"


@_when_tracing
def _json(value: object) -> str:
    return json.dumps(value)


@_when_tracing
def _is_record(kind: type) -> bool:
    return field_names(kind) is not None


@_when_tracing
def _init_fields(kind: type) -> tuple[str, ...]:
    return tuple(_keywords(kind))


def _keywords(kind: type) -> dict[str, str]:
    if attrs.has(kind):
        return {field.name: field.alias for field in attrs.fields(kind) if field.init}
    return {name: name for name in field_names(kind) or () if name in signature(kind).parameters}


@_when_tracing
def _name(value: Any, identity: int) -> str:
    """An object's name, as JSON. Taking its `id` has torch.compile guard on the very object."""
    if isinstance(value, np.dtype | torch.dtype):
        # A numbered name would let a cached graph expect results of another type.
        value = DType.of(value)
    owner = value if hasattr(value, "__qualname__") else type(value)
    path = f"{owner.__module__}:{owner.__qualname__}"
    if isinstance(value, Enum):
        path += f".{value.name}"
    name, count = path, 0
    if _at(path) is not value:
        name = f"{path}#0"
    while _named.setdefault(name, value) is not value:
        count += 1
        name = f"{path}#{count}"
    return json.dumps(name)


def _at(path: str) -> object:
    """The object at `module:name` in a module that is loaded already, or None."""
    module, _, name = path.partition(":")
    return reduce(
        lambda at, part: getattr(at, part, None), name.split("."), sys.modules.get(module)
    )


def _object(name: str) -> Any:
    if (found := _named.get(name, _at(name))) is None:
        raise InvalidConfigError(
            f"the graph uses {name}, which this process lacks; import its module first, or compile "
            "the graph here"
        )
    return found


@lru_cache(maxsize=4096)
def builder(form: str) -> Builder:
    """A function from tensors to the value of that form. What holds no tensor is built once."""
    return _builder(json.loads(form))


def _builder(node: Any) -> Builder:
    match node:
        case ["tensor", place]:
            return lambda tensors: tensors[place]
        case ["tuple", *items]:
            return _joined(node, items, tuple)
        case ["record", name, *items]:
            kind = _object(name)
            keywords = _keywords(kind).values()
            return _joined(
                node, items, lambda parts: kind(**dict(zip(keywords, parts, strict=True)))
            )
        case ["object", name]:
            node = _object(name)
    return lambda tensors: node


def _joined(node: Any, items: list[Any], join: Callable[[list[Any]], Any]) -> Builder:
    parts = [_builder(item) for item in items]

    def build(tensors: Sequence[Any]) -> Any:
        return join([part(tensors) for part in parts])

    if _holds_tensor(node):
        return build
    constant = build(())
    return lambda tensors: constant


def _holds_tensor(node: Any) -> bool:
    return isinstance(node, list) and (node[0] == "tensor" or any(map(_holds_tensor, node)))
