"""The activation between an expert's two products."""

from typing import Any

from attrs import frozen

from cubepy import (
    Schedule,
    ShapeError,
    Tensor,
    TensorHandle,
    Vector,
    cube,
    exp,
    f32,
    kernel,
    launch_next_kernel,
    wait_for_previous_kernel,
)
from cubepy_matmul.moe.routing import Routing
from cubepy_std import Coordinates, Sweep, quantize_from, read_vector, write_vector


@frozen
class GatedSilu:
    """SiLU(gate) x up, in the rows that belong to an expert.

    Its fields are handles on the host, and so tensors in a kernel.
    """

    gate: Any
    up: Any
    expert_offsets: Any

    @cube
    def read(self, position: Coordinates, size: int) -> Vector[f32]:
        """`size` activations along a row."""
        gate = read_vector(self.gate, position, size).cast(f32)
        up = read_vector(self.up, position, size).cast(f32)
        return gate / (1 + exp(-gate)) * up

    @cube
    def is_live(self, position: Coordinates) -> bool:
        """Whether the row lies before the end of the last expert's."""
        return position[0] < int(self.expert_offsets[-1])


def gated_silu(
    schedule: Schedule,
    gate_up: TensorHandle,
    routing: Routing,
    out: TensorHandle,
    scales: TensorHandle | None = None,
) -> None:
    """Schedules SiLU(gate) x up, in f32, as one launch. Rows of no expert are left as they are.

    Args:
        schedule: The routine's schedule.
        gate_up: `[R, 2I]`, with the gate in the first `I` columns.
        routing: Tells which rows are live.
        out: `[R, I]`. It is E4M3 if `scales` is given.
        scales: `[R, ceil(I / 128)]` f32, to quantize the result per 128 columns.
    """
    if out.ndim != 2 or gate_up.shape != (out.shape[0], 2 * out.shape[1]):
        raise ShapeError(
            f"gate_up has shape {gate_up.shape} and out {out.shape}; they need [R, 2I] and [R, I]"
        )
    width = out.shape[1]
    source = GatedSilu(gate_up[:, :width], gate_up[:, width:], routing.expert_offsets)
    if scales is not None:
        quantize_from(schedule, source, out, scales, (1, 128))
    else:
        sweep = Sweep.over(out, schedule.device)
        activate = _activate.configure(overlap=True)
        schedule.launch(activate, sweep.cube_count, sweep.cube_dim, source, out, sweep)


@kernel(checked=False)
def _activate(source: GatedSilu, out: Tensor, sweep: Sweep) -> None:
    def store(position: Coordinates, size: int) -> None:
        if source.is_live(position):
            write_vector(out, position, source.read(position, size))

    launch_next_kernel()
    wait_for_previous_kernel()
    sweep.each(out.shape, store)
