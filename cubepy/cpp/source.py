"""One kernel's text while it is printed: its names, its values and the helpers that it needs."""

import re
from collections.abc import Callable
from typing import TypeVar, cast

from cubepy.cpp.dialect import Dialect
from cubepy.cpp.names import Names
from cubepy.cpp.ranges import Ranges
from cubepy.cpp.syntax import Expr, call, indented
from cubepy.cpp.types import ALIASES, bits_literal, has_literal, literal
from cubepy.cpp.usage import Usage
from cubepy.ir.kernel import KernelDefinition
from cubepy.ir.operations import Label
from cubepy.ir.types import Type, VectorType
from cubepy.ir.values import Constant, Memory, Operand, TensorMap, Value, Variable

#: An expression longer than this gets a line of its own, even if it is used once.
LONGEST_INLINED = 72

_ALIAS_PATTERN = re.compile(rf"\b(?:{'|'.join(ALIASES)})\b")
_DEFAULT_NAMES = {Value: "t", Variable: "v", Memory: "memory", TensorMap: "map", Label: "block"}

T = TypeVar("T")
Named = Value | Variable | Memory | TensorMap | Label


class Source:
    """The state that the printer and a dialect share. `source[operand]` spells an operand."""

    def __init__(self, definition: KernelDefinition, dialect: Dialect) -> None:
        self.definition = definition
        self.dialect = dialect
        self.names = Names(dialect.reserved)
        self.ranges = Ranges(definition.options)
        self.usage = Usage(definition, dialect.checks_accesses)
        self._spellings: dict[Named, Expr] = {}
        self._vectors: dict[VectorType, str] = {}
        self._helpers: dict[str, str] = {}
        self._facts: dict[object, object] = {}

    def __getitem__(self, item: Operand | Named) -> Expr:
        if isinstance(item, Constant):
            if has_literal(item.value, item.type):
                return literal(item.value, item.type)
            return self.bit_cast(bits_literal(item.value, item.type), item.type)
        if item not in self._spellings:
            self._spellings[item] = Expr(self.names.fresh(item.name, _DEFAULT_NAMES[type(item)]))
        return self._spellings[item]

    def once(self, compute: "Callable[[Source], T]") -> T:
        """`compute(self)`, which runs only the first time. It is where a dialect keeps state."""
        if compute not in self._facts:
            self._facts[compute] = compute(self)
        return cast(T, self._facts[compute])

    def type(self, type: Type) -> str:
        """The name of a type, which is declared on first use."""
        if not isinstance(type, VectorType):
            return type.name
        if type not in self._vectors:
            self._vectors[type] = self.dialect.declare_vector(type)
        return str(type)

    def define(self, value: Value, expression: Expr) -> list[str]:
        """The line that gives a value its expression, if it needs one."""
        if value in self.usage.inlined and len(expression.text) <= LONGEST_INLINED:
            self.alias(value, expression)
            return []
        if not self.usage.is_used(value):
            return [f"(void){expression.within(0)};"]
        return [f"const {self.type(value.type)} {self[value]} = {expression};"]

    def alias(self, value: Value, expression: Expr) -> None:
        """Has `expression` printed wherever the value is used."""
        self._spellings[value] = expression

    def helper(
        self,
        result: Type | str,
        name: str,
        parameters: str,
        body: str | Callable[[], str],
        template: str = "",
    ) -> str:
        """Adds a function to the text, unless it is there, and gives the name to call it by.

        A `body` that is a callable runs only the first time.
        """
        if name not in self._helpers:
            lines = (body if isinstance(body, str) else body()).splitlines()
            returned = result if isinstance(result, str) else self.type(result)
            head = f"{self.dialect.qualifiers} {returned} {name}({parameters}) {{"
            text = "\n".join([head, *indented(lines), "}"])
            self._helpers[name] = f"template <{template}>\n{text}" if template else text
        return self.names.outer(name)

    def bit_cast(self, value: Expr | str, type: Type) -> Expr:
        """The same bytes as another type."""
        body = f"To to;\n{self.dialect.memcpy}(&to, &from, sizeof to);\nreturn to;"
        function = self.helper("To", "bit_cast", "From from", body, "class To, class From")
        return call(f"{function}<{self.type(type)}>", value)

    def text(self, entry: list[str]) -> str:
        """The whole translation unit around the kernel's function."""
        code = "\n\n".join([*self._vectors.values(), *self._helpers.values(), "\n".join(entry)])
        used = set(_ALIAS_PATTERN.findall(code))
        aliases = [
            f"using {name} = {meaning};" for name, meaning in ALIASES.items() if name in used
        ]
        sections = ["\n".join(self.dialect.includes), "\n".join(aliases), code]
        return "\n\n".join(filter(None, sections)) + "\n"
