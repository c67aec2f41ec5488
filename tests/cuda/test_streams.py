"""Which stream a call runs on, and how it keeps in order with each library's work."""

from importlib.util import find_spec
from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import cubepy
from cubepy.errors import InvalidConfigError
from tests.cuda.fake.arrays import Foreign, install_cupy
from tests.cuda.fake.driver import LEGACY, FakeDriver, on_fake_driver, stream_of
from tests.cuda.kernels import add_one, add_two, nans, ramp


@on_fake_driver(gpus="90 80")
def test_cupy_arrays_run_on_their_own_device_and_stream(driver: FakeDriver) -> None:
    cupy = install_cupy()
    x = cupy.ndarray(ramp(40)[::-1], 1)
    for stream in (stream_of(1), 0, stream_of(1, 2)):
        cupy.streams[1] = stream
        result = add_two(x)
        assert (type(result), result.data.device_id) == (cupy.ndarray, 1)
        assert_array_equal(result.host, x.host + 2)
        assert (driver.launches[-1].device, driver.launches[-1].stream) == (1, stream or LEGACY)
    driver.calls()
    add_two(x)
    assert driver.calls() == [("cuLaunchKernelEx", stream)] * 2
    with pytest.raises(InvalidConfigError, match="x is on cuda:1 and out is on cuda:0"):
        add_two(x, cupy.ndarray(nans(40), 0))


@pytest.mark.skipif(find_spec("torch") is None, reason="needs torch")
@on_fake_driver(gpus="80 90")
def test_torch_tensors_run_on_torchs_current_stream(driver: FakeDriver) -> None:
    """A torch built without CUDA will do: its tensors only have to claim to be on the GPU."""
    import torch

    class OnGpu(torch.Tensor):
        device = torch.device("cuda:1")

    x, y = (torch.from_numpy(each).as_subclass(OnGpu) for each in (ramp(40), nans(40)))
    streams = {1: stream_of(1)}
    with mock.patch.object(torch._C, "_cuda_getCurrentRawStream", streams.get, create=True):
        add_one[2, 32](x, y)
        streams[1] = 0
        add_one[2, 32](y, x)
    assert [(each.device, each.stream) for each in driver.launches] == [
        (1, stream_of(1)),
        (1, LEGACY),
    ]
    assert x.tolist() == (ramp(40) + 2).tolist()


@on_fake_driver()
def test_two_libraries_wait_for_each_other(driver: FakeDriver) -> None:
    cupy, stream = install_cupy(), stream_of(0)
    cupy.streams[0] = stream
    x, y = cupy.ndarray(ramp(8), 0), cubepy.client().to_device(nans(8))
    add_one[1, 32](x, y)
    driver.calls()
    add_one[1, 32](x, y)
    assert driver.calls() == [
        ("cuEventRecord", LEGACY),
        ("cuStreamWaitEvent", stream),
        ("cuLaunchKernelEx", stream),
        ("cuEventRecord", stream),
        ("cuStreamWaitEvent", LEGACY),
    ]
    assert driver.library.fake_events() == 0
    assert_array_equal(y.numpy(), ramp(8) + 1)

    driver.capture(stream)
    add_one[1, 32](x, y)
    driver.capture(0)
    assert len(driver.graph) == 1


@on_fake_driver(gpus="90 90")
def test_a_dlpack_producer_is_given_our_stream_and_outlasts_the_kernels(driver: FakeDriver) -> None:
    x = Foreign(ramp(8), "cuda:1")
    driver.calls()
    result = add_two(x)
    assert set(x.streams) == {LEGACY}
    calls = driver.calls()
    assert calls[calls.index(("cuLaunchKernelEx", LEGACY)) + 2] == ("cuStreamSynchronize", LEGACY)
    assert result.client.name == "cuda:1"
    assert_array_equal(result.numpy(), ramp(8) + 2)


@on_fake_driver(gpus="90 90")
def test_an_export_makes_the_consumers_stream_wait(driver: FakeDriver) -> None:
    array, stream = cubepy.client("cuda:1").to_device(np.ones(4)), stream_of(1)
    assert array.__dlpack_device__() == (2, 1)
    driver.calls()
    for needs_no_order in (None, -1, LEGACY):
        array.__dlpack__(stream=needs_no_order)
    capsule = array.__dlpack__(stream=stream)
    assert driver.calls() == [("cuEventRecord", LEGACY), ("cuStreamWaitEvent", stream)]
    del array
    assert driver.library.fake_allocations() == 1
    del capsule
    assert driver.library.fake_allocations() == 0
