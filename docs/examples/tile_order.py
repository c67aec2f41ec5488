"""Swaps a tile order of one's own into the algorithm that `matmul` would choose."""

import attrs
import numpy as np

from cubepy import cube
from cubepy_matmul import matmul, plan
from cubepy_matmul.components import Persistent


@attrs.frozen
class Diagonal:
    """Walks the diagonals, so that cubes that run together share no row and no column."""

    @cube
    def place(self, index: int, rows: int, cols: int) -> tuple[int, int]:
        diagonal, row = divmod(index, rows)
        return row, (row + diagonal) % cols


def main() -> None:
    # Outside a kernel an order is plain Python, so it can be checked at once.
    visited = [Diagonal().place(index, 3, 4) for index in range(12)]
    assert sorted(visited) == list(np.ndindex(3, 4))

    rng = np.random.default_rng(0)
    a, b = rng.standard_normal((300, 40), np.float32), rng.standard_normal((40, 520), np.float32)
    mine = attrs.evolve(plan(a, b).algorithm, batch=Persistent(order=Diagonal()))
    c = matmul(a, b, np.full((300, 520), np.nan, np.float32), strategy=mine)

    exact = a.astype(np.float64) @ b.astype(np.float64)
    assert np.linalg.norm(c - exact) < 2e-6 * np.linalg.norm(exact)
    print(mine, "matches float64", sep="\n")


if __name__ == "__main__":
    main()
