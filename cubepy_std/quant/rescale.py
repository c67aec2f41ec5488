"""The element-wise kernel that combines each element with the scale of its block."""

from collections.abc import Callable

from cubepy import (
    Schedule,
    Tensor,
    TensorHandle,
    Vector,
    f32,
    kernel,
    launch_next_kernel,
    wait_for_previous_kernel,
)
from cubepy_std.fast_divmod import FastDivmod, FastDivmodArgs
from cubepy_std.layout.coordinates import Coordinates
from cubepy_std.layout.vectors import write_vector
from cubepy_std.quant.source import Source
from cubepy_std.sweep import Sweep

Combine = Callable[[Vector, f32], Vector]


def rescale(
    schedule: Schedule,
    source: Source,
    scales: TensorHandle,
    out: TensorHandle,
    sides: tuple[int, int],
    combine: Combine,
) -> None:
    """Schedules `out = combine(source, scales)` for blocks of these sides, on two or more axes."""
    rows, cols = (min(side, max(size, 1)) for side, size in zip(sides, out.shape[-2:], strict=True))
    sweep = Sweep.over(out, schedule.device, period=cols if cols < out.shape[-1] else 0)
    divisors = FastDivmodArgs(rows), FastDivmodArgs(cols)
    arguments = source, scales, out, *divisors, sweep, combine
    schedule.launch(_rescale.configure(overlap=True), sweep.cube_count, sweep.cube_dim, *arguments)


@kernel(checked=False)
def _rescale(
    source: Source,
    scales: Tensor,
    out: Tensor,
    rows: FastDivmod,
    cols: FastDivmod,
    sweep: Sweep,
    combine: Combine,
) -> None:
    def convert(position: Coordinates, size: int) -> None:
        *batch, row, col = position
        if source.is_live(position):
            scale = scales[(*batch, rows.divmod(row)[0], cols.divmod(col)[0])]
            write_vector(out, position, combine(source.read(position, size), f32(scale)))

    launch_next_kernel()
    wait_for_previous_kernel()
    sweep.each(out.shape, convert)
