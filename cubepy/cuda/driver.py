"""Starts the CUDA driver, and turns its failures into errors."""

import ctypes
import os
from functools import cache
from typing import Any

from attrs import frozen

from cubepy.errors import ExecutionError, UnavailableError

#: `CU_STREAM_LEGACY`. It is what torch and CuPy mean by stream 0, which cuda-python can be set
#: to take for each thread's own stream instead.
LEGACY_STREAM = 1

_WITHOUT_GPU = 'use the device "cpu", or an emulated GPU such as "emulator:sm_90a"'
_LOST = "The GPU is unusable until this process ends; the emulator names the line of such a fault"
_UNSUITED = "The driver may be older than NVRTC; update it, or install the `cu12` extra"
_ADVICE = {
    "CUDA_ERROR_ASSERT": _LOST,
    "CUDA_ERROR_ILLEGAL_ADDRESS": _LOST,
    "CUDA_ERROR_ILLEGAL_INSTRUCTION": _LOST,
    "CUDA_ERROR_LAUNCH_FAILED": _LOST,
    "CUDA_ERROR_MISALIGNED_ADDRESS": _LOST,
    "CUDA_ERROR_INVALID_IMAGE": _UNSUITED,
    "CUDA_ERROR_NO_BINARY_FOR_GPU": _UNSUITED,
    "CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES": "Use fewer units in a cube, or fewer registers",
    "CUDA_ERROR_OUT_OF_MEMORY": "Free some arrays, or what other libraries cache on the GPU",
}


@frozen(eq=False)
class Driver:
    """The started driver.

    Attributes:
        api: The module `cuda.bindings.driver`.
        library: `libcuda` itself, for the two calls that cuda-python cannot make safely.
        version: The newest CUDA that it runs, as `1000 * major + 10 * minor`.
        process: The process that started it. A forked child cannot use it.
    """

    api: Any
    library: ctypes.CDLL
    version: int
    process: int

    def check(self, result: tuple[Any, ...], doing: str) -> Any:
        """The value in what a call of `api` returned, or an `ExecutionError` about `doing`."""
        status, *values = result
        if status:
            raise self.error(status, doing)
        return values[0] if values else None

    def error(self, status: int, doing: str) -> ExecutionError:
        """The error for a `CUresult` other than success."""
        if os.getpid() != self.process:
            return ExecutionError(f"{doing} failed: {_FORKED}")
        name, meaning = _explain(self.api, status)
        advice = f". {_ADVICE[name]}" if name in _ADVICE else ""
        return ExecutionError(f"{doing} failed with {name} ({meaning}){advice}")


_FORKED = (
    "this process was forked after its parent had started the CUDA driver; start it with "
    "multiprocessing's 'spawn' method, or fork before the first use of a GPU"
)


def start_driver() -> Driver:
    """The driver, started by the first call.

    Raises:
        UnavailableError: There is no driver, no cuda-python that suits it, or no GPU.
    """
    driver = _start()
    if driver.process != os.getpid():
        raise UnavailableError(_FORKED)
    return driver


@cache
def _start() -> Driver:
    try:
        library = ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        raise UnavailableError(
            f"there is no NVIDIA driver ({error}); install one if this machine has a GPU, "
            f"or {_WITHOUT_GPU}"
        ) from error
    try:
        from cuda.bindings import driver as api
    except ImportError as error:
        raise UnavailableError(
            f"using a GPU needs cuda-python ({error}); pip install cuda-python"
        ) from error

    _, version = api.cuDriverGetVersion()
    if version // 1000 < api.CUDA_VERSION // 1000:
        raise UnavailableError(
            f"the NVIDIA driver runs CUDA {version // 1000}.{version % 1000 // 10}, but "
            f"cuda-python is for CUDA {api.CUDA_VERSION // 1000}; update the driver, or install "
            "the `cu12` extra, which needs driver 525 or later"
        )
    (status,) = api.cuInit(0)
    if status == api.CUresult.CUDA_ERROR_NO_DEVICE:
        raise UnavailableError(
            f"the NVIDIA driver finds no GPU; check CUDA_VISIBLE_DEVICES, or {_WITHOUT_GPU}"
        )
    if status == api.CUresult.CUDA_ERROR_NOT_INITIALIZED:  # another library started it, then forked
        raise UnavailableError(f"the NVIDIA driver does not start, most likely because {_FORKED}")
    if status:
        name, meaning = _explain(api, status)
        raise UnavailableError(
            f"the NVIDIA driver does not start, with {name} ({meaning}); "
            f"see what nvidia-smi says, or {_WITHOUT_GPU}"
        )
    return Driver(api, library, version, os.getpid())


def _explain(api: Any, status: int) -> tuple[str, str]:
    result = api.CUresult(status)
    unknown, meaning = api.cuGetErrorString(result)
    return result.name, "no description" if unknown else meaning.decode()
