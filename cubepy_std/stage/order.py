"""The orders in which whole tiles can follow one another in a stage."""

from typing import Protocol

from attrs import frozen

from cubepy import InvalidConfigError, MatrixLayout, cube
from cubepy_std.stage.config import StageMemoryConfig


class TilingOrder(Protocol):
    """Numbers the tiles of a stage."""

    def to_nth_tile(self, tile: tuple[int, int], config: StageMemoryConfig) -> int:
        """The number of the tile at (row, column)."""
        ...

    def to_row_col(self, nth: int, config: StageMemoryConfig) -> tuple[int, int]:
        """The (row, column) of tile number `nth`."""
        ...

    def check(self, config: StageMemoryConfig) -> None:
        """Raises `InvalidConfigError` if the stage's tiles cannot be put in this order."""
        ...


class _GroupedOrder(TilingOrder, Protocol):
    """Column-major within groups of rows. The orders differ only in the rows of a group."""

    def group_rows(self, config: StageMemoryConfig) -> int:
        """Rows of tiles in one group."""
        ...

    @cube
    def to_nth_tile(self, tile: tuple[int, int], config: StageMemoryConfig) -> int:
        """The number of the tile at (row, column)."""
        row, col = tile
        rows = self.group_rows(config)
        if rows == config.tiles_along_row:
            return col * rows + row
        return (row // rows * config.tiles_along_col + col) * rows + row % rows

    @cube
    def to_row_col(self, nth: int, config: StageMemoryConfig) -> tuple[int, int]:
        """The (row, column) of tile number `nth`."""
        rows = self.group_rows(config)
        column, row = divmod(nth, rows)
        if rows == config.tiles_along_row:
            return row, column
        group, col = divmod(column, config.tiles_along_col)
        return group * rows + row, col

    def check(self, config: StageMemoryConfig) -> None:
        """Raises `InvalidConfigError` if the rows of tiles do not make whole groups."""
        self.group_rows(config)


@frozen
class RowMajorTilingOrder(_GroupedOrder):
    """Along each row of tiles in turn."""

    def group_rows(self, config: StageMemoryConfig) -> int:
        """One row."""
        return 1


@frozen
class ColMajorTilingOrder(_GroupedOrder):
    """Down each column of tiles in turn."""

    def group_rows(self, config: StageMemoryConfig) -> int:
        """All the rows."""
        return config.tiles_along_row


@frozen
class OrderedTilingOrder(_GroupedOrder):
    """Each plane's rows lie together, and are column-major among themselves."""

    def group_rows(self, config: StageMemoryConfig) -> int:
        """One plane's share of the rows."""
        rows, planes = config.tiles_along_row, config.num_planes
        if rows % planes:
            raise InvalidConfigError(
                f"the ordered tiling cannot share {rows} rows of tiles evenly among {planes} "
                f"planes; use a multiple of {planes} rows, or a plane count that divides {rows}"
            )
        return rows // planes


@frozen
class TmaTilingOrder(_GroupedOrder):
    """Column-major for a row-major matrix, and the reverse: a strip of tiles is one TMA box."""

    def group_rows(self, config: StageMemoryConfig) -> int:
        """All the rows of a row-major matrix, or one row of a column-major one."""
        return config.tiles_along_row if config.matrix_layout is MatrixLayout.ROW_MAJOR else 1
