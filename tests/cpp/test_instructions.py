"""Every instruction, through NVRTC for each target that has it, and through the host's compiler."""

import re
from itertools import product

import pytest

import cubepy
from cubepy import DeviceProperties, Feature, UnavailableError, gpu_properties
from cubepy.cpp import CudaDialect, HostDialect, MmaShape, print_kernel
from cubepy.cpp.legality import register_of
from cubepy.cuda import compile_kernel
from cubepy.ir import instructions as ir
from cubepy.ir import operations as ops
from cubepy.ir.device import GPU_TARGETS, MMA_FORMS
from cubepy.ir.kernel import KernelDefinition, KernelOptions, walk
from cubepy.ir.types import BF16, BOOL, E4M3, E5M2, F16, F32, I8, I32, TF32, U8, U32, U64
from cubepy.ir.values import Constant, TensorMap, Value
from tests.cpp.sketch import Sketch, at, i32

WGMMA_OPERANDS = [
    *((type, type) for type in (F16, BF16, TF32)),
    *product((E4M3, E5M2), repeat=2),
    *product((I8, U8), repeat=2),
]


def add_products(k: Sketch, device: DeviceProperties) -> None:
    for a, b, sums, shape in filter(lambda form: device.has_mma(*form), MMA_FORMS):
        fragments = []
        for type, size in ((a, shape.m * shape.k), (b, shape.k * 8), (sums, shape.m * 8)):
            memory, lanes = k.tensor(type), register_of(type).lanes
            fragments.append(tuple(k.load(memory, i, lanes) for i in range(0, size // 32, lanes)))
        frag_a, frag_b, frag_c = fragments
        d = k.local(register_of(sums), len(frag_c))
        k.add(ir.ManualMma(shape, frag_a, frag_b, frag_c, at(d)))
        k.store(memory, 0, k.load(d))


def add_warpgroup_products(k: Sketch) -> None:
    descriptor, word = k.argument(U64, "descriptor"), k.argument(U32, "word")
    for (a, b), in_registers in product(WGMMA_OPERANDS, (False, True)):
        d = k.local(I32 if a in (I8, U8) else F32, 8)
        lhs = (word,) * 4 if in_registers else (descriptor,)
        transposed = a == BF16 and not in_registers, a == BF16
        shape, fresh = MmaShape(64, 16, 256 // a.bits), Constant(False, BOOL)
        k.add(ir.WgmmaFence(), ir.Wgmma(shape, a, b, lhs, descriptor, at(d), fresh, *transposed))
        k.add(ir.WgmmaCommit(), ir.WgmmaWait(0), ir.PinRegisters(at(d), 8))
        k.store(k.tensor(d.type), 0, k.load(d))


def other_instructions(k: Sketch, device: DeviceProperties) -> list[ir.Instruction]:
    unit, source = k.position(), k.tensor(U32, "source")
    tile, barrier = at(k.shared(U32, 1024, "tile"), unit), at(k.shared(U64, 1, "barrier"))
    word = k.value(ir.SharedAddress, U32, tile)
    instructions: list[ir.Instruction] = [
        *(ir.SyncCube(), ir.SyncPlane(), ir.SyncCluster(), ir.MemoryFence()),
        *(ir.NamedBarrier(unit, 64, wait) for wait in (False, True)),
        *(ir.Shuffle(Value(F32), mode, Constant(1.0, F32), unit) for mode in ir.ShuffleMode),
        ir.Ballot(Value(U32), k.binary("lt", unit, 3)),
        *(ir.CopyAsync(tile, at(source), n, valid) for n in (4, 8, 16) for valid in (i32(n), unit)),
        *(ir.CopyAsyncCommit(), ir.CopyAsyncWait(1)),
        *(ir.CopyAsyncArrive(barrier, counted) for counted in (False, True)),
        *(ir.BarrierInit(barrier, i32(1)), ir.FenceBarrierInit(), ir.BarrierArrive(barrier)),
        *(ir.BarrierArriveRemote(barrier, unit), ir.BarrierExpect(barrier, i32(128))),
        *(ir.BarrierWait(barrier, i32(parity)) for parity in (0, 1)),
        *(ir.BarrierInvalidate(barrier), ir.FenceAsyncProxy()),
        *(ir.TmaStoreCommit(), ir.TmaStoreWait(0, True), ir.TmaStoreWait(1, False)),
        *(ir.SetMaxRegisters(40, False), ir.SetMaxRegisters(232, True)),
        *(ir.WaitForPreviousKernel(), ir.LaunchNextKernel()),
    ]
    for count, transpose in product((1, 2, 4), (False, True)):
        instructions.append(ir.LoadMatrix(tuple(Value(U32) for _ in range(count)), tile, transpose))
        instructions.append(ir.StoreMatrix(tile, (word,) * count, transpose))
    for rank in range(1, 6):
        k.parameters.append(map := TensorMap(rank))
        place = (unit,) * rank
        instructions += [ir.TmaPrefetchMap(map), ir.TmaStore(map, place, tile)]
        instructions.append(ir.TmaLoad(tile, map, place, barrier))
        if device.has(Feature.MULTICAST):
            instructions.append(ir.TmaLoad(tile, map, place, barrier, i32(3)))
    k.add(ops.Prefetch(at(source, unit)))
    k.store(source, 0, word)
    return instructions


def everything_for(device: DeviceProperties) -> KernelDefinition:
    k = Sketch("everything")
    k.add(*(op for op in other_instructions(k, device) if not op.needs or device.has(op.needs)))
    add_products(k, device)
    if device.has(Feature.WGMMA):
        add_warpgroup_products(k)
    positions = k.tensor(I32, "positions")
    for index, builtin in enumerate(ops.Builtin):
        k.store(positions, index, k.position(builtin))
    return k.definition(KernelOptions((384, 1, 1), 2 if device.has(Feature.CLUSTER) else 1))


@pytest.mark.parametrize("target", GPU_TARGETS)
def test_all_of_a_target_compiles(target: str) -> None:
    device = gpu_properties(target)
    compiled = compile_kernel(everything_for(device), device)
    assert "#include" not in compiled.source
    assert compiled.ptx.count("mma.sync") == sum(device.has_mma(*form) for form in MMA_FORMS)


def test_hopper_covers_every_instruction_and_the_emulator_links_them() -> None:
    client = cubepy.client("emulator:sm_90a")
    definition = everything_for(client.properties)
    declared = {
        kind for kind in vars(ir).values() if getattr(kind, "__base__", 0) is ir.Instruction
    }
    assert declared <= {type(operation) for operation in walk(definition.body)}
    assert "cubepy::wgmma(" in client.load(definition).listings()["source"]


@pytest.mark.parametrize("target", [target for target in GPU_TARGETS if target != "sm_90a"])
def test_dialects_refuse_what_the_target_lacks(target: str) -> None:
    device = gpu_properties(target)
    hoppers = everything_for(gpu_properties("sm_90a"))
    for dialect in (CudaDialect(device), HostDialect(device, emulate=True)):
        with pytest.raises(UnavailableError, match=rf"{target} lacks.*sm_90a"):
            print_kernel(hoppers, dialect)


@pytest.mark.parametrize(
    ("target", "present", "absent"),
    [
        ("sm_80", "mbarrier.test_wait.parity", "try_wait"),
        ("sm_90a", "mbarrier.try_wait.parity", "test_wait"),
        ("sm_121", "2d.shared::cta.global", "shared::cluster.global"),
        (
            "sm_80",
            "cp.async.cg.shared.global [%0], [%1], 16;",
            "cp.async.cg.shared.global [%0], [%1], 8",
        ),
        ("sm_90a", "__launch_bounds__(384, 1) __cluster_dims__(2, 1, 1)", "#include"),
    ],
)
def test_each_target_gets_its_own_form(target: str, present: str, absent: str) -> None:
    device = gpu_properties(target)
    source = print_kernel(everything_for(device), CudaDialect(device))
    assert present in source
    assert absent not in source


def test_tma_takes_coordinates_innermost_first() -> None:
    k = Sketch()
    k.parameters.append(map := TensorMap(2, "a"))
    k.add(ir.TmaStore(map, (i32(100), i32(7)), at(k.shared(U32, 64, "tile"))))
    assert "const __grid_constant__ TensorMap a" in k.cuda()
    assert k.body()[-1] == "tma_store_2d(&a, 100, 7, shared_address(tile, 0));"
    assert '[%0, {%2, %1}], [%3];" : : "l"(map), "r"(at0), "r"(at1)' in k.cuda()


@pytest.mark.parametrize("target", ["sm_80", "sm_120"])
def test_registers_go_from_ldmatrix_to_mma_untouched(target: str) -> None:
    k = Sketch()
    tile, out, unit = k.shared(BF16, 1024), k.tensor(F32), k.position()
    words = tuple(Value(U32) for _ in range(4))
    k.add(ir.LoadMatrix(words, at(tile, k.binary("mul", unit, 8)), False))
    pairs = tuple(k.value(ops.Reinterpret, register_of(BF16), word) for word in words)
    d = k.local(F32, 4)
    k.add(ir.ManualMma(MmaShape(16, 8, 16), pairs, pairs[:2], (Constant(0.0, F32),) * 4, at(d)))
    k.store(out, k.binary("mul", unit, 4), k.load(d, 0, 4))
    sass = compile_kernel(k.definition(), gpu_properties(target)).sass
    moves = re.findall(r"\b(?:LDSM|HMMA|PRMT|LOP3|ST[LG](?:\.E\.\d+)?)\b", sass)
    assert moves == ["LDSM", "HMMA", "STG.E.128"]
