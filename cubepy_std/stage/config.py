"""The shape of one operand's stage in shared memory."""

from attrs import Attribute, field, frozen

from cubepy import Comptime, DType, InvalidConfigError, MatrixLayout, ceil_div
from cubepy_std.layout.swizzle import SwizzleMode

#: A TMA box starts on a multiple of this many bytes of shared memory.
BOX_ALIGNMENT = 128


def _positive(_: object, attribute: "Attribute[int]", count: int) -> None:
    if not isinstance(count, int) or count < 1:
        raise InvalidConfigError(
            f"a stage has {attribute.name} = {count!r}; use a whole number, 1 or more"
        )


@frozen(kw_only=True)
class StageMemoryConfig:
    """A matrix of tiles in shared memory, `num_stages` times over.

    "Along row" counts rows, and "along col" counts columns.

    Attributes:
        dtype: The type of the elements.
        num_planes: The planes that fill the stage; the ordered tiling groups rows by them.
        vector_size: The elements that one access moves along the contiguous side.
        matrix_layout: Which side is contiguous.
        swizzle: How 16-byte chunks are permuted.
        num_stages: How many buffers there are.
    """

    dtype: DType
    elements_per_tile_along_row: Comptime[int] = field(validator=_positive)
    elements_per_tile_along_col: Comptime[int] = field(validator=_positive)
    tiles_per_partition_along_row: Comptime[int] = field(default=1, validator=_positive)
    tiles_per_partition_along_col: Comptime[int] = field(default=1, validator=_positive)
    partitions_per_stage_along_row: Comptime[int] = field(default=1, validator=_positive)
    partitions_per_stage_along_col: Comptime[int] = field(default=1, validator=_positive)
    num_planes: Comptime[int] = field(default=1, validator=_positive)
    vector_size: Comptime[int] = field(default=1, validator=_positive)
    matrix_layout: MatrixLayout = MatrixLayout.ROW_MAJOR
    swizzle: SwizzleMode = SwizzleMode.NONE
    num_stages: Comptime[int] = field(default=1, validator=_positive)

    @property
    def tile_rows(self) -> int:
        """Rows in a tile."""
        return self.elements_per_tile_along_row

    @property
    def tile_cols(self) -> int:
        """Columns in a tile."""
        return self.elements_per_tile_along_col

    @property
    def tiles_along_row(self) -> int:
        """Rows of tiles in the stage."""
        return self.tiles_per_partition_along_row * self.partitions_per_stage_along_row

    @property
    def tiles_along_col(self) -> int:
        """Columns of tiles in the stage."""
        return self.tiles_per_partition_along_col * self.partitions_per_stage_along_col

    @property
    def rows(self) -> int:
        """Rows in the stage."""
        return self.tile_rows * self.tiles_along_row

    @property
    def cols(self) -> int:
        """Columns in the stage."""
        return self.tile_cols * self.tiles_along_col

    @property
    def extents(self) -> tuple[int, int]:
        """The stage's (outer, inner) sides, where inner is the contiguous one."""
        return self.matrix_layout.in_memory_order(self.rows, self.cols)

    @property
    def tile_extents(self) -> tuple[int, int]:
        """A tile's (outer, inner) sides."""
        return self.matrix_layout.in_memory_order(self.tile_rows, self.tile_cols)

    @property
    def elements(self) -> int:
        """Elements in one buffer."""
        return self.rows * self.cols

    @property
    def alignment(self) -> int:
        """The bytes that each buffer starts on a multiple of, for the swizzle and for TMA."""
        return max(self.swizzle.period, BOX_ALIGNMENT)

    @property
    def buffer_bytes(self) -> int:
        """Bytes from one buffer to the next."""
        return ceil_div(self.elements * self.dtype.itemsize, self.alignment) * self.alignment

    @property
    def total_bytes(self) -> int:
        """Bytes in all the buffers."""
        return self.buffer_bytes * self.num_stages
