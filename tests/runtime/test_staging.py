"""NumPy arrays on a device with its own memory, which the CPU runtime plays here."""

import mmap
from collections.abc import Iterator
from typing import Any

import numpy as np
import pytest

import cubepy
from cubepy import Tensor, devices
from tests.runtime.kernels import counting, nans, scale, scaled


class FarClient:
    name = "cuda:far"
    memory = "cuda:7"

    def __init__(self) -> None:
        self.cpu = cubepy.client("cpu")
        self.bytes_moved = 0

    def __getattr__(self, name: str) -> Any:
        return getattr(self.cpu, name)

    def write(self, target: int, source: int, size: int, stream: int) -> None:
        self.bytes_moved += size
        self.cpu.write(target, source, size, stream)

    def read(self, target: int, source: int, size: int, stream: int) -> None:
        self.bytes_moved += size
        self.cpu.read(target, source, size, stream)


@pytest.fixture
def far(monkeypatch: pytest.MonkeyPatch) -> Iterator[FarClient]:
    client: Any = FarClient()
    monkeypatch.setattr(devices, "_clients", {client.name: client})
    with cubepy.use(client.name):
        yield client


def test_only_inputs_go_in_and_only_outputs_come_back(far: FarClient) -> None:
    np.testing.assert_array_equal(scaled(counting(5, 8), 2.0), 2 * counting(5, 8))
    assert far.bytes_moved == 2 * counting(5, 8).nbytes


def test_interleaved_outputs_keep_each_others_elements(far: FarClient) -> None:
    @cubepy.kernel
    def fill_both(even: Tensor, odd: Tensor) -> None:
        for position in range(len(even)):
            even[position] = 1.0
            odd[position] = even[position] + 1

    line = nans(12)
    fill_both[1, 1](line[0::3], line[10::-3])
    np.testing.assert_array_equal(line, [1, 2, np.nan] * 4)


def test_neighbours_are_not_written_back(far: FarClient, monkeypatch: pytest.MonkeyPatch) -> None:
    whole = nans(4, 12)
    # As another thread might, between the copy in and the copy back.
    monkeypatch.setattr(far, "wait", lambda stream: whole[:, 8:].fill(-1), raising=False)
    scaled(counting(4, 8), 2.0, whole[:, :8])
    np.testing.assert_array_equal(whole, np.hstack([2 * counting(4, 8), np.full((4, 4), -1)]))


def test_arrays_that_overlap_still_do(far: FarClient) -> None:
    @cubepy.kernel
    def carry(source: Tensor, target: Tensor) -> None:
        for position in range(len(source)):
            target[position] = source[position]

    line = counting(8)
    carry[1, 1](line[:-1], line[1:])
    np.testing.assert_array_equal(line, np.ones(8))


def test_scratch_and_byte_swapped_arrays(far: FarClient) -> None:
    line, swapped = counting(68), nans(64).astype(">f4")
    scaled(scaled(line[:64], 2.0, line[4:]), 1.0, swapped)
    np.testing.assert_array_equal(swapped, 2 * counting(64))


def test_wide_gaps_are_not_copied(far: FarClient) -> None:
    out = np.ndarray((3, 16), np.float32, mmap.mmap(-1, 2**23), strides=(2**21, 4))
    out[...] = np.nan
    scale[2, 32](counting(3, 16), out, 2.0)
    np.testing.assert_array_equal(out, 2 * counting(3, 16))
    assert far.bytes_moved == 3 * out.nbytes
