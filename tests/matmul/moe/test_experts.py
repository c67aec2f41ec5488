"""`fused_experts` against a float64 loop over experts."""

import numpy as np
import pytest

from cubepy import TensorHandle, bf16, e4m3, f32, i32
from cubepy_matmul import fused_experts, plan
from tests.devices import on
from tests.matmul.reference import BF16, F32, blank, dequantized, error, quantized, random, wide

FP8_DEVICES = on("cpu", "emulator:sm_90a", "emulator:sm_121", "emulator:sm_80")


def rounded(x):
    return dequantized(quantized(x, 1), 1)


def reference(hidden, w13, w2, weights, ids, requantize=lambda x: x):
    result, x = np.zeros(hidden.shape), requantize(wide(hidden))
    for expert in range(len(w13)):
        tokens, slots = np.nonzero(ids == expert)
        gate, up = np.split(x[tokens] @ w13[expert].T, 2, axis=1)
        answers = requantize(gate / (1 + np.exp(-gate)) * up) @ w2[expert].T
        np.add.at(result, tokens, answers * wide(weights)[tokens, slots, None])
    return result


def layer(experts, size=256, width=128):
    w13, w2 = random((experts, 2 * width, size), F32), random((experts, size, width), F32, seed=1)
    return w13 / np.sqrt(size, dtype=F32), w2 / np.sqrt(width, dtype=F32)


def routed(tokens, experts, k):
    ids = np.random.default_rng(tokens).random((tokens, experts)).argsort(axis=1)[:, :k]
    return abs(random((tokens, k), F32)), np.ascontiguousarray(ids)


@FP8_DEVICES
@pytest.mark.parametrize("tokens", [3, 150])
def test_the_fp8_layer(client, tokens):
    w13, w2 = (quantized(w, 128) for w in layer(4))
    hidden, (weights, ids) = random((tokens, 256), BF16), routed(tokens, 4, 2)
    result = fused_experts(hidden, w13, w2, weights, ids, blank((tokens, 256), BF16))
    exact = (hidden, dequantized(w13, 128), dequantized(w2, 128), weights, ids)
    assert error(result, reference(*exact, rounded)) < 2.5e-2
    assert error(result, reference(*exact)) < 8e-2
    assert fused_experts(hidden, w13, w2, weights, ids).tobytes() == result.tobytes()


@FP8_DEVICES
def test_bad_slots_add_nothing(client):
    w13, w2 = (quantized(w, 128) for w in layer(2))
    hidden, ids = random((3, 256), BF16), np.array([[0, -1], [-1, -1], [1, 999]])
    weights = np.where(np.isin(ids, (0, 1)), 1, np.nan)
    result = fused_experts(hidden, w13, w2, weights, ids)
    exact = (hidden, dequantized(w13, 128), dequantized(w2, 128), weights, ids)
    assert error(result, reference(*exact, rounded)) < 2.5e-2
    assert (result[1] == 0).all()


def test_plain_weights_an_expert_map_and_in_place(client):
    w13, w2 = (w.astype(BF16) for w in layer(3, 72, 40))
    hidden, (weights, ids) = random((20, 72), BF16), routed(20, 6, 3)
    local = np.array([-1, 2, -1, 0, 1, -1], np.int32)
    expected = reference(hidden, wide(w13), wide(w2), weights, local[ids])
    fused_experts(hidden, w13, w2, weights, ids.astype(np.int32), hidden, expert_map=local)
    assert error(hidden, expected) < 1e-2


def test_no_tokens(client):
    w13, w2 = (quantized(w, 128) for w in layer(2))
    weights, ids = routed(0, 2, 2)
    assert fused_experts(np.ones((0, 256), BF16), w13, w2, weights, ids).shape == (0, 256)


def planned(tokens, experts, target):
    like = TensorHandle.like
    w13 = like((experts, 1024, 2048), e4m3), like((experts, 8, 16), f32)
    w2 = like((experts, 2048, 512), e4m3), like((experts, 16, 4), f32)
    routing = like((tokens, 8), f32), like((tokens, 8), i32)
    return plan(fused_experts, like((tokens, 2048), bf16), w13, w2, *routing, target=target)


def test_scratch_grows_with_slots_and_not_with_experts():
    few, many = (planned(4096, experts, "sm_90a").workspace_bytes for experts in (16, 256))
    assert many < 1.01 * few and many < 4096 * 8 * (2 * 1024 + 512 + 2 * 2048 + 2048)


@pytest.mark.parametrize("target", ["cpu", "sm_90a", "sm_121"])
def test_token_counts_share_a_few_kernels(target):
    counts = np.unique(np.geomspace(1, 16384, 20).astype(int))
    launches = [launch for n in counts for launch in planned(n, 256, target).schedule.launches]
    kernels = {id(launch.definition): launch.name for launch in launches}
    assert len(kernels) <= 20, kernels.values()


def test_a_wrong_layer_is_refused():
    w13, w2 = layer(2, 256, 64)
    hidden, (weights, ids) = random((3, 256), BF16), routed(3, 2, 2)
    with pytest.raises(ValueError, match="multiple of 128"):
        fused_experts(hidden, quantized(w13, 128), quantized(w2, 128), weights, ids)
    with pytest.raises(TypeError, match="one kind for both"):
        fused_experts(hidden, quantized(w13, 1), w2, weights, ids)
    with pytest.raises(ValueError, match=r"w2 has shape.*\(2, 256, 64\)"):
        fused_experts(hidden, w13, w2[:1], weights, ids)
    with pytest.raises(ValueError, match=r"both must be \(3, k\)"):
        fused_experts(hidden, w13, w2, weights[:2], ids)
