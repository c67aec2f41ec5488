"""`print` and `assert` on the device, and names and strings that must stay what they are."""

import numpy as np
import pytest

from cubepy import UNIT_POS, ExecutionError, SharedMemory, Tensor, Vector, f32, i32, kernel
from tests.devices import on
from tests.frontend.probing import launch
from tests.frontend.running import refused

AWKWARD = '100% "%s %n" \\ */ ??/ {} é\t'


@on("cpu", "emulator:sm_90a", gpu=False)
def test_print(client, capfd):
    @kernel
    def show(x: Tensor[i32]) -> None:
        if UNIT_POS == 1:
            print("unit", UNIT_POS, x[1] > 0, Vector.of(x[0], 7), sep="|")
            print(f"{x[1]} of {([(x[0],)], 'a')}" + AWKWARD, x[0] / 2)

    launch(client, show, 1, 2, np.array([3, -4], np.int32))
    assert capfd.readouterr().out == f"unit|1|False|[3, 7]\n-4 of ([(3,)], 'a'){AWKWARD} 1.5\n"


def test_text_with_a_device_value_can_only_be_printed():
    @refused("takes no format such as :.2f")
    def _(x: f32):
        print(f"{x:.2f}")  # here

    @refused("can only be printed")
    def _(n: int):
        print(str(n) == "1")  # here

    @refused("cannot format a device value; use an f-string")
    def _(n: int):
        print(AWKWARD % n)  # here

    @refused("prints whole lines")
    def _():
        print(1, end="")  # here


@on("cpu", "emulator:sm_90a", gpu=False)
def test_a_device_assert_stops_the_launch(client):
    @kernel
    def positive(x: Tensor[i32]) -> None:
        assert x[UNIT_POS] > 0, AWKWARD

    launch(client, positive, 1, 2, np.array([1, 2], np.int32))
    with pytest.raises(ExecutionError, match=r"test_text.py:\d+") as caught:
        positive[1, 2](np.array([1, 0], np.int32))
    assert f"assert x[UNIT_POS] > 0 failed: {AWKWARD}" in str(caught.value)


def test_any_python_name_stays_a_name(client):
    @kernel
    def template(double: Tensor[f32], threadIdx: int, größe: float) -> None:
        __shared__ = SharedMemory(f32, 1)
        __shared__[0] = größe
        new, NULL, 变量, _ = threadIdx + 1, threadIdx + 2, __shared__[0], threadIdx + 3
        for unit in range(new):
            变量 += unit * NULL + _
        double[0] = 变量

    out = np.full(1, np.nan, np.float32)
    launch(client, template, 1, 1, out, 1, 0.5)
    assert out.tolist() == [11.5]
