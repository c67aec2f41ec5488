"""The composition for a CPU: each core packs a block and runs a register tile over it."""

from cubepy import DeviceProperties
from cubepy_matmul.components import (
    Algorithm,
    CacheBlocked,
    MatmulProblem,
    MultiStage,
    Partitioned,
    PartitionSize,
    Register,
    TileSize,
    WorkList,
)
from cubepy_matmul.components.tile.dtypes import sum_dtype


def cache_blocked(problem: MatmulProblem, device: DeviceProperties) -> Algorithm:
    """Six rows of two vectors, or of four where there are 32 SIMD registers."""
    width = device.vector_bytes // sum_dtype(problem.dtype).itemsize
    tile = Register(TileSize(6, width * (4 if device.vector_registers >= 32 else 2), 8), width)
    partition = (
        PartitionSize(4, 4, 4) if device.is_gpu else PartitionSize(43, 256 // tile.size.n, 32)
    )
    batch = WorkList() if problem.groups else Partitioned()
    return Algorithm(batch, MultiStage(stages=1), CacheBlocked(partition), tile)
