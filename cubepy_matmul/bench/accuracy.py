"""How far a NumPy result is from its reference."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def relative_error(result: Array, reference: Array) -> float:
    """The error's norm over the reference's. It is NaN if the result holds one."""
    error = float(np.linalg.norm(result.astype(np.float64) - reference))
    return error / (float(np.linalg.norm(reference)) or 1.0)


def exact_product(a: Array, b: Array) -> Array:
    """`a @ b` in float64."""
    product: Array = a.astype(np.float64) @ b.astype(np.float64)
    return product
