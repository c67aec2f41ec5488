"""Checks that a report names the right lines, which a test marks with `# @name`."""

import inspect
import re
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

from cubepy import ExecutionError


def nans(*shape):
    return np.full(shape, np.nan, np.float32)


def marked_line(file, mark):
    lines = Path(file).read_text().splitlines()
    [number] = [number for number, line in enumerate(lines, 1) if line.endswith(f"# @{mark}")]
    return f"{file}:{number}"


def reported(pattern, *marks):
    """Expects an `ExecutionError` that names these lines of the caller's file, and no other."""
    file = inspect.currentframe().f_back.f_code.co_filename
    return _reported(pattern, {marked_line(file, mark) for mark in marks})


@contextmanager
def _reported(pattern, lines):
    with pytest.raises(ExecutionError, match=pattern) as caught:
        yield
    summary = str(caught.value).partition("\n\n")[0]
    named = re.findall(r"/\S+\.py:\d+", summary)
    assert set(named) == lines, summary
