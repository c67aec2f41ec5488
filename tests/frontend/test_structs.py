"""Structs keep their state in device variables."""

import numpy as np

from cubepy import Comptime, Tensor, Vector, cube, f32, struct, u8, unroll
from tests.frontend.running import assert_like_python, ir_of, on_rows, refused


@struct
class Cursor:
    stages: Comptime[int]
    stage: int = 0
    phase: "bool" = False

    @cube
    def advance(self) -> None:
        self.stage += 1
        if self.stage == self.stages:
            self.stage = 0
            self.phase = not self.phase


@struct
class Totals:
    small: u8
    lanes: Vector[f32]
    cursor: Cursor


def test_a_field_set_in_a_device_branch_is_seen_by_the_next_call(client):
    def twice(start):
        cursor = Cursor(2, start)
        cursor.advance()
        first = cursor.stage
        cursor.advance()
        return first, cursor.stage, cursor.phase

    assert_like_python(twice, [0, 1])


def test_a_struct_changes_at_any_depth(client):
    def nested(n):
        cursor = Cursor(stages=3)
        alias = cursor
        for i in range(n):
            for _ in range(i):
                if i != 2:
                    alias.advance()
        return cursor.stage, cursor.phase, sum(unroll(cursor.stages))

    assert_like_python(nested, [0, 2, 4, 6])


def test_fields_keep_their_types(client):
    def add(n):
        totals = Totals(250, Vector.zeros(f32, 2), Cursor(4))
        for i in range(n):
            totals.small += 4
            totals.lanes += Vector.of(1, i)
            totals.cursor.advance()
        return totals.small, *totals.lanes, totals.cursor.stage

    assert on_rows(add, [3], width=4).tolist() == [[6, 3, 3, 3]]


def test_an_int_field_widens_for_a_64_bit_value(client):
    def far(offset):
        cursor = Cursor(2)
        if offset > 0:
            cursor.stage += offset
        return cursor.stage

    assert_like_python(far, [2**40, -1], np.int64)


def test_other_fields_are_fixed():
    @refused("Cursor.stages is fixed")
    def _():
        Cursor(2).stages = 3  # here

    outside = Cursor(2)

    @refused("Cursor.stage is fixed; only number fields of a struct that the kernel built")
    def _():
        outside.stage = 1  # here

    @refused("does not convert to int")
    def _(x: f32):
        Cursor(2).stage = x  # here


def test_a_device_condition_cannot_choose_between_structs():
    @refused("not other objects")
    def _(n: int):
        cursor = Cursor(2) if n else Cursor(2, stage=1)  # here
        cursor.advance()


def test_a_struct_that_is_never_read_costs_nothing():
    def unused(out: Tensor, n: int):
        cursor = Cursor(2)
        for _ in range(n):
            cursor.advance()

    assert ir_of(unused) == []
