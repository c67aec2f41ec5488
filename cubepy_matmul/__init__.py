"""Matrix products composed from batch, global, stage and tile parts, up to FP8 expert layers."""

from cubepy_matmul.algorithms.selection import STRATEGIES
from cubepy_matmul.components import Algorithm
from cubepy_matmul.components.epilogue import Epilogue, bias, gelu, relu, residual, scale, silu
from cubepy_matmul.dense import linear, matmul
from cubepy_matmul.moe import fused_experts, grouped_linear, masked_linear
from cubepy_matmul.planning import Plan, plan, tune
from cubepy_matmul.precompile import precompile

__all__ = [
    "STRATEGIES",
    "Algorithm",
    "Epilogue",
    "Plan",
    "bias",
    "fused_experts",
    "gelu",
    "grouped_linear",
    "linear",
    "masked_linear",
    "matmul",
    "plan",
    "precompile",
    "relu",
    "residual",
    "scale",
    "silu",
    "tune",
]
