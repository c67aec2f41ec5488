"""Running a script in a process of its own."""

import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

ROOT = Path(__file__).parents[1]


def run_python(script: str) -> str:
    """What a script prints in a fresh interpreter, which imports this checkout."""
    with TemporaryDirectory() as folder:
        path = Path(folder, "script.py")  # kernels are traced from their source file
        path.write_text(script)
        environment = os.environ | {"PYTHONPATH": str(ROOT)}
        done = subprocess.run(
            [sys.executable, path], env=environment, capture_output=True, text=True
        )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()
