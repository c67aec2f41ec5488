"""Compiling ahead of time, so that a server needs no warm-up."""

import os
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from functools import partial
from tempfile import TemporaryFile
from typing import Any

import cubepy
from cubepy import DTypeError, InvalidConfigError, Launch, UnavailableError
from cubepy_matmul.planning import plan

#: Takes a count of tokens, and gives the calls that a model makes for that many.
Model = Callable[[int], Iterable[partial[Any]]]

#: The most token counts that one call plans for.
MAX_TOKEN_COUNTS = 2**20


def precompile(
    model: Model,
    tokens: Collection[int],
    *,
    target: str | None = None,
    sm_count: int | None = None,
    jobs: int | None = None,
    progress: bool = True,
) -> int:
    """Fills the disk cache with every kernel that a model's calls can need. No GPU is needed.

    It plans the calls for each token count, and compiles the distinct kernels side by side.

    Args:
        model: Takes a count of tokens, and gives the calls for that many. Each is a
            `functools.partial` of `matmul`, `linear`, `grouped_linear`, `masked_linear` or
            `fused_experts`, in which `TensorHandle.like(shape, dtype)` stands in for an array.
        tokens: The counts, such as `range(1, 8193)`. At most 2^20 of them.
        target: A GPU target such as `"sm_90a"`, or a device's name. By default, the device in use.
        sm_count: The SMs of the GPU target, if not those of its typical card.
        jobs: How many compilers run at once. By default, one for each core.
        progress: Whether to show a progress bar on standard error.

    Returns:
        How many distinct kernels the calls use.

    Raises:
        UnavailableError: The cache cannot be written, or there is no compiler.
    """
    _check_request(tokens, jobs)
    _check_cache()
    target = target or cubepy.client().name
    # Tracing is cached, so a kernel that was met before is the same object. Holding its launch
    # keeps that object's id from being used again.
    met: dict[int, Launch] = {}
    compiling: list[Future[object]] = []
    pool = ThreadPoolExecutor(jobs or os.cpu_count())
    try:
        with _tracker(progress) as track:
            for count in track(tokens, len(tokens), "planning"):
                for launch in _launches(model, count, target, sm_count):
                    if met.setdefault(id(launch.definition), launch) is launch:
                        compiling.append(pool.submit(_compile, launch, target))
                if compiling and compiling[0].done():
                    compiling[0].result()  # a missing compiler need not wait for the last plan
            for done in track(as_completed(compiling), len(compiling), "compiling"):
                done.result()
    finally:
        pool.shutdown(cancel_futures=True)
    return len(met)


def _launches(model: Model, tokens: int, target: str, sm_count: int | None) -> Iterator[Launch]:
    calls = model(tokens)
    for call in calls if isinstance(calls, Iterable) else [calls]:
        if not isinstance(call, partial):
            raise DTypeError(
                f"the model gave a {type(call).__name__}; give each call as a functools.partial, "
                "such as partial(linear, x, w)"
            )
        planned = plan(call.func, *call.args, **call.keywords, target=target, sm_count=sm_count)
        yield from planned.schedule.launches


def _compile(launch: Launch, target: str) -> object:
    return launch.compile() if target.startswith("sm_") else launch.load(cubepy.client(target))


def _check_request(tokens: object, jobs: int | None) -> None:
    if not isinstance(tokens, Collection):
        raise DTypeError(f"tokens is {tokens!r}; use a range or a list, such as range(1, 8193)")
    if not 0 < len(tokens) <= MAX_TOKEN_COUNTS:
        raise InvalidConfigError(
            f"tokens holds {len(tokens)} counts; use from 1 to {MAX_TOKEN_COUNTS} of them"
        )
    if jobs is not None and jobs < 1:
        raise InvalidConfigError(f"jobs is {jobs}; use 1 or more")


def _check_cache() -> None:
    """Elsewhere a cache that cannot be written only costs time. Here it is the whole result."""
    folder = cubepy.cache_directory() / "kernels"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        TemporaryFile(dir=folder).close()
    except OSError as error:
        raise UnavailableError(
            f"the cache {folder} cannot be written ({error.strerror}); "
            "set CUBEPY_CACHE_DIR to a folder that can"
        ) from error


@contextmanager
def _tracker(shown: bool) -> Iterator[Callable[[Iterable[Any], int, str], Iterable[Any]]]:
    if not shown:
        yield lambda items, total, description: items
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True)) as bars:
        yield lambda items, total, description: bars.track(items, total, description=description)
