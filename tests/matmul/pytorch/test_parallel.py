"""Two real processes on gloo. Each runs `serve`, and compares with `fused_experts` alone."""

import os
import subprocess
import sys
from datetime import timedelta

import pytest
import torch
from torch import distributed

from cubepy import GradientError, InvalidConfigError, ShapeError
from cubepy_matmul import fused_experts, parallel_experts
from tests.matmul.pytorch.calls import error, random, routed, weights
from tests.processes import ROOT

EXPERTS, SIZE = 5, 128


def share(w, rank, split):
    part = slice(split) if rank == 0 else slice(split, None)
    return (w[0][part], w[1][part]) if isinstance(w, tuple) else w[part]


def tokens_of(rank, count, dtype):
    hidden = random(count, SIZE, dtype=dtype, seed=10 + rank)
    scores, ids = routed(count, EXPERTS, k=3)
    ids = (ids + rank) % EXPERTS
    if count > 3:
        ids[:3] = torch.tensor([[-1, -1, -1], [4, 2**40, 4], [EXPERTS, 0, -(2**63)]])
        scores[0] = torch.nan
    return hidden, scores, ids


def check_results(rank):
    plain = random(EXPERTS, 64, SIZE) / 11, random(EXPERTS, SIZE, 32) / 6
    fp8 = weights(EXPERTS, 256, SIZE), weights(EXPERTS, SIZE, 128)
    # The ranks add up in f32 in another order, which may move a result's last bit.
    for layer, dtype, tolerance in [(plain, torch.float32, 2e-6), (fp8, torch.bfloat16, 1e-3)]:
        for counts, split in [((9, 20), 2), ((0, 9), 3), ((0, 0), 2), ((9, 9), 0)]:
            hidden, *routing = tokens_of(rank, counts[rank], dtype)
            expected = fused_experts(hidden, *layer, *routing).double()
            own = [share(w, rank, split) for w in layer]
            assert error(parallel_experts(hidden, *own, *routing), expected) < tolerance
            assert parallel_experts(hidden, *own, *routing, hidden) is hidden
            assert error(hidden, expected) < tolerance


def check_refusals(rank):
    w13, w2 = random(2, 64, SIZE), random(2, SIZE, 32)
    hidden, scores, ids = tokens_of(rank, 9, torch.float32)
    kind, text = [(InvalidConfigError, "rank 1 were refused"), (ShapeError, "w2 has shape")][rank]
    with pytest.raises(kind, match=text):
        parallel_experts(hidden, w13, w2[rank:], scores, ids)
    with pytest.raises(InvalidConfigError, match="use the same on every rank"):
        parallel_experts(hidden, w13, w2, scores[:, rank:], ids[:, rank:])
    result = parallel_experts(hidden, torch.nn.Parameter(w13), w2, scores, ids)
    with pytest.raises(GradientError, match="parallel_experts has no gradient"):
        result.sum().backward()


def serve(rank, store):
    patience = timedelta(minutes=5)
    distributed.init_process_group("gloo", store, patience, world_size=2, rank=rank)
    check_results(rank)
    check_refusals(rank)
    distributed.destroy_process_group()


def test_two_ranks_match_one_process(tmp_path):
    store = (tmp_path / "store").as_uri()
    script = "from tests.matmul.pytorch.test_parallel import serve; serve({}, {!r})"
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    ranks = [
        subprocess.Popen(
            [sys.executable, "-c", script.format(rank, store)],
            cwd=ROOT,
            env=os.environ | {"GLOO_SOCKET_IFNAME": loopback},
        )
        for rank in range(2)
    ]
    try:
        assert [rank.wait(timeout=600) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()
