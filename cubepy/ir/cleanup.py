"""Tidies a traced body: drops dead code, and turns jumps into `else` where that reads better."""

from collections import Counter, defaultdict

from cubepy.ir.dataflow import Defined, definitions, uses
from cubepy.ir.kernel import scopes, walk
from cubepy.ir.operations import (
    Assign,
    Block,
    Break,
    Continue,
    Declare,
    If,
    Label,
    Loop,
    Operation,
    RangeLoop,
    Read,
    Return,
    Scope,
)

#: How many early exits of one block become nested `else`s. Any more stay jumps.
_MAX_NESTING = 6

#: Operations that matter only through what they define or hold.
_PASSIVE = (Assign, Block, Declare, If, RangeLoop, Read)


def clean(body: Scope) -> Scope:
    """Tidies a kernel's body in place, and returns it."""
    _restructure(body, Counter(op.label for op in walk(body) if isinstance(op, Break)))
    if body and isinstance(body[-1], Return):
        body.pop()
    _sweep(body, _live(body))
    return body


def _restructure(scope: Scope, breaks: Counter[Label]) -> None:
    tidy: Scope = []
    for op in scope:
        for inner in scopes(op):
            _restructure(inner, breaks)
        if isinstance(op, Block) and breaks[op.label]:
            breaks[op.label] -= _drop_jumps(op.body, Break, op.label, _MAX_NESTING)
        elif isinstance(op, (Loop, RangeLoop)):
            _drop_jumps(op.body, Continue, op.label, 0)
        tidy += op.body if isinstance(op, Block) and not breaks[op.label] else [op]
    scope[:] = tidy


def _drop_jumps(scope: Scope, kind: type[Break | Continue], label: Label, nesting: int) -> int:
    """Removes the jumps to the end of a scope that falling through can replace, and counts them."""

    def ends_in_jump(ops: Scope) -> bool:
        return bool(ops) and isinstance(last := ops[-1], kind) and last.label is label

    dropped = 0
    if nesting:
        for place, op in enumerate(scope):
            if isinstance(op, If) and ends_in_jump(op.then):
                op.otherwise.extend(scope[place + 1 :])
                del scope[place + 1 :]
                break
    if ends_in_jump(scope):
        scope.pop()
        dropped += 1
    if scope and isinstance(last := scope[-1], If):
        for arm in (last.then, last.otherwise):
            dropped += _drop_jumps(arm, kind, label, max(nesting - 1, 0))
    return dropped


def _live(body: Scope) -> set[Operation]:
    """The operations with effects, what they use, and the control flow around them."""
    sources: defaultdict[Defined, list[Operation]] = defaultdict(list)
    parents: dict[Operation, Operation] = {}
    pending: list[Operation] = []
    for op in walk(body):
        for defined in (op.target,) if isinstance(op, Assign) else definitions(op):
            sources[defined].append(op)
        for inner in scopes(op):
            parents.update(dict.fromkeys(inner, op))
        if not op.pure and not isinstance(op, _PASSIVE):
            pending.append(op)
    live: set[Operation] = set()
    while pending:
        op = pending.pop()
        if op not in live:
            live.add(op)
            for used in uses(op):
                pending += sources.pop(used, ())
            if op in parents:
                pending.append(parents[op])
    return live


def _sweep(scope: Scope, live: set[Operation]) -> None:
    scope[:] = [op for op in scope if op in live]
    for op in scope:
        for inner in scopes(op):
            _sweep(inner, live)
