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

# Asking these for their NumPy types would import ml_dtypes, which is slow.
_BEYOND_NUMPY = {"bf16": "bfloat16", "e4m3": "float8_e4m3fn", "e5m2": "float8_e5m2"}


class TorchLibrary:
    finish = None
    frees_in_order = True

    def __init__(self, torch: ModuleType) -> None:
        self._torch = torch

    def describe(self, tensor: Any, /) -> tuple[Hashable, int]:
        try:
            address, shape, strides = tensor.data_ptr(), tensor.shape, tensor.stride()
            signature = tensor.dtype, shape, strides, tensor.device, tensor.is_neg(), not address
            return signature, address
        except RuntimeError as error:
            raise DTypeError(
                f"a tensor of layout {tensor.layout} with no strided memory of its own cannot be "
                f"read; pass a plain dense tensor ({error})"
            ) from None

    def layout(self, signature: tuple[Any, Sizes, Sizes, Any, bool, bool], /) -> ArrayLayout:
        dtype, shape, strides, device, negated, is_null = signature
        if device.type not in (HOST, "cuda"):
            raise DTypeError(f"a tensor on {device} cannot be read; move it to cpu or cuda")
        if is_null and 0 not in shape:
            raise DTypeError(
                f"a tensor of shape {tuple(shape)} has no memory of its own, like a DTensor or one "
                "whose storage was freed; pass a plain dense tensor"
            )
        if negated:
            raise DTypeError("a lazily negated tensor cannot be read; call its resolve_neg()")
        # torch names its types as NumPy and ml_dtypes do.
        element = DType.of(str(dtype).removeprefix("torch."))
        memory = HOST if device.type == HOST else str(device)
        return ArrayLayout(memory, element, tuple(shape), strides)

    def allocator(
        self, shape: Sizes, dtype: DType, client: ComputeClient
    ) -> Callable[[], tuple[Any, int]]:
        # torch's allocator reuses memory in stream order, and keeps what a CUDA graph captured.
        # A method of an empty tensor is the quickest way in: it has no options to parse.
        element = getattr(self._torch, _BEYOND_NUMPY.get(dtype.name) or dtype.numpy.name)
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
