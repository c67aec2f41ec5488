"""Composes Hopper's matmul from its four parts, and then changes one of them."""

import attrs
import ml_dtypes
import numpy as np

import cubepy
from cubepy_matmul import Algorithm, matmul, plan
from cubepy_matmul.components import (
    PartitionSize,
    Persistent,
    PlanePartitioned,
    Specialized,
    SplitK,
    StageSize,
    SwizzleMode,
    SwizzleRowMajor,
    TileSize,
    TmaReader,
    TmaWriter,
    Wgmma,
)

HOPPER = Algorithm(
    # Pairs of cubes stay on their SMs and take tile after tile. A pair shares its loads of B.
    batch=Persistent(order=SwizzleRowMajor(8), cluster=2),
    # Four planes only fill a ring of stages, and the others only multiply.
    global_=Specialized(lhs=TmaReader(), rhs=TmaReader(), writer=TmaWriter(), stages=4),
    # Two partitions, one above the other and four tiles deep, make a stage of 128 x 256 x 64.
    stage=PlanePartitioned(PartitionSize(1, 1, 4), StageSize(2, 1, 1), swizzle=SwizzleMode.B128),
    tile=Wgmma(TileSize(64, 256, 16)),
)


def main() -> None:
    rng = np.random.default_rng(0)
    a = rng.standard_normal((200, 328)).astype(ml_dtypes.bfloat16)
    b = rng.standard_normal((328, 264)).astype(ml_dtypes.bfloat16)
    exact = a.astype(np.float64) @ b.astype(np.float64)

    current = cubepy.client()
    on_hopper = current.properties.has(cubepy.Feature.WGMMA)
    with cubepy.use(current.name if on_hopper else "emulator:sm_90a"):
        for algorithm in (HOPPER, attrs.evolve(HOPPER, batch=SplitK(HOPPER.batch, slices=2))):
            c = matmul(a, b, strategy=algorithm)
            error = np.linalg.norm(c.astype(np.float64) - exact) / np.linalg.norm(exact)
            assert error < 3e-3
            print(plan(a, b, strategy=algorithm), f"differs from float64 by {error:.1e}", sep="\n")


if __name__ == "__main__":
    main()
