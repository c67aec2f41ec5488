"""C++ expressions that know their precedence, so that they get only the parentheses they need."""

from collections.abc import Iterable
from typing import NamedTuple

ATOM, PREFIX, PRODUCT, SUM, SHIFT, ORDER, EQUALITY, BIT_AND, BIT_XOR, BIT_OR, AND, OR = range(12)
CONDITIONAL = 12

INDENT = "  "

_LEVELS = {
    **dict.fromkeys(("*", "/", "%"), PRODUCT),
    **dict.fromkeys(("+", "-"), SUM),
    **dict.fromkeys(("<<", ">>"), SHIFT),
    **dict.fromkeys(("<", "<=", ">", ">="), ORDER),
    **dict.fromkeys(("==", "!="), EQUALITY),
    **{"&": BIT_AND, "^": BIT_XOR, "|": BIT_OR, "&&": AND, "||": OR},
}

# Few readers know how bitwise operators bind, so their compound operands keep parentheses.
_LOOSEST_BARE_OPERAND = {
    **dict.fromkeys((SHIFT, BIT_AND, BIT_XOR, BIT_OR), PREFIX),
    **dict.fromkeys((ORDER, EQUALITY), SUM),
    OR: EQUALITY,
}

# A question mark could start a trigraph.
_ESCAPES = {ord('"'): '\\"', ord("\\"): "\\\\", ord("\n"): "\\n", ord("?"): "\\?"}


class Expr(NamedTuple):
    """An expression, and how loosely its outermost operator binds.

    `unsigned` is the same bits as an unsigned integer, where that is shorter than a cast.
    """

    text: str
    level: int = ATOM
    unsigned: "Expr | None" = None

    def __str__(self) -> str:
        return self.text

    def within(self, level: int) -> str:
        """The text, as an operand that may bind no looser than `level`."""
        return self.text if self.level <= level else f"({self.text})"


def call(function: str, *arguments: object) -> Expr:
    """A call, or a cast if `function` is a type."""
    return Expr(f"{function}({listed(arguments)})")


def prefix(operator: str, operand: Expr) -> Expr:
    return Expr(operator + operand.within(ATOM), PREFIX)


def infix(lhs: Expr, operator: str, rhs: Expr) -> Expr:
    level = _LEVELS[operator]
    loosest = _LOOSEST_BARE_OPERAND.get(level, level - 1)
    chained = lhs.level == level and level not in (SHIFT, ORDER, EQUALITY)
    left = lhs.text if chained else lhs.within(loosest)
    return Expr(f"{left} {operator} {rhs.within(loosest)}", level)


def conditional(condition: Expr, then: Expr, otherwise: Expr) -> Expr:
    return Expr(f"{condition.within(OR)} ? {then.within(OR)} : {otherwise}", CONDITIONAL)


def negation(condition: Expr) -> Expr:
    if condition.level == PREFIX and condition.text.startswith("!"):
        return Expr(condition.text[1:])
    return prefix("!", condition)


def subscript(array: Expr, index: object) -> Expr:
    return Expr(f"{array.within(ATOM)}[{index}]")


def listed(items: Iterable[object]) -> str:
    return ", ".join(map(str, items))


def indented(lines: Iterable[str]) -> list[str]:
    return [line if line.startswith("#") else INDENT + line for line in lines]


def utf8(text: str) -> bytes:
    return text.encode(errors="backslashreplace")


def string_literal(text: str) -> str:
    """Any text as a literal in plain ASCII. Octal escapes end after three digits; hex would not."""
    characters = (
        _ESCAPES.get(byte) or (chr(byte) if 32 <= byte < 127 else f"\\{byte:03o}")
        for byte in utf8(text)
    )
    return f'"{"".join(characters)}"'
