"""The calls on torch's tensors: beside NumPy's, on streams, and in CUDA graphs."""

import pytest
import torch
from torch.utils._pytree import tree_leaves, tree_map

from cubepy_matmul import matmul
from tests.devices import on
from tests.matmul.pytorch.calls import CALLS, assert_same, error, random


def on_gpu(arguments):
    return tree_map(torch.Tensor.cuda, arguments)


@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(torch.float32, 2e-6), (torch.float16, 1e-3), (torch.bfloat16, 3e-3)]
)
def test_views_give_a_tensor_beside_them(client, dtype, tolerance):
    device = client.name if client.name.startswith("cuda") else "cpu"
    a, b = random(9, 48, dtype=dtype).to(device)[:, 1:25], random(20, 24, dtype=dtype).to(device).T
    result = matmul(a, b)
    assert (result.dtype, result.device) == (dtype, a.device)
    assert error(result, a.cpu().double() @ b.cpu().double()) < tolerance


@on("cuda")
@pytest.mark.parametrize("name", CALLS)
def test_a_call_is_ordered_on_the_current_stream(client, name):
    call, arguments = CALLS[name]
    real = on_gpu(arguments(8))
    expected, late = call(*real), tree_map(torch.zeros_like, real)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(50_000_000)
        tree_map(torch.Tensor.copy_, late, real)
        assert_same(call(*late), expected)


@on("cuda")
@pytest.mark.parametrize("name", CALLS)
def test_a_graph_replays_on_new_data_after_a_larger_call(client, name):
    call, arguments = CALLS[name]
    real = on_gpu(arguments(8))
    expected, static = call(*real), tree_map(torch.zeros_like, real)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = call(*static)
    call(*on_gpu(arguments(8192)))
    bystanders = [torch.zeros(2**power, device="cuda") for power in range(8, 24)]
    tree_map(torch.Tensor.copy_, static, real)
    graph.replay()
    assert_same(tree_leaves(result), tree_leaves(expected))
    assert not any(each.any() for each in bystanders)


def test_tensors_at_odd_addresses():
    memory = bytearray(4 * (9 * 24 + 9 * 40) + 1)
    a, out = torch.frombuffer(memory, dtype=torch.float32, offset=1).split([9 * 24, 9 * 40])
    a, out, b = a.view(24, 9).T, out.view(9, 40), random(24, 20)
    a.copy_(random(9, 24))
    assert_same(matmul(a, b, out[:, ::2]), matmul(random(9, 24), b))
    assert not out[:, 1::2].any()
