"""A function's source: captured when it is decorated, and parsed when it is first traced."""

import ast
import linecache
from collections.abc import Iterable
from functools import cached_property
from types import CodeType, FunctionType

from cubepy.errors import KernelError

FunctionNode = ast.FunctionDef | ast.Lambda


class Source:
    """The lines of a function's file, as they were at the time of capture."""

    def __init__(self, function: FunctionType) -> None:
        self._code = function.__code__
        linecache.checkcache(self._code.co_filename)
        self._lines = linecache.getlines(self._code.co_filename, function.__globals__)

    @cached_property
    def node(self) -> FunctionNode:
        """The function's syntax tree, with the file's line numbers."""
        code = self._code
        find = _find_lambda if code.co_name == "<lambda>" else _find_def
        node = find(self._lines, code) if len(self._lines) >= code.co_firstlineno else None
        if node is None:
            raise KernelError(
                f"Python has no source for {code.co_name}, from {code.co_filename}; "
                "define kernels and @cube functions in a file or a notebook cell"
            )
        return node


def bound_names(nodes: Iterable[ast.AST]) -> list[str]:
    """The names that these statements bind or delete, in source order."""
    names: list[str] = []
    pending = list(nodes)[::-1]
    while pending:
        node = pending.pop()
        if isinstance(node, ast.Name):
            if not isinstance(node.ctx, ast.Load):
                names.append(node.id)
        elif isinstance(node, ast.FunctionDef):
            names.append(node.name)
        elif not isinstance(node, (ast.Lambda, ast.comprehension)):
            if isinstance(node, (ast.MatchAs, ast.MatchStar)) and node.name:
                names.append(node.name)
            elif isinstance(node, ast.MatchMapping) and node.rest:
                names.append(node.rest)
            pending += list(ast.iter_child_nodes(node))[::-1]
    return list(dict.fromkeys(names))


def _find_def(lines: list[str], code: CodeType) -> FunctionNode | None:
    """Parses only the function's own lines, since a file holds much that no kernel needs."""
    first = code.co_firstlineno - 1
    margin = _indent(lines[first])
    header = "\n" * (first - 1) + "if 1:\n" if margin else "\n" * first
    for end in range(first + 1, len(lines) + 1):
        if end < len(lines):
            text = lines[end].lstrip()
            if not text or text[0] in "#)" or _indent(lines[end]) > margin:
                continue
            if lines[end - 1].startswith("@", margin) and text.startswith(("@", "def ")):
                continue
        try:
            node = ast.parse(header + "".join(lines[first:end])).body[0]
        except SyntaxError:  # the cut fell after a long decorator, or inside a string or bracket
            continue
        node = node.body[0] if isinstance(node, ast.If) else node
        if isinstance(node, ast.AsyncFunctionDef):
            raise KernelError(f"{code.co_name} is an async def, which a kernel cannot run")
        return node if isinstance(node, ast.FunctionDef) and node.name == code.co_name else None
    return None


def _find_lambda(lines: list[str], code: CodeType) -> FunctionNode | None:
    """The innermost lambda whose body spans all of the code's instructions."""
    spans = [
        ((line, column), (end_line, end_column))
        for line, end_line, column, end_column in code.co_positions()
        if line and end_line and column is not None and end_column
    ]
    found = None
    for node in ast.walk(ast.parse("".join(lines))):
        if isinstance(node, ast.Lambda) and node.lineno == code.co_firstlineno:
            start = node.body.lineno, node.body.col_offset
            stop = node.end_lineno or 0, node.end_col_offset or 0
            if all(start <= begin and end <= stop for begin, end in spans):
                found = node
    return found


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())
