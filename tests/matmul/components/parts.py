"""Small parts that stand around the one under test."""

from typing import Any

from attrs import evolve

from cubepy import DType, Schedule, TensorHandle, f16, gpu_properties
from cubepy_matmul import matmul
from cubepy_matmul.components import (
    Algorithm,
    Core,
    MatmulProblem,
    Mma,
    MultiStage,
    Operand,
    Output,
    Partitioned,
    PartitionSize,
    PlanePartitioned,
    Route,
    StageSize,
    SwizzleMode,
    TileSize,
)
from tests.matmul.reference import F16, assert_product, blank, random

HOPPER = gpu_properties("sm_90a")

MMA = Mma(TileSize(16, 16, 16))
#: 32 x 64 x 32, on two planes.
STAGE = PlanePartitioned(PartitionSize(1, 4, 2), StageSize(2, 1), SwizzleMode.B128)
SMALL = Algorithm(Partitioned(), MultiStage(), STAGE, MMA)


def small(**parts: Any) -> Algorithm:
    return evolve(SMALL, **parts)


def problem(m: int = 64, n: int = 64, k: int = 64, dtype: DType = f16) -> MatmulProblem:
    like = TensorHandle.like
    lhs, rhs, out = like((m, k), dtype), like((n, k), dtype), like((m, n), dtype)
    return MatmulProblem(Operand(lhs), Operand(rhs), Output(out), dtype)


def core(algorithm: Algorithm = SMALL) -> Core:
    return Core.of(algorithm.stage, algorithm.tile, problem(), 2, HOPPER)


def route(target: str = "sm_90a", cubes: int = 1) -> Route:
    """To a row-major stage of 64 x 32 f16."""
    return Route(core().rhs, 64, cubes, Schedule(gpu_properties(target)))


def check(
    algorithm: Algorithm,
    shape: tuple[int, ...] = (72, 136, 104),
    dtype: Any = F16,
    transposed: tuple[bool, bool] = (False, True),
    result: Any = None,
    tf32: bool = False,
) -> None:
    """Runs a product of `[*batch, m, n, k]`, and compares it with float64."""
    *batch, m, n, k = shape
    a, b = (
        random((*batch, cols, rows), dtype).swapaxes(-1, -2)
        if flipped
        else random((*batch, rows, cols), dtype)
        for rows, cols, flipped in zip((m, k), (k, n), transposed, strict=True)
    )
    out = blank((*batch, m, n), result or dtype)
    assert_product(matmul(a, b, out, strategy=algorithm, tf32=tf32), a, b)
