"""An epilogue of one's own: soft-capped, masked logits in the product's kernel."""

import numpy as np

from cubepy import cube, select, tanh
from cubepy_matmul import Epilogue, bias, linear

CAP = 30.0


@cube
def cap_and_mask(logit: float, cap: float, allowed: bool) -> float:
    return select(allowed, cap * tanh(logit / cap), -cap)


def main() -> None:
    rng = np.random.default_rng(0)
    x, w = rng.standard_normal((70, 96)), rng.standard_normal((200, 96))
    x, w = x.astype(np.float16), w.astype(np.float16)
    offsets, allowed = rng.standard_normal(200, np.float32), rng.random((70, 200)) < 0.9

    # After the sum, the function gets each number as it is, and each array's matching element.
    epilogue = bias(offsets) | Epilogue.of(cap_and_mask, CAP, allowed)
    logits = linear(x, w, out_dtype=np.float32, epilogue=epilogue)

    sums = x.astype(np.float64) @ w.astype(np.float64).T + offsets
    exact = np.where(allowed, CAP * np.tanh(sums / CAP), -CAP)
    assert np.linalg.norm(logits - exact) < 2e-6 * np.linalg.norm(exact)
    print(f"{logits.shape} capped and masked logits match float64")


if __name__ == "__main__":
    main()
