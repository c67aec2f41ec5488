"""What a trace read from outside its arguments, so that a launch can tell when to trace again."""

import os
import sysconfig
from collections.abc import Iterator, Mapping
from functools import cache
from types import CellType, CodeType, FunctionType, ModuleType

from cubepy.frontend.records import contents, mutables, still_holds

#: Stands for a name that is not bound.
MISSING = object()

#: Where cubepy's own source lies.
PACKAGE_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep


class Watched:
    """The globals, closure cells, module and class attributes, and containers that a trace read."""

    def __init__(self) -> None:
        self._names: dict[tuple[int, str], tuple[Mapping[str, object], str]] = {}
        self._cells: dict[int, CellType] = {}
        self._helpers: set[FunctionType] = set()
        self._name_values: list[tuple[Mapping[str, object], str, object]] = []
        self._cell_values: list[tuple[CellType, object]] = []
        self._contents: list[tuple[object, list[object]]] = []

    def changed(self) -> bool:
        """Whether any of them has changed since the trace."""
        for namespace, name, value in self._name_values:
            if namespace.get(name, MISSING) is not value:
                return True
        for cell, value in self._cell_values:
            if cell_value(cell) is not value:
                return True
        return not all(still_holds(value, before) for value, before in self._contents)

    def note_global(self, namespace: Mapping[str, object], name: str) -> None:
        self._names[id(namespace), name] = namespace, name

    def note_cell(self, cell: CellType) -> None:
        self._cells[id(cell)] = cell

    def note_attribute(self, owner: ModuleType | type, name: str) -> None:
        for holder in owner.__mro__ if isinstance(owner, type) else (owner,):
            if name in vars(holder):
                self._names[id(holder), name] = vars(holder), name
                return

    def note_helper(self, function: object) -> None:
        """Watches what a plain function may read, and so on through the functions that it names."""
        if not isinstance(function, FunctionType) or function in self._helpers:
            return
        self._helpers.add(function)
        if _is_library(function.__code__.co_filename):
            return
        names = list(_names_in(function.__code__))
        reached = [cell_value(cell) for cell in function.__closure__ or ()]
        for cell in function.__closure__ or ():
            self.note_cell(cell)
        for name in names:
            if name in function.__globals__:
                self.note_global(function.__globals__, name)
                reached.append(function.__globals__[name])
        for value in reached:
            self.note_helper(value)
            if isinstance(value, (ModuleType, type)):
                for name in names:
                    self.note_attribute(value, name)
                    self.note_helper(vars(value).get(name))

    def seal(self) -> None:
        """Records the values, once the trace is over."""
        self._name_values = [
            (namespace, name, namespace.get(name, MISSING))
            for namespace, name in self._names.values()
        ]
        self._cell_values = [(cell, cell_value(cell)) for cell in self._cells.values()]
        values = [entry[-1] for entry in (*self._name_values, *self._cell_values)]
        self._contents = [(value, contents(value)) for value in mutables(values)]


def outer_values(function: object) -> list[object]:
    """What the closure cells and named globals of a user's plain function or method hold now."""
    plain = getattr(function, "__func__", function)
    if not isinstance(plain, FunctionType) or _is_library(plain.__code__.co_filename):
        return []
    named = [plain.__globals__.get(name) for name in plain.__code__.co_names]
    return named + [cell_value(cell) for cell in plain.__closure__ or ()]


def cell_value(cell: CellType) -> object:
    """What a closure cell holds, or `MISSING`."""
    try:
        return cell.cell_contents
    except ValueError:
        return MISSING


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)


@cache
def _is_library(file: str) -> bool:
    """Whether a file is ours, Python's or an installed package's, which no user edits."""
    paths = sysconfig.get_paths()
    return file.startswith((PACKAGE_FOLDER, "<attrs", paths["stdlib"], paths["purelib"]))
