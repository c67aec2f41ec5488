"""`mma.sync` on raw registers against the hardware model, and the helpers around it."""

import numpy as np
import pytest

import cubepy
from cubepy import (
    UNIT_POS,
    Array,
    Comptime,
    DType,
    InvalidConfigError,
    KernelError,
    MatrixIdent,
    MatrixLayout,
    MmaDefinition,
    SharedMemory,
    UnavailableError,
    Vector,
    bf16,
    e4m3,
    f16,
    f32,
    kernel,
    reinterpret,
    sync_cube,
    unroll,
)
from cubepy.ir.device import MMA_FORMS
from cubepy.ir.operations import Binary
from tests import hardware_model as model
from tests.devices import on
from tests.frontend.probing import emitted, launch, poisoned, small_integers, tracing

A, B, ACCUMULATOR = MatrixIdent
DEFINITIONS = [
    MmaDefinition(*map(DType.of, form[:3]), form.shape.m, form.shape.n, form.shape.k)
    for form in MMA_FORMS
]
every_definition = pytest.mark.parametrize("mma", DEFINITIONS, ids=[*map(str, MMA_FORMS)])


def raw_registers(mma, ident, dtype, seed=0):
    values = small_integers(dtype, (32, mma.elements(ident)), seed)
    words = values.view(np.uint64 if dtype.bits == 64 else np.uint32)
    # A tf32 register may hold low bits, which the instruction ignores.
    return words | np.uint32(0x1FFF) if dtype.name == "tf32" else words


@kernel
def multiply_registers(a, b, c, d, mma: Comptime[MmaDefinition]):
    lhs = [reinterpret(a[UNIT_POS, i], mma.a_dtype) for i in range(mma.registers(A))]
    rhs = [reinterpret(b[UNIT_POS, i], mma.b_dtype) for i in range(mma.registers(B))]
    before, after, size = mma.accumulator(), mma.accumulator(), mma.vector_size(ACCUMULATOR)
    for i in unroll(len(before)):
        before[i] = c.at(UNIT_POS, i * size).load(size)
    mma.execute(lhs, rhs, before, after)
    for i in unroll(len(after)):
        d.at(UNIT_POS, i * size).store(after[i])


@on("emulator:sm_90a")
@every_definition
def test_registers_match_the_model(client, mma):
    a, b = raw_registers(mma, A, mma.a_dtype, 1), raw_registers(mma, B, mma.b_dtype, 2)
    c = small_integers(mma.acc_dtype, (32, mma.elements(ACCUMULATOR)), 3)
    d = poisoned(mma.acc_dtype, c.shape)
    launch(client, multiply_registers, 1, 32, a, b, c, d, mma)
    product = model.lhs_matrix(a, mma.a_dtype.name) @ model.rhs_matrix(b, mma.b_dtype.name)
    np.testing.assert_array_equal(d, model.accumulator_registers(product, 32) + c)


@every_definition
def test_positions_match_the_model(mma):
    def places(ident):
        return mma.position(ident, *np.indices((32, mma.elements(ident))))

    for ident, dtype, matrix in (
        (A, mma.a_dtype, model.lhs_matrix),
        (B, mma.b_dtype, model.rhs_matrix),
    ):
        words = raw_registers(mma, ident, dtype)
        held = matrix(words, dtype.name)[places(ident)]
        np.testing.assert_array_equal(held, model.decode(words, dtype.name))
    numbered = np.arange(mma.m * mma.n).reshape(mma.m, mma.n)
    expected = model.accumulator_registers(numbered, 32)
    np.testing.assert_array_equal(numbered[places(ACCUMULATOR)], expected)


@kernel
def multiply_tiles(a, b, out, mma: Comptime[MmaDefinition], layout: Comptime[MatrixLayout]):
    stage = SharedMemory(a.dtype, 3 * 256)

    def tile(number):
        def at(row, col):
            line, within = layout.in_memory_order(row, col)
            return stage.at(number * 256 + line * 16 + within)

        return at

    for i in range(UNIT_POS, 256, 32):
        tile(0)(i // 16, i % 16).store(a[i // 16, i % 16])
        tile(1)(i // 16, i % 16).store(b[i // 16, i % 16])
    sync_cube()
    sums = mma.accumulator()
    sums.fill(0)
    mma.execute(mma.load(A, tile(0), layout), mma.load(B, tile(1), layout), sums)
    mma.store(sums, tile(2), layout)
    sync_cube()
    for i in range(UNIT_POS, 128, 32):
        out[i // 8, i % 8] = tile(2)(i // 8, i % 8).read()


@on("emulator:sm_80", "emulator:sm_90a")
@pytest.mark.parametrize("layout", MatrixLayout)
def test_tiles_load_and_store_in_either_layout(client, layout):
    a, b = small_integers(bf16, (16, 16), 1), small_integers(bf16, (16, 16), 2)
    out = poisoned(f32, (16, 8))
    launch(
        client, multiply_tiles, 1, 32, a, b, out, MmaDefinition(bf16, bf16, f32, 16, 8, 16), layout
    )
    np.testing.assert_array_equal(out, a.astype(np.float64) @ b[:, :8].astype(np.float64))


def test_a_slice_of_an_accumulator_costs_no_arithmetic():
    mma = MmaDefinition(f16, f16, f32, 16, 8, 8)
    with tracing() as builder:
        pair = Vector.zeros(f16, 2)
        mma.execute([pair, pair], [pair], Array(f32, 64).slice(8, 16).slice(4, 4))
    assert builder.ops[-1].frag_d.index.value == 12
    assert not emitted(builder, Binary)


def test_an_instruction_that_no_gpu_has_is_invalid():
    with pytest.raises(InvalidConfigError, match=r"m16n16k16.*use m16n8k8"):
        MmaDefinition(f16, f16, f32, 16, 16, 16)
    with pytest.raises(InvalidConfigError, match="element types"):
        MmaDefinition(np.float16, f16, f32, 16, 8, 16)


def test_an_instruction_of_a_later_gpu_is_unavailable():
    mma = MmaDefinition(e4m3, e4m3, f32, 16, 8, 32)
    with pytest.raises(UnavailableError, match=r"sm_80 lacks.*sm_89"):
        mma.check_available(cubepy.gpu_properties("sm_80"))


def test_wrong_registers_are_refused():
    mma = MmaDefinition(f16, f16, f32, 16, 8, 8)
    with tracing():
        pair, sums = Vector.zeros(f16, 2), mma.accumulator()
        with pytest.raises(KernelError, match=r"A of .* takes 2 Vectors of 2 f16, not \(f16x2\)"):
            mma.execute([pair], [pair], sums)
        with pytest.raises(KernelError, match=r"B of .* not \(bf16x2\)"):
            mma.execute([pair, pair], [pair.cast(bf16)], sums)
        with pytest.raises(KernelError, match=r"C of .* not an Array\(f32, 8"):
            mma.execute([pair, pair], [pair], Array(f32, 8))
