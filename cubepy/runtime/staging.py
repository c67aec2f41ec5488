"""Launching on copies of host arrays that kernels cannot use where they are."""

import ctypes
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

import numpy as np
from attrs import frozen
from numpy.typing import NDArray

from cubepy.runtime.arrays import ArrayLayout
from cubepy.runtime.client import Buffer, ComputeClient
from cubepy.runtime.handle import Storage, TensorHandle
from cubepy.runtime.numpy_arrays import NUMPY
from cubepy.runtime.strides import may_overlap_itself

#: Launches kernels, given the arrays of a call and the address to use for each.
Launches = Callable[[list[Any], list[int]], None]

#: A gap between slices of more bytes than this costs more to copy than a second transfer does.
_WIDEST_GAP = 1 << 17
_BUFFER_ALIGNMENT = 256


@frozen
class NativeCopies:
    """Stands row-major copies in for host arrays that are byte-swapped or misaligned."""

    launches: Launches
    copied: Mapping[int, ArrayLayout]
    written: Collection[int]

    def __call__(self, arrays: list[Any], addresses: list[int]) -> None:
        originals, copies = {}, {}
        for slot, layout in self.copied.items():
            array = originals[slot] = _as_numpy(arrays[slot], layout, addresses[slot])
            copies[slot] = np.array(array, array.dtype.newbyteorder("="), order="C")
            addresses[slot] = NUMPY.describe(copies[slot])[1]
        self.launches(arrays, addresses)
        for slot, copy in copies.items():
            if slot in self.written:
                originals[slot][...] = copy


def _as_numpy(array: Any, layout: ArrayLayout, address: int) -> NDArray[Any]:
    if isinstance(array, np.ndarray):
        return array
    whole = TensorHandle(layout.shape, layout.strides, layout.dtype, Storage("a host array"))
    start, end = whole.byte_span
    return _elements(whole, (ctypes.c_char * (end - start)).from_address(address + start))


@frozen
class DeviceCopies:
    """Mirrors host arrays on a GPU for the launches, and copies back those that were written.

    A mirror keeps its array's strides and alignment, and arrays that overlap still do. Only an
    array's own elements are written back, never what lies between them.

    Attributes:
        handles: By slot, each array that a kernel uses.
        inputs: The slots below this hold the caller's data; the rest are new.
    """

    launches: Launches
    client: ComputeClient
    handles: Mapping[int, TensorHandle]
    inputs: int
    written: Collection[int]

    def __call__(self, arrays: list[Any], addresses: list[int]) -> None:
        mirrors = list(addresses)
        buffers = self._allocate(addresses, mirrors)
        for slot, handle in self.handles.items():
            if slot < self.inputs:
                for piece in _pieces(handle):
                    start, end = piece.byte_span
                    self.client.write(
                        mirrors[slot] + start, addresses[slot] + start, end - start, 0
                    )
        self.launches(arrays, mirrors)
        self.client.wait(0)
        for slot in self.written:
            for piece in _pieces(self.handles[slot]):
                self._copy_back(piece, addresses[slot], mirrors[slot])
        buffers.clear()

    def _allocate(self, addresses: list[int], mirrors: list[int]) -> list[Buffer]:
        """Give each run of overlapping arrays a buffer, and set their `mirrors` to point in it."""
        spans = sorted(
            (addresses[slot] + handle.byte_span[0], addresses[slot] + handle.byte_span[1], slot)
            for slot, handle in self.handles.items()
        )
        runs: list[tuple[int, int, list[int]]] = []
        for start, end, slot in spans:
            if runs and start < runs[-1][1]:
                first, last, slots = runs.pop()
                runs.append((first, max(last, end), [*slots, slot]))
            else:
                runs.append((start - start % _BUFFER_ALIGNMENT, end, [slot]))
        buffers = []
        for start, end, slots in runs:
            # A TMA store may write up to the next multiple of 16 bytes.
            buffers.append(self.client.allocate(end - start + 16))
            for slot in slots:
                mirrors[slot] += buffers[-1].address - start
        return buffers

    def _copy_back(self, piece: TensorHandle, host: int, mirror: int) -> None:
        start, end = piece.byte_span
        tangled = may_overlap_itself(piece.shape, piece.strides)
        if end - start == piece.size * piece.dtype.itemsize and not tangled:
            self.client.read(host + start, mirror + start, end - start, 0)
            return
        landed = np.empty(end - start, np.uint8)
        self.client.read(landed.ctypes.data, mirror + start, end - start, 0)
        target = (ctypes.c_char * (end - start)).from_address(host + start)
        _elements(piece, target)[...] = _elements(piece, landed)


def _elements(piece: TensorHandle, span: Any) -> NDArray[Any]:
    itemsize = piece.dtype.itemsize
    strides = [stride * itemsize for stride in piece.strides]
    return np.ndarray(piece.shape, f"u{itemsize}", span, piece.offset - piece.byte_span[0], strides)


def _pieces(handle: TensorHandle) -> Iterator[TensorHandle]:
    """Views that together hold all of an array, and no wide gap."""
    if not handle.size:
        return
    axes = [axis for axis in range(handle.ndim) if handle.shape[axis] > 1]
    if axes:
        outer = max(axes, key=lambda axis: abs(handle.strides[axis]))
        slices = handle.swapaxes(0, outer)
        start, end = slices[0].byte_span
        if abs(slices.strides[0]) * handle.dtype.itemsize - (end - start) > _WIDEST_GAP:
            for position in range(slices.shape[0]):
                yield from _pieces(slices[position])
            return
    yield handle
