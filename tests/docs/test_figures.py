"""The figures show what the code does, and each has its place."""

import numpy as np
import pytest

pytest.importorskip("mkdocs")

from cubepy_matmul.components import SwizzleRowMajor
from docs.tooling import figures, reference


def numbers(pane, rows):
    return np.array([int(text.get_text()) for text in pane.texts]).reshape(rows, -1)


def test_every_figure_is_placed_once():
    pages = "".join(page.read_text() for page in reference.ROOT.glob("docs/*.md"))
    assert sorted(name for name, _ in figures.MARKER.findall(pages)) == sorted(figures.FIGURES)


def test_an_order_is_drawn_as_it_visits():
    expected = [[0, 3, 4], [1, 2, 5], [10, 9, 6], [11, 8, 7]]
    assert figures.visits(SwizzleRowMajor(2), 4, 3).tolist() == expected


def test_each_swizzle_spreads_a_column_over_all_banks():
    plain, *swizzled = (numbers(pane, 8) for pane in figures.swizzles().axes)
    assert (plain == np.arange(8)).all()
    assert [(np.sort(banks.T) == np.arange(8)).all() for banks in swizzled] == [True] * 3


def test_each_panel_is_one_stretch_of_memory():
    panels = np.split(numbers(figures.panels().axes[0], 8), 3, axis=1)
    assert np.concatenate([np.sort(each, axis=None) for each in panels]).tolist() == [*range(192)]
