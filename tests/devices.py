"""Which devices a test runs on."""

from functools import cache

import pytest

import cubepy


@cache
def gpu_target() -> str | None:
    """The target of this machine's first GPU, if it has one."""
    try:
        return cubepy.client("cuda").properties.target
    except cubepy.UnavailableError:
        return None


def with_gpu(*names: str) -> list[str]:
    """The names, and `"cuda"` if this machine's GPU can run all that one of the emulated can."""
    if (target := gpu_target()) is None or "cuda" in names:
        return list(names)
    gpu = cubepy.client("cuda").properties
    emulated = [cubepy.gpu_properties(name.split(":")[1]) for name in names if "emulator" in name]
    stands_in = any(
        each.target == target
        or (
            each.features <= gpu.features
            and each.architecture <= gpu.architecture
            and each.max_shared_bytes <= gpu.max_shared_bytes
        )
        for each in emulated
    )
    return [*names, "cuda"] if stands_in else list(names)


def on(*names: str, gpu: bool = True) -> pytest.MarkDecorator:
    """Run a test with `client` set to each of these devices.

    The real GPU is added if it can stand in for an emulated one. Pass `gpu=False` for a test of
    what only the emulator does, such as reporting a fault. `"cuda"` is skipped where there is none.
    """
    return pytest.mark.parametrize("client", with_gpu(*names) if gpu else names, indirect=True)
