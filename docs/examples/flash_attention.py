"""Causal flash attention, from the stage layouts and the tile part of the matmul.

A cube takes a block of queries, and each of its planes one row of tiles. Keys and values pass
through shared memory a block at a time, while a running softmax keeps the scores out of global
memory. The tile does both products, and its accumulator says which sums a lane holds.
"""

import math
from typing import Any

import numpy as np

import cubepy
from cubepy import (
    CUBE_DIM,
    CUBE_POS_X,
    CUBE_POS_Y,
    PLANE_DIM,
    PLANE_POS,
    UNIT_POS,
    UNIT_POS_PLANE,
    Array,
    Comptime,
    MatrixLayout,
    Tensor,
    Vector,
    ceil_div,
    cube,
    exp,
    f16,
    f32,
    kernel,
    plane_shuffle_xor,
    select,
    sync_cube,
    unroll,
)
from cubepy_matmul.components import Mma, Side, TileSize
from cubepy_std import (
    StageMemoryConfig,
    StridedStageMemory,
    StridedTilingLayout,
    SwizzleMode,
    View,
)

SIDE, PLANES = 16, 4
BLOCK = SIDE * PLANES
TILE = Mma(TileSize(SIDE, SIDE, SIDE))
SUMS = TILE.accumulator

# A masked score. With -inf, the first rescaling would be NaN.
LOWEST = float(np.finfo(np.float32).min)


@cube
def allocate(rows: int, depth: int, layout: MatrixLayout) -> StridedStageMemory:
    """A swizzled stage of `[rows, depth]`, where a product sums over `depth`."""
    config = StageMemoryConfig(
        dtype=f16,
        elements_per_tile_along_row=SIDE,
        elements_per_tile_along_col=SIDE,
        tiles_per_partition_along_row=rows // SIDE,
        tiles_per_partition_along_col=depth // SIDE,
        vector_size=8,
        matrix_layout=layout,
        swizzle=SwizzleMode.B128,
    )
    return StridedStageMemory.allocate(config, StridedTilingLayout())


@cube
def fill(stage: StridedStageMemory, source: Tensor[f16], first: int) -> None:
    """Copies a block of positions, with zeros past the end of the sequence."""
    config, width = stage.config, stage.config.vector_size
    for index in range(UNIT_POS * width, config.elements, CUBE_DIM * width):
        position, feature = divmod(index, config.extents[1])
        values = View(source).read_vector((first + position, feature), width)
        stage.at(*config.matrix_layout.in_memory_order(position, feature)).store(values)


@cube
def multiply(lhs: StridedStageMemory, rhs: StridedStageMemory, sums: Array[Any]) -> None:
    """Adds this plane's rows of `lhs @ rhs.T` to a row of tiles."""
    for k in unroll(lhs.config.tiles_along_col):
        left = TILE.load(lhs.tile(PLANE_POS, k), Side.LHS, UNIT_POS_PLANE)
        for n in unroll(rhs.config.tiles_along_row):
            right = TILE.load(rhs.tile(n, k), Side.RHS, UNIT_POS_PLANE)
            tile_sums = sums.slice(n * SUMS.length, SUMS.length)
            TILE.execute(left, right, tile_sums, UNIT_POS_PLANE, fresh=False)


def runs_of(down: int, cols: int) -> list[tuple[int, int]]:
    """(Run, columns from a lane's first) for its sums that lie `down` rows below its first."""
    runs = range(cols // SIDE * SUMS.runs)
    return [(run, SUMS.offset(run)[1]) for run in runs if SUMS.offset(run)[0] == down]


@cube
def over_row(value: f32, combine: Any) -> f32:
    """Combines the values of the four lanes that share a row."""
    for distance in (1, 2):
        value = combine(value, plane_shuffle_xor(value, distance))
    return value


@kernel
def attention(
    q: Tensor[f16], k: Tensor[f16], v: Tensor[f16], out: Tensor[f16], features: Comptime[int]
) -> None:
    head, first = CUBE_POS_Y, CUBE_POS_X * BLOCK
    queries = allocate(BLOCK, features, MatrixLayout.ROW_MAJOR)
    keys = allocate(BLOCK, features, MatrixLayout.ROW_MAJOR)
    values = allocate(features, BLOCK, MatrixLayout.COL_MAJOR)
    weights = allocate(BLOCK, BLOCK, MatrixLayout.ROW_MAJOR)
    scores, result = SUMS.allocate(f32, BLOCK // SIDE), SUMS.allocate(f32, features // SIDE)

    # A lane holds sums of two rows, 8 apart, and keeps a maximum and a total for each.
    top, left = SUMS.origin(UNIT_POS_PLANE)
    top += PLANE_POS * SIDE
    largest, total = Array(f32, 2), Array(f32, 2)
    largest.fill(LOWEST)
    total.fill(0)
    result.fill(0)
    fill(queries, q.select(head), first)

    for start in range(0, first + BLOCK, BLOCK):
        fill(keys, k.select(head), start)
        fill(values, v.select(head), start)
        sync_cube()
        scores.fill(0)
        multiply(queries, keys, scores)

        for half, down in enumerate((0, 8)):
            row, previous = top + down, largest[half]
            visible = {}
            for run, across in unroll(runs_of(down, BLOCK)):
                key = Vector.of(*[start + left + across + i for i in range(SUMS.width)])
                scaled = SUMS.read(scores, run) * (1 / math.sqrt(features))
                visible[across] = select(key <= first + row, scaled, LOWEST)
            largest[half] = over_row(max(previous, *[max(run) for run in visible.values()]), max)

            fade = exp(previous - largest[half])
            total[half] *= fade
            for run, _ in unroll(runs_of(down, features)):
                SUMS.write(result, run, SUMS.read(result, run) * fade)
            for across, score in visible.items():
                weight = exp(score - largest[half])
                total[half] += sum(weight)
                weights.at(row, left + across).store(weight)

        sync_cube()
        multiply(weights, values, result)
        sync_cube()

    for half, down in enumerate((0, 8)):
        row_total = over_row(total[half], lambda a, b: a + b)
        for run, across in unroll(runs_of(down, features)):
            position = (first + top + down, left + across)
            View(out.select(head)).write_vector(position, SUMS.read(result, run) / row_total)


def main() -> None:
    heads, length, features = 2, 150, 64
    q, k, v = np.random.default_rng(0).standard_normal((3, heads, length, features))
    q, k, v = q.astype(np.float16), k.astype(np.float16), v.astype(np.float16)
    out = np.full_like(q, np.nan)

    current = cubepy.client()
    has_tensor_cores = current.properties.has(cubepy.Feature.MMA)
    with cubepy.use(current.name if has_tensor_cores else "emulator:sm_90a"):
        attention[(ceil_div(length, BLOCK), heads), PLANES * PLANE_DIM](q, k, v, out, features)

    scores = q.astype(np.float64) @ k.astype(np.float64).swapaxes(1, 2) / math.sqrt(features)
    powers = np.tril(np.exp(scores))
    exact = powers / powers.sum(axis=-1, keepdims=True) @ v.astype(np.float64)
    assert np.linalg.norm(out - exact) < 1e-3 * np.linalg.norm(exact)
    print(f"attention over {heads} heads of {length} positions matches float64")


if __name__ == "__main__":
    main()
