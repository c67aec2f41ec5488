"""The rest of Python in a kernel: calls, closures, containers, `match` and `with`."""

import functools
import math
from contextlib import contextmanager
from dataclasses import dataclass
from types import SimpleNamespace

import attrs
import pytest

from cubepy import UNIT_POS, KernelError, Tensor, cube, is_comptime, select, sync_cube, unroll
from tests.frontend.running import assert_like_python, ir_of, refused


@attrs.frozen
class Shift:
    amount: int

    @cube
    def apply(self, x):
        return x + self.amount if x > 0 else x

    @property
    @cube
    def size(self):
        return self.amount if self.amount > 0 else -self.amount

    @cube
    @classmethod
    def clamped(cls, amount):
        return cls(cls.__at_most(amount, 3))

    @staticmethod
    @cube
    def __at_most(a, b):
        return a if a < b else b


@dataclass(frozen=True)
class Scale:
    factor: int


class Counter:
    @cube
    def __init__(self, start):
        self.value = start if start > 0 else 0

    @cube
    def total(self):
        return self.value


class DoubleCounter(Counter):
    @cube
    def total(self):
        return 2 * super().total()


def test_methods_and_properties(client):
    def use(x):
        shift, total = Shift.clamped(x), 0
        for i in range(x):
            total += DoubleCounter(i - 1).total()
        return shift.apply(x), shift.size, total

    assert_like_python(use, [-2, 1, 7])


def test_arguments_closures_and_containers(client):
    @cube
    def weigh(first, /, second=2, *rest, scale=1, **named):
        return (first + second + sum(rest) + sum(named.values())) * scale

    def use(x):
        def offset(y, by=x):
            return y + by + late if y > 0 else 0

        late = 5
        head, *middle, tail = (x * i for i in range(5))
        table = {f"k{i:02}": value for i, value in enumerate(middle) if i != 1}
        pairs = [a * b for a, b in zip(middle, reversed(middle), strict=True) for _ in "ab"]
        del middle[0]
        middle += [head]
        return (
            weigh(x, *middle, scale=tail, **{**table, "extra": 1}),
            functools.reduce(lambda a, b: a if a > b else b, pairs),
            offset(x),
            x in (1, 3),
            x not in [2, tail],
            (x, 1) == (3, 1),
            isinstance(x, int),
        )

    assert_like_python(use, [-1, 0, 3])


def test_supplied_builtins(client):
    def use(x):
        return (
            *(int(x), round(x), bool(x), float(int(x)), abs(x), min(x, 1), max([x, -1, 0.5])),
            *(math.floor(x), math.ceil(x), math.trunc(x), math.fabs(x), math.isfinite(x)),
        )

    assert_like_python(use, [-2.5, -0.25, 0, 1.5, 2.5], "float32")


def test_min_and_max_treat_nan_as_python_does(client):
    def extremes(x):
        return max(x, 0.0), max(0.0, x), min(x, x * 0 + 1), min(1.0, x)

    assert_like_python(extremes, [math.nan, 2], "float32")


def test_match_decides_at_compile_time(client):
    @cube
    def apply(step, x):
        match step:
            case Shift(0) | None:
                return x
            case Shift(amount) if is_comptime(amount):
                return x + amount
            case Scale(factor=int(factor)):
                return x * factor
            case [first, *rest]:
                return apply(rest, apply(first, x))
            case {"step": inner, **others}:
                return apply(inner, x) + len(others)
        return -x

    def use(x):
        return apply((Shift(0), Shift(2), None, Scale(x), {"step": Scale(3), "": 0}), x)

    assert_like_python(use, [1, 4])

    @refused("`match` decides at compile time")
    def _(n: int):
        match n:
            case 1:  # here
                pass


@contextmanager
def synchronised():
    yield 2
    sync_cube()


def test_with_runs_a_plain_context_manager():
    def store(out: Tensor):
        with synchronised() as value:
            out[0] = value

    assert ir_of(store) == ["store @out[0], 2.0", "sync_cube"]

    @refused("a device jump leaves this `with`")
    def _(n: int):
        with synchronised():  # here
            if n:
                return


def test_a_cube_function_is_plain_python_outside_a_kernel():
    assert Shift.clamped(9).apply(1) == 4
    assert select(False, 1, 2) == 2
    assert list(unroll(1, 7, 2)) == [1, 3, 5]
    with pytest.raises(KernelError, match="only inside a kernel"):
        UNIT_POS + 1


def test_a_plain_function_cannot_branch_on_a_device_value():
    def sign(x):
        return 1 if x > 0 else -1

    @refused("cannot decide a condition in plain Python; mark the function .* with @cube")
    def _(n: int):
        sign(n)  # here

    @refused("cannot be a key")
    def _(n: int):
        {1: 2}.get(n)  # here

    @refused("`is` cannot compare")
    def _(n: int):
        return (n > 0) is True  # here


def test_python_objects_change_only_in_the_region_that_made_them():
    def push(items):
        items["inner"].append(1)

    @refused("a Python list from outside")
    def _(n: int):
        items = []
        if n:
            items.append(1)  # here

    @refused("a Python dict from outside")
    def _(n: int):
        items = {}
        for i in range(n):
            items["last"] = i  # here

    @refused("a Python list from outside")
    def _(n: int):
        items = {"inner": []}
        while n:
            push(items)  # here

    @refused("a Python set from outside")
    def _(n: int):
        items = set()
        for i in unroll(4):
            if n == i:
                break
            items |= {i}  # here

    @refused("a Python SimpleNamespace from outside")
    def _(n: int):
        state = SimpleNamespace(count=0)
        if n:
            state.count += 1  # here

    @refused("a Python tuple_iterator from outside")
    def _(n: int):
        items = iter((1, 2))
        for _ in range(n):
            next(items)  # here

    def allowed(out: Tensor, n: int):
        outer = [1, 2]
        if n < 0:
            return
        outer.append(3)
        for i in range(n):
            items = {"inner": outer[1:]}
            push(items)
            out[i] = sum(items["inner"])

    assert "  store @out[%i], 6.0" in ir_of(allowed)


LOG = []


class Box:
    def __setitem__(self, key, value):
        self.value = value


def test_a_plain_helper_cannot_hide_a_change():
    count = 0

    def log():
        LOG.append(1)

    def bump():
        nonlocal count
        count += 1

    @refused("a Python list from outside")
    def _(n: int):
        if n:
            log()  # here

    @refused(r"bump\(\) rebinds a global or nonlocal name")
    def _(n: int):
        for _ in range(n):
            bump()  # here

    @refused("a Python Box from outside")
    def _(n: int):
        box = Box()
        if n:
            box[0] = 1  # here


def test_a_list_that_one_path_returns_cannot_change_on_another():
    @refused("a Python list from outside")
    def _(out: Tensor, n: int):
        def fill():
            items = []
            if n:
                return items
            items.append(out[0])  # here
            return items

        fill()
