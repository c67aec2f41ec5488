"""A kernel that uses much of the language, and passes `mypy --strict` with no ignores."""

from typing import Protocol, assert_type

import numpy as np
from attrs import frozen

from cubepy import (
    ABSOLUTE_POS,
    Comptime,
    ComputeClient,
    DType,
    Tensor,
    Vector,
    bool_,
    clamp,
    count_ones,
    cube,
    exp,
    f16,
    f32,
    fma,
    fmax,
    kernel,
    rolled,
    select,
    struct,
    u32,
    unroll,
)


class Activation(Protocol):
    def apply(self, x: Vector[f32]) -> Vector[f32]: ...


@frozen
class Leaky:
    slope: float

    @cube
    def apply(self, x: Vector[f32]) -> Vector[f32]:
        assert_type(x > 0, Vector[bool_])
        return select(x > 0, x, self.slope * x)


@struct
class Summary:
    lanes: Comptime[int]
    largest: f32
    count: int = 0

    @cube
    def add(self, values: Vector[f32]) -> None:
        for lane in unroll(self.lanes):
            self.largest = fmax(self.largest, values[lane])
            self.count += 1


@kernel
def summarise(
    x: Tensor[f16], out: Tensor[f32], activation: Comptime[Activation], dtype: Comptime[DType]
) -> None:
    summary, total = Summary(2, f32(0)), 0.0
    for i in rolled(range(ABSOLUTE_POS, len(x), 2)):
        values = activation.apply(x.at(i).load(2).cast(f32))
        summary.add(values)
        total += dtype(sum(values))
    assert_type(2.0 * clamp(exp(out[0]), 0, 1) - 1, f32)
    assert_type(count_ones(u32(summary.count) << 1), u32)
    out[0] = fma(summary.largest, summary.count, total)


def test_a_fully_typed_kernel_runs(client: ComputeClient) -> None:
    out = np.full(1, np.nan, np.float32)
    summarise[1, 1](np.array([-2, 3, 1, -4], np.float16), out, Leaky(0.5), f16)
    assert out.tolist() == [3 * 4 + 1]
