"""Stage configurations, tiling layouts and their validation."""

from itertools import product

import numpy as np
import pytest
from attrs import evolve

from cubepy import (
    CUBE_DIM,
    UNIT_POS,
    Comptime,
    ComputeClient,
    InvalidConfigError,
    Tensor,
    bf16,
    e4m3,
    f32,
    kernel,
    sync_cube,
)
from cubepy_std.stage import (
    ColMajorTilingOrder,
    ContiguousTilingLayout,
    MatrixLayout,
    OrderedTilingOrder,
    RowMajorTilingOrder,
    StageMemoryConfig,
    StridedStageMemory,
    StridedTilingLayout,
    SwizzleMode,
    TilingLayout,
    TilingLayoutEnum,
    TilingOrder,
    TmaTilingLayout,
    TmaTilingOrder,
)
from tests.std.test_swizzle import hardware_swizzle

#: 32 x 64, in 4 x 4 tiles of 8 x 16.
STAGE = StageMemoryConfig(
    dtype=bf16,
    num_planes=2,
    elements_per_tile_along_row=8,
    elements_per_tile_along_col=16,
    tiles_per_partition_along_row=2,
    tiles_per_partition_along_col=4,
    partitions_per_stage_along_row=2,
    partitions_per_stage_along_col=1,
    vector_size=8,
    matrix_layout=MatrixLayout.ROW_MAJOR,
    swizzle=SwizzleMode.NONE,
    num_stages=3,
)
BY_COLUMN = evolve(STAGE, matrix_layout=MatrixLayout.COL_MAJOR)
ORDERS: list[TilingOrder] = [
    RowMajorTilingOrder(),
    ColMajorTilingOrder(),
    OrderedTilingOrder(),
    TmaTilingOrder(),
]
LAYOUTS: list[TilingLayout] = [
    *map(ContiguousTilingLayout, ORDERS),
    StridedTilingLayout(),
    TmaTilingLayout(),
]


def test_sizes() -> None:
    assert (STAGE.rows, STAGE.cols, STAGE.elements) == (32, 64, 2048)
    assert (STAGE.extents, BY_COLUMN.extents) == ((32, 64), (64, 32))
    assert (STAGE.buffer_bytes, STAGE.total_bytes) == (4096, 12288)


@pytest.mark.parametrize(
    ("swizzle", "expected"),
    [
        (SwizzleMode.NONE, 128),
        (SwizzleMode.B32, 256),
        (SwizzleMode.B64, 512),
        (SwizzleMode.B128, 1024),
    ],
)
def test_buffers_are_rounded_to_the_swizzles_period(swizzle: SwizzleMode, expected: int) -> None:
    config = StageMemoryConfig(
        dtype=e4m3, elements_per_tile_along_row=3, elements_per_tile_along_col=32, swizzle=swizzle
    )
    assert config.alignment == config.buffer_bytes == expected


def test_a_count_must_be_positive() -> None:
    with pytest.raises(InvalidConfigError, match="num_stages = 0"):
        evolve(STAGE, num_stages=0)


@pytest.mark.parametrize(
    ("order", "config", "second_row"),
    [
        (RowMajorTilingOrder(), STAGE, [4, 5, 6, 7]),
        (ColMajorTilingOrder(), STAGE, [1, 5, 9, 13]),
        (OrderedTilingOrder(), STAGE, [1, 3, 5, 7]),
        (TmaTilingOrder(), STAGE, [1, 5, 9, 13]),
        (TmaTilingOrder(), BY_COLUMN, [4, 5, 6, 7]),
    ],
)
def test_orders(order: TilingOrder, config: StageMemoryConfig, second_row: list[int]) -> None:
    assert [order.to_nth_tile((1, col), config) for col in range(4)] == second_row
    assert [order.to_nth_tile(order.to_row_col(n, config), config) for n in range(16)] == [
        *range(16)
    ]


@pytest.mark.parametrize(
    ("layout", "config", "start", "stride"),
    [
        (ContiguousTilingLayout(RowMajorTilingOrder()), STAGE, 11 * 128, 16),
        (ContiguousTilingLayout(OrderedTilingOrder()), BY_COLUMN, 14 * 128, 8),
        (StridedTilingLayout(), STAGE, 16 * 64 + 48, 64),
        (StridedTilingLayout(), BY_COLUMN, 48 * 32 + 16, 32),
        (TmaTilingLayout(), STAGE, 14 * 128, 16),
        (TmaTilingLayout(), evolve(STAGE, swizzle=SwizzleMode.B128), 16 * 64 + 48, 64),
        (TmaTilingLayout(), evolve(STAGE, swizzle=SwizzleMode.B64), 1024 + 16 * 32 + 16, 32),
    ],
)
def test_tile_2_3(layout: TilingLayout, config: StageMemoryConfig, start: int, stride: int) -> None:
    tile = layout.locate((2, 3), config)
    assert (tile.start, tile.stride) == (start, stride)
    assert (tile.swizzle, tile.layout) == (config.swizzle, config.matrix_layout)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("swizzle", [SwizzleMode.NONE, SwizzleMode.B32, SwizzleMode.B128])
@pytest.mark.parametrize("base", [STAGE, BY_COLUMN])
def test_tiles_cover_the_buffer_once(
    layout: TilingLayout, swizzle: SwizzleMode, base: StageMemoryConfig
) -> None:
    config = evolve(base, swizzle=swizzle, dtype=f32, vector_size=4)
    layout.check(config)
    offsets = []
    for tile_row, tile_col in product(range(4), range(4)):
        tile = layout.locate((tile_row, tile_col), config)
        for row, col in product(range(8), range(16)):
            offsets.append(tile.offset(row, col))
            assert offsets[-1] == layout.offset(tile_row * 8 + row, tile_col * 16 + col, config)
    assert sorted(offsets) == list(range(config.elements))


@pytest.mark.parametrize("swizzle", SwizzleMode)
@pytest.mark.parametrize("base", [STAGE, BY_COLUMN])
def test_tma_boxes_land_where_the_layout_looks(
    swizzle: SwizzleMode, base: StageMemoryConfig
) -> None:
    layout, config = TmaTilingLayout(), evolve(base, swizzle=swizzle, dtype=f32, vector_size=4)
    lines, width = layout.box(config)
    boxes = layout.boxes(config)
    assert len(boxes) * lines * width == config.elements
    for (top, left, start), line, inner in product(boxes, range(lines), range(width)):
        row, col = config.matrix_layout.in_memory_order(line, inner)
        address = hardware_swizzle((start + line * width + inner) * 4, swizzle.span)
        assert start * 4 % 128 == 0
        assert layout.offset(top + row, left + col, config) * 4 == address


def test_tiles_may_start_anywhere_in_a_swizzles_period() -> None:
    config = evolve(STAGE, elements_per_tile_along_row=6, swizzle=SwizzleMode.B64)
    layout = TmaTilingLayout()
    tile = layout.locate((1, 1), config)
    for row, col in product(range(6), range(32)):
        assert tile.offset(row, col) == layout.offset(6 + row, 16 + col, config)


def test_to_enum() -> None:
    order = OrderedTilingOrder()
    assert ContiguousTilingLayout(order).to_enum() == TilingLayoutEnum.Contiguous(order)
    assert StridedTilingLayout().to_enum() == TilingLayoutEnum.Strided()
    assert TmaTilingLayout().to_enum() == TilingLayoutEnum.Other()


def test_a_strided_vector_may_be_wider_than_a_tile() -> None:
    config = evolve(STAGE, vector_size=32)
    StridedTilingLayout().check(config)
    with pytest.raises(InvalidConfigError, match="32 elements is wider than the row-major tile"):
        ContiguousTilingLayout().check(config)


FEW_ROWS = StageMemoryConfig(
    dtype=bf16,
    elements_per_tile_along_row=3,
    elements_per_tile_along_col=16,
    tiles_per_partition_along_col=2,
)


@pytest.mark.parametrize(
    ("layout", "config", "message"),
    [
        (ContiguousTilingLayout(), evolve(BY_COLUMN, vector_size=16), "column-major tile"),
        (ContiguousTilingLayout(), evolve(STAGE, vector_size=3), "does not divide"),
        (ContiguousTilingLayout(OrderedTilingOrder()), evolve(STAGE, num_planes=3), "3 planes"),
        (StridedTilingLayout(), evolve(STAGE, vector_size=128), "stage's contiguous side of 64"),
        (StridedTilingLayout(), evolve(STAGE, vector_size=16, swizzle=SwizzleMode.B64), "split"),
        (StridedTilingLayout(), evolve(FEW_ROWS, swizzle=SwizzleMode.B32), "panels of 3 lines"),
        (TmaTilingLayout(), evolve(STAGE, vector_size=32), "tile's contiguous side of 16"),
        (TmaTilingLayout(), evolve(BY_COLUMN, swizzle=SwizzleMode.B128), "side is 64 bytes"),
        (TmaTilingLayout(), evolve(STAGE, elements_per_tile_along_row=128), "512 x 16"),
        (TmaTilingLayout(), evolve(STAGE, elements_per_tile_along_col=512), "32 x 512"),
        (TmaTilingLayout(), evolve(BY_COLUMN, dtype=e4m3), "rows of 8 bytes"),
        (TmaTilingLayout(), FEW_ROWS, "96 bytes apart"),
    ],
)
def test_refuses(layout: TilingLayout, config: StageMemoryConfig, message: str) -> None:
    with pytest.raises(InvalidConfigError, match=message):
        layout.check(config)


@kernel
def through_a_stage(
    x: Tensor[f32],
    out: Tensor[f32],
    config: Comptime[StageMemoryConfig],
    layout: Comptime[TilingLayout],
) -> None:
    """Writes each buffer by element, then reads it back by tile."""
    stages = StridedStageMemory.allocate(config, layout)
    for buffer in range(config.num_stages):
        for index in range(UNIT_POS, config.elements, CUBE_DIM):
            row, col = divmod(index, config.cols)
            stages.buffer(buffer).at(row, col).store(x[buffer, row, col])
    sync_cube()
    for buffer in range(config.num_stages):
        for index in range(UNIT_POS, config.elements, CUBE_DIM):
            row, col = divmod(index, config.cols)
            tile = stages.buffer(buffer).tile(row // config.tile_rows, col // config.tile_cols)
            element = tile.at(row % config.tile_rows, col % config.tile_cols)
            out.at(buffer, row, col).store(element.load(1))


@pytest.mark.parametrize(
    ("layout", "config"),
    [
        (
            ContiguousTilingLayout(OrderedTilingOrder()),
            evolve(STAGE, elements_per_tile_along_row=6),
        ),
        (StridedTilingLayout(), evolve(FEW_ROWS, swizzle=SwizzleMode.B128, num_stages=2)),
        (TmaTilingLayout(), evolve(BY_COLUMN, swizzle=SwizzleMode.B32)),
        (TmaTilingLayout(), evolve(STAGE, swizzle=SwizzleMode.B32, elements_per_tile_along_col=32)),
    ],
)
def test_a_kernel_reads_back_what_it_staged(
    client: ComputeClient, layout: TilingLayout, config: StageMemoryConfig
) -> None:
    shape = config.num_stages, config.rows, config.cols
    x = np.random.default_rng(0).integers(-128, 128, shape).astype(np.float32)
    out = np.full(shape, np.nan, np.float32)
    through_a_stage[1, 32](x, out, config, layout)
    np.testing.assert_array_equal(out, x)
