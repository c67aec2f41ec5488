"""Readers, and how they share a stage among units."""

import pytest
from attrs import evolve

from cubepy import (
    ComputeClient,
    InvalidConfigError,
    TensorHandle,
    UnavailableError,
    f16,
    f32,
    gpu_properties,
    i32,
)
from cubepy_matmul.components import (
    Cooperative,
    Cyclic,
    Distribution,
    MultiStage,
    Operand,
    Ordered,
    Reader,
    Repacked,
    StageReader,
    Strided,
    Tilewise,
    TmaReader,
    Transfer,
    VectorGrid,
)
from cubepy_matmul.components.global_.read.tma import TmaSource
from cubepy_matmul.components.global_.read.vectors import VectorSource
from cubepy_std import StridedTilingLayout
from tests.devices import on
from tests.matmul.components.parts import check, route, small

MATRIX = TensorHandle.like((64, 64), f16)
DISTRIBUTIONS = [Cyclic(), Strided(), Tilewise(), Ordered(), Cooperative()]


@pytest.mark.parametrize("distribution", DISTRIBUTIONS, ids=str)
@pytest.mark.parametrize("units", [1, 24, 32, 96, 256])
@pytest.mark.parametrize(
    "sides", [(64, 8, 16, 2, True), (32, 6, 8, 3, False), (1, 40, 1, 40, True)]
)
def test_each_vector_is_taken_once(
    distribution: Distribution, units: int, sides: tuple[int, int, int, int, bool]
) -> None:
    grid = VectorGrid(*sides, units)
    turns = range(distribution.turns(grid))
    places = [distribution.place(unit, turn, grid) for unit in range(units) for turn in turns]
    taken = [(line, at) for line, at in places if line < grid.lines and at < grid.across]
    assert sorted(taken) == [(line, at) for line in range(grid.lines) for at in range(grid.across)]


def test_cyclic_neighbours_read_neighbours() -> None:
    grid = VectorGrid(64, 8, 16, 2, True, 32)
    assert [Cyclic().place(unit, 1, grid) for unit in (0, 1, 8)] == [(4, 0), (4, 1), (5, 0)]


def test_ordered_planes_read_their_own_rows() -> None:
    grid = VectorGrid(32, 8, 16, 2, False, 128)
    assert {Ordered().place(32 + lane, turn, grid)[1] for lane in range(32) for turn in (0, 1)} == {
        2,
        3,
    }


@pytest.mark.parametrize(
    ("values", "target", "width", "transfer"),
    [
        (MATRIX, "sm_80", 8, Transfer.ASYNC),
        (MATRIX, "sm_75", 8, Transfer.REGISTERS),
        (MATRIX[:, 2:], "sm_80", 2, Transfer.ASYNC),
        (MATRIX[:, 1:], "sm_80", 1, Transfer.REGISTERS),
        (MATRIX[:, ::-1], "sm_80", 1, Transfer.REGISTERS),
        (MATRIX.T, "sm_80", 8, Transfer.REGISTERS),
        (TensorHandle.like((64, 64), f32), "sm_80", 4, Transfer.REGISTERS),
    ],
)
def test_a_reader_takes_the_best_way_that_the_operand_allows(
    values: TensorHandle, target: str, width: int, transfer: Transfer
) -> None:
    source = Reader().bind(Operand(values), route(target))
    assert isinstance(source, VectorSource)
    assert (source.width, source.transfer) == (width, transfer)


@pytest.mark.parametrize(
    ("reader", "operand", "says"),
    [
        (Reader(transfer=Transfer.ASYNC), Operand(MATRIX[:, 1:]), "aligned pieces"),
        (Reader(transfer=Transfer.ASYNC), Operand(MATRIX.T), "the tile needs it"),
        (TmaReader(), Operand(MATRIX[:, 4:]), "16"),
        (TmaReader(), Operand(TensorHandle.like((64, 64), f32)), "f32 and the stage holds f16"),
        (TmaReader(), Operand(MATRIX, row_ids=TensorHandle.like((9,), i32)), "gathered"),
    ],
)
def test_a_reader_says_why_it_cannot(reader: StageReader, operand: Operand, says: str) -> None:
    with pytest.raises(InvalidConfigError, match=f"{says}.*use Reader"):
        reader.bind(operand, route())


def test_tma_needs_its_own_layout_and_device() -> None:
    strided = evolve(route(), staging=evolve(route().staging, layout=StridedTilingLayout()))
    with pytest.raises(InvalidConfigError, match="TmaTilingLayout"):
        TmaReader().bind(Operand(MATRIX), strided)
    with pytest.raises(UnavailableError, match="TMA"):
        Repacked(TmaReader()).check_available(gpu_properties("sm_89"))


@pytest.mark.parametrize(
    ("target", "cubes", "sharers"), [("sm_90a", 2, 2), ("sm_90a", 3, 1), ("sm_121", 2, 1)]
)
def test_tma_multicasts_only_even_parts(target: str, cubes: int, sharers: int) -> None:
    source = TmaReader().bind(Operand(MATRIX), route(target, cubes))
    assert isinstance(source, TmaSource) and source.cubes == sharers


def test_repacking_pads_each_line() -> None:
    way = route()
    source = Repacked(TmaReader()).bind(Operand(MATRIX[:5, 1:].T), way)
    assert source.transfer is Transfer.TMA
    assert (len(way.schedule.launches), way.schedule.workspace_bytes) == (1, 64 * 128)


@on("emulator:sm_90a")
@pytest.mark.parametrize(
    ("lhs", "rhs", "shape"),
    [
        (Reader(Tilewise(), Transfer.ASYNC), Reader(Ordered(), Transfer.REGISTERS), (72, 136, 104)),
        (Reader(Strided()), Reader(Cooperative()), (70, 131, 50)),
        (Repacked(TmaReader()), Repacked(Reader()), (2, 71, 67, 45)),
    ],
)
def test_readers_on_column_major_operands(
    client: ComputeClient, lhs: StageReader, rhs: StageReader, shape: tuple[int, ...]
) -> None:
    check(small(global_=MultiStage(lhs, rhs)), shape, transposed=(True, False))
