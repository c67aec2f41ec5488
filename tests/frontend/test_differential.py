"""Random programs give the same results in CPython, on fixed-width numbers, as in a kernel."""

from functools import partial
from typing import NamedTuple

import attrs
import numpy as np
import pytest

from cubepy import UNIT_POS, Comptime, Tensor, cube, i8, i32, i64, kernel, struct, u8, u16, u32, u64
from cubepy import unroll as device_unroll
from tests.devices import on
from tests.frontend.random_programs import Fixed, random_module

PROGRAMS = 6
UNITS = 32
TYPES = [int, int, i8, u8, u16, u32, i64, u64]


@kernel
def run_all(inputs: Tensor, out: Tensor, programs: Comptime[tuple], tally_type, cast) -> None:
    a, b = cast(inputs[UNIT_POS, 0]), cast(inputs[UNIT_POS, 1])
    for i, program in enumerate(programs):
        tally = tally_type(cast(0))
        # The tracer knows the range of a position, which puts its proofs to the test.
        out[i, UNIT_POS, 0] = program(a, b, cast(UNIT_POS), tally)
        out[i, UNIT_POS, 1] = tally.total


@cube
def as_int(x):
    return int(i32(x))


def check_programs(path, seed, annotation):
    dtype, cast = (i32, as_int) if annotation is int else (annotation, annotation)
    path.write_text(random_module(seed, PROGRAMS))
    fixed = partial(Fixed, dtype.bits, dtype.is_signed)
    shared = {"NamedTuple": NamedTuple, "Field": annotation}
    plain = {"cube": lambda f: f, "struct": attrs.define, "unroll": range, "i32": int, "T": fixed}
    traced = {"cube": cube, "struct": struct, "unroll": device_unroll, "i32": i32, "T": cast}
    python, ours = (load(path, shared | names) for names in (plain, traced))

    rng = np.random.default_rng(seed)
    inputs = rng.integers(*dtype.limits, (UNITS, 2), dtype.numpy, endpoint=True)
    inputs[: UNITS // 2] = rng.integers(-8, 9, (UNITS // 2, 2)).astype(dtype.numpy)
    inputs[:2] = np.array([dtype.limits, dtype.limits[::-1]], dtype.numpy)
    out = np.full((PROGRAMS, UNITS, 2), 99, dtype.numpy)
    run_all[1, UNITS](inputs, out, ours["PROGRAMS"], ours["Tally"], cast)

    for program, results in zip(python["PROGRAMS"], out.tolist(), strict=True):
        for unit, (a, b) in enumerate(inputs.tolist()):
            tally = python["Tally"](fixed(0))
            result = program(fixed(a), fixed(b), fixed(unit), tally)
            assert results[unit] == [int(result), int(tally.total)], (program.__name__, a, b, unit)


def load(path, names):
    exec(compile(path.read_text(), path, "exec"), names)
    return names


@on("emulator:sm_90a")
@pytest.mark.parametrize(("seed", "annotation"), list(enumerate(TYPES)))
def test_random_programs_match_cpython(client, tmp_path, seed, annotation):
    check_programs(tmp_path / "programs.py", seed, annotation)


@on("cpu")
def test_random_programs_match_cpython_when_optimised(client, tmp_path):
    check_programs(tmp_path / "programs.py", 100, int)
