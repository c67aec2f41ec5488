"""Cube count plans, their launch arguments, and the launches that they drive."""

from itertools import product
from typing import NamedTuple

import numpy as np
import pytest

from cubepy import (
    CUBE_CLUSTER_DIM,
    CUBE_POS_X,
    ComputeClient,
    CubeCount,
    InvalidConfigError,
    KernelLauncher,
    Tensor,
    UnavailableError,
    atomic_add,
    gpu_properties,
    i32,
    kernel,
    u32,
)
from cubepy_matmul.components.batch.cube_count import (
    CubeCountPlan,
    CubeCountStrategy,
    CubeFirst,
    Flattened,
    FromProblem,
    SmFirst,
    Spread,
)
from cubepy_matmul.components.batch.cube_count_input import CubeCountInput, CubeCountInputArgs
from cubepy_matmul.components.batch.order import GlobalOrder, SwizzleRowMajor
from cubepy_matmul.components.batch.sm_allocation import SmAllocation
from tests.devices import on

STRATEGIES: list[CubeCountStrategy] = [FromProblem(), SmFirst(), CubeFirst(), Flattened(), Spread()]
HOPPER = gpu_properties("sm_90a", 132)


class Limits(NamedTuple):
    sm_count: int
    max_cube_count: tuple[int, int, int]


@pytest.mark.parametrize(
    ("strategy", "grid", "args"),
    [
        (FromProblem(), (10, 20, 5), CubeCountInputArgs.FromProblem()),
        (SmFirst(SmAllocation.Ratio(1, 4)), (44, 23, 1), CubeCountInputArgs.SmFirst(10, 20, 5)),
        (CubeFirst(SmAllocation.Exact()), (250, 4, 1), CubeCountInputArgs.CubeFirst(10, 20, 5)),
        (Flattened(), (1000, 1, 1), CubeCountInputArgs.Flattened(10, 20)),
        (Spread(), (1000, 1, 1), CubeCountInputArgs.Spread(10, 20, 5)),
    ],
)
def test_grids(
    strategy: CubeCountStrategy, grid: tuple[int, int, int], args: CubeCountInputArgs
) -> None:
    plan = CubeCountPlan.of((1200, 1280, 9), (128, 64, 2), HOPPER, strategy)
    assert plan == CubeCountPlan(CubeCount(*grid), args)


@pytest.mark.parametrize(
    ("args", "scalars"),
    [
        (CubeCountInputArgs.FromProblem(), []),
        (CubeCountInputArgs.SmFirst(m_cubes=2, n_cubes=3, batch_cubes=4), [2, 3, 4]),
        (CubeCountInputArgs.CubeFirst(m_cubes=5, n_cubes=6, batch_cubes=7), [5, 6, 7]),
        (CubeCountInputArgs.Flattened(m_cubes=8, n_cubes=9), [8, 9]),
        (CubeCountInputArgs.Spread(m_cubes=3, n_cubes=2, batch_cubes=1), [3, 2, 1]),
    ],
)
def test_fields_register_in_order_as_u32(args: CubeCountInputArgs, scalars: list[int]) -> None:
    launcher = KernelLauncher()
    args.register(launcher)
    assert launcher.scalars == [(scalar, u32) for scalar in scalars]


def test_the_variant_is_compiled_in_and_the_counts_are_not() -> None:
    first = CubeCountInputArgs.SmFirst(1, 2, 3).register(KernelLauncher())
    assert first == CubeCountInputArgs.SmFirst(4, 5, 6).register(KernelLauncher())
    assert first != CubeCountInputArgs.Spread(1, 2, 3).register(KernelLauncher())


def test_too_many_batches_fall_back_to_spread() -> None:
    plan = CubeCountPlan.of((16, 16, 65536), (16, 16, 1), HOPPER, FromProblem())
    assert plan == CubeCountPlan(CubeCount(65536), CubeCountInputArgs.Spread(1, 1, 65536))


def test_any_plan_keeps_to_the_limits_with_whole_clusters() -> None:
    limits = Limits(6, (9, 5, 4))
    for strategy, cluster, m in product(STRATEGIES, (1, 2, 4), range(1, 41)):
        x, y, z = CubeCountPlan.of((m, 1, 4), (1, 1, 1), limits, strategy, cluster).cube_count
        assert x <= 9 and y <= 5 and z <= 4 and x % cluster == 0
        assert 0 <= x // cluster * y * z - -(-m // cluster) * 4 < max(6, y * z)


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_an_empty_problem_has_an_empty_grid(strategy: CubeCountStrategy) -> None:
    x, y, z = CubeCountPlan.of((0, 2**40, 3), (8, 8, 1), HOPPER, strategy).cube_count
    assert x * y * z == 0


def test_refusals() -> None:
    with pytest.raises(UnavailableError, match=r"needs 9 cubes .* a grid holds 8"):
        CubeCountPlan.of((3, 3, 1), (1, 1, 1), Limits(1, (2, 2, 2)), Flattened())
    with pytest.raises(UnavailableError, match="a grid holds 2147483647"):
        CubeCountPlan.of((2**16, 2**15, 1), (1, 1, 1), HOPPER, Spread())
    with pytest.raises(InvalidConfigError, match=r"span \(0, 1, 1\)"):
        CubeCountPlan.of((3, 3, 1), (0, 1, 1), HOPPER, Flattened())
    with pytest.raises(InvalidConfigError, match="m_cubes=-1"):
        CubeCountInputArgs.Flattened(-1, 1)


@kernel
def count_visits(
    visits: Tensor[i32], spare: Tensor[i32], cubes: CubeCountInput, order: GlobalOrder
) -> None:
    if cubes.is_spare():
        atomic_add(spare.at(0), 1)
        return
    m, n, batch = cubes.position(order)
    atomic_add(visits.at(m * CUBE_CLUSTER_DIM + CUBE_POS_X % CUBE_CLUSTER_DIM, n, batch), 1)


def check_launch(strategy: CubeCountStrategy, limits: Limits, cluster: int) -> None:
    plan = CubeCountPlan.of((5, 3, 3), (1, 1, 1), limits, strategy, cluster)
    visits, spare = np.zeros((5 + -5 % cluster, 3, 3), np.int32), np.zeros(1, np.int32)
    counter = count_visits.configure(cluster=cluster)
    counter.launch(plan.cube_count, 1, visits, spare, plan.args, SwizzleRowMajor(2))
    x, y, z = plan.cube_count
    assert (visits == 1).all()
    assert spare[0] == x * y * z - visits.size


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_each_strategy_covers_the_result_once(
    client: ComputeClient, strategy: CubeCountStrategy
) -> None:
    check_launch(strategy, Limits(8, (64, 64, 64)), cluster=1)
    check_launch(strategy, Limits(8, (4, 4, 4)), cluster=1)


@on("emulator:sm_90a")
@pytest.mark.parametrize("strategy", STRATEGIES)
def test_clusters_take_neighbouring_rows(
    client: ComputeClient, strategy: CubeCountStrategy
) -> None:
    check_launch(strategy, Limits(8, (64, 64, 64)), cluster=2)
    check_launch(strategy, Limits(8, (5, 4, 4)), cluster=2)
