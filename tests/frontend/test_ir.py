"""The IR that small kernels give: nothing that a person would not have written."""

from cubepy import (
    ABSOLUTE_POS,
    CUBE_DIM,
    UNIT_POS,
    SharedMemory,
    Tensor,
    ceil_div,
    cube,
    f16,
    f32,
    i32,
    rolled,
    sync_cube,
    unroll,
)
from cubepy.ir.kernel import walk
from cubepy.ir.printer import print_ir
from tests.frontend.running import ir_of, traced


def test_a_whole_kernel():
    def reverse(x: Tensor[f16], scale: f32):
        staged = SharedMemory(f16, CUBE_DIM)
        staged[UNIT_POS] = x[UNIT_POS] * scale
        sync_cube()
        x[UNIT_POS] = staged[UNIT_POS ^ (CUBE_DIM - 1)]

    assert print_ir(traced(reverse).definition).splitlines() == [
        "kernel reverse(@x: global f16[], %x_len: i32, %scale: f32):",
        "  @staged: shared f16[64]",
        "  %unit_pos_x: i32 = position unit_pos_x",
        "  %0: f16 = load @x[%unit_pos_x]",
        "  %1: f32 = cast %0",
        "  %2: f32 = mul %1, %scale",
        "  %3: f16 = cast %2",
        "  store @staged[%unit_pos_x], %3",
        "  sync_cube",
        "  %4: i32 = xor %unit_pos_x, 63",
        "  %5: f16 = load @staged[%4]",
        "  store @x[%unit_pos_x], %5",
    ]


def test_identities_fold_and_equal_operations_are_shared():
    def fold(out: Tensor[i32], n: int):
        row = (n * 1 + 0) // 1 + n * 0 + n % 1
        unused = row * row
        if UNIT_POS < CUBE_DIM:
            out[row * 3] = 3 * row + UNIT_POS // 64 + unused * 0

    assert ir_of(fold) == ["%0: i32 = mul %n, 3", "store @out[%0], %0"]


def test_only_values_that_may_be_negative_get_a_sign_fix():
    def divide(out: Tensor[i32], n: int):
        for i in range(UNIT_POS, len(out), 64):
            out[0] = i // 3
            out[1] = (UNIT_POS * 5 + 1) % len(out)
            out[2] = ABSOLUTE_POS // ceil_div(len(out), 128)
            out[3] = max(n, 0) % 3
            out[4] = n % 3
            out[5] = n // 8 + n % 8

    lines = ir_of(divide)
    assert [line for line in lines if "floor_" in line] == [lines[-6]]
    assert lines[-6].endswith("floor_mod %n, 3")
    assert lines[-4].endswith("shr %n, 3") and lines[-3].endswith("and %n, 7")


def test_a_call_with_one_return_leaves_no_trace():
    @cube
    def doubled(x):
        if x is None:
            return 0
        for _ in unroll(1):
            x = x * 2
        return x

    def call(out: Tensor[i32], n: int):
        out[0] = doubled(n)

    assert ir_of(call) == ["%x: i32 = mul %n, 2", "store @out[0], %x"]


def test_an_early_return_becomes_an_else():
    @cube
    def clipped(x, limit):
        if limit:
            return limit
        return x[1]

    def call(out: Tensor[i32], limit: int):
        out[0] = clipped(out, limit)

    assert ir_of(call) == [
        "%0: bool = ne %limit, 0",
        "declare $0: i32",
        "if %0:",
        "  assign $0, %limit",
        "else:",
        "  %1: i32 = load @out[1]",
        "  assign $0, %1",
        "%2: i32 = read $0",
        "store @out[0], %2",
    ]


def test_cheap_arms_become_selects():
    def choose(out: Tensor[i32], n: int):
        if n > 0 and n != 7:
            n = n - 2
        out[0] = n

    assert ir_of(choose) == [
        "%0: bool = gt %n, 0",
        "%1: bool = ne %n, 7",
        "%2: bool = and %0, %1",
        "%n.1: i32 = sub %n, 2",
        "%n.2: i32 = select %2, %n.1, %n",
        "store @out[0], %n.2",
    ]


def test_a_loop_carries_only_what_is_read():
    def total(x: Tensor[f32]):
        acc, last = 0.0, 0
        for i in rolled(range(len(x)), unroll=4):
            acc += x[i]
            last = last + i
        x[0] = acc

    assert ir_of(total) == [
        "declare $acc: f32",
        "assign $acc, 0.0",
        "%i: i32 = range_loop 0, %x_len, 1, unroll=4:",
        "  %0: f32 = read $acc",
        "  %1: f32 = load @x[%i]",
        "  %acc: f32 = add %0, %1",
        "  assign $acc, %acc",
        "%2: f32 = read $acc",
        "store @x[0], %2",
    ]


def test_every_operation_knows_its_line_and_its_caller():
    @cube
    def clear(out):
        out[UNIT_POS] = 0

    def call(out: Tensor):
        clear(out)

    line = call.__code__.co_firstlineno + 1
    sites = {op.site for op in walk(traced(call).definition.body)}
    assert [(site.file, site.line, site.caller.line) for site in sites] == [
        (__file__, line - 3, line)
    ]
