"""The contiguous and strided tiling layouts."""

from attrs import evolve, field, frozen

from cubepy import InvalidConfigError, assume_non_negative, cube
from cubepy_std.layout.swizzle import CHUNK_BYTES, LINES_PER_PERIOD
from cubepy_std.stage.config import StageMemoryConfig
from cubepy_std.stage.memory import Contiguous, Strided, TilingLayout, TilingLayoutEnum
from cubepy_std.stage.order import RowMajorTilingOrder, TilingOrder
from cubepy_std.stage.tile import TileAddressing


@frozen
class ContiguousTilingLayout(TilingLayout):
    """Whole tiles, one after another in the given order."""

    order: TilingOrder = field(factory=RowMajorTilingOrder)

    @cube
    def locate(self, tile: tuple[int, int], config: StageMemoryConfig) -> TileAddressing:
        """Where the tile at (row, column) lies in a buffer."""
        outer, inner = config.tile_extents
        start = self.order.to_nth_tile(tile, config) * (outer * inner)
        return _addressing(config, start, stride=inner)

    @cube
    def offset(self, row: int, col: int, config: StageMemoryConfig) -> int:
        """The place in a buffer of the stage's element (row, col), with the swizzle applied."""
        tile_row, row = _split(row, config.tile_rows, config.tiles_along_row)
        tile_col, col = _split(col, config.tile_cols, config.tiles_along_col)
        return self.locate((tile_row, tile_col), config).offset(row, col)

    def to_enum(self) -> TilingLayoutEnum:
        """`Contiguous(order)`."""
        return Contiguous(self.order)

    def check(self, config: StageMemoryConfig) -> None:
        """Refuses a vector that does not divide a tile's contiguous side, or spans a swizzle."""
        _check_vector(config, "tile", config.tile_extents[1])
        self.order.check(config)


@frozen
class StridedTilingLayout(TilingLayout):
    """Tiles are windows on one plain matrix.

    A swizzled stage that is several spans wide is cut into panels, one after another. Each is one
    span wide, and a plain matrix inside.
    """

    @cube
    def locate(self, tile: tuple[int, int], config: StageMemoryConfig) -> TileAddressing:
        """Where the tile at (row, column) lies in a buffer."""
        row, col = tile[0] * config.tile_rows, tile[1] * config.tile_cols
        outer, inner = config.matrix_layout.in_memory_order(row, col)
        lines, side = config.extents
        width = panel_width(config)
        if width == 0:
            return _addressing(config, outer * side + inner, stride=side)
        across = inner if side == width else inner & (width - 1)
        return evolve(
            _addressing(config, (inner - across) * lines + outer * width + across, stride=width),
            panel_stride=lines * width,
            across=across,
            phase=outer if config.tile_extents[0] % LINES_PER_PERIOD else 0,
        )

    @cube
    def offset(self, row: int, col: int, config: StageMemoryConfig) -> int:
        """The place in a buffer of the stage's element (row, col), with the swizzle applied."""
        return self.locate((0, 0), config).offset(row, col)

    def to_enum(self) -> TilingLayoutEnum:
        """`Strided()`."""
        return Strided()

    def check(self, config: StageMemoryConfig) -> None:
        """Refuses a vector that does not divide the contiguous side, and panels out of phase."""
        lines, side = config.extents
        _check_vector(config, "stage", side)
        if 0 < panel_width(config) < side and lines % LINES_PER_PERIOD:
            raise InvalidConfigError(
                f"a stage of {config.rows} x {config.cols} has panels of {lines} lines, but a "
                f"swizzle repeats every {LINES_PER_PERIOD}; use a multiple of {LINES_PER_PERIOD}"
            )


def panel_width(config: StageMemoryConfig) -> int:
    """Elements across a panel; 0 unless the contiguous side is a whole number of swizzle spans."""
    width = config.swizzle.span // config.dtype.itemsize
    return width if width and config.extents[1] % width == 0 else 0


def _addressing(config: StageMemoryConfig, start: int, stride: int) -> TileAddressing:
    return TileAddressing(config.dtype, start, stride, config.swizzle, config.matrix_layout)


@cube
def _split(position: int, side: int, tiles: int) -> tuple[int, int]:
    """(Which tile, where in it) along one axis."""
    if tiles == 1:
        return 0, position
    return divmod(assume_non_negative(position), side)


def _check_vector(config: StageMemoryConfig, part: str, side: int) -> None:
    size = config.vector_size
    if size > side or side % size:
        fault = "is wider than" if size > side else "does not divide"
        raise InvalidConfigError(
            f"a vector of {size} elements {fault} the {config.matrix_layout.value} {part}'s "
            f"contiguous side of {side}; use a vector size that divides {side}"
        )
    chunk = CHUNK_BYTES // config.dtype.itemsize
    if config.swizzle.span and chunk % size:
        raise InvalidConfigError(
            f"swizzle {config.swizzle.name} moves chunks of {chunk} {config.dtype.name} elements, "
            f"which would split a vector of {size}; use a vector size that divides {chunk}"
        )
