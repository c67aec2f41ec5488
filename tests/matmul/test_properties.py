"""Seeded draws of shapes, strides, types and compositions."""

from contextlib import suppress

import numpy as np
import pytest

import cubepy
from cubepy import InvalidConfigError, UnavailableError
from cubepy_matmul import Algorithm, matmul, plan
from cubepy_matmul import components as parts
from cubepy_std import ContiguousTilingLayout, StridedTilingLayout, TmaTilingLayout
from tests.matmul.reference import (
    BF16,
    E4M3,
    E5M2,
    F16,
    F32,
    F64,
    I8,
    assert_product,
    blank,
    random,
)

DTYPES = [F16, BF16, F32, F64, I8, E4M3, E5M2]
DEVICES = ["cpu", *(f"emulator:sm_{target}" for target in ("90a", "90a", "80", "75", "121"))]
REFUSALS = (InvalidConfigError, UnavailableError)


class Draw:
    def __init__(self, seed):
        self.generator = np.random.default_rng(seed)

    def one(self, *options):
        return options[self.generator.integers(len(options))]

    def side(self):
        return int(
            self.one(1, self.generator.integers(1, 150), 16 * self.generator.integers(1, 12))
        )

    def view(self, array):
        """The same numbers, in memory of another layout."""
        *batch, rows, cols = array.shape
        match self.one("plain", "plain", "transposed", "padded", "shifted", "reversed", "spaced"):
            case "plain":
                return array
            case "transposed":
                view = np.empty((*batch, cols, rows), array.dtype).swapaxes(-1, -2)
            case "padded":
                view = np.empty((*batch, rows + 1, cols + -cols % 16), array.dtype)[..., 1:, :cols]
            case "shifted":
                view = np.empty((*batch, rows, cols + 3), array.dtype)[..., 3:]
            case "reversed":
                view = np.empty_like(array)[..., ::-1, ::-1]
            case "spaced":
                view = np.empty((*batch, rows, 2 * cols), array.dtype)[..., ::2]
        view[...] = array
        return view

    def arrays(self, dtype):
        m, n, k = self.side(), self.side(), self.side()
        left, right = self.one(((), ()), ((), ()), ((2,), ()), ((2,), (2,)), ((2, 1), (3,)))
        a, b = self.view(random((*left, m, k), dtype)), self.view(random((*right, k, n), dtype, 1))
        result = {I8: np.int32, E4M3: BF16, E5M2: BF16}.get(dtype, dtype)
        return a, b, self.view(blank((*np.broadcast_shapes(left, right), m, n), result))

    def reader(self):
        distribution = self.one(
            parts.Cyclic(), parts.Strided(), parts.Tilewise(), parts.Ordered(), parts.Cooperative()
        )
        plain = parts.Reader(distribution, self.one(None, None, parts.Transfer.REGISTERS))
        return self.one(plain, plain, parts.Repacked(plain), parts.Repacked(parts.TmaReader()))

    def algorithm(self, dtype):
        one, size, k = self.one, parts.TileSize, max(32 // np.dtype(dtype).itemsize, 8)
        tile = one(
            parts.Register(size(one(1, 3), 4, one(2, 4)), one(1, 2)),
            parts.PlaneVecMat(one(size(1, 32, 32), size(4, 8, 64))),
            parts.Mma(size(16, one(8, 16, 24), k)),
            parts.Cmma(size(16, 16, k)),
            parts.Wgmma(size(64, one(8, 32, 48, 64), k)),
        )
        by_unit = tile.accumulator.units == 1
        layouts = (
            TmaTilingLayout(),
            TmaTilingLayout(),
            StridedTilingLayout(),
            ContiguousTilingLayout(),
        )
        stage = (parts.UnitPartitioned if by_unit else parts.PlanePartitioned)(
            parts.PartitionSize(one(1, 2), one(1, 2), one(1, 2, 3, 4)),
            parts.StageSize(one(1, 2) * 4**by_unit, one(1, 2) * 8**by_unit),
            one(*tile.swizzles),
            one(False, True),
            one(*layouts),
            one(*layouts),
        )
        ports = (
            self.reader(),
            self.reader(),
            one(parts.UnitWriter(), parts.PlaneWriter(), parts.TmaWriter()),
        )
        loop = one(
            parts.MultiStage(*ports, one(1, 2, 3)), parts.Specialized(*ports, one(2, 3), one(1, 2))
        )
        order, cluster = one(parts.RowMajor(), parts.SwizzleColMajor(2)), one(1, 1, 2)
        batch = one(parts.Partitioned(order, cluster=cluster), parts.Persistent(order, cluster))
        return Algorithm(
            one(batch, parts.SplitK(batch, 2), parts.Swapped(batch)), loop, stage, tile
        )


@pytest.mark.parametrize("seed", range(21))
def test_with_no_strategy_nothing_is_refused(seed):
    draw = Draw(seed)
    a, b, out = draw.arrays(DTYPES[seed % len(DTYPES)])
    with cubepy.use(DEVICES[seed % len(DEVICES)]):
        assert_product(matmul(a, b, out), a, b)


@pytest.mark.parametrize("target", ["cpu", "sm_75", "sm_80", "sm_86", "sm_90a", "sm_100", "sm_121"])
def test_every_draw_has_a_plan(target):
    for seed in range(70):
        a, b, out = Draw(seed).arrays(DTYPES[seed % len(DTYPES)])
        assert plan(a, b, out, target=target).schedule.launches


@pytest.mark.parametrize("seed", range(24))
def test_a_composition_is_right_or_is_refused_by_its_plan(seed):
    draw = Draw([1, seed])
    with cubepy.use("emulator:sm_90a"):
        while True:
            dtype = draw.one(F16, BF16, *DTYPES)
            a, b, out = draw.arrays(dtype)
            with suppress(*REFUSALS):
                algorithm = plan(a, b, out, strategy=draw.algorithm(dtype)).algorithm
                break
        assert_product(matmul(a, b, out, strategy=algorithm), a, b)
