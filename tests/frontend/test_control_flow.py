"""Branches, loops and jumps do what they do in Python."""

from typing import NamedTuple

import attrs
import numpy as np

from cubepy import (
    UNIT_POS,
    Array,
    Tensor,
    Vector,
    cube,
    f16,
    f32,
    f64,
    i32,
    kernel,
    rolled,
    u8,
    u32,
    unroll,
)
from tests.frontend.running import assert_like_python, on_rows, refused, traced


class Span(NamedTuple):
    start: int
    length: int


@attrs.frozen
class Window:
    span: Span
    lanes: int
    label: str = "window"


def test_chained_comparison(client):
    assert on_rows(lambda i: 0 <= i < 4, [-1, 2, 4]).tolist() == [0, 1, 0]


def test_or_does_not_read_out_of_bounds(client):
    @kernel
    def starts(x: Tensor[i32], out: Tensor[f32]) -> None:
        i = UNIT_POS
        out[i] = i == 0 or x[i] != x[i - 1]

    out = np.full(3, np.nan, np.float32)
    starts[1, 3](np.array([5, 5, 7], np.int32), out)
    assert out.tolist() == [1, 0, 1]


def test_any_and_all_stop_early(client):
    @kernel
    def search(x: Tensor[i32], out: Tensor[f32]) -> None:
        out[0] = any(x[i] > 6 for i in range(8))
        out[1] = all(x[i] < 6 for i in range(8))

    out = np.full(2, np.nan, np.float32)
    search[1, 1](np.array([5, 5, 7], np.int32), out)
    assert out.tolist() == [1, 0]


def test_return_from_inside_a_helpers_loop(client):
    @cube
    def first_negative(x):
        for i in range(len(x)):
            if x[i] < 0:
                return i
        return -1

    @kernel
    def find(x: Tensor[i32], out: Tensor[f32]) -> None:
        out[UNIT_POS] = first_negative(x.select(UNIT_POS)) + 10

    out = np.full(2, np.nan, np.float32)
    find[1, 2](np.array([[3, -1, -2], [1, 2, 3]], np.int32), out)
    assert out.tolist() == [11, 9]


def test_a_helper_cannot_change_its_callers_variable(client):
    @cube
    def incremented(n):
        n += 1
        return n

    assert on_rows(lambda n: (incremented(n), n), [4], width=2).tolist() == [[5, 4]]


def test_the_loop_variable_after_a_device_loop(client):
    def last(n):
        i = -1
        for i in range(n):
            if i == 5:
                break
        return i

    assert_like_python(last, [0, 1, 3, 9])

    @refused("i cannot be read here: the loop at .* may not run")
    def _(out: Tensor, n: int):
        for i in range(n):
            out[i] = 0
        out[0] = i  # here


def test_ranges_of_every_direction(client):
    @cube
    def bounds(start, stop, step):
        return range(start, stop, step)

    def walk(start, stop, step):
        forwards = backwards = 0
        for i in rolled(bounds(start, stop, step), unroll=2):
            forwards = forwards * 3 + i % 7
        for i in reversed(bounds(start, stop, step)):
            backwards = backwards * 3 + i // 3
        return forwards, backwards, len(bounds(start, stop, step)), 2 in bounds(start, stop, step)

    assert_like_python(walk, [(0, 5, 1), (-4, 9, 3), (8, -5, -3), (3, 3, 1), (0, 5, -1)])


def test_jumps_in_unrolled_loops(client):
    def total(skip, stop):
        result = 0
        for i in unroll(6):
            if i == skip:
                continue
            if i == stop:
                break
            result += 10**i
        else:
            result = -result
        return result

    assert_like_python(total, [(1, 4), (0, 0), (9, 9), (5, 2)])


def test_a_name_first_bound_in_an_endless_loop_survives_its_break(client):
    def collatz(n):
        steps = 0
        while True:
            odd = n % 2
            if (following := 3 * n + 1 if odd else n // 2) == 1:
                break
            n, steps = following, steps + 1
        return steps, following, odd

    assert_like_python(collatz, [2, 7, 27])


def test_a_compile_time_condition_evaluates_one_arm():
    def choose(out: Tensor):
        missing = None
        out[0] = missing.value if missing is not None else 1
        if missing and missing.value:
            raise AssertionError("never traced")

    assert len(traced(choose).definition.body) == 1


def test_records_merge_and_are_carried_field_by_field(client):
    def slide(n):
        window = Window(Span(0, n), lanes=2)
        if n > 2:
            window = attrs.evolve(window, span=Span(1, n - 1))
        for _ in range(n):
            window = attrs.evolve(window, span=window.span._replace(start=window.span.start + 3))
        return *window.span, sum(unroll(window.lanes)), len(window.label)

    assert_like_python(slide, [0, 2, 5])


def test_what_cannot_merge_is_poisoned():
    def unread(out: Tensor, n: int):
        value = None
        if n:
            value = n
        value = 2
        out[0] = value

    assert traced(unread).definition.body

    @refused("value cannot be read here: .* on one path and None on another")
    def _(out: Tensor, n: int):
        value = None
        if n:
            value = n
        out[0] = value  # here

    @refused("assigned on some paths only")
    def _(out: Tensor, n: int):
        if n:
            value = 1
        out[0] = value  # here

    @refused("it is int on one path and f32 on another")
    def _(out: Tensor, n: int):
        out[0] = n if n else out[1]  # here

    @refused("around the loop at .* None on one path")
    def _(out: Tensor, n: int):
        best = None
        for i in range(n):
            if best is None:  # here
                best = i

    @refused("starts as u8 and becomes int")
    def _(out: Tensor, n: int):
        small = u8(n)
        for i in range(n):
            small = small + i  # here


def test_a_device_condition_cannot_choose_between_arrays():
    @refused("not other objects")
    def _(n: int):
        a, b = Array(f32, 4), Array(f32, 4)
        (a if n else b)[0] = 1  # here


def test_a_carried_literal_takes_the_type_of_its_first_typed_use():
    seen = []

    def sums(half: Tensor[f16], double: Tensor[f64], words: Tensor[u32], n: int):
        a, b, c, hashed, count, lagging, lanes = 0.0, 0.0, 0, 5381, 0, 0, 0.0
        for i in range(n):
            lagging = c
            a += half[i]
            b = b * 0.5 + double[i]
            c += half[i] * count
            hashed = hashed * 33 ^ words[i]
            count += 1
            lanes += half.at(i).load(4)
        seen.extend(each.dtype for each in (a, b, c, hashed, count, lagging, lanes))
        seen.append(isinstance(lanes, Vector))

    traced(sums)
    assert seen == [f32, f64, f32, u32, i32, f32, f32, True]


def test_a_sum_of_halves_does_not_stall(client):
    def total(one):
        acc = 0.0
        for _ in range(3000):
            acc += one
        return acc

    assert on_rows(total, [1], np.float16).tolist() == [3000]


def test_carried_values_change_together(client):
    def fibonacci(n):
        a, b = 0, 1
        while n:
            a, b, n = b, a + b, n - 1
        return a

    assert_like_python(fibonacci, [0, 1, 2, 20])


def test_return_ends_only_its_unit(client):
    @kernel
    def evens(out: Tensor[f32]) -> None:
        for i in range(2):
            if UNIT_POS % 2 == i == 1:
                return
        out[UNIT_POS] = 1

    out = np.full(4, np.nan, np.float32)
    evens[1, 4](out)
    np.testing.assert_array_equal(out, [1, np.nan, 1, np.nan])

    @refused("a kernel cannot return 1")
    def _():
        return 1  # here


def test_a_device_range_cannot_unroll():
    @refused("cannot be unrolled")
    def _(n: int):
        for _ in unroll(n):  # here
            pass

    @refused("tuple needs an index known at compile time")
    def _(out: Tensor):
        for i in range(2):
            out[i] = (1, 2)[i]  # here
