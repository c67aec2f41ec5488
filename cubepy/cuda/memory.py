"""Memory on a GPU, and host memory for the driver to read."""

import ctypes
import sys
from collections.abc import Callable
from contextlib import suppress

from cubepy.cuda.context import Context
from cubepy.cuda.driver import LEGACY_STREAM
from cubepy.errors import ExecutionError


def aligned_bytes(size: int, alignment: int) -> tuple[memoryview, int]:
    """Zeroed host bytes that never move, and their address."""
    block = ctypes.create_string_buffer(size + alignment)
    start = -ctypes.addressof(block) % alignment
    return memoryview(block).cast("B")[start : start + size], ctypes.addressof(block) + start


class CudaBuffer:
    """Device memory that is reserved and freed in the order of the default stream.

    So it may be dropped as soon as its last kernel is launched on that stream. On a GPU without
    memory pools, freeing waits for the device instead.
    """

    address = 0

    def __init__(self, context: Context, size: int, pooled: bool) -> None:
        self._context, self._pooled = context, pooled
        with context.beside_capture() as api:
            result = api.cuMemAllocAsync(size, LEGACY_STREAM) if pooled else api.cuMemAlloc(size)
        if result[0]:
            context.check(result, f"allocating {size:,} bytes")
        self.address = int(result[1])

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if not self.address or is_finalizing():
            return
        # It fails only once the context is lost, to a fault or a fork, and the memory with it.
        with suppress(ExecutionError), self._context.beside_capture() as api:
            if self._pooled:
                api.cuMemFreeAsync(self.address, LEGACY_STREAM)
            else:
                api.cuStreamSynchronize(LEGACY_STREAM)
                api.cuMemFree(self.address)
