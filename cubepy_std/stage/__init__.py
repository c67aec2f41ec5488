"""Stages: matrices of tiles in shared memory, and the layouts that place the tiles."""

from cubepy import MatrixLayout
from cubepy_std.layout.swizzle import SwizzleMode
from cubepy_std.stage.config import StageMemoryConfig
from cubepy_std.stage.layouts import ContiguousTilingLayout, StridedTilingLayout
from cubepy_std.stage.memory import (
    StridedStageMemory,
    TilingLayout,
    TilingLayoutEnum,
    TilingValidation,
)
from cubepy_std.stage.order import (
    ColMajorTilingOrder,
    OrderedTilingOrder,
    RowMajorTilingOrder,
    TilingOrder,
    TmaTilingOrder,
)
from cubepy_std.stage.tile import StridedTile, TileAddressing
from cubepy_std.stage.tma import TmaTilingLayout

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
