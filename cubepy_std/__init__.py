"""The standard library of kernels: views, stages, copies and quantization."""

from cubepy_std.layout import MatrixLayout, SwizzleMode
from cubepy_std.stage import (
    ColMajorTilingOrder,
    ContiguousTilingLayout,
    OrderedTilingOrder,
    RowMajorTilingOrder,
    StageMemoryConfig,
    StridedStageMemory,
    StridedTile,
    StridedTilingLayout,
    TileAddressing,
    TilingLayout,
    TilingLayoutEnum,
    TilingOrder,
    TilingValidation,
    TmaTilingLayout,
    TmaTilingOrder,
)

__all__ = [
    "ColMajorTilingOrder",
    "ContiguousTilingLayout",
    "MatrixLayout",
    "OrderedTilingOrder",
    "RowMajorTilingOrder",
    "StageMemoryConfig",
    "StridedStageMemory",
    "StridedTile",
    "StridedTilingLayout",
    "SwizzleMode",
    "TileAddressing",
    "TilingLayout",
    "TilingLayoutEnum",
    "TilingOrder",
    "TilingValidation",
    "TmaTilingLayout",
    "TmaTilingOrder",
]
