"""Arrays that stay on a device."""

import copy
import gc
import weakref

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from cubepy import ComputeClient, DeviceArray
from cubepy.errors import DTypeError, ShapeError
from tests.cuda.kernels import add_two, axpy, nans, ramp
from tests.devices import on

TYPES = [bool, np.int8, np.uint16, np.int64, np.float16, np.float32, np.float64]
NARROW_FLOATS = [ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2]


@pytest.mark.parametrize("dtype", TYPES + NARROW_FLOATS)
def test_every_type_goes_there_and_back(client: ComputeClient, dtype: type) -> None:
    host = ramp(3, 4).astype(dtype)
    array = client.to_device(host)
    assert (array.shape, array.dtype, array.ndim, array.size) == ((3, 4), host.dtype, 2, 12)
    assert array.numpy().dtype == host.dtype
    assert array.numpy().tobytes() == host.tobytes()


@pytest.mark.parametrize(
    "host",
    [ramp(4, 6).T, ramp(9)[::-2], ramp(5).astype(">f4"), np.float32(3), ramp(0, 3), [1.5, 2.5]],
    ids=["transposed", "reversed", "swapped", "scalar", "empty", "list"],
)
def test_any_host_layout_is_copied(client: ComputeClient, host: np.ndarray) -> None:
    array = client.to_device(host)
    assert array.shape == np.shape(host)
    assert_array_equal(array.numpy(), host)


def test_it_shares_nothing_with_the_host(client: ComputeClient) -> None:
    host = ramp(4)
    array = client.to_device(host)
    host[:] = -1
    array.numpy()[:] = -2
    assert_array_equal(np.asarray(array), ramp(4))


def test_views_are_numpys(client: ComputeClient) -> None:
    host = ramp(4, 6)
    array = client.to_device(host)
    for view in [
        lambda x: x.T,
        lambda x: x[::-1, 1:5:2],
        lambda x: x[2, 3],
        lambda x: x[None, ..., np.int64(-1)],
        lambda x: x[3:3],
        lambda x: x.reshape(2, 2, 6).swapaxes(0, 2),
    ]:
        assert_array_equal(view(array).numpy(), view(host), strict=True)
    assert len(array) == 4


def test_kernels_use_it_in_place_and_results_stay(client: ComputeClient) -> None:
    x, y = client.to_device(ramp(40)), client.to_device(np.ones((40, 2), np.float32))
    axpy[2, 32](x[::-1], y[:, 1], 2.0)
    assert_array_equal(y.numpy(), np.stack([np.ones(40), 2 * ramp(40)[::-1] + 1], 1))

    result = add_two(x)
    assert isinstance(result, DeviceArray)
    assert result.client is client
    assert_array_equal(result.numpy(), ramp(40) + 2)
    out = client.to_device(nans(40))
    assert add_two(result, out) is out
    assert_array_equal(out.numpy(), ramp(40) + 4)


@on("cpu")
def test_what_it_cannot_do_is_refused(client: ComputeClient) -> None:
    array = client.to_device(ramp(2, 3))
    with pytest.raises(DTypeError, match="complex64"):
        client.to_device(np.ones(2, np.complex64))
    for subscript in ([0, 1], 1.0, True):
        with pytest.raises(TypeError, match=r"index its \.numpy"):
            array[subscript]
    with pytest.raises(ShapeError, match="no view"):
        array.T.reshape(6)
    with pytest.raises(TypeError, match="cannot be pickled or copied"):
        copy.deepcopy(array)
    with pytest.raises(BufferError, match="only in place"):
        array.__dlpack__(copy=True)
    with pytest.raises(BufferError, match="only in place"):
        array.__dlpack__(dl_device=(2, 0))


@on("cpu")
def test_an_export_shares_the_memory_and_keeps_it_alive(client: ComputeClient) -> None:
    array = client.to_device(ramp(4, 6))
    memory = weakref.ref(array._buffer)
    shared = np.from_dlpack(array[::-1, 2:].T)
    axpy[1, 32](array[0], array[1], 1.0)
    del array
    gc.collect()
    expected = ramp(4, 6)
    expected[1] += expected[0]
    assert memory() is not None
    assert_array_equal(shared, expected[::-1, 2:].T)
    del shared
    assert memory() is None


@pytest.mark.parametrize("dtype", TYPES + NARROW_FLOATS)
def test_torch_takes_it(client: ComputeClient, dtype: type) -> None:
    torch = pytest.importorskip("torch")
    host = ramp(3, 4).astype(dtype)
    tensor = torch.from_dlpack(client.to_device(host).T)
    assert (str(tensor.dtype), str(tensor.device)) == (f"torch.{host.dtype}", client.memory)
    assert tensor.cpu().double().tolist() == host.T.astype(float).tolist()
