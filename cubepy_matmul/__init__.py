"""Matrix products composed from batch, global, stage and tile parts, up to FP8 expert layers."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from cubepy_matmul.algorithms.selection import STRATEGIES, Selection
    from cubepy_matmul.components import Algorithm
    from cubepy_matmul.components.epilogue import Epilogue, bias, gelu, relu, residual, scale, silu
    from cubepy_matmul.dense import linear, matmul
    from cubepy_matmul.moe import fused_experts, grouped_linear, masked_linear, parallel_experts
    from cubepy_matmul.planning import Plan, plan, tune
    from cubepy_matmul.precompiling import precompile

__all__ = [
    "STRATEGIES",
    "Algorithm",
    "Epilogue",
    "Plan",
    "Selection",
    "bias",
    "fused_experts",
    "gelu",
    "grouped_linear",
    "linear",
    "masked_linear",
    "matmul",
    "parallel_experts",
    "plan",
    "precompile",
    "relu",
    "residual",
    "scale",
    "silu",
    "tune",
]

#: The modules that the names above come from.
_SOURCES = (
    "algorithms.selection",
    "components",
    "components.epilogue",
    "dense",
    "moe",
    "planning",
    "precompiling",
)

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """Loads the package when a name is first used: defining its classes takes a while."""
        if not name.startswith("_"):
            for source in _SOURCES:
                found = vars(import_module(f"{__name__}.{source}"))
                globals().update({each: found[each] for each in __all__ if each in found})
        if name not in globals():
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
