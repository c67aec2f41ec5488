"""Runs every example in the docs. Each checks its own result, then says so."""

import importlib
import sys
from pathlib import Path

import pytest

FOLDER = Path(__file__).parents[2] / "docs" / "examples"

# This one downloads a pretrained model.
LEFT_OUT = {"distilgpt2"}

EXAMPLES = [
    path
    for path in sorted(FOLDER.glob("*.py"))
    if path.stem not in LEFT_OUT and "\ndef main(" in path.read_text()
]


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_example(client, path, monkeypatch, capsys):
    monkeypatch.syspath_prepend(FOLDER)
    monkeypatch.setattr(sys, "argv", [str(path)])
    importlib.import_module(path.stem).main()
    assert capsys.readouterr().out
