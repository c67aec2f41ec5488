"""Finds out how each value is used, which decides whether it gets a line of its own."""

from bisect import bisect_right
from collections import defaultdict
from typing import NamedTuple

from attrs import define

from cubepy.ir import operations as ops
from cubepy.ir.instructions import WgmmaFence, WgmmaWait
from cubepy.ir.kernel import KernelDefinition, scopes
from cubepy.ir.reflection import input_fields
from cubepy.ir.values import Address, Memory, Space, Value, Variable

_LINEAR = frozenset({ops.BinaryOp.ADD, ops.BinaryOp.SUB, ops.BinaryOp.MUL})
_EXPRESSIONS = (ops.Pure, ops.Read, ops.Load)
_NESTING = (ops.If, ops.RangeLoop, ops.Loop, ops.Block, ops.InlinePtx)


@define
class _Uses:
    count: int
    #: The last position at which the value is needed.
    last: int
    #: The scope of one use, which matters only if there is no other.
    scope: ops.Scope
    #: Whether anything but an address depends on it.
    observed: bool


class _Step(NamedTuple):
    operation: ops.Operation
    scope: ops.Scope
    loops: tuple[ops.Operation, ...]


def inputs(operation: ops.Operation) -> list[object]:
    """The operands, addresses and settings of an operation."""
    found: list[object] = []
    kind: type = type(operation)
    for name in input_fields(kind):
        part = getattr(operation, name)
        if type(part) is tuple:
            found += part
        else:
            found.append(part)
    return found


def is_guarded(address: Address, definition: KernelDefinition) -> bool:
    """Whether an access out of bounds must read zero and write nothing."""
    return definition.options.checked and address.memory.space is Space.GLOBAL


class Usage:
    """Which values of a kernel are dead, and which may be written out where they are used.

    Attributes:
        dead: Values that nothing needs.
        inlined: Values whose expression may stand in for them.
        only_addresses: Sums and products that only ever index memory. Were one to overflow, the
            access would be out of bounds, so they need not wrap and the compiler may widen them.
    """

    def __init__(self, definition: KernelDefinition, checks_accesses: bool) -> None:
        self.dead: set[Value] = set()
        self.inlined: set[Value] = set()
        self.only_addresses: set[Value] = set()
        self._definition = definition
        self._checks_accesses = checks_accesses
        self._steps: list[_Step] = []
        self._ends: dict[ops.Operation, int] = {}
        self._depths: dict[Value, int] = {}
        self._writes: dict[Variable | Memory | None, list[int]] = defaultdict(list)
        self._uses: dict[Value, _Uses] = {}
        self._number(definition.body, ())
        for position in reversed(range(len(self._steps))):
            self._visit(position)

    def is_used(self, value: Value) -> bool:
        return value in self._uses

    def has(self, kind: type[ops.Operation]) -> bool:
        """Whether the kernel has an operation of this class."""
        return any(type(step.operation) is kind for step in self._steps)

    def _number(self, scope: ops.Scope, loops: tuple[ops.Operation, ...]) -> None:
        for operation in scope:
            position = len(self._steps)
            self._steps.append(_Step(operation, scope, loops))
            if isinstance(operation, _EXPRESSIONS):
                self._depths[operation.out] = len(loops)
                continue
            for target in _written(operation):
                self._writes[target].append(position)
            if isinstance(operation, _NESTING):
                repeats = isinstance(operation, ops.RangeLoop | ops.Loop)
                for inner in scopes(operation):
                    self._number(inner, (*loops, operation) if repeats else loops)
                self._ends[operation] = len(self._steps)

    def _visit(self, position: int) -> None:
        """Runs after the visits of all later operations, so every use of the result is known."""
        step = self._steps[position]
        operation, count, observed = step.operation, 1, True
        if isinstance(operation, _EXPRESSIONS):
            uses = self._uses.get(operation.out)
            if uses is None and not (self._checks_accesses and isinstance(operation, ops.Load)):
                self.dead.add(operation.out)
                return
            if uses and self._may_inline(step, position, uses):
                self.inlined.add(operation.out)
                position = uses.last
            if uses and not uses.observed and getattr(operation, "op", None) in _LINEAR:
                self.only_addresses.add(operation.out)
                observed = False
        elif isinstance(operation, ops.RangeLoop):  # its bounds are read on every turn
            position, count = self._ends[operation], 2
        for part in inputs(operation):
            if isinstance(part, Value):
                self._use(part, step, position, count, observed)
            elif isinstance(part, Address):
                self._use_address(part, step, position)

    def _use_address(self, address: Address, step: _Step, position: int) -> None:
        if isinstance(address.index, Value):
            self._use(address.index, step, position, 1 + self._checks_accesses, observed=False)
        if self._checks_accesses or is_guarded(address, self._definition):
            for bound in address.bounds:
                for operand in (bound.index, bound.extent, bound.width):
                    if isinstance(operand, Value):
                        self._use(operand, step, position, 1, observed=True)

    def _use(self, value: Value, step: _Step, position: int, count: int, observed: bool) -> None:
        depth = self._depths.get(value, 0)
        if depth < len(step.loops):  # a loop that the value enters needs it to its end
            position = self._ends[step.loops[depth]]
        if uses := self._uses.get(value):
            uses.count += count
            uses.last = max(uses.last, position)
            uses.observed |= observed
        else:
            self._uses[value] = _Uses(count, position, step.scope, observed)

    def _may_inline(self, step: _Step, position: int, uses: _Uses) -> bool:
        operation, once = step.operation, uses.count == 1 and uses.scope is step.scope
        if isinstance(operation, ops.Pure):
            return (once and not operation.out.name) or isinstance(operation, ops.Position)
        if isinstance(operation, ops.Read):
            return self._unchanged(operation.source, position, uses.last)
        if once and isinstance(operation, ops.Load):
            memory = operation.address.memory
            return (
                memory.space in (Space.LOCAL, Space.CONSTANT)
                and self._unchanged(memory, position, uses.last)
                and self._unchanged(None, position, uses.last)
            )
        return False

    def _unchanged(self, target: Variable | Memory | None, start: int, stop: int) -> bool:
        writes = self._writes[target]
        following = bisect_right(writes, start)
        return following == len(writes) or writes[following] >= stop


def _written(operation: ops.Operation) -> list[Variable | Memory | None]:
    """What an operation may change. None stands for every local array."""
    match operation:
        case ops.Assign():
            return [operation.target]
        case ops.InlinePtx():
            return [*operation.results]
        case WgmmaFence() | WgmmaWait():
            return [None]
    return [part.memory for part in inputs(operation) if isinstance(part, Address)]
