"""What the emulator checks and counts, for the launches inside a `with` block."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from cubepy.cpu.traffic import MemoryProfile

checking_races: ContextVar[bool] = ContextVar("checking_races", default=True)
active_profile: ContextVar[MemoryProfile | None] = ContextVar("active_profile", default=None)


@contextmanager
def profile_memory() -> Iterator[MemoryProfile]:
    """Count the bank conflicts and uncoalesced accesses of emulated kernels, line by line.

    It covers the launches that this thread makes inside the block.

    Example:
        ```python
        with cubepy.use("emulator:sm_90a"), cubepy.profile_memory() as profile:
            transpose[grid, 256](x, out)
        print(profile)
        ```
    """
    profile = MemoryProfile()
    token = active_profile.set(profile)
    try:
        yield profile
    finally:
        active_profile.reset(token)


@contextmanager
def ignore_races() -> Iterator[None]:
    """Turn the emulator's race checker off, for the launches that this thread makes in the block.

    Bounds, alignment, limits and deadlock are still checked.
    """
    token = checking_races.set(False)
    try:
        yield
    finally:
        checking_races.reset(token)
