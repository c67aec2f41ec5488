"""What a wheel holds."""

from pathlib import Path
from zipfile import ZipFile

import pytest

from tests.processes import ROOT

PACKAGES = ("cubepy", "cubepy_std", "cubepy_matmul")


def test_the_wheel_holds_every_source_and_nothing_else(tmp_path, monkeypatch):
    backend = pytest.importorskip("hatchling.build")
    monkeypatch.chdir(ROOT)
    with ZipFile(tmp_path / backend.build_wheel(str(tmp_path))) as wheel:
        held = {Path(name) for name in wheel.namelist() if ".dist-info/" not in name}
    files = [path for package in PACKAGES for path in Path(package).rglob("*") if path.is_file()]
    assert held == {path for path in files if "__pycache__" not in path.parts}
    assert {Path(package, "py.typed") for package in PACKAGES} <= held
    assert {".cpp", ".h"} <= {path.suffix for path in held}
