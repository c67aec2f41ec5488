"""`wgmma` on raw bytes, descriptors and registers, against the hardware model."""

import numpy as np
import pytest

from cubepy import (
    CUBE_POS,
    UNIT_POS,
    Array,
    Comptime,
    InvalidConfigError,
    KernelError,
    SharedMemory,
    UnavailableError,
    Vector,
    WgmmaDefinition,
    bf16,
    e4m3,
    e5m2,
    f16,
    f32,
    fence_async_proxy,
    i8,
    i32,
    kernel,
    pin_registers,
    reinterpret,
    sync_cube,
    tf32,
    u8,
    u64,
    unroll,
    wgmma_commit,
    wgmma_descriptor,
    wgmma_fence,
    wgmma_wait,
)
from tests import hardware_model as model
from tests.devices import on
from tests.frontend.probing import device_int, launch, poisoned, small_integers, tracing

IMAGE_BYTES = 32768
K_MAJOR = (0, 16, 1024, 128), (16384, 16, 1024, 128)
UNSWIZZLED = (0, 128, 256, 0), (8192, 512, 128, 0)
SPANS = (32, 64, 128)


def descriptor(start, leading, stride, swizzle):
    code = {0: 0, 128: 1, 64: 2, 32: 3}[swizzle]
    return start >> 4 | (leading >> 4) << 16 | (stride >> 4) << 32 | code << 62


@kernel
def multiply(
    image,
    descriptors,
    registers,
    d,
    accumulate: bool,
    wgmma: Comptime[WgmmaDefinition],
    transposed: Comptime[tuple],
):
    shared = SharedMemory(u8, IMAGE_BYTES, alignment=1024)
    for i in range(UNIT_POS * 16, IMAGE_BYTES, 128 * 16):
        shared.at(i).store(image.at(i).load(16))
    fence_async_proxy()
    sync_cube()
    base = wgmma_descriptor(shared.at(0), 0, 0, 0)
    if registers is None:
        a = base + descriptors[0]
    else:
        a = [reinterpret(registers[UNIT_POS, i], wgmma.a_dtype) for i in range(4)]
    b = base + descriptors[1]
    sums = wgmma.accumulator()
    for i in unroll(len(sums)):
        sums[i] = d[UNIT_POS, i]
    wgmma_fence()
    wgmma.execute(a, b, sums, accumulate, *transposed)
    wgmma_commit()
    wgmma_wait(0)
    pin_registers(sums)
    for i in unroll(len(sums)):
        d[UNIT_POS, i] = sums[i]


def check(client, dtype, n, a, b, transposed=(False, False), accumulate=False, b_dtype=None):
    """Multiplies the operands that `a` and `b` describe; `a` is in registers if it is None."""
    b_dtype = b_dtype or dtype
    wgmma = WgmmaDefinition(dtype, b_dtype, f32 if dtype.is_float else i32, n)
    halves = [
        small_integers(t, IMAGE_BYTES // 2 // t.itemsize, seed)
        for seed, t in enumerate((dtype, b_dtype))
    ]
    image = np.concatenate([half.view(np.uint8) for half in halves])
    registers = None
    if a is None:
        registers = small_integers(dtype, (128, 16 // dtype.itemsize), 2).view(np.uint32)
        lhs = model.lhs_matrix(registers, dtype.name)
    else:
        lhs = model.wgmma_operand(image, descriptor(*a), 64, dtype.name, transposed[0])
    rhs = model.wgmma_operand(image, descriptor(*b), n, b_dtype.name, transposed[1])
    d = (small_integers if accumulate else poisoned)(wgmma.acc_dtype, (128, n // 2))
    expected = model.accumulator_registers(lhs @ rhs.T, 128) + (d if accumulate else 0)
    descriptors = np.array([descriptor(*(a or b)), descriptor(*b)], np.uint64)
    launch(
        client, multiply, 1, 128, image, descriptors, registers, d, accumulate, wgmma, transposed
    )
    np.testing.assert_array_equal(d, expected)


@on("emulator:sm_90a")
def test_k_major_operands(client):
    check(client, bf16, 32, *UNSWIZZLED)
    for span in SPANS:
        for step in range(0, span, 32):
            check(client, bf16, 32, (step, 16, 8 * span, span), (16384 + step, 16, 8 * span, span))


@on("emulator:sm_90a")
def test_mn_major_operands(client):
    check(client, bf16, 32, *UNSWIZZLED, (True, True))
    for span in SPANS:
        a, b = (0, 2048, 8 * span, span), (8192, 2048, 8 * span, span)
        check(client, bf16, 128, a, b, (True, True))
    check(client, bf16, 128, (32, 16, 1024, 128), (10240, 8192, 1024, 128), (False, True))


@on("emulator:sm_90a")
def test_accumulating(client):
    check(client, bf16, 24, *K_MAJOR, accumulate=True)


@on("emulator:sm_90a")
@pytest.mark.parametrize(
    ("a", "b"), [(f16, f16), (tf32, tf32), (e4m3, e4m3), (e5m2, e4m3), (i8, i8), (u8, i8)], ids=str
)
def test_element_types(client, a, b):
    check(client, a, 32, *K_MAJOR, b_dtype=b)


@on("emulator:sm_90a")
@pytest.mark.parametrize("dtype", [bf16, tf32, e4m3], ids=str)
def test_a_in_registers(client, dtype):
    check(client, dtype, 8, None, K_MAJOR[1])


@kernel
def describe(out):
    shared = SharedMemory(f16, 4096, alignment=1024)
    base = wgmma_descriptor(shared.at(0), 0, 0, 0)
    out[CUBE_POS, 0] = base >> 14
    for i, span in enumerate((0, *SPANS)):
        out[CUBE_POS, i + 1] = wgmma_descriptor(shared.at(1024), 48, 512, span) - base


@on("emulator:sm_90a")
def test_descriptors_hold_their_fields_and_not_the_cubes_rank(client):
    out = poisoned(u64, (2, 5))
    launch(client, describe.configure(cluster=2), 2, 1, out)
    assert out.tolist() == [[0, *(descriptor(2048, 48, 512, span) for span in (0, *SPANS))]] * 2


def test_positions_match_the_model():
    numbered = np.arange(64 * 40).reshape(64, 40)
    places = WgmmaDefinition(f16, f16, f32, 40).position(*np.indices((128, 20)))
    np.testing.assert_array_equal(numbered[places], model.accumulator_registers(numbered, 128))


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ((f16, bf16, f32, 64), "cannot multiply f16 by bf16"),
        ((f32, f32, f32, 64), "cannot multiply f32 by f32.*tf32"),
        ((i8, i8, f32, 64), "sums i8 in i32"),
        ((f16, f16, f32, 12), "multiple of 8"),
        ((f16, f16, f32, 264), "8 to 256, not 264"),
        ((i8, i8, i32, 40), "use 32 or 48"),
    ],
)
def test_instructions_that_do_not_exist_are_invalid(fields, message):
    with pytest.raises(InvalidConfigError, match=message):
        WgmmaDefinition(*fields)


def test_bad_use_is_refused():
    wgmma = WgmmaDefinition(e4m3, e4m3, f32, 8)
    with tracing():
        start, sums = SharedMemory(e4m3, 1024).at(0), wgmma.accumulator()
        operand = wgmma_descriptor(start, 16, 1024, 128)
        with pytest.raises(KernelError, match="e4m3 only K-major"):
            wgmma.execute(operand, operand, sums, transpose_b=True)
        with pytest.raises(KernelError, match="B is a u64 from wgmma_descriptor, not i32"):
            wgmma.execute(operand, 0, sums)
        with pytest.raises(KernelError, match="takes 4 Vectors of 4 e4m3"):
            wgmma.execute([Vector.zeros(e4m3, 4)], operand, sums)
        with pytest.raises(KernelError, match="compile-time index"):
            wgmma.execute(operand, operand, Array(f32, 8).slice(device_int(), 4))
        with pytest.raises(KernelError, match="multiple of 16, not 24"):
            wgmma_descriptor(start, 24, 1024, 128)
        with pytest.raises(KernelError, match="not 16"):
            wgmma_descriptor(start, 16, 1024, 16)


def test_only_hopper_has_it():
    with tracing("sm_100"), pytest.raises(UnavailableError, match="sm_90a"):
        wgmma_fence()
