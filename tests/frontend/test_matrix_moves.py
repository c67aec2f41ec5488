"""`ldmatrix` and `stmatrix` on raw registers, against the hardware model."""

import numpy as np
import pytest

from cubepy import (
    UNIT_POS,
    Comptime,
    KernelError,
    SharedMemory,
    UnavailableError,
    Vector,
    f16,
    f32,
    f64,
    kernel,
    load_matrix,
    reinterpret,
    store_matrix,
    sync_cube,
    u16,
    u32,
)
from tests import hardware_model as model
from tests.devices import on
from tests.frontend.probing import launch, poisoned, tensor, tracing

ADDRESSES = (np.random.default_rng(0).permutation(64)[:32] * 16).astype(np.int32)


@kernel
def move_both_ways(
    image, addresses, loaded, stored, written, count: Comptime[int], transpose: Comptime[bool]
):
    source, target = SharedMemory(u16, 512), SharedMemory(u16, 512)
    for i in range(UNIT_POS, 512, 32):
        source[i], target[i] = image[i], 0
    sync_cube()
    row = addresses[UNIT_POS] // 2
    for i, register in enumerate(load_matrix(source.at(row), count, transpose)):
        loaded[UNIT_POS, i] = reinterpret(register, u32)
    registers = [reinterpret(stored[UNIT_POS, i], u16) for i in range(count)]
    store_matrix(target.at(row), registers, transpose)
    sync_cube()
    for i in range(UNIT_POS, 512, 32):
        written[i] = target[i]


@on("emulator:sm_90a")
@pytest.mark.parametrize("transpose", [False, True])
@pytest.mark.parametrize("count", [1, 2, 4])
def test_moves_match_the_model(client, count, transpose):
    image = np.arange(512, dtype=np.uint16)
    halves = np.arange(1, 64 * count + 1, dtype=np.uint16).reshape(32, count, 2)
    loaded, written = poisoned(u32, (32, count)), poisoned(u16, 512)
    stored = halves.view(np.uint32).reshape(32, count)
    launch(
        client, move_both_ways, 1, 32, image, ADDRESSES, loaded, stored, written, count, transpose
    )

    index = model.matrix_move_index(ADDRESSES, count, transpose)
    np.testing.assert_array_equal(loaded.view(np.uint16).reshape(index.shape), image[index])
    expected = np.zeros(512, np.uint16)
    expected[index] = halves
    np.testing.assert_array_equal(written, expected)


def shared(dtype):
    return SharedMemory(dtype, 256).at(0)


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda: load_matrix(tensor(f16).at(0), 4), "into shared memory, not into a tensor"),
        (lambda: load_matrix(SharedMemory(f16, 64), 1), r"must be a Pointer, as in x.at\(i\)"),
        (lambda: load_matrix(shared(f16), 3), "1, 2 or 4 blocks, not 3"),
        (lambda: load_matrix(shared(f32), 1, transpose=True), "only 16-bit elements, not f32"),
        (lambda: load_matrix(shared(f64), 1), "up to 32 bits"),
        (lambda: store_matrix(shared(f16), [Vector.zeros(f32, 4)]), "2 f16, not of 4"),
    ],
)
def test_bad_use_is_refused(use, message):
    with tracing(), pytest.raises(KernelError, match=message):
        use()


def test_stmatrix_needs_hopper():
    with tracing("sm_89"), pytest.raises(UnavailableError, match="sm_90a"):
        store_matrix(shared(f16), [Vector.zeros(f32, 2)])
