"""torch's tensors, on the CPU and on CUDA. torch is loaded already by whoever passes one."""

from collections.abc import Callable, Hashable
from functools import partial
from types import ModuleType
from typing import Any

from cubepy.errors import DTypeError
from cubepy.frontend.element_types import DType
from cubepy.runtime.arrays import ArrayLayout
from cubepy.runtime.client import HOST, ComputeClient
from cubepy.runtime.numpy_arrays import default_stream
from cubepy.runtime.strides import Sizes, row_major

#: The classes that torch traces with, in `torch.export` and for a backward graph.
TRACED_CLASSES = ("FakeTensor", "FunctionalTensor")


class TracedTensorError(DTypeError):
    """A tensor that stands for one in a graph."""


class TorchLibrary:
    finish = None
    frees_in_order = True

    def __init__(self, torch: ModuleType) -> None:
        self._torch = torch
        self._grad_enabled, self._forward_ad = torch.is_grad_enabled, torch.autograd.forward_ad

    def describe(self, tensor: Any, /) -> tuple[Hashable, int]:
        try:
            address = tensor.data_ptr()
            return (
                tensor.dtype,
                tensor.shape,
                tensor.stride(),
                tensor.device,
                tensor.is_neg(),
                not address,
                # A tensor does not show its tangent, so all count while forward mode is on.
                (tensor.requires_grad and self._grad_enabled())
                or self._forward_ad._current_level >= 0,
            ), address
        except RuntimeError as error:
            raise DTypeError(
                f"a tensor of layout {tensor.layout} with no strided memory of its own cannot be "
                f"read; pass a plain dense tensor ({error})"
            ) from None

    def layout(self, signature: tuple[Any, Sizes, Sizes, Any, bool, bool, bool], /) -> ArrayLayout:
        dtype, shape, strides, device, negated, is_null, tracked = signature
        if device.type not in (HOST, "cuda"):
            raise DTypeError(f"a tensor on {device} cannot be read; move it to cpu or cuda")
        if is_null and 0 not in shape:
            raise DTypeError(
                f"a tensor of shape {tuple(shape)} has no memory of its own, like a DTensor or one "
                "whose storage was freed; pass a plain dense tensor"
            )
        if self._torch.jit.is_tracing():
            raise DTypeError("torch.jit.trace cannot record a kernel; use torch.export")
        if negated:
            raise DTypeError("a lazily negated tensor cannot be read; call its resolve_neg()")
        memory = HOST if device.type == HOST else str(device)
        bump = self._torch.autograd.graph.increment_version
        return ArrayLayout(memory, DType.of(dtype), tuple(shape), strides, True, tracked, bump)

    def allocator(
        self, shape: Sizes, dtype: DType, client: ComputeClient
    ) -> Callable[[], tuple[Any, int]]:
        # torch's allocator reuses memory in stream order, and keeps what a CUDA graph captured.
        # A method of an empty tensor is the quickest way in: it has no options to parse.
        element = getattr(self._torch, dtype.numpy_name)
        empty = self._torch.empty(0, dtype=element, device=client.memory).new_empty_strided
        strides = row_major(shape)

        def allocate() -> tuple[Any, int]:
            tensor = empty(shape, strides)
            return tensor, tensor.data_ptr()

        return allocate

    def stream(self, memory: str) -> Callable[[], int]:
        if memory == HOST:
            return default_stream
        # What torch's own generated code calls; `current_stream()` builds a Python object.
        return partial(self._torch._C._cuda_getCurrentRawStream, self._torch.device(memory).index)


class TracedTensors(TorchLibrary):
    """Tensors with symbolic sizes and no memory, which only a custom op can take."""

    def describe(self, tensor: Any, /) -> tuple[Hashable, int]:
        raise TracedTensorError(
            f"a {type(tensor).__name__} has no memory; pass a real tensor, or trace a routine "
            "that has declared its shapes"
        )
