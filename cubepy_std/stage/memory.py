"""A stage in shared memory, and what a tiling layout must tell it."""

from __future__ import annotations

from typing import Any, ClassVar, Protocol

from attrs import frozen

from cubepy import Pointer, SharedMemory, cube
from cubepy_std.stage.config import StageMemoryConfig
from cubepy_std.stage.order import TilingOrder
from cubepy_std.stage.tile import StridedTile, TileAddressing


class TilingLayoutEnum:
    """The kind of a tiling layout, to `match` on: `Contiguous(order)`, `Strided()` or `Other()`."""

    Contiguous: ClassVar[type[Contiguous]]
    Strided: ClassVar[type[Strided]]
    Other: ClassVar[type[Other]]


@frozen
class Contiguous(TilingLayoutEnum):
    """Whole tiles, one after another."""

    order: TilingOrder


@frozen
class Strided(TilingLayoutEnum):
    """Windows on one matrix."""


@frozen
class Other(TilingLayoutEnum):
    """Neither, or one of them depending on the stage."""


TilingLayoutEnum.Contiguous = Contiguous
TilingLayoutEnum.Strided = Strided
TilingLayoutEnum.Other = Other


class TilingValidation(Protocol):
    """Judges a stage before any kernel is traced."""

    def check(self, config: StageMemoryConfig) -> None:
        """Raises `InvalidConfigError` if the stage cannot be laid out this way."""
        ...


class TilingLayout(TilingValidation, Protocol):
    """Where each tile of a stage lies. A subclass inherits `get_tile`."""

    def locate(self, tile: tuple[int, int], config: StageMemoryConfig) -> TileAddressing:
        """Where the tile at (row, column) lies in a buffer."""
        ...

    def offset(self, row: int, col: int, config: StageMemoryConfig) -> int:
        """The place in a buffer of the stage's element (row, col), with the swizzle applied."""
        ...

    def to_enum(self) -> TilingLayoutEnum:
        """The kind of layout."""
        ...

    @cube
    def get_tile(
        self, stage: StridedStageMemory, tile: tuple[int, int], config: StageMemoryConfig
    ) -> StridedTile:
        """The tile at (row, column) of a stage."""
        return self.locate(tile, config).within(stage.memory)


@frozen
class StridedStageMemory:
    """A stage's shared memory, in a kernel. Tiles and elements are those of its first buffer."""

    memory: SharedMemory[Any]
    config: StageMemoryConfig
    layout: TilingLayout

    @staticmethod
    @cube
    def allocate(config: StageMemoryConfig, layout: TilingLayout) -> StridedStageMemory:
        """Takes shared memory for all the buffers, once the layout has checked the stage."""
        layout.check(config)
        elements = config.total_bytes // config.dtype.itemsize
        stage: SharedMemory[Any] = SharedMemory(config.dtype, elements, config.alignment)
        return StridedStageMemory(stage, config, layout)

    @cube
    def buffer(self, index: int) -> StridedStageMemory:
        """Buffer `index` alone. Its offsets are the same as those of any other buffer."""
        elements = self.config.buffer_bytes // self.config.dtype.itemsize
        memory = self.memory.slice(index * elements, elements)
        return StridedStageMemory(memory, self.config, self.layout)

    @cube
    def tile(self, row: int, col: int) -> StridedTile:
        """The tile at (row, col), counted in tiles."""
        return self.layout.get_tile(self, (row, col), self.config)

    @cube
    def at(self, row: int, col: int) -> Pointer[Any]:
        """A pointer to the element (row, col) of the stage."""
        return self.memory.at(self.layout.offset(row, col, self.config))
