"""The text that the shared printer gives, and that its control flow means what the IR does."""

import numpy as np
import pytest

from cubepy import ComputeClient, gpu_properties
from cubepy.cpp import CudaDialect, print_kernel
from cubepy.cpp.types import limits
from cubepy.ir import operations as ops
from cubepy.ir.kernel import KernelOptions
from cubepy.ir.types import BOOL, F32, I32, I64, U8, U32, ScalarType
from cubepy.ir.values import Bound, Constant, Operand
from tests.cpp.sketch import Sketch, at, i32, numpy_type, run

AXPY = """\
using i32 = int;
using u32 = unsigned;
using f32 = float;

extern "C" __global__ void __launch_bounds__(256, 1)
axpy_kernel(const f32* x, f32* y, const i32 n, const f32 alpha) {
  const i32 i = i32(blockIdx.x * 256 + threadIdx.x);
  if (i < n) {
    const f32 t = u32(i) < u32(n) ? x[i] : f32{};
    const f32 t_1 = y[i];
    y[i] = t_1 + alpha * t;
  }
}
"""


def test_a_whole_kernel() -> None:
    k = Sketch("axpy")
    x, y = k.tensor(F32, "x", written=False), k.tensor(F32, "y")
    n, alpha = k.argument(I32, "n"), k.argument(F32, "alpha")
    i = k.binary("add", k.binary("mul", k.position("cube_pos_x"), 256), k.position())
    i.name = "i"
    k.unary("exp", alpha)  # unused, so it leaves no trace
    with k.when(k.binary("lt", i, n)):
        scaled = k.binary("mul", alpha, k.value(ops.Load, F32, at(x, i, Bound(i, n, i32(1)))))
        k.store(y, i, k.binary("add", k.load(y, i), scaled))
    definition = k.definition(KernelOptions((256, 1, 1)))
    assert print_kernel(definition, CudaDialect(gpu_properties("sm_80"))) == AXPY


def test_parentheses_only_where_they_help() -> None:
    k = Sketch()
    out, (a, b, c) = k.tensor(U32, "out"), (k.argument(U32, name) for name in "abc")
    for inner, outer in [("mul", "add"), ("add", "mul"), ("sub", "sub"), ("and", "xor")]:
        k.store(out, 0, k.binary(outer, k.binary(inner, a, b), c))
        k.store(out, 0, k.binary(outer, c, k.binary(inner, a, b)))
    k.store(out, 0, k.unary("neg", k.unary("neg", a)))
    assert [line.removeprefix("out[0] = ") for line in k.body()] == [
        *("a * b + c;", "c + a * b;", "(a + b) * c;", "c * (a + b);"),
        *("a - b - c;", "c - (a - b);", "(a & b) ^ c;", "c ^ (a & b);", "-(-a);"),
    ]


def test_only_arithmetic_that_could_overflow_unseen_goes_unsigned() -> None:
    k = Sketch()
    out, a, b = k.tensor(I32, "out"), k.argument(I32, "a"), k.argument(I32, "b")
    k.store(
        out, k.binary("add", k.binary("mul", a, b), 1), k.binary("add", k.binary("mul", a, b), 1)
    )
    k.store(out, 0, k.binary("mul", k.binary("and", a, 7), 16))
    assert k.body() == ["out[a * b + 1] = i32(u32(a) * b + 1);", "out[0] = (a & 7) * 16;"]


def test_a_read_keeps_its_value_past_an_assignment(client: ComputeClient) -> None:
    k = Sketch()
    out = k.tensor(I32, "out")
    a, b, array = k.variable(i32(1), "a"), k.variable(i32(2), "b"), k.local(I32, 1)
    old_a, old_b = k.read(a), k.read(b)
    k.add(ops.Assign(a, old_b), ops.Assign(b, old_a))
    before, stop = k.read(a), k.read(b)
    with k.counting(i32(-2), stop, i32(1)):
        k.add(ops.Assign(a, k.binary("add", k.read(a), before)), ops.Assign(b, i32(-5)))
    k.store(array, 0, k.read(a))
    stale = k.binary("add", k.load(array), 100)
    k.store(array, 0, i32(0))
    k.store(out, 0, stale)
    run(client, k.definition(), [result := np.zeros(1, np.int32)])
    assert result[0] == 108


def test_a_while_loop_with_an_else_if() -> None:
    k = Sketch()
    n = k.variable(k.argument(U32, "start"), "n")
    k.add(loop := ops.Loop([], ops.Label()))
    with k.inside(loop.body):
        k.add(ops.If(k.binary("gt", k.read(n), 1), [], [ops.Break(loop.label)]))
        with k.when(k.binary("eq", k.read(n), 7)) as branch:
            k.add(ops.Continue(loop.label))
        with k.inside(branch.otherwise):
            k.add(
                ops.If(
                    k.binary("eq", k.read(n), 9), [ops.Return()], [ops.Assign(n, Constant(0, U32))]
                )
            )
    assert k.body() == [
        "u32 n = start;",
        "while (n > 1u) {",
        "  if (n == 7u) {",
        "    continue;",
        "  } else if (n == 9u) {",
        "    return;",
        "  } else {",
        "    n = 0u;",
        "  }",
        "}",
    ]


def test_jumps_out_of_several_scopes(client: ComputeClient) -> None:
    k = Sketch()
    out = k.tensor(I32, "out")
    k.add(block := ops.Block([], ops.Label("search")))
    with k.inside(block.body):
        with k.counting(i32(0), i32(9), i32(1), unroll=2) as outer:
            with k.counting(i32(0), i32(9), i32(1)) as inner:
                for limit, jump in [(3, ops.Break(outer.label)), (5, ops.Break(block.label))]:
                    with k.when(k.binary("eq", outer.out, limit)):
                        k.add(jump)
                with k.when(k.binary("gt", inner.out, outer.out)):
                    k.add(ops.Continue(outer.label))
                k.store(out, outer.out, k.binary("add", k.load(out, outer.out), 1))
            k.store(out, 5, k.load(out, 0))
        k.store(out, 4, k.load(out, 2))
        k.add(ops.Break(block.label))
    run(client, k.definition(), [result := np.zeros(6, np.int32)])
    assert result.tolist() == [1, 2, 3, 0, 3, 0]
    assert k.body()[1:3] == ["#pragma unroll 2", "  for (i32 i = 0; i < 9; ++i) {"]
    assert k.cuda().count("goto search_done;") == 1


@pytest.mark.parametrize("type", [I32, I64, U8], ids=str)
def test_ranges_end_as_in_python_at_the_edge_of_the_type(
    client: ComputeClient, type: ScalarType
) -> None:
    least, greatest = limits(type)
    spans = [
        (greatest - 9, greatest, 4),
        (least, greatest, greatest),
        (5, 5, 2),
        (9, 1, 2),
        (1, 9, 1),
    ]
    spans += [(least + 9, least, -4), (3, -3, -1)] if least else []
    k = Sketch()
    bounds, out = k.tensor(type), k.tensor(type)
    seen = k.variable(i32(0), "seen")
    for index, (start, stop, step) in enumerate(spans):
        fixed: list[Operand] = [Constant(number, type) for number in (start, stop, step)]
        loaded: list[Operand] = [k.load(bounds, 3 * index + part) for part in range(3)]
        for first, last, by in [fixed, [*loaded[:2], fixed[2]], loaded]:
            with k.counting(first, last, by) as loop:
                k.store(out, k.read(seen), loop.out)
                k.add(ops.Assign(seen, k.binary("add", k.read(seen), 1)))
    expected = [number for span in spans for _ in range(3) for number in range(*span)]
    result = np.zeros(len(expected) + 4, numpy_type(type))
    run(client, k.definition(), [np.array(spans, numpy_type(type)), result])
    assert result.tolist() == [*expected, 0, 0, 0, 0]


def test_a_long_chain_is_cut_into_lines() -> None:
    k = Sketch()
    out, value = k.tensor(BOOL), k.argument(F32, "x")
    for _ in range(3000):
        value = k.binary("mul", k.binary("add", value, Constant(1.5, F32)), Constant(0.5, F32))
    k.store(out, 0, k.unary("is_nan", value))
    assert max(map(len, k.body())) < 120
