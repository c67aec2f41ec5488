"""Sending tokens to their experts, and summing what comes back."""

from attrs import frozen

from cubepy import (
    DTypeError,
    Schedule,
    ShapeError,
    Tensor,
    TensorHandle,
    Vector,
    f32,
    fma,
    i32,
    i64,
    kernel,
    launch_next_kernel,
    rolled,
    wait_for_previous_kernel,
)
from cubepy_matmul.moe.plane_sort import MAX_EXPERTS, sort_in_planes
from cubepy_matmul.moe.slots import Slots, sort_serially
from cubepy_std import Coordinates, Sweep, read_vector, write_vector

#: The weighted sum starts the loads of this many slots before it uses the first.
SLOTS_IN_FLIGHT = 8


@frozen
class Routing:
    """The slots of `topk_ids` sorted by expert, as i32 scratch tensors.

    A slot is one of a token's choices. Each valid slot owns one row, and an expert's rows keep the
    order of their slots.

    Attributes:
        expert_offsets: `[E + 1]`. Expert `e` owns rows `expert_offsets[e]:expert_offsets[e + 1]`.
        token_ids: `[T * k]`, the token of each row; 0 past the last expert's rows.
        rows: `[T, k]`, the row of each slot, or -1 for a slot that names no expert here.
    """

    expert_offsets: TensorHandle
    token_ids: TensorHandle
    rows: TensorHandle


def sort_by_expert(
    schedule: Schedule,
    topk_ids: TensorHandle,
    experts: int,
    expert_map: TensorHandle | None = None,
) -> Routing:
    """Schedules a stable counting sort of the slots: one launch, or two for many tokens on a GPU.

    Args:
        schedule: The routine's schedule.
        topk_ids: `[T, k]` i32 or i64. An id that is negative or too large is left out.
        experts: How many experts there are here.
        expert_map: Turns an id into the index of an expert here, or into -1 for an absent one.
    """
    for name, ids, ndim in (("topk_ids", topk_ids, 2), ("expert_map", expert_map, 1)):
        if ids is not None and ids.dtype not in (i32, i64):
            raise DTypeError(f"{name} is {ids.dtype.name}; use i32 or i64")
        if ids is not None and ids.ndim != ndim:
            raise ShapeError(f"{name} has shape {ids.shape}; it needs {ndim} axes")
    if topk_ids.size > 2**30:
        raise ShapeError(f"topk_ids has shape {topk_ids.shape}; use at most 2^30 slots a call")
    routing = Routing(
        expert_offsets=schedule.scratch((experts + 1,), i32),
        token_ids=schedule.scratch((topk_ids.size,), i32),
        rows=schedule.scratch(topk_ids.shape, i32),
    )
    slots = Slots(topk_ids, expert_map, experts)
    sort = sort_in_planes if schedule.device.is_gpu and experts <= MAX_EXPERTS else sort_serially
    sort(schedule, slots, routing.expert_offsets, routing.token_ids, routing.rows)
    return routing


def weighted_sum(
    schedule: Schedule,
    y: TensorHandle,
    routing: Routing,
    topk_weights: TensorHandle,
    out: TensorHandle,
) -> None:
    """Schedules the sum of each token's rows times their weights, in f32 and in slot order.

    A slot with no row adds nothing, whatever its weight.

    Args:
        schedule: The routine's schedule.
        y: `[T * k, H]`, the experts' results in sorted order.
        routing: The row of each slot.
        topk_weights: `[T, k]`.
        out: `[T, H]`.
    """
    tokens, k = routing.rows.shape
    if topk_weights.shape != (tokens, k):
        raise ShapeError(
            f"topk_weights has shape {topk_weights.shape}; it needs that of topk_ids, {(tokens, k)}"
        )
    if out.shape[:-1] != (tokens,) or y.shape != (tokens * k, out.shape[-1]):
        raise ShapeError(
            f"y has shape {y.shape} and out {out.shape}; they need [{tokens * k}, H] and "
            f"[{tokens}, H]"
        )
    sweep = Sweep.over(out, schedule.device)
    arguments = y, routing.rows, topk_weights, out, sweep
    schedule.launch(_combine.configure(overlap=True), sweep.cube_count, sweep.cube_dim, *arguments)


@kernel(checked=False)
def _combine(y: Tensor, rows: Tensor[i32], weights: Tensor, out: Tensor, sweep: Sweep) -> None:
    def term(token: int, slot: int, row: int, col: int, size: int) -> tuple[Vector, f32]:
        if row < 0:
            return Vector.zeros(y.dtype, size), f32(0)
        return read_vector(y, (row, col), size), f32(weights[token, slot])

    def add_up(position: Coordinates, size: int) -> None:
        (token, col), k = position, rows.shape[1]
        total = Vector.zeros(f32, size)
        for first in rolled(range(0, k, SLOTS_IN_FLIGHT)):
            slots = [first + step for step in range(SLOTS_IN_FLIGHT)]
            picked = [(slot, int(rows[token, slot]) if slot < k else -1) for slot in slots]
            for result, weight in [term(token, slot, row, col, size) for slot, row in picked]:
                total = fma(result.cast(f32), weight, total)
        write_vector(out, position, total)

    launch_next_kernel()
    wait_for_previous_kernel()
    sweep.each(out.shape, add_up)
