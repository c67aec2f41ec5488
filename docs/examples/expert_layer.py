"""Reads one FP8 expert layer from a safetensors checkpoint, and runs it on random tokens.

    python docs/examples/expert_layer.py --checkpoint FILE_OR_FOLDER --layer 3

With no checkpoint it writes a small random one and reads that. It needs `safetensors`.
"""

import argparse
import re
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import safetensors
import safetensors.numpy
from numpy.typing import NDArray

from cubepy_matmul import fused_experts
from cubepy_std import quantize

Array = NDArray[Any]
Weights = tuple[Array, Array]

BLOCK = 128
TOKENS, TOP_K = 6, 2
DTYPES = {
    "F8_E4M3": ml_dtypes.float8_e4m3fn,
    "F32": np.float32,
    "BF16": ml_dtypes.bfloat16,
    "F16": np.float16,
}

# The NumPy loader of safetensors has no FP8, so this takes each tensor's bytes.
deserialize: Callable[[bytes], list[tuple[str, dict[str, Any]]]] = safetensors.deserialize


def read_tensors(checkpoint: Path, layer: int) -> dict[str, Array]:
    """A layer's expert tensors, under names such as `0.gate_proj.weight`."""
    prefix = re.compile(rf"(.*\.)?layers\.{layer}\.mlp\.experts\.")
    tensors = {}
    for shard in sorted(checkpoint.glob("*.safetensors")) if checkpoint.is_dir() else [checkpoint]:
        with safetensors.safe_open(shard, framework="numpy") as header:
            names = header.keys()
        if not any(map(prefix.match, names)):
            continue
        for name, stored in deserialize(shard.read_bytes()):
            if found := prefix.match(name):
                flat = np.frombuffer(stored["data"], DTYPES[stored["dtype"]])
                tensors[name[found.end() :]] = flat.reshape(stored["shape"])
    return tensors


def read_layer(checkpoint: Path, layer: int) -> tuple[Weights, Weights]:
    """`w13` and `w2`, with the experts stacked and gate above up."""
    tensors = read_tensors(checkpoint, layer)
    if not tensors:
        raise ValueError(f"it has no tensors named layers.{layer}.mlp.experts.*")
    experts = range(1 + max(int(name.partition(".")[0]) for name in tensors))

    def stack(suffix: str, *projections: str) -> Array:
        names = [[f"{expert}.{name}_proj.{suffix}" for name in projections] for expert in experts]
        if missing := [name for parts in names for name in parts if name not in tensors]:
            raise ValueError(f"layer {layer} lacks {missing[0]}; pass the folder of FP8 shards")
        return np.stack([np.concatenate([tensors[name] for name in parts]) for parts in names])

    # Despite its name, weight_scale_inv is what the values are multiplied by.
    w13 = stack("weight", "gate", "up"), stack("weight_scale_inv", "gate", "up")
    return w13, (stack("weight", "down"), stack("weight_scale_inv", "down"))


def write_random_layer(path: Path, layer: int, scale_dtype: str) -> None:
    """Four experts that are 128 wide, for a hidden size of 256."""
    rng, tensors = np.random.default_rng(0), {}
    for expert in range(4):
        for name, shape in {"gate": (128, 256), "up": (128, 256), "down": (256, 128)}.items():
            values, scales = quantize(rng.standard_normal(shape, np.float32) / 16, (BLOCK, BLOCK))
            stem = f"model.layers.{layer}.mlp.experts.{expert}.{name}_proj"
            tensors[f"{stem}.weight"] = values
            tensors[f"{stem}.weight_scale_inv"] = scales.astype(DTYPES[scale_dtype])
    safetensors.numpy.save_file(tensors, path)


def in_float64(hidden: Array, w13: Weights, w2: Weights, shares: Array, ids: Array) -> Array:
    """The layer as a loop over experts, which quantizes no activation."""

    def matrix(weights: Weights, expert: int) -> Array:
        values, scales = (part[expert].astype(np.float64) for part in weights)
        rows, cols = np.ogrid[: values.shape[0], : values.shape[1]]
        return np.asarray(values * scales[rows // BLOCK, cols // BLOCK])

    total = np.zeros(hidden.shape)
    for (token, slot), expert in np.ndenumerate(ids):
        gate, up = np.split(matrix(w13, expert) @ hidden[token].astype(np.float64), 2)
        total[token] += shares[token, slot] * matrix(w2, expert) @ (gate / (1 + np.exp(-gate)) * up)
    return total


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Runs one FP8 expert layer of a checkpoint.")
    parser.add_argument("--checkpoint", type=Path, help="a .safetensors file, or a folder of them")
    parser.add_argument("--layer", type=int, default=0)
    parser.add_argument(
        "--scales", choices=["F32", "BF16", "F16"], default="F32", help="of the random checkpoint"
    )
    options = parser.parse_args(argv)

    with tempfile.TemporaryDirectory() as folder:
        checkpoint = options.checkpoint or Path(folder, "model.safetensors")
        if not options.checkpoint:
            write_random_layer(checkpoint, options.layer, options.scales)
        try:
            w13, w2 = read_layer(checkpoint, options.layer)
        except (OSError, ValueError, safetensors.SafetensorError) as fault:
            parser.error(f"cannot read {checkpoint}: {fault}")

    rng, (experts, size, width) = np.random.default_rng(1), w2[0].shape
    hidden = rng.standard_normal((TOKENS, size)).astype(ml_dtypes.bfloat16)
    ids = rng.random((TOKENS, experts)).argsort()[:, :TOP_K]
    shares = rng.dirichlet(np.ones(ids.shape[1]), TOKENS).astype(np.float32)
    out = fused_experts(hidden, w13, w2, shares, ids)

    exact = in_float64(hidden, w13, w2, shares, ids)
    error = np.linalg.norm(out.astype(np.float64) - exact) / np.linalg.norm(exact)
    assert error < 8e-2
    print(
        f"layer {options.layer}: {experts} experts of {size} x {width} with {w2[1].dtype} scales; "
        f"{TOKENS} tokens differ from float64 by {error:.1e}"
    )


if __name__ == "__main__":
    main()
