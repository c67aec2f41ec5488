"""Casts against the model of the hardware, for every value of the 8- and 16-bit types."""

from collections.abc import Callable

import numpy as np
import pytest

from cubepy import ComputeClient, gpu_properties
from cubepy.cpp.types import SIGNED, UNSIGNED, bits_literal, limits
from cubepy.cuda import compile_kernel
from cubepy.ir.types import BF16, BOOL, E4M3, E5M2, F16, F32, F64, I32, I64, TF32, ScalarType
from tests import hardware_model
from tests.cpp.sketch import Array, Table, numpy_type
from tests.devices import on

convert: Callable[[Array, str], Array] = hardware_model.convert
decode: Callable[[Array, str], Array] = hardware_model.decode

NARROW = [E4M3, E5M2, F16, BF16]
INTEGERS = [*SIGNED.values(), *UNSIGNED.values()]
ALL = [BOOL, *INTEGERS, *NARROW, TF32, F32, F64]
LANES = (1, 4, 8, 16)

pytestmark = pytest.mark.filterwarnings("ignore:invalid value", "ignore:overflow")


def every_value(type: ScalarType) -> Array:
    return np.arange(1 << type.bits).astype(f"u{type.bytes}").view(numpy_type(type))


def singles() -> Array:
    """Each narrow float, each tie between two, and the f32 on either side of those."""
    points = [np.arange(1 << 17, dtype=np.uint32) << 15]
    for type in (E4M3, E5M2, F16):
        values = np.unique(every_value(type).astype(np.float32))
        points += [values.view(np.uint32), ((values[1:] + values[:-1]) / 2).view(np.uint32)]
    points.append(np.array([65520, 464, 61440], np.float32).view(np.uint32))
    centres = np.concatenate(points)
    bits = np.concatenate([centres - 1, centres, centres + 1, centres + 0x1000])
    return np.resize(bits, len(bits) // 16 * 16 + 16).view(np.float32)


def casts(origin: ScalarType, numbers: Array, targets: list[ScalarType], *widths: int) -> Table:
    table = Table()
    for lanes in widths:
        with table.rows(lanes, (origin, numbers)) as (value,):
            for target in targets:
                table.record(f"{target} x{lanes}", table.cast(value, target))
    return table


def assert_same_numbers(result: Array, expected: Array, name: str) -> None:
    got = result.astype(np.float64)
    np.testing.assert_array_equal(got, expected, err_msg=name)
    numbers = ~np.isnan(expected)
    assert (np.signbit(got) == np.signbit(expected))[numbers].all(), name


@pytest.mark.parametrize("type", NARROW, ids=str)
def test_constants_are_their_bits(type: ScalarType) -> None:
    numbers = every_value(type)[:: 1 if type.bits == 8 else 37].astype(np.float64)
    bits = [int(bits_literal(number, type).text.split()[0], 16) for number in numbers.tolist()]
    assert_same_numbers(np.array(bits, f"u{type.bytes}").view(numpy_type(type)), numbers, str(type))


@on("cpu")
def test_narrowing_matches_the_model(client: ComputeClient) -> None:
    numbers = singles()
    for name, result in casts(F32, numbers, [*NARROW, TF32], *LANES).results(client).items():
        assert_same_numbers(result, convert(numbers, name.split()[0]), name)


@on("cpu")
@pytest.mark.parametrize("origin", NARROW, ids=str)
def test_every_narrow_float_converts_as_its_f32(client: ComputeClient, origin: ScalarType) -> None:
    numbers = every_value(origin)
    exact = decode(numbers, origin.name)
    others = [type for type in NARROW if type != origin]
    for name, result in casts(origin, numbers, [F32, F64, *others], *LANES).results(client).items():
        target = name.split()[0]
        expected = exact if target in ("f32", "f64") else convert(exact.astype(np.float32), target)
        assert_same_numbers(result, expected, name)


@on("cpu")
@pytest.mark.parametrize("origin", [F32, F64, BF16], ids=str)
def test_floats_truncate_and_saturate(client: ComputeClient, origin: ScalarType) -> None:
    edges = [2.0**bits * scale for bits in (7, 8, 15, 16, 31, 32, 63, 64) for scale in (0.999, 1)]
    magnitudes = [*edges, 0, 0.9, 1.5, 127.5, 1e30, 2**31 - 128, np.inf, np.nan]
    numbers = np.array([*magnitudes, *np.negative(magnitudes)]).astype(numpy_type(origin))
    whole = [int(x) for x in np.nan_to_num(numbers.astype(np.float64))]
    results = casts(origin, numbers, [*INTEGERS, BOOL], 1, 8).results(client)
    for lanes in (1, 8):
        assert results[f"bool x{lanes}"].tolist() == (numbers != 0).tolist()
        for target in INTEGERS:
            least, greatest = limits(target)
            expected = [min(max(x, least), greatest) for x in whole]
            assert results[f"{target} x{lanes}"].tolist() == expected, (target, lanes)


@on("cpu")
@pytest.mark.parametrize("origin", INTEGERS, ids=str)
def test_integers_convert_as_in_numpy(client: ComputeClient, origin: ScalarType) -> None:
    random = np.random.default_rng(0).integers(0, 256, 4096, np.uint8).view(numpy_type(origin))
    numbers = every_value(origin) if origin.bits <= 16 else random
    targets = [*INTEGERS, BOOL, F32, F64, F16]
    for name, result in casts(origin, numbers, targets, 1, 8).results(client).items():
        np.testing.assert_array_equal(result, numbers.astype(result.dtype), err_msg=name)


@on("cpu")
@pytest.mark.parametrize("origin", [F64, I32, I64], ids=str)
def test_wide_numbers_round_once(client: ComputeClient, origin: ScalarType) -> None:
    """f32 would round these onto a tie between two bf16, which would then go the wrong way."""
    low = 2 ** (30 if origin == I32 else 60 if origin == I64 else 40)
    step = low // 128
    numbers = [low + step // 2 + 1, low + step + step // 2 - 1]
    column = np.array([*numbers, *(-x for x in numbers)], numpy_type(origin))
    for result in casts(origin, column, [BF16], 1, 4).results(client).values():
        assert result.astype(np.float64).tolist() == [low + step] * 2 + [-low - step] * 2


@pytest.mark.parametrize(
    ("target", "lanes"), [("sm_75", 2), ("sm_80", 4), ("sm_89", 1), ("sm_89", 4)]
)
def test_every_cast_compiles_for_a_gpu(target: str, lanes: int) -> None:
    table = Table()
    for origin in ALL:
        with table.rows(lanes, (origin, np.zeros(lanes, numpy_type(origin)))) as (value,):
            for other in ALL if origin not in INTEGERS or origin in (I32, I64) else [F32, BOOL]:
                table.record(f"{origin} to {other}", table.cast(value, other))
    assert "warning" not in compile_kernel(table.definition(), gpu_properties(target)).log


@pytest.mark.parametrize(
    ("origin", "target", "instruction"),
    [
        (F32, BF16, "cvt.rn.bf16x2.f32"),
        (F32, F16, "cvt.rn.f16x2.f32"),
        (F32, E4M3, "cvt.rn.satfinite.e4m3x2.f32"),
        (F32, E5M2, "cvt.rn.satfinite.e5m2x2.f32"),
        (E4M3, F32, "cvt.rn.f16x2.e4m3x2"),
        (E5M2, F16, "cvt.rn.f16x2.e5m2x2"),
    ],
    ids=str,
)
def test_a_gpu_converts_in_pairs(origin: ScalarType, target: ScalarType, instruction: str) -> None:
    table = casts(origin, np.zeros(8, numpy_type(origin)), [target], 8)
    assert compile_kernel(table.definition(), gpu_properties("sm_90a")).ptx.count(instruction) == 4
