from typing import Any

import numpy as np
import pytest

import cubepy
from cubepy import ComputeClient, Schedule, TensorHandle, handle_of
from tests.devices import on
from tests.runtime.kernels import counting, scaled, schedule_scale

torch = pytest.importorskip("torch")


def test_a_parameter_gives_a_tensor(client: ComputeClient) -> None:
    device = "cuda" if client.name.startswith("cuda") else "cpu"
    weight = torch.nn.Parameter(torch.tensor(counting(4, 8), device=device))
    assert torch.equal(scaled(weight, 2.0), 2 * weight)
    assert torch.equal(scaled(weight.T, 2.0), 2 * weight.T)


@on("cpu")
@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn"])
def test_types_that_numpy_lacks(client: ComputeClient, name: str) -> None:
    x = torch.tensor([1.0, -2.5, 48.0]).to(getattr(torch, name))
    result = scaled(x, 2.0)
    assert result.dtype == x.dtype
    assert result.double().tolist() == [2, -5, 96]


def test_a_view_is_described_in_place() -> None:
    handle = handle_of(torch.zeros(4, 16, dtype=torch.float16)[:, 2:10])
    assert (handle.dtype, handle.shape, handle.strides) == (cubepy.f16, (4, 8), (16, 1))
    assert handle.alignment == 4


@on("cpu")
def test_numpy_and_torch_mix_on_the_host(client: ComputeClient) -> None:
    out = torch.full((8,), torch.nan)
    assert scaled(counting(8), 2.0, out) is out
    np.testing.assert_array_equal(out, 2 * counting(8))


@pytest.mark.parametrize(
    ("tensor", "message"),
    [
        (torch.zeros(2, dtype=torch.complex64), "x: complex64 is not an element type"),
        (torch.zeros(2, device="meta"), "x: a tensor on meta"),
        (torch._efficientzerotensor(2), "x: a tensor of shape .2,. has no memory"),
        (torch.eye(2).to_sparse(), "x: a tensor of layout torch.sparse_coo"),
        (torch.ones(2, dtype=torch.complex64).conj().imag, "x: a lazily negated tensor"),
    ],
)
def test_what_cannot_be_read_is_named(tensor: Any, message: str) -> None:
    with pytest.raises(cubepy.DTypeError, match=message):
        scaled(tensor, 2.0)


@on("cpu")
def test_tuning_leaves_a_tensor_alone(client: ComputeClient) -> None:
    x = torch.tensor(counting(4, 8))[:, 1:]
    layouts = set()

    def double(tensor: Any) -> None:
        layouts.add((tensor.stride(), handle_of(tensor).alignment))
        tensor *= 2

    cubepy.tune("double a tensor", {"only": double}, x, progress=False)
    np.testing.assert_array_equal(x, counting(4, 8)[:, 1:])
    assert layouts == {((8, 1), 4)}


@cubepy.routine
def quadrupled(schedule: Schedule, x: TensorHandle) -> TensorHandle:
    middle, out = schedule.scratch(x.shape, x.dtype), schedule.result(x.shape, x.dtype)
    schedule_scale(schedule, x, middle, 2.0)
    schedule_scale(schedule, middle, out, 2.0)
    return out


@on("cuda")
def test_arrays_on_two_devices_are_refused(client: ComputeClient) -> None:
    with pytest.raises(cubepy.InvalidConfigError, match="x is on cuda:0 and out is on cpu"):
        scaled(torch.ones(4, device="cuda"), 2.0, torch.ones(4))


@on("cuda")
def test_a_call_is_ordered_on_the_current_stream(client: ComputeClient) -> None:
    x = torch.zeros(1024, device="cuda")
    quadrupled(x)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(50_000_000)
        x.fill_(1)
        assert quadrupled(x).cpu().eq(4).all()


@on("cuda")
def test_a_graph_replays_on_new_data_after_a_larger_call(client: ComputeClient) -> None:
    x = torch.ones(8, 64, device="cuda")
    quadrupled(x)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = quadrupled(x)
    large = quadrupled(torch.ones(8192, 64, device="cuda"))
    bystanders = [torch.zeros_like(x) for _ in range(16)]
    x.normal_()
    graph.replay()
    assert torch.equal(result, 4 * x)
    assert large.eq(4).all()
    assert not any(each.any() for each in bystanders)


@on("cpu")
def test_a_result_follows_the_mode_of_its_own_call(client: ComputeClient) -> None:
    x = torch.ones(11)
    with torch.inference_mode():
        assert scaled(x, 2.0).is_inference()
    assert not scaled(x, 2.0).is_inference()
