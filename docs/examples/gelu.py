"""GELU on a vector of any float type: the shape of every elementwise kernel.

Each unit loads as many elements as one access can move. The last unit finishes one at a time.
"""

import math

import numpy as np

from cubepy import ABSOLUTE_POS, Tensor, Vector, ceil_div, cube, erf, f32, kernel

UNITS = 128
ELEMENTS_PER_UNIT = 8


@cube
def gelu_of(x: Vector[f32]) -> Vector[f32]:
    return 0.5 * x * (1.0 + erf(x * math.sqrt(0.5)))


@cube
def apply(x: Tensor, out: Tensor, first: int, count: int) -> None:
    out.at(first).store(gelu_of(x.at(first).load(count).cast(f32)))


@kernel
def gelu(x: Tensor, out: Tensor) -> None:
    first = ABSOLUTE_POS * ELEMENTS_PER_UNIT
    if first + ELEMENTS_PER_UNIT <= len(x):
        apply(x, out, first, ELEMENTS_PER_UNIT)
    else:
        for i in range(first, len(x)):
            apply(x, out, i, 1)


def main() -> None:
    for dtype, tolerance in ((np.float32, 1e-6), (np.float16, 1e-3)):
        x = np.linspace(-6, 6, 10_003, dtype=dtype)
        out = np.full_like(x, np.nan)
        gelu[ceil_div(len(x), UNITS * ELEMENTS_PER_UNIT), UNITS](x, out)

        expected = [0.5 * v * (1 + math.erf(v / math.sqrt(2))) for v in x.tolist()]
        np.testing.assert_allclose(out, expected, rtol=tolerance, atol=tolerance)
        print(f"GELU of {len(x)} {x.dtype} values matches float64")


if __name__ == "__main__":
    main()
