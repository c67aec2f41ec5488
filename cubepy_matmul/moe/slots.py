"""The experts that tokens chose, and the plain counting sort of them that a CPU runs."""

from typing import Any

from attrs import frozen

from cubepy import (
    Schedule,
    Tensor,
    TensorHandle,
    cube,
    i32,
    kernel,
    select,
    wait_for_previous_kernel,
)


@frozen
class Slots:
    """Each token's choices. The arrays are handles on the host, and so tensors in a kernel.

    Attributes:
        ids: `[T, k]`, holding anything at all.
        expert_map: From an id to an expert here, if the two differ.
        experts: How many experts there are here.
    """

    ids: Any
    expert_map: Any
    experts: int

    @cube
    def expert(self, token: int, choice: int) -> int:
        """The expert of a slot, or -1 if it names none here."""
        chosen = self.ids[token, choice]
        if self.expert_map is None:
            return _within(chosen, self.experts)
        known = _within(chosen, len(self.expert_map))
        return _within(self.expert_map[known], self.experts) if known >= 0 else -1


@cube
def _within(index: int, count: int) -> int:
    """The index in 32 bits, or -1 if it is out of range. An i64 is tested before it is cut."""
    return int(i32(select((index >= 0) & (index < count), index, -1)))


def sort_serially(
    schedule: Schedule,
    slots: Slots,
    offsets: TensorHandle,
    token_ids: TensorHandle,
    rows: TensorHandle,
) -> None:
    """Schedules the sort on one unit. It needs no shared memory, so any count of experts fits."""
    schedule.launch(_sort.configure(overlap=True), 1, 1, slots, offsets, token_ids, rows)


@kernel(checked=False)
def _sort(slots: Slots, offsets: Tensor[i32], token_ids: Tensor[i32], rows: Tensor[i32]) -> None:
    wait_for_previous_kernel()
    for expert in range(len(offsets)):
        offsets[expert] = 0

    # offsets[e + 1] is the count of expert e, then its next free row, and so in the end its end.
    tokens, choices = rows.shape
    for token in range(tokens):
        for choice in range(choices):
            expert = slots.expert(token, choice)
            if expert >= 0:
                offsets[expert + 1] += 1
    live = 0
    for expert in range(slots.experts):
        count = offsets[expert + 1]
        offsets[expert + 1] = live
        live += count
    for token in range(tokens):
        for choice in range(choices):
            expert, row = slots.expert(token, choice), -1
            if expert >= 0:
                row = offsets[expert + 1]
                offsets[expert + 1] = row + 1
                token_ids[row] = token
            rows[token, choice] = row

    for row in range(live, len(token_ids)):
        token_ids[row] = 0
