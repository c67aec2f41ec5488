"""What a fresh process waits for: the import, and its first Hopper kernel."""

import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

from cubepy import UnavailableError
from cubepy_matmul.bench.case import Measurement, Settings

_IMPORT = """
import json, sys, time
start = time.perf_counter()
%s
seconds = time.perf_counter() - start
loaded = [name for name in ("torch", "cuda.bindings.driver") if name in sys.modules]
print(json.dumps({"seconds": seconds, "loaded": loaded}))
"""

_FIRST_MATMUL = """
import json, time
import cubepy
from cubepy_matmul import plan
a, b = (cubepy.TensorHandle.like((4096, 4096), cubepy.bf16) for _ in range(2))
start = time.perf_counter()
plan(a, b.T, target="sm_90a").compile()
seconds = time.perf_counter() - start
print(json.dumps({"seconds": seconds, "compiles": cubepy.cache_counters().compiles}))
"""


def import_suite(settings: Settings) -> Iterator[Measurement]:
    """`import cubepy_matmul`, which must load neither torch nor the driver."""
    # The package loads its modules when a name is first used, so both costs are shown.
    statements = {"import": "import cubepy_matmul", "load": "from cubepy_matmul import matmul"}
    for tag, statement in statements.items():
        with _fresh_processes(_IMPORT % statement) as run:
            runs = [run() for _ in range(settings.rounds)]
        fault = "".join(f"it loads {name}. " for name in runs[0]["loaded"])
        yield _median(statement, tag, runs, fault)


def compile_suite(settings: Settings) -> Iterator[Measurement]:
    """A bf16 `matmul` for sm_90a, from selection and trace to cubin. It needs no GPU."""
    cold, cached = [], []
    with _fresh_processes(_FIRST_MATMUL) as run:
        for _ in range(1 if settings.quick else 5):
            with TemporaryDirectory(prefix="cubepy-bench-") as cache:
                cold.append(run(CUBEPY_CACHE_DIR=cache))
                cached.append(run(CUBEPY_CACHE_DIR=cache))
    yield _median("first Hopper matmul, cold", "cold", cold, "")
    fault = "it compiled again" if any(each["compiles"] for each in cached) else ""
    yield _median("first Hopper matmul, from the disk cache", "cached", cached, fault)


def child_environment() -> dict[str, str]:
    """This process's environment, in which another one imports this very copy of the package."""
    paths = [str(Path(__file__).parents[2]), os.environ.get("PYTHONPATH", "")]
    return os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, paths))}


def _median(label: str, tag: str, runs: list[Any], fault: str) -> Measurement:
    if fault:
        return Measurement(label=label, wrong=True, note=f"WRONG: {fault}", tags=(tag,))
    return Measurement(label=label, ours=median(run["seconds"] for run in runs), tags=(tag,))


@contextmanager
def _fresh_processes(script: str) -> Iterator[Callable[..., Any]]:
    """Runs a script with more environment variables, and gives the JSON that it prints.

    A first run leaves Python's bytecode behind, as installing a package does.
    """
    with TemporaryDirectory(prefix="cubepy-bench-") as folder:
        scratch = {"PYTHONPYCACHEPREFIX": folder, "CUBEPY_CACHE_DIR": folder}
        environment = child_environment() | scratch | {"PYTHONDONTWRITEBYTECODE": ""}

        def run(**variables: str) -> Any:
            command = [sys.executable, "-c", script]
            done = subprocess.run(command, env=environment | variables, capture_output=True)
            if done.returncode:
                raise UnavailableError(done.stderr.decode().strip().rpartition("\n")[2])
            return json.loads(done.stdout)

        run()
        yield run
