"""The two main loops. The emulator's race checker judges their barriers."""

from collections.abc import Callable

import numpy as np
import pytest

from cubepy import ComputeClient, InvalidConfigError, UnavailableError, gpu_properties
from cubepy_matmul import grouped_linear
from cubepy_matmul.components import (
    Algorithm,
    GlobalMatmul,
    MultiStage,
    PartitionSize,
    Persistent,
    PlanePartitioned,
    Reader,
    Specialized,
    StageSize,
    SwizzleMode,
    TileSize,
    TmaReader,
    TmaWriter,
    Transfer,
    Wgmma,
    WorkList,
)
from cubepy_matmul.components.global_.ports import Ring
from tests.devices import on
from tests.matmul.components.parts import HOPPER, check, core, problem, small
from tests.matmul.reference import F16, assert_product, random

TMA, ASYNC, REGISTERS = TmaReader(), Reader(), Reader(transfer=Transfer.REGISTERS)
#: More jobs than the emulator has SMs, each of more steps than a ring has stages.
SHAPE = (200, 200, 168)


def with_wgmma(loop: GlobalMatmul, cluster: int = 1) -> Algorithm:
    stage = PlanePartitioned(PartitionSize(1, 1, 2), StageSize(1, 1), SwizzleMode.B128)
    return Algorithm(Persistent(cluster=cluster), loop, stage, Wgmma(TileSize(64, 64, 16)))


def test_a_ring_flips_its_parity_on_each_lap() -> None:
    stepped, skipped = Ring(3), Ring(3)
    for steps in (1, 2, 7, 6):
        for _ in range(steps):
            stepped.advance()
        skipped.skip(steps)
        assert (stepped.slot, stepped.parity) == (skipped.slot, skipped.parity)
    assert (stepped.slot, stepped.parity) == (16 % 3, 16 // 3 % 2)


def test_crews() -> None:
    assert MultiStage().crew(core()).units == 64
    crew = Specialized(teams=2).crew(core())
    assert (crew.units, crew.readers, crew.writers, crew.in_step) == (256, 128, 128, True)


@pytest.mark.parametrize(
    ("build", "says"),
    [
        (lambda: MultiStage(stages=0), "1 to 32 stages"),
        (lambda: Specialized(stages=1), "2 to 32 stages"),
        (lambda: Specialized(teams=3), "1 or 2 teams"),
        (lambda: MultiStage(cubes_per_sm=0), "cubes per SM"),
        (lambda: Reader(transfer=Transfer.TMA), "use TmaReader"),
        (lambda: small(global_=TMA), "not a GlobalMatmul"),
    ],
)
def test_bad_fields_are_refused(build: Callable[[], object], says: str) -> None:
    with pytest.raises(InvalidConfigError, match=says):
        build()


def test_what_a_device_lacks_is_unavailable() -> None:
    with pytest.raises(UnavailableError, match="MBARRIER"):
        Specialized().check_available(gpu_properties("sm_75"))
    deep = small(global_=MultiStage(stages=32))
    deep.check(problem(), HOPPER)
    with pytest.raises(UnavailableError, match="fewer or smaller stages"):
        deep.check(problem(), gpu_properties("sm_86"))


LOOPS = [
    MultiStage(TMA, ASYNC, stages=1),
    MultiStage(REGISTERS, TMA, TmaWriter(), stages=3),
    MultiStage(ASYNC, REGISTERS, stages=4),
    Specialized(ASYNC, TMA, stages=2),
    Specialized(REGISTERS, TMA, TmaWriter(), stages=3, teams=2),
]


@on("emulator:sm_90a")
@pytest.mark.parametrize("loop", LOOPS, ids=str)
def test_any_readers_with_mma(client: ComputeClient, loop: GlobalMatmul) -> None:
    check(small(batch=Persistent(cluster=2), global_=loop), SHAPE)


@on("emulator:sm_90a")
@pytest.mark.parametrize("loop", LOOPS, ids=str)
def test_any_readers_with_wgmma(client: ComputeClient, loop: GlobalMatmul) -> None:
    check(with_wgmma(loop, cluster=2), SHAPE)


@on("emulator:sm_90a", "emulator:sm_121")
def test_cubes_that_share_no_stage_do_not_wait_for_each_other(client: ComputeClient) -> None:
    x, w = random((40, 512), F16), random((1, 64, 512), F16)
    loop = Specialized(TMA, ASYNC, stages=2)
    algorithm = small(batch=WorkList(cluster=2), global_=loop)
    result = grouped_linear(x, w, np.array([0, 20]), strategy=algorithm)
    assert_product(result[:20], x[:20], w[0].T)


@on("emulator:sm_80")
def test_specialized_needs_no_hopper(client: ComputeClient) -> None:
    check(small(batch=Persistent(), global_=Specialized(ASYNC, REGISTERS, teams=2)), SHAPE)
