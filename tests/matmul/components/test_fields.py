"""A part of the wrong kind is refused when the algorithm is built, by the name of its field."""

from typing import Any

import pytest
from attrs import evolve

from cubepy import InvalidConfigError
from cubepy_matmul import components as parts
from tests.matmul.components.parts import small

#: Builds a part from arguments that the type checker would stop.
loosely: Any = parts


@pytest.mark.parametrize(
    ("change", "says"),
    [
        ({"batch": parts.RowMajor()}, "not a BatchMatmul: it lacks check_available, launch"),
        ({"batch": parts.Persistent}, r"batch=.*is a class; build one, as in Persistent\("),
        ({"batch": loosely.Persistent(parts.RowMajor)}, "Persistent has order=.*is a class"),
        ({"batch": loosely.SplitK(parts.Partitioned(), 2.5)}, "slices=2.5.*not a whole number"),
        ({"batch": parts.Swapped(loosely.Persistent(3))}, "order=3.*it lacks place"),
        ({"global_": loosely.MultiStage(writer=parts.Cyclic())}, "is not a Writer"),
        ({"global_": parts.MultiStage(loosely.Reader(parts.Cyclic))}, "distribution=.*a class"),
        (
            {"stage": loosely.PlanePartitioned((1, 1, 1), parts.StageSize(1, 1))},
            r"partition=\(1, 1, 1\).*use PartitionSize\(m, n, k\)",
        ),
        (
            {"stage": loosely.PlanePartitioned(*[parts.PartitionSize(1, 1, 1)] * 2)},
            "is not a StageSize",
        ),
        (
            {"stage": loosely.PlanePartitioned(small().stage.partition, small().stage.stage, 128)},
            "swizzle=128.*SwizzleMode.B128",
        ),
    ],
)
def test_a_wrong_part_is_named(change: dict[str, Any], says: str) -> None:
    with pytest.raises(InvalidConfigError, match=says):
        evolve(small(), **change)


@pytest.mark.parametrize("tile", [parts.Mma, parts.Cmma, parts.Wgmma, parts.PlaneVecMat])
def test_a_tile_takes_a_tile_size(tile: Any) -> None:
    with pytest.raises(InvalidConfigError, match=r"use TileSize\(m, n, k\)"):
        tile((16, 16, 16))
