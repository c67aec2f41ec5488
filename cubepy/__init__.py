"""A GPU kernel language for Python, with runtimes for CUDA, the CPU and a GPU emulator."""

from cubepy.frontend.async_copy import copy_async, copy_async_commit, copy_async_wait
from cubepy.frontend.barrier import Barrier, Barriers, fence_async_proxy, fence_barrier_init
from cubepy.frontend.inline_ptx import inline_ptx
from cubepy.frontend.matrix_layout import MatrixIdent, MatrixLayout
from cubepy.frontend.memory import Array, ConstantArray, SharedMemory
from cubepy.frontend.pointer import Pointer, shared_address
from cubepy.frontend.registers import grow_registers, pin_registers, shrink_registers
from cubepy.frontend.sync import (
    arrive_named,
    launch_next_kernel,
    memory_fence,
    sync_cluster,
    sync_cube,
    sync_named,
    sync_plane,
    wait_for_previous_kernel,
)
from cubepy.frontend.tensor import Tensor
from cubepy.frontend.tensor_map import TensorMap, tma_store_commit, tma_store_wait
from cubepy.ir.device import DeviceProperties, gpu_properties
from cubepy.ir.instructions import Feature

__all__ = [
    "Array",
    "Barrier",
    "Barriers",
    "ConstantArray",
    "DeviceProperties",
    "Feature",
    "MatrixIdent",
    "MatrixLayout",
    "Pointer",
    "SharedMemory",
    "Tensor",
    "TensorMap",
    "arrive_named",
    "copy_async",
    "copy_async_commit",
    "copy_async_wait",
    "fence_async_proxy",
    "fence_barrier_init",
    "gpu_properties",
    "grow_registers",
    "inline_ptx",
    "launch_next_kernel",
    "memory_fence",
    "pin_registers",
    "shared_address",
    "shrink_registers",
    "sync_cluster",
    "sync_cube",
    "sync_named",
    "sync_plane",
    "tma_store_commit",
    "tma_store_wait",
    "wait_for_previous_kernel",
]
