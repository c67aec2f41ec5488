"""Loads, stores, guards and atomics."""

import re

import numpy as np
import pytest

from cubepy import ComputeClient, InvalidConfigError, gpu_properties
from cubepy.cuda import compile_kernel
from cubepy.ir import operations as ops
from cubepy.ir.instructions import SyncCube, WaitForPreviousKernel
from cubepy.ir.kernel import KernelOptions
from cubepy.ir.operations import AtomicOp
from cubepy.ir.types import (
    BF16,
    E4M3,
    F16,
    F32,
    F64,
    I32,
    I64,
    U16,
    U32,
    U64,
    ScalarType,
    VectorType,
)
from cubepy.ir.values import Address, Bound, Constant, Memory, Space
from tests.cpp.sketch import Sketch, at, i32, lanes_of, numpy_type, run
from tests.devices import on

#: Each operation's operands, and what it leaves where there was a 12.
ATOMICS = {
    AtomicOp.LOAD: ((), 12),
    AtomicOp.STORE: ((10,), 10),
    AtomicOp.SWAP: ((10,), 10),
    AtomicOp.COMPARE_AND_SWAP: ((12, 5), 5),
    AtomicOp.ADD: ((10,), 22),
    AtomicOp.MIN: ((10,), 10),
    AtomicOp.MAX: ((10,), 12),
    AtomicOp.AND: ((10,), 8),
    AtomicOp.OR: ((10,), 14),
    AtomicOp.XOR: ((10,), 6),
}


@pytest.mark.parametrize("target", ["sm_80", "sm_90a", "sm_120"])
def test_vectors_move_as_single_wide_instructions(target: str) -> None:
    k = Sketch()
    unit = k.position()
    for type in (E4M3, BF16, F32, F64):
        lanes = 16 // type.bytes
        tensor, stage, index = k.tensor(type), k.shared(type, 1024), k.binary("mul", unit, lanes)
        k.store(stage, index, k.load(tensor, index, lanes))
        k.add(SyncCube())
        k.store(tensor, index, k.load(stage, k.binary("xor", index, lanes), lanes))
    sass = compile_kernel(k.definition(KernelOptions((32, 1, 1))), gpu_properties(target)).sass
    accesses = re.findall(r"\b(?:LD|ST)[GSL]?\.[\w.]+|\bPRMT", sass)
    assert sorted(accesses) == sorted(["LDG.E.128", "STS.128", "LDS.128", "STG.E.128"] * 4)


@pytest.mark.parametrize(
    ("disjoint", "waits", "non_coherent"),
    [(False, False, False), (True, False, True), (True, True, False)],
)
def test_non_coherent_loads_only_when_safe(disjoint: bool, waits: bool, non_coherent: bool) -> None:
    k = Sketch()
    x, y = k.tensor(F32, written=False), k.tensor(F32)
    x.disjoint = disjoint
    k.add(*[WaitForPreviousKernel()] * waits)
    k.store(y, 0, k.load(x))
    assert (
        "ld.global.nc" in compile_kernel(k.definition(), gpu_properties("sm_90a")).ptx
    ) == non_coherent


def test_a_gpu_sees_one_memory_through_two_types() -> None:
    k = Sketch()
    halves, out, index = k.tensor(U16), k.tensor(U16), k.argument(I32, "index")
    k.store(halves, 0, Constant(1, U16))
    k.add(ops.Store(Address(halves, index, F32), Constant(2.0, F32)))
    k.store(halves, index, k.value(ops.MakeVector, VectorType(U16, 8), (Constant(3, U16),)))
    k.store(out, 0, k.load(halves))
    assert "ld.global" in compile_kernel(k.definition(), gpu_properties("sm_90a")).ptx


@on("cpu")
@pytest.mark.parametrize("lanes", [1, 2])
def test_a_checked_access_out_of_bounds_does_nothing(client: ComputeClient, lanes: int) -> None:
    k = Sketch()
    x, seen = k.tensor(I32), k.tensor(I32)
    with k.counting(i32(-2), i32(6), i32(lanes)) as loop:
        place = k.binary("add", loop.out, 2)
        address = at(x, place, Bound(loop.out, i32(4), i32(lanes)))
        value = k.value(ops.Load, lanes_of(I32, lanes), address)
        k.store(seen, place, value)
        k.add(ops.Store(address, k.unary("neg", value)))
    run(client, k.definition(), arrays := [np.arange(1, 9, dtype=np.int32), np.ones(8, np.int32)])
    assert [array.tolist() for array in arrays] == [
        [1, 2, -3, -4, -5, -6, 7, 8],
        [0, 0, 3, 4, 5, 6, 0, 0],
    ]


def test_constant_arrays(client: ComputeClient) -> None:
    k = Sketch()
    numbers = (1.5, -0.0, float("inf"), 65504.0) * 20
    types = F16, F32
    for type in types:
        k.memories.append(
            table := Memory(Space.CONSTANT, type, len(numbers), "exp", contents=numbers)
        )
        out = k.tensor(type)
        with k.counting(i32(0), i32(len(numbers)), i32(1), unroll=1) as loop:
            k.store(out, loop.out, k.load(table, loop.out))
    run(client, k.definition(), results := [np.zeros(80, numpy_type(type)) for type in types])
    for result in results:
        assert result.tobytes() == np.array(numbers, result.dtype).tobytes()
    assert compile_kernel(k.definition(), gpu_properties("sm_80")).resources.stack_bytes == 0


@on("cpu")
def test_atomics(client: ComputeClient) -> None:
    forms = [(op, type) for op in AtomicOp for type in (I32, U32, I64, U64)]
    forms += [(AtomicOp.ADD, F32), (AtomicOp.ADD, F64), (AtomicOp.COMPARE_AND_SWAP, U16)]
    k = Sketch()
    for op, type in forms:
        cell = k.tensor(type)
        operands = tuple(Constant(number, type) for number in ATOMICS[op][0])
        old = k.value(ops.Atomic, type, op, at(cell), operands)
        k.store(cell, 1, Constant(12, type) if op is AtomicOp.STORE else old)
    cells = [np.array([12, 0], numpy_type(type)) for _, type in forms]
    run(client, k.definition(), cells)
    assert [cell.tolist() for cell in cells] == [[ATOMICS[op][1], 12] for op, _ in forms]
    assert "warning" not in compile_kernel(k.definition(), gpu_properties("sm_75")).log


@pytest.mark.parametrize("type", [F32, U16], ids=str)
def test_an_atomic_that_does_not_exist(type: ScalarType) -> None:
    k = Sketch()
    k.value(ops.Atomic, type, AtomicOp.MIN, at(k.tensor(type)), (Constant(1, type),))
    with pytest.raises(InvalidConfigError, match=f"no atomic min on {type}"):
        k.cuda()
