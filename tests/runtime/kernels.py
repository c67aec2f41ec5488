"""The few kernels and routines that the runtime's tests share, so that little is compiled."""

import os
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cubepy import ABSOLUTE_POS, Schedule, Tensor, TensorHandle, ceil_div, kernel, routine

ROOT = Path(__file__).parents[2]


@kernel
def scale(x: Tensor, out: Tensor, factor: float) -> None:
    if ABSOLUTE_POS < out.size:
        out.flat[ABSOLUTE_POS] = x.flat[ABSOLUTE_POS] * factor


def schedule_scale(schedule: Schedule, x: TensorHandle, out: TensorHandle, factor: float) -> None:
    schedule.launch(scale, ceil_div(out.size, 32), 32, x, out, factor)


@routine
def scaled(
    schedule: Schedule, x: TensorHandle, factor: float, out: TensorHandle | None = None
) -> TensorHandle:
    """`factor * x`, through scratch memory if `out` overlaps `x`."""
    if out is None:
        out = schedule.result(x.shape, x.dtype)
    if out.overlaps(x):
        spare = schedule.scratch(x.shape, x.dtype)
        schedule_scale(schedule, x, spare, 1)
        x = spare
    schedule_scale(schedule, x, out, factor)
    return out


def counting(*shape: int) -> NDArray[Any]:
    return np.arange(1, 1 + np.prod(shape, dtype=int), dtype=np.float32).reshape(shape)


def nans(*shape: int) -> NDArray[Any]:
    return np.full(shape, np.nan, np.float32)


def start_python(script: Path, *args: str, **variables: str) -> subprocess.Popen[str]:
    environment = {**os.environ, "PYTHONPATH": str(ROOT), "CUBEPY_DEVICE": "cpu", **variables}
    return subprocess.Popen(
        [sys.executable, "-B", str(script), *args],
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def output_of(process: subprocess.Popen[str]) -> str:
    out, errors = process.communicate(timeout=300)
    assert process.returncode == 0, errors
    return out.strip()
