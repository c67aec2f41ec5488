"""What a trace read from outside its arguments, so that a launch can tell when to trace again."""

import os
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Mapping
from functools import cache, cached_property
from types import CellType, CodeType, FunctionType, MemberDescriptorType, ModuleType

from cubepy.frontend.records import contents, is_mutable, nested, reachable, still_holds

#: Stands for a name that is not bound.
MISSING = object()

#: Where cubepy's own source lies.
PACKAGE_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep


class Watched:
    """The globals, closure cells, attributes and containers that a trace may have read.

    The tracer notes what it reads itself. What plain Python reads is found afterwards, by
    following names from there: through helpers, and the methods of the objects in use.

    Attributes:
        attributes: The names that may have been looked up on some object.
    """

    def __init__(self) -> None:
        self.attributes: set[str] = set()
        self._names: dict[tuple[int, str], tuple[Mapping[str, object], str, object]] = {}
        self._cells: dict[int, tuple[CellType, object]] = {}
        self._contents: list[tuple[object, list[object]]] = []
        self._unexplored: list[object] = []

    def changed(self) -> bool:
        """Whether any of them has changed since the trace."""
        for namespace, name, value in self._names.values():
            if namespace.get(name, MISSING) is not value:
                return True
        for cell, value in self._cells.values():
            if cell_value(cell) is not value:
                return True
        return not all(still_holds(value, before) for value, before in self._contents)

    def note_global(self, namespace: Mapping[str, object], name: str) -> None:
        self._note_name(id(namespace), namespace, name)

    def note_cell(self, cell: CellType) -> None:
        if id(cell) not in self._cells:
            self._cells[id(cell)] = cell, cell_value(cell)
            self._unexplored.append(cell_value(cell))

    def note_attribute(self, owner: ModuleType | type, name: str) -> None:
        for holder in owner.__mro__ if isinstance(owner, type) else (owner,):
            if name in vars(holder):
                self._note_name(id(holder), vars(holder), name)
                return

    def seal(self, arguments: Iterable[object]) -> None:
        """Follows what was read and passed, and records its state, once the trace is over."""
        self._unexplored += nested(tuple(arguments))
        seen: dict[int, object] = {}
        holders: set[ModuleType | type | FunctionType] = set()
        noted: dict[object, int] = {}  # how many attribute names were known when each was noted
        while self._unexplored:
            roots, self._unexplored = self._unexplored, []
            for value in reachable(root for root in roots if id(root) not in seen):
                if id(value) not in seen:
                    seen[id(value)] = value
                    holders.update(self._explore(value))
            for holder in holders:
                if noted.get(holder) != len(self.attributes):
                    noted[holder] = len(self.attributes)
                    self._note_attributes(holder)
        # A plain helper may keep a count or a cache. Its own changes are no reason to retrace.
        for key, (namespace, name, _) in self._names.items():
            self._names[key] = namespace, name, namespace.get(name, MISSING)
        self._cells = {key: (cell, cell_value(cell)) for key, (cell, _) in self._cells.items()}

    def _note_name(self, holder: int, namespace: Mapping[str, object], name: str) -> None:
        if (holder, name) not in self._names:
            self._names[holder, name] = namespace, name, namespace.get(name, MISSING)
            self._unexplored.append(namespace.get(name))

    def _explore(self, value: object) -> list[ModuleType | type | FunctionType]:
        """Watches one value, and gives the user's objects that hold its attributes."""
        if is_mutable(value):
            self._contents.append((value, contents(value)))
        if isinstance(value, FunctionType):
            self._explore_function(value)
            return [value]
        if isinstance(value, ModuleType):
            return [value] if _is_users(value.__name__) else []
        self._unexplored += _wrapped_by(value)
        cls = value if isinstance(value, type) else type(value)
        return [base for base in cls.__mro__ if _is_users(base.__module__)]

    def _explore_function(self, function: FunctionType) -> None:
        code = function.__code__
        if _is_library(code.co_filename):
            if "__cube__" in vars(function):  # the tracer notes all else that it reads
                self._unexplored += _defaults(vars(function)["__wrapped__"])
            return
        self._unexplored += _defaults(function)
        for cell in function.__closure__ or ():
            self.note_cell(cell)
        for name in _names_in(code):
            self.attributes.add(name)
            if name in function.__globals__:
                self.note_global(function.__globals__, name)

    def _note_attributes(self, holder: ModuleType | type | FunctionType) -> None:
        namespace = vars(holder)
        for name, value in list(namespace.items()):
            is_named = name in self.attributes and not isinstance(value, MemberDescriptorType)
            if is_named or (name.startswith("__") and _is_special_method(holder, value)):
                self._note_name(id(holder), namespace, name)


class WatchedFunctions(Watched):
    """What some functions may read, found with no trace: by following names alone."""

    def __init__(self, functions: Iterable[object]) -> None:
        super().__init__()
        self.seal(functions)

    def _explore_function(self, function: FunctionType) -> None:
        is_cube = "__cube__" in vars(function)
        super()._explore_function(vars(function)["__wrapped__"] if is_cube else function)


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


def _defaults(function: FunctionType) -> list[object]:
    return [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]


def _wrapped_by(value: object) -> list[object]:
    """The function behind a property or the like."""
    if isinstance(value, property):
        return [value.fget]
    if isinstance(value, cached_property):
        return [value.func]
    return [value.__func__] if isinstance(value, (staticmethod, classmethod)) else []


def _is_special_method(holder: object, value: object) -> bool:
    """Python calls these without naming them."""
    return (
        isinstance(holder, type)
        and isinstance(value, FunctionType)
        and not _is_library(value.__code__.co_filename)
    )


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)


def _is_users(module: str) -> bool:
    file = getattr(sys.modules.get(module), "__file__", None)
    return not _is_library(file) if file else module not in sys.stdlib_module_names


def _is_library(file: str) -> bool:
    """Whether a file is ours, Python's or an installed package's, which no user edits."""
    return file.startswith(_library_folders())


@cache
def _library_folders() -> tuple[str, ...]:
    paths = sysconfig.get_paths()
    return PACKAGE_FOLDER, "<attrs", paths["stdlib"], paths["purelib"]
