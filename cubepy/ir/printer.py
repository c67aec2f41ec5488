"""The IR as text, for people and for tests. It reads each operation's fields, so needs no table."""

import re
from collections import Counter
from collections.abc import Iterator
from enum import Enum

from attrs import fields

from cubepy.ir.dataflow import definitions
from cubepy.ir.kernel import KernelDefinition, Parameter, scopes, walk
from cubepy.ir.operations import Break, Continue, Declare, Label, Operation, RangeLoop, Scope
from cubepy.ir.values import Address, Constant, Memory, TensorMap, Value, Variable

Named = Value | Variable | Memory | TensorMap | Label

_SIGILS = {Value: "%", Variable: "$", Memory: "@", TensorMap: "@", Label: "^"}


def print_ir(definition: KernelDefinition) -> str:
    """A kernel as indented text: `%values`, `$variables`, `@memories` and `^labels`."""
    return "\n".join(_Printer(definition).lines()) + "\n"


class _Printer:
    def __init__(self, definition: KernelDefinition) -> None:
        self._definition = definition
        self._names: dict[Named, str] = {}
        self._counts: Counter[str] = Counter()
        self._targets = {
            op.label for op in walk(definition.body) if isinstance(op, (Break, Continue))
        }

    def lines(self) -> Iterator[str]:
        kernel = self._definition
        parameters = ", ".join(self._declared(parameter) for parameter in kernel.parameters)
        yield f"kernel {kernel.name}({parameters}):"
        for memory in kernel.memories:
            yield f"  {self._declared(memory)}"
        yield from self._scope(kernel.body, "  ")

    def _scope(self, scope: Scope, indent: str) -> Iterator[str]:
        for op in scope:
            inner = scopes(op)
            yield indent + self._operation(op) + ":" * bool(inner)
            for place, ops in enumerate(inner):
                if place and ops:
                    yield f"{indent}else:"
                yield from self._scope(ops, indent + "  ")

    def _operation(self, op: Operation) -> str:
        if isinstance(op, Declare):
            return f"declare {self._declared(op.target)}"
        results = [op.out] if isinstance(op, RangeLoop) else definitions(op)
        head = ", ".join(self._declared(result) for result in results)
        name = re.sub(r"(?<!^)(?=[A-Z])", "_", type(op).__name__).lower()
        inputs = []
        for part in fields(type(op)):
            value = getattr(op, part.name)
            if part.name in ("site", "out") or isinstance(value, list) or value is part.default:
                continue
            if part.name == "op" and op.pure:
                name = str(value)
            elif isinstance(value, int):
                inputs.append(f"{part.name}={value}")
            elif not isinstance(value, Label) or value in self._targets:
                inputs.append(self._text(value))
        return f"{head}{' = ' * bool(head)}{name} {', '.join(inputs)}".rstrip()

    def _declared(self, thing: Parameter | Variable) -> str:
        name = self._name(thing)
        if isinstance(thing, TensorMap):
            return f"{name}: tensor map of rank {thing.rank}"
        if isinstance(thing, Memory):
            return f"{name}: {thing.space.name.lower()} {thing.type}[{thing.length or ''}]"
        return f"{name}: {thing.type}"

    def _text(self, part: object) -> str:
        if isinstance(part, Named):
            return self._name(part)
        if isinstance(part, Constant):
            return repr(part.value)
        if isinstance(part, Address):
            view = "" if part.type == part.memory.type else f" as {part.type}"
            return f"{self._name(part.memory)}[{self._text(part.index)}{view}]"
        if isinstance(part, tuple):
            return f"({', '.join(self._text(item) for item in part)})"
        return repr(part) if isinstance(part, str) and not isinstance(part, Enum) else str(part)

    def _name(self, thing: Named) -> str:
        if thing not in self._names:
            stem = _SIGILS[type(thing)] + thing.name
            count = self._counts[stem]
            self._counts[stem] += 1
            suffix = str(count) if not thing.name else f".{count}" if count else ""
            self._names[thing] = stem + suffix
        return self._names[thing]
