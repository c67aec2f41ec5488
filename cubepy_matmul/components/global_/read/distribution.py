"""Who copies what: the vector of a stage that each unit takes on each of its turns."""

from typing import Protocol

from attrs import frozen

from cubepy import PLANE_DIM, ceil_div, cube


@frozen
class VectorGrid:
    """A stage as its source lies in memory: lines of neighbouring vectors.

    Attributes:
        lines: Lines in the stage.
        across: Vectors in a line.
        tile_lines: Lines in a tile.
        tile_across: Vectors across a tile.
        row_major: Whether a line is a row of the operand.
        units: The units that share the work.
    """

    lines: int
    across: int
    tile_lines: int
    tile_across: int
    row_major: bool
    units: int

    @property
    def even_turns(self) -> int:
        """The turns that it takes if no unit idles before the last."""
        return ceil_div(self.lines * self.across, self.units)


class Distribution(Protocol):
    """Shares a stage's vectors among units. Each vector is taken once."""

    def turns(self, grid: VectorGrid) -> int:
        """How many turns each unit has."""
        ...

    def place(self, unit: int, turn: int, grid: VectorGrid) -> tuple[int, int]:
        """The line, and the vector in it. A place outside the grid is an idle turn."""
        ...


class _Even:
    def turns(self, grid: VectorGrid) -> int:
        return grid.even_turns


@frozen
class Cyclic(_Even):
    """Neighbouring units take neighbouring vectors, so global reads coalesce."""

    @cube
    def place(self, unit: int, turn: int, grid: VectorGrid) -> tuple[int, int]:
        if grid.units % grid.across:
            return divmod(turn * grid.units + unit, grid.across)
        # The same, in a form where a turn adds only a constant to each address.
        return unit // grid.across + turn * (grid.units // grid.across), unit % grid.across


@frozen
class Strided(_Even):
    """Each unit takes a stretch of consecutive vectors."""

    @cube
    def place(self, unit: int, turn: int, grid: VectorGrid) -> tuple[int, int]:
        return divmod(unit * grid.even_turns + turn, grid.across)


@frozen
class Tilewise(_Even):
    """Each plane takes whole tiles, which follow one another as in memory."""

    @cube
    def place(self, unit: int, turn: int, grid: VectorGrid) -> tuple[int, int]:
        return _by_tiles(unit, turn, grid, along_lines=True)


@frozen
class Ordered(_Even):
    """Each plane takes whole rows of tiles: its own, when planes divide the stage by rows."""

    @cube
    def place(self, unit: int, turn: int, grid: VectorGrid) -> tuple[int, int]:
        return _by_tiles(unit, turn, grid, along_lines=grid.row_major)


@frozen
class Cooperative:
    """A whole plane works on one line at a time."""

    def turns(self, grid: VectorGrid) -> int:
        lanes = _lanes(grid)
        return ceil_div(grid.lines, grid.units // lanes) * ceil_div(grid.across, lanes)

    @cube
    def place(self, unit: int, turn: int, grid: VectorGrid) -> tuple[int, int]:
        lanes = _lanes(grid)
        line, stretch = divmod(turn, ceil_div(grid.across, lanes))
        return line * (grid.units // lanes) + unit // lanes, stretch * lanes + unit % lanes


def _lanes(grid: VectorGrid) -> int:
    return grid.units if grid.units % PLANE_DIM else PLANE_DIM


@cube
def _by_tiles(unit: int, turn: int, grid: VectorGrid, along_lines: bool) -> tuple[int, int]:
    lanes = _lanes(grid)
    index = (unit // lanes * grid.even_turns + turn) * lanes + unit % lanes
    tile, within = divmod(index, grid.tile_lines * grid.tile_across)
    if along_lines:
        down, across = divmod(tile, grid.across // grid.tile_across)
    else:
        across, down = divmod(tile, grid.lines // grid.tile_lines)
    line, vector = divmod(within, grid.tile_across)
    return down * grid.tile_lines + line, across * grid.tile_across + vector
