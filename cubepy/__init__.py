"""A GPU kernel language for Python, with runtimes for CUDA, the CPU and a GPU emulator."""

from cubepy.frontend import cmma
from cubepy.frontend.async_copy import copy_async, copy_async_commit, copy_async_wait
from cubepy.frontend.atomics import (
    atomic_add,
    atomic_and,
    atomic_compare_and_swap,
    atomic_load,
    atomic_max,
    atomic_min,
    atomic_or,
    atomic_store,
    atomic_sub,
    atomic_swap,
    atomic_xor,
)
from cubepy.frontend.barrier import Barrier, Barriers, fence_async_proxy, fence_barrier_init
from cubepy.frontend.inline_ptx import inline_ptx
from cubepy.frontend.matrix_layout import MatrixIdent, MatrixLayout
from cubepy.frontend.matrix_moves import load_matrix, store_matrix
from cubepy.frontend.memory import Array, ConstantArray, SharedMemory
from cubepy.frontend.mma import MmaDefinition
from cubepy.frontend.plane import (
    plane_all,
    plane_any,
    plane_ballot,
    plane_broadcast,
    plane_elect,
    plane_exclusive_prod,
    plane_exclusive_sum,
    plane_inclusive_prod,
    plane_inclusive_sum,
    plane_max,
    plane_min,
    plane_prod,
    plane_shuffle,
    plane_shuffle_down,
    plane_shuffle_up,
    plane_shuffle_xor,
    plane_sum,
)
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
from cubepy.frontend.wgmma import (
    WgmmaDefinition,
    wgmma_commit,
    wgmma_descriptor,
    wgmma_fence,
    wgmma_wait,
)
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
    "MmaDefinition",
    "Pointer",
    "SharedMemory",
    "Tensor",
    "TensorMap",
    "WgmmaDefinition",
    "arrive_named",
    "atomic_add",
    "atomic_and",
    "atomic_compare_and_swap",
    "atomic_load",
    "atomic_max",
    "atomic_min",
    "atomic_or",
    "atomic_store",
    "atomic_sub",
    "atomic_swap",
    "atomic_xor",
    "cmma",
    "copy_async",
    "copy_async_commit",
    "copy_async_wait",
    "fence_async_proxy",
    "fence_barrier_init",
    "gpu_properties",
    "grow_registers",
    "inline_ptx",
    "launch_next_kernel",
    "load_matrix",
    "memory_fence",
    "pin_registers",
    "plane_all",
    "plane_any",
    "plane_ballot",
    "plane_broadcast",
    "plane_elect",
    "plane_exclusive_prod",
    "plane_exclusive_sum",
    "plane_inclusive_prod",
    "plane_inclusive_sum",
    "plane_max",
    "plane_min",
    "plane_prod",
    "plane_shuffle",
    "plane_shuffle_down",
    "plane_shuffle_up",
    "plane_shuffle_xor",
    "plane_sum",
    "shared_address",
    "shrink_registers",
    "store_matrix",
    "sync_cluster",
    "sync_cube",
    "sync_named",
    "sync_plane",
    "tma_store_commit",
    "tma_store_wait",
    "wait_for_previous_kernel",
    "wgmma_commit",
    "wgmma_descriptor",
    "wgmma_fence",
    "wgmma_wait",
]
