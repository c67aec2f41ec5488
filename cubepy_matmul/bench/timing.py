"""Races in which the contenders take turns, because a processor's clock drops as it heats."""

import time
from collections.abc import Callable, Mapping
from functools import partial
from statistics import median
from typing import Any

from cubepy import ceil_div
from cubepy_matmul.bench.case import Contender

#: A turn on the CPU lasts at least this long, so that waking the threads does not show.
_TURN_SECONDS = 0.05
_NAP_SECONDS = 0.02
_MOST_NAPS = 50
#: Few enough launches that the driver's queue never fills and makes the host wait.
_QUEUED_CALLS = 200
_FEWEST_GRAPH_CALLS = 8


def take_turns(turns: Mapping[str, Callable[[], float]], rounds: int) -> dict[str, float]:
    """The median of what each function returns, over rounds that each start with the next one."""
    names = list(turns)
    results: dict[str, list[float]] = {name: [] for name in names}
    for turn in range(rounds):
        first = turn % len(names)
        for name in names[first:] + names[:first]:
            results[name].append(turns[name]())
    return {name: median(values) for name, values in results.items()}


def race_on_cpu(contenders: Mapping[str, Contender], sets: int, rounds: int) -> dict[str, float]:
    """Wall-clock seconds per call, with the cores left to one contender at a time."""

    def turn(call: Contender) -> float:
        _let_threads_rest()
        once = _seconds_per_call(call, 1, sets)
        if once >= _TURN_SECONDS:
            return once
        return _seconds_per_call(call, int(_TURN_SECONDS / once) + 1, sets)

    return take_turns({name: partial(turn, call) for name, call in contenders.items()}, rounds)


def race_launches(contenders: Mapping[str, Contender], sets: int, rounds: int) -> dict[str, float]:
    """The host's seconds per call, for calls that only queue work on a GPU."""
    import torch

    def turn(call: Contender) -> float:
        torch.cuda.synchronize()
        return _seconds_per_call(call, _QUEUED_CALLS, sets)

    return take_turns({name: partial(turn, call) for name, call in contenders.items()}, 5 * rounds)


def race_graphs(contenders: Mapping[str, Contender], sets: int, rounds: int) -> dict[str, float]:
    """A GPU's seconds per call.

    Each contender is a CUDA graph that walks all the input sets, so the time holds everything
    that a call launches, and neither the host nor a warm L2.
    """
    import torch

    event: Any = torch.cuda.Event  # which torch leaves untyped
    calls = sets * ceil_div(_FEWEST_GRAPH_CALLS, sets)

    def capture(call: Contender) -> Callable[[], float]:
        call(0)
        torch.cuda.synchronize()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            for index in range(calls):
                call(index % sets)
        return partial(turn, graph.replay)

    def turn(replay: Callable[[], None]) -> float:
        start, end = event(enable_timing=True), event(enable_timing=True)
        replay()  # keeps the card busy while the timed replay is queued
        start.record()
        replay()
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end)) / 1e3 / calls

    return take_turns({name: capture(call) for name, call in contenders.items()}, rounds)


def _seconds_per_call(call: Contender, calls: int, sets: int) -> float:
    order = [index % sets for index in range(calls)]
    start = time.perf_counter()
    for index in order:
        call(index)
    return (time.perf_counter() - start) / calls


def _let_threads_rest() -> None:
    """Waits until this process is idle. A thread pool spins for a while after its last call."""
    for _ in range(_MOST_NAPS):
        before = time.process_time()
        time.sleep(_NAP_SECONDS)
        if time.process_time() - before < _NAP_SECONDS / 20:
            return
