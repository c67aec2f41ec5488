"""Whatever a user calls things, and whatever text they print, stays a name or text."""

import numpy as np
import pytest

from cubepy import ComputeClient, ExecutionError, gpu_properties
from cubepy.cpp import entry_name
from cubepy.cpp.names import identifier
from cubepy.cuda import compile_kernel
from cubepy.ir import operations as ops
from cubepy.ir.types import BF16, BOOL, F32, I32, I64, U8, VectorType
from cubepy.ir.values import Constant, Variable
from tests.cpp.sketch import Sketch, i32, run
from tests.devices import on

AWKWARD = """
    int class template linux NULL CUDART_VERSION cudaStreamDefault __device__ _ __ é 数 \u03b1 x x
    threadIdx shared unit cubepy parameters unit_pos_x printf expf load bit_cast f32 f32x4 size_t
    x_1 min_f32 floor_div_i32 TensorMap warpSize sketch_kernel
"""
TEXT = 'say "100%d" \\ \n\t??/ é数 */ %s\x017'


@pytest.mark.parametrize(
    ("hint", "name"),
    [
        ("row", "row"),
        ("K", "K"),
        ("BLOCK", "block"),
        ("int", "int_"),
        ("__private__", "private_"),
        ("größe", "grou00dfe"),
        ("\u03b1", "alpha"),
        ("<lambda>", "lambda"),
        ("_2", "v2"),
    ],
)
def test_identifiers(hint: str, name: str) -> None:
    assert identifier(hint) == name


@pytest.mark.parametrize(("name", "symbol"), [("exp", "exp_kernel"), ("my_kernel", "my_kernel")])
def test_entry_names(name: str, symbol: str) -> None:
    assert entry_name(Sketch(name).definition()) == symbol


def test_awkward_names_compile_and_stay_apart(client: ComputeClient) -> None:
    k = Sketch("double")
    out = k.tensor(I32, "store")
    variables = [k.variable(i32(number), name) for number, name in enumerate(AWKWARD.split())]
    k.shared(F32, 1, "shared")
    for number, variable in enumerate(variables):
        k.store(out, number, k.binary("floor_div", k.read(variable), k.load(out, number)))
    one = k.unary("exp", k.binary("min", k.cast(k.position(), F32), Constant(0.0, F32)))
    filled = k.value(ops.MakeVector, VectorType(F32, 4), (one,))
    k.store(out, 36, k.value(ops.Reinterpret, VectorType(I32, 4), filled))
    with k.when(k.unary("is_nan", one)):
        k.add(ops.Print(("never",)))
    run(client, k.definition(), [result := np.ones(40, np.int32)])
    assert result[: len(variables)].tolist() == list(range(len(variables)))
    assert result[36:].view(np.float32).tolist() == [1.0] * 4
    assert compile_kernel(k.definition(), gpu_properties("sm_90a")).source.isascii()


def printing() -> Sketch:
    k = Sketch()
    k.tensor(I32)
    vector = k.value(ops.MakeVector, VectorType(U8, 64), (Constant(200, U8),))
    numbers = Constant(True, BOOL), " ", Constant(-(2**63), I64), " ", Constant(1.5, BF16), " "
    k.add(ops.Print((TEXT, *numbers, vector)), ops.Fail(TEXT))
    return k


@on("cpu", gpu=False)
def test_text_arrives_unchanged(client: ComputeClient, capfd: pytest.CaptureFixture[str]) -> None:
    with pytest.raises(ExecutionError) as failure:
        run(client, printing().definition(), [np.zeros(1, np.int32)])
    assert TEXT in str(failure.value)
    assert capfd.readouterr().out == f"{TEXT}True {-(2**63)} 1.5 {[200] * 64}\n"


def test_text_reaches_the_gpu_unchanged() -> None:
    compiled = compile_kernel(printing().definition(), gpu_properties("sm_80"))
    assert TEXT.encode() + b"\0" in compiled.cubin
    assert TEXT.replace("%", "%%").encode() + b"%s %lld %.9g [%llu, " in compiled.cubin
    assert compiled.source.count("printf(") == 3  # of at most 32 numbers each


@on("cpu", gpu=False)
def test_inline_ptx_runs_its_stand_in_on_a_cpu(client: ComputeClient) -> None:
    k = Sketch()
    out = k.tensor(I32)
    lane, pair = Variable(I32, "lane"), Variable(VectorType(BF16, 2), "pair")
    text = "add.s32 %0, %2, 1;\nmov.u32 %1, %%laneid; // 100%"
    k.add(ops.Declare(lane), ops.Declare(pair))
    k.add(ops.InlinePtx(text, (lane, pair), (k.load(out),), [ops.Assign(lane, i32(7))]))
    k.store(out, 0, k.read(lane))
    run(client, k.definition(), [result := np.zeros(1, np.int32)])
    assert result[0] == 7
    assert "%laneid; // 100%" in compile_kernel(k.definition(), gpu_properties("sm_80")).ptx
