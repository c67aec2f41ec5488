"""A Griffe extension for what the source alone does not tell it."""

import ast
import enum
import importlib
import inspect
import sys
from itertools import takewhile
from typing import Any

import attrs
import griffe


class Docstrings(griffe.Extension):
    """Reads `#:` comments, functions that a factory makes, attrs fields and enum members."""

    def __init__(self) -> None:
        for package in ("cubepy_matmul", "cubepy.cpp"):
            importlib.import_module(package)

    def on_module_members(self, *, node: Any, mod: griffe.Module, agent: Any, **_: Any) -> None:
        for statement in node.body:
            if isinstance(statement, ast.Assign | ast.AnnAssign):
                above = reversed(mod.lines[: statement.lineno - 1])
                comment = list(takewhile(lambda line: line.startswith("#:"), above))
                text = "\n".join(line.removeprefix("#:").strip() for line in reversed(comment))
                for name in _assigned(statement):
                    _document(mod, name, text, statement)

    def on_class_members(self, *, cls: griffe.Class, **_: Any) -> None:
        real = _loaded(cls.module, cls.name)
        if cls.parent is not cls.module or not isinstance(real, type):
            return
        if attrs.has(real) and "__init__" not in cls.members:
            fields = [_parameter(cls, field) for field in attrs.fields(real) if field.init]
            parameters = griffe.Parameters(griffe.Parameter("self"), *fields)
            cls.set_member("__init__", griffe.Function("__init__", parameters=parameters))
        elif issubclass(real, enum.Enum) and cls.docstring:
            cls.docstring.value += f"\n\nOne of `{'`, `'.join(real.__members__)}`."


def _loaded(module: griffe.Module, name: str) -> Any:
    """The object itself, or None in a module that the packages leave unloaded, as torch's."""
    return getattr(sys.modules.get(module.path), name, None)


def _assigned(statement: ast.Assign | ast.AnnAssign) -> list[str]:
    target = statement.targets[0] if isinstance(statement, ast.Assign) else statement.target
    names = target.elts if isinstance(target, ast.Tuple) else [target]
    return [name.id for name in names if isinstance(name, ast.Name) and name.id[0] != "_"]


def _document(module: griffe.Module, name: str, comment: str, statement: ast.stmt) -> None:
    line = statement.lineno
    if comment:
        if name not in module.members:  # Griffe passes over names that are unpacked
            module.set_member(name, griffe.Attribute(name, lineno=line))
        module[name].docstring = griffe.Docstring(comment, parent=module[name])
    elif inspect.isfunction(real := _loaded(module, name)) and real.__doc__:
        parameters = griffe.Parameters(*map(griffe.Parameter, inspect.signature(real).parameters))
        function = griffe.Function(name, parameters=parameters, lineno=line)
        function.docstring = griffe.Docstring(real.__doc__, parent=function)
        module.set_member(name, function)


def _parameter(cls: griffe.Class, field: "attrs.Attribute[Any]") -> griffe.Parameter:
    default: Any = field.default
    if isinstance(default, attrs.Factory):  # type: ignore[arg-type]
        default = ... if default.takes_self else default.factory()
    shown = str(default) if isinstance(default, enum.Enum) else repr(default)
    kinds = griffe.ParameterKind
    return griffe.Parameter(
        field.alias or field.name,
        annotation=getattr(cls.members.get(field.name), "annotation", None),
        kind=kinds.keyword_only if field.kw_only else kinds.positional_or_keyword,
        default=None if default is attrs.NOTHING else shown,
    )
