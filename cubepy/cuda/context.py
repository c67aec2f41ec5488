"""A GPU's primary context, which torch, CuPy and JAX use too."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from cubepy.cuda.driver import LEGACY_STREAM, Driver
from cubepy.errors import ExecutionError


class Context:
    """The primary context of one GPU, held until the process ends.

    Attributes:
        driver: The driver.
        name: The GPU's name as a client, such as `"cuda:0"`.
        device: Its `CUdevice`.
        primary: The `CUcontext`.
        handle: The same, as a number.
    """

    def __init__(self, driver: Driver, ordinal: int) -> None:
        api = driver.api
        self.driver = driver
        self.name = f"cuda:{ordinal}"
        self.device = self.check(api.cuDeviceGet(ordinal), "finding the GPU")
        self.primary = self.check(api.cuDevicePrimaryCtxRetain(self.device), "opening the GPU")
        self.handle = int(self.primary)
        self._relaxed = api.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED

    def check(self, result: tuple[Any, ...], doing: str) -> Any:
        """The value in what a driver call returned, or an `ExecutionError` about `doing`."""
        return self.driver.check(result, f"{self.name}: {doing}")

    def attribute(self, name: str) -> int:
        """The device's `CU_DEVICE_ATTRIBUTE_<name>`."""
        api = self.driver.api
        attribute = getattr(api.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(self.check(api.cuDeviceGetAttribute(attribute, self.device), f"reading {name}"))

    def is_current(self) -> bool:
        """Whether this thread's driver calls already go to this context."""
        status, current = self.driver.api.cuCtxGetCurrent()
        return not status and int(current) == self.handle

    def entered(self) -> "Entry":
        """Make this context current on this thread, and put the caller's back afterwards."""
        return Entry(self, None)

    def beside_capture(self) -> "Entry":
        """Enter the context for work that is no part of any CUDA graph now being captured.

        Outside the relaxed mode, loading or allocating would spoil a capture, even one that
        another thread is making.
        """
        return Entry(self, self._relaxed)

    @contextmanager
    def waiting_on(self, stream: int, doing: str) -> Iterator[Any]:
        """Enter the context for work that makes the host wait for a stream.

        Raises:
            ExecutionError: The stream is being captured. The capture stays sound.
        """
        with self.beside_capture() as api:
            if self.check(api.cuStreamIsCapturing(stream or LEGACY_STREAM), doing):
                raise ExecutionError(
                    f"{self.name}: {doing} waits for the GPU, which a stream cannot do while a "
                    "CUDA graph is captured from it; do it before or after the capture"
                )
            yield api


class Entry:
    """A stay in a context, and perhaps in a capture mode. It gives `cuda.bindings.driver`."""

    __slots__ = ("_api", "_context", "_mode")

    def __init__(self, context: Context, mode: Any) -> None:
        self._context, self._api, self._mode = context, context.driver.api, mode

    def __enter__(self) -> Any:
        result = self._api.cuCtxPushCurrent(self._context.primary)
        if result[0]:
            self._context.check(result, "entering the context")
        self._exchange_mode()
        return self._api

    def __exit__(self, *_: object) -> None:
        self._exchange_mode()
        self._api.cuCtxPopCurrent()

    def _exchange_mode(self) -> None:
        if self._mode is not None:
            _, self._mode = self._api.cuThreadExchangeStreamCaptureMode(self._mode)
