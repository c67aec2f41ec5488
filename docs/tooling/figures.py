"""A MkDocs hook that draws layouts, swizzles and cube orders by asking the code itself.

A page places a figure with a line `<!-- figure NAME: what it shows -->`.
"""

import io
import re
from collections.abc import Callable, Iterable
from typing import Any

import matplotlib
import numpy as np
from attrs import evolve
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from numpy.typing import NDArray

from cubepy import bf16
from cubepy_matmul.components import (
    ColMajor,
    GlobalOrder,
    RowMajor,
    SwizzleColMajor,
    SwizzleRowMajor,
)
from cubepy_std import (
    ColMajorTilingOrder,
    ContiguousTilingLayout,
    OrderedTilingOrder,
    RowMajorTilingOrder,
    StageMemoryConfig,
    StridedTilingLayout,
    SwizzleMode,
    TilingLayout,
    TmaTilingLayout,
)

Grid = NDArray[np.int_]

MARKER = re.compile(r"<!-- figure ([\w-]+): (.+?) -->", re.DOTALL)
INK = "#263238"
#: bf16 elements in a 16-byte chunk, and chunks across the 32 banks.
CHUNK, BANK_CHUNKS = 8, 8


def chunk_offsets(layout: TilingLayout, config: StageMemoryConfig) -> Grid:
    """Where each 16-byte chunk of a stage lies in its buffer, counted in chunks."""
    layout.check(config)
    rows, cols = range(config.rows), range(0, config.cols, CHUNK)
    return np.array([[layout.offset(row, col, config) // CHUNK for col in cols] for row in rows])


def visits(order: GlobalOrder, rows: int, cols: int) -> Grid:
    """When an order visits each tile."""
    grid = np.full((rows, cols), -1)
    for index in range(grid.size):
        grid[order.place(index, rows, cols)] = index
    return grid


def tiling_layouts() -> Figure:
    config = _stage(8, 6, SwizzleMode.NONE, tile=(2, 2))
    layouts: dict[str, TilingLayout] = {
        "Contiguous,\nrow-major": ContiguousTilingLayout(RowMajorTilingOrder()),
        "Contiguous,\ncolumn-major": ContiguousTilingLayout(ColMajorTilingOrder()),
        "Contiguous,\nordered for 2 planes": ContiguousTilingLayout(OrderedTilingOrder()),
        "Strided": StridedTilingLayout(),
    }
    figure, panes = _panes(layouts, height=3.0)
    for pane, layout in zip(panes, layouts.values(), strict=True):
        offsets = chunk_offsets(layout, evolve(config, num_planes=2))
        _cells(pane, offsets, _ramp(offsets), outline=(2, 2))
    return figure


def swizzles() -> Figure:
    widths = {mode: (mode.span or SwizzleMode.B128.span) // 16 for mode in SwizzleMode}
    figure, panes = _panes([mode.name for mode in widths], 2.9, width_ratios=list(widths.values()))
    for pane, (mode, width) in zip(panes, widths.items(), strict=True):
        banks = chunk_offsets(StridedTilingLayout(), _stage(8, width, mode)) % BANK_CHUNKS
        _cells(pane, banks, matplotlib.colormaps["Set3"](banks), outline=(8, 1))
    return figure


def panels() -> Figure:
    layout, config = TmaTilingLayout(), _stage(8, 24, SwizzleMode.B128)
    figure, (pane,) = _panes(["TmaTilingLayout with B128: 8 x 192 bf16"], height=3.1)
    offsets, (lines, width) = chunk_offsets(layout, config), layout.box(config)
    _cells(pane, offsets, _ramp(offsets), outline=(lines, width // CHUNK))
    return figure


def cube_orders() -> Figure:
    orders: dict[str, GlobalOrder] = {
        "RowMajor()": RowMajor(),
        "ColMajor()": ColMajor(),
        "SwizzleRowMajor(2)": SwizzleRowMajor(2),
        "SwizzleColMajor(2)": SwizzleColMajor(2),
    }
    figure, panes = _panes(orders, height=2.3)
    for pane, order in zip(panes, orders.values(), strict=True):
        grid = visits(order, 5, 5)
        _cells(pane, grid, _ramp(grid), outline=(5, 5))
        rows, cols = np.unravel_index(grid.argsort(axis=None), grid.shape)
        pane.plot(cols + 0.5, rows + 0.5, color=INK, linewidth=1)
        pane.plot(cols + 0.5, rows + 0.5, "o", color="white", markersize=13)
    return figure


FIGURES: dict[str, Callable[[], Figure]] = {
    "tiling-layouts": tiling_layouts,
    "swizzles": swizzles,
    "panels": panels,
    "cube-orders": cube_orders,
}


def _stage(
    rows: int, chunks: int, swizzle: SwizzleMode, tile: tuple[int, int] = (8, 1)
) -> StageMemoryConfig:
    """A bf16 stage, with its width and that of its tiles counted in chunks."""
    return StageMemoryConfig(
        dtype=bf16,
        elements_per_tile_along_row=tile[0],
        elements_per_tile_along_col=tile[1] * CHUNK,
        tiles_per_partition_along_row=rows // tile[0],
        tiles_per_partition_along_col=chunks // tile[1],
        swizzle=swizzle,
    )


def _panes(titles: Iterable[str], height: float, **grid: Any) -> tuple[Figure, list[Axes]]:
    names = list(titles)
    figure = Figure(figsize=(8, height), layout="constrained")
    panes = list(figure.subplots(1, len(names), squeeze=False, **grid)[0])
    for pane, name in zip(panes, names, strict=True):
        pane.set_title(name, fontsize=10, color=INK)
    return figure, panes


def _ramp(numbers: Grid) -> NDArray[Any]:
    return np.asarray(matplotlib.colormaps["YlGnBu"](0.1 + 0.45 * numbers / numbers.max()))


def _cells(pane: Axes, numbers: Grid, colours: NDArray[Any], outline: tuple[int, int]) -> None:
    """Draws a grid of numbers, with lines around blocks of `outline` cells."""
    rows, cols = numbers.shape
    pane.pcolormesh(colours, edgecolors="white", linewidth=0.3)
    for (row, col), number in np.ndenumerate(numbers):
        pane.text(col + 0.5, row + 0.5, str(number), ha="center", va="center", size=8, color=INK)
    line: dict[str, Any] = {"color": INK, "linewidth": 1, "clip_on": False}
    pane.hlines(range(0, rows + 1, outline[0]), 0, cols, **line)
    pane.vlines(range(0, cols + 1, outline[1]), 0, rows, **line)
    pane.set(xlim=(0, cols), ylim=(rows, 0), aspect="equal")
    pane.set_axis_off()


def svg_of(figure: Figure) -> str:
    """A figure's SVG, the same on every build."""
    text = io.StringIO()
    with matplotlib.rc_context({"svg.hashsalt": "cubepy"}):
        figure.savefig(text, format="svg", bbox_inches="tight", metadata={"Date": None})
    return text.getvalue()


def on_files(files: Files, config: MkDocsConfig) -> None:
    for name, draw in FIGURES.items():
        files.append(File.generated(config, f"figures/{name}.svg", content=svg_of(draw())))


def on_page_markdown(markdown: str, **_: Any) -> str:
    return MARKER.sub(r"![\1](figures/\1.svg)\n\n*\2*", markdown)
