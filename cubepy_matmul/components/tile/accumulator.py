"""Which sums of a tile each unit holds, and where in its array."""

from typing import Any, Protocol

from attrs import frozen

from cubepy import PLANE_DIM, Array, DType, Vector, cube
from cubepy_matmul.components.sizes import TileSize


class AccumulatorLayout(Protocol):
    """A unit's sums are `runs` runs, each of neighbouring columns in one row."""

    @property
    def units(self) -> int:
        """Units that share a tile."""
        ...

    @property
    def runs(self) -> int:
        """Runs that each of them holds."""
        ...

    @property
    def width(self) -> int:
        """Sums in a run."""
        ...

    @property
    def length(self) -> int:
        """Array elements that one tile takes."""
        ...

    def allocate(self, dtype: DType, tiles: int) -> Array[Any]:
        """An array for that many tiles, one after another."""
        ...

    def origin(self, unit: int) -> tuple[int, int]:
        """The row and column of a unit's first sum."""
        ...

    def offset(self, run: int) -> tuple[int, int]:
        """The rows and columns from there to the start of a run."""
        ...

    def read(self, sums: Array[Any], run: int) -> Vector[Any]:
        """A run of one tile's sums."""
        ...

    def write(self, sums: Array[Any], run: int, values: Vector[Any]) -> None:
        """Replaces a run of one tile's sums."""
        ...


class _InScalars:
    """The part that layouts share when their array holds single numbers."""

    runs: Any
    width: Any

    @property
    def length(self) -> int:
        return int(self.runs * self.width)

    @cube
    def allocate(self, dtype: DType, tiles: int) -> Array[Any]:
        return Array(dtype, tiles * self.length)

    @cube
    def read(self, sums: Array[Any], run: int) -> Vector[Any]:
        return Vector.of(*[sums[run * self.width + lane] for lane in range(self.width)])

    @cube
    def write(self, sums: Array[Any], run: int, values: Vector[Any]) -> None:
        for lane, value in enumerate(values):
            sums[run * self.width + lane] = value


@frozen
class TensorCoreSums(_InScalars):
    """Tensor cores' layout: each plane has 16 rows, and a lane two pairs of every 8 columns."""

    size: TileSize
    width = 2

    @property
    def units(self) -> int:
        return self.size.m // 16 * PLANE_DIM

    @property
    def runs(self) -> int:
        return self.size.n // 4

    @cube
    def origin(self, unit: int) -> tuple[int, int]:
        plane, lane = divmod(unit % self.units, PLANE_DIM)
        return plane * 16 + lane // 4, lane % 4 * 2

    @cube
    def offset(self, run: int) -> tuple[int, int]:
        return run % 2 * 8, run // 2 * 8


@frozen
class LaneSums(_InScalars):
    """Each lane of a plane has one sum."""

    size: TileSize
    units = PLANE_DIM
    runs = 1
    width = 1

    @cube
    def origin(self, unit: int) -> tuple[int, int]:
        return divmod(unit % PLANE_DIM, self.size.n)

    @cube
    def offset(self, run: int) -> tuple[int, int]:
        return 0, 0


@frozen
class UnitSums:
    """One unit has the whole tile, as vectors, row by row."""

    size: TileSize
    width: int
    units = 1

    @property
    def runs(self) -> int:
        return self.size.m * self.size.n // self.width

    @property
    def length(self) -> int:
        return self.runs

    @cube
    def allocate(self, dtype: DType, tiles: int) -> Array[Any]:
        return Array(dtype, tiles * self.runs, vector_size=self.width)

    @cube
    def origin(self, unit: int) -> tuple[int, int]:
        return 0, 0

    @cube
    def offset(self, run: int) -> tuple[int, int]:
        return divmod(run * self.width, self.size.n)

    @cube
    def read(self, sums: Array[Any], run: int) -> Vector[Any]:
        values: Vector[Any] = sums[run] if self.width > 1 else Vector.of(sums[run])
        return values

    @cube
    def write(self, sums: Array[Any], run: int, values: Vector[Any]) -> None:
        sums[run] = values if self.width > 1 else values[0]
