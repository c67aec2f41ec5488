"""Holds the manual's tables of parts and strategies to the code."""

import re
from pathlib import Path

import attrs

from cubepy_matmul import STRATEGIES, components

PAGE = (Path(__file__).parents[2] / "docs" / "matmul.md").read_text()


def first_column(heading: str) -> list[str]:
    """The code in the first column of a section's tables."""
    section = PAGE.split(f"\n## {heading}\n")[1].split("\n## ")[0]
    cells = [line.split("|")[1] for line in section.splitlines() if line.startswith("|")]
    return re.findall(r"`(.+?)`", " ".join(cells))


def test_every_part_is_listed_with_its_fields():
    classes = [getattr(components, name) for name in components.__all__]
    parts = [
        f"{part.__name__}({', '.join(field.name for field in attrs.fields(part))})"
        for part in classes
        if attrs.has(part) and part is not components.Algorithm
        if hasattr(part, "check_available") or hasattr(part, "turns")
    ]
    assert sorted(first_column("The parts")) == sorted(parts)


def test_every_strategy_is_listed():
    assert sorted(first_column("Strategies")) == sorted(f'"{key}"' for key in STRATEGIES)
