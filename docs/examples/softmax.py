"""Softmax over the rows of a matrix, one plane to a row.

Each lane keeps a running maximum and a sum scaled by it, so a row is read twice, not three times.
"""

import numpy as np

from cubepy import (
    CUBE_DIM,
    CUBE_POS,
    PLANE_DIM,
    PLANE_POS,
    UNIT_POS_PLANE,
    Tensor,
    ceil_div,
    exp,
    f32,
    kernel,
    plane_max,
    plane_sum,
)

ROWS_PER_CUBE = 4

# Starting from -inf would give NaN on a masked score, which is -inf too.
LOWEST = float(np.finfo(np.float32).min)


@kernel
def softmax(x: Tensor[f32], out: Tensor[f32]) -> None:
    row = CUBE_POS * (CUBE_DIM // PLANE_DIM) + PLANE_POS
    if row >= len(x):
        return
    scores = x.select(row)

    largest, total = f32(LOWEST), f32(0)
    for col in range(UNIT_POS_PLANE, len(scores), PLANE_DIM):
        score = scores[col]
        previous, largest = largest, max(largest, score)
        total = total * exp(previous - largest) + exp(score - largest)

    row_largest = plane_max(largest)
    row_total = plane_sum(total * exp(largest - row_largest))
    for col in range(UNIT_POS_PLANE, len(scores), PLANE_DIM):
        out[row, col] = exp(scores[col] - row_largest) / row_total


def main() -> None:
    x = 10 * np.random.default_rng(0).standard_normal((37, 300), np.float32)
    x[:, ::7] = -np.inf
    out = np.full_like(x, np.nan)
    softmax[ceil_div(len(x), ROWS_PER_CUBE), ROWS_PER_CUBE * PLANE_DIM](x, out)

    powers = np.exp(x.astype(np.float64))
    np.testing.assert_allclose(out, powers / powers.sum(axis=1, keepdims=True), atol=1e-6)
    print(f"softmax of {len(x)} rows matches float64")


if __name__ == "__main__":
    main()
