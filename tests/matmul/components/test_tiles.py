"""The tile level."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pytest

from cubepy import (
    ComputeClient,
    DType,
    InvalidConfigError,
    UnavailableError,
    bf16,
    e4m3,
    f16,
    f32,
    f64,
    gpu_properties,
    i8,
    i32,
    tf32,
)
from cubepy_matmul.components import (
    Cmma,
    Format,
    Mma,
    PartitionSize,
    PlanePartitioned,
    PlaneVecMat,
    Register,
    Side,
    StageSize,
    SwizzleMode,
    TileMatmul,
    TileSize,
    UnitPartitioned,
    Wgmma,
)
from cubepy_std import MatrixLayout
from tests.devices import on
from tests.matmul.components.parts import HOPPER, MMA, check, small
from tests.matmul.reference import BF16, E4M3, F16, F32, F64, I8

ROW, COL = MatrixLayout.ROW_MAJOR, MatrixLayout.COL_MAJOR
WGMMA = Wgmma(TileSize(64, 48, 16))


@pytest.mark.parametrize(
    "tile",
    [
        Register(TileSize(6, 16, 1), 8),
        PlaneVecMat(TileSize(4, 8, 32)),
        Mma(TileSize(16, 24, 16)),
        Cmma(TileSize(16, 16, 16)),
        WGMMA,
    ],
    ids=str,
)
def test_each_sum_of_a_tile_is_held_once(tile: TileMatmul) -> None:
    layout, held = tile.accumulator, np.zeros((tile.size.m, tile.size.n), int)
    for unit in range(layout.units):
        for run in range(layout.runs):
            row, col = np.add(layout.origin(unit), layout.offset(run))
            held[row, col : col + layout.width] += 1
    assert (held == 1).all()


@pytest.mark.parametrize(
    ("build", "says"),
    [
        (lambda: Register(TileSize(4, 6, 4), 4), "divides its 6 columns"),
        (lambda: PlaneVecMat(TileSize(2, 32, 32)), "32 sums"),
        (lambda: Mma(TileSize(32, 8, 16)), "16 rows"),
        (lambda: Cmma(TileSize(16, 8, 16)), "multiple of 16 columns"),
        (lambda: Wgmma(TileSize(64, 264, 16)), "up to 256"),
        (lambda: Mma(TileSize(16, 8, 16)).format(Side.LHS, i8, ROW, HOPPER), "multiple of 32"),
        (lambda: WGMMA.format(Side.LHS, e4m3, ROW, HOPPER), "k of 32"),
        (lambda: MMA.format(Side.LHS, f32, ROW, HOPPER), "tf32=True"),
    ],
)
def test_what_no_device_has_is_invalid(build: Callable[[], object], says: str) -> None:
    with pytest.raises(InvalidConfigError, match=says):
        build()


@pytest.mark.parametrize("target", ["sm_80", "sm_100", "sm_121"])
def test_only_hopper_has_wgmma(target: str) -> None:
    with pytest.raises(UnavailableError, match="sm_90a"):
        WGMMA.check_available(gpu_properties(target))


@pytest.mark.parametrize(
    ("tile", "side", "dtype", "staged"),
    [
        (WGMMA, Side.RHS, bf16, Format(bf16, COL)),
        (Wgmma(TileSize(64, 48, 8)), Side.RHS, tf32, Format(f32, ROW)),
        (Mma(TileSize(16, 8, 32)), Side.LHS, e4m3, Format(e4m3, ROW)),
        (Register(TileSize(4, 4, 4), 4), Side.LHS, i8, Format(i32, COL)),
        (PlaneVecMat(TileSize(1, 32, 32)), Side.RHS, f16, Format(f16, ROW)),
    ],
)
def test_how_a_column_major_operand_is_staged(
    tile: TileMatmul, side: Side, dtype: DType, staged: Format
) -> None:
    assert tile.format(side, dtype, COL, HOPPER) == staged


@pytest.mark.parametrize(
    ("target", "dtype", "taken", "m", "k"),
    [
        ("sm_75", f16, f16, 16, 8),
        ("sm_75", i8, i8, 8, 16),
        ("sm_80", e4m3, f16, 16, 16),
        ("sm_89", e4m3, e4m3, 16, 32),
        ("sm_80", f64, f64, 8, 4),
        ("sm_90a", f64, f64, 16, 8),
    ],
)
def test_mma_takes_the_widest_instruction(
    target: str, dtype: DType, taken: DType, m: int, k: int
) -> None:
    instruction = MMA.instruction(dtype, gpu_properties(target))
    assert (instruction.a_dtype, instruction.m, instruction.k) == (taken, m, k)


@on("emulator:sm_90a")
@pytest.mark.parametrize(
    ("tile", "dtype", "result"),
    [
        (Mma(TileSize(16, 8, 16)), F16, F16),
        (Mma(TileSize(16, 24, 32)), BF16, BF16),
        (Mma(TileSize(16, 8, 8)), F64, F64),
        (Cmma(TileSize(16, 32, 16)), BF16, F32),
        (Cmma(TileSize(16, 16, 32)), I8, np.int32),
        (WGMMA, F16, F16),
        (Wgmma(TileSize(64, 24, 32)), E4M3, BF16),
        (PlaneVecMat(TileSize(4, 8, 64)), F32, F32),
    ],
    ids=str,
)
def test_a_plane_tile_on_column_major_operands(
    client: ComputeClient, tile: TileMatmul, dtype: Any, result: Any
) -> None:
    stage = PlanePartitioned(PartitionSize(1, 2, 2), StageSize(1, 2), tile.swizzles[-1])
    check(small(stage=stage, tile=tile), (72, 104, 80), dtype, (True, False), result)


@pytest.mark.parametrize("width", [1, 4])
def test_the_register_tile(client: ComputeClient, width: int) -> None:
    stage = UnitPartitioned(PartitionSize(2, 1, 2), StageSize(3, 2), SwizzleMode.NONE)
    check(small(stage=stage, tile=Register(TileSize(3, 8, 4), width)), (37, 29, 21), F32)
