"""Arrays of JAX, and of libraries that offer nothing but DLPack."""

from collections.abc import Iterator
from types import ModuleType, SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import cubepy
from cubepy import DeviceArray
from cubepy.errors import DTypeError, ShapeError
from cubepy.runtime.operands import handle_of
from tests.cuda.kernels import add_two, axpy, nans, ramp


class Producer:
    def __init__(self, array: np.ndarray) -> None:
        self.array = array

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.array.__dlpack_device__()

    def __dlpack__(self, **options: object) -> object:
        return self.array.__dlpack__(**options)


class OldProducer(Producer):
    def __dlpack__(self, stream: int | None = None) -> object:
        return self.array.__dlpack__(stream=stream)


class CopyingProducer(Producer):
    def __dlpack__(self, **options: object) -> object:
        return self.array.__dlpack__(max_version=(1, 0), copy=True)


class ProducerWithNamespace(Producer):
    def __array_namespace__(self) -> object:
        return SimpleNamespace(from_dlpack=lambda array: type(self)(np.from_dlpack(array)))


@pytest.mark.parametrize("producer", [Producer, OldProducer])
def test_any_producer_is_used_in_place(producer: type[Producer]) -> None:
    y = np.ones(80, np.float32)
    axpy[2, 32](producer(ramp(40)[::-1]), producer(y[1::2]), 2.0)
    assert_array_equal(y, np.stack([np.ones(40), 2 * ramp(40)[::-1] + 1], 1).ravel())


def test_results_are_of_the_same_library_if_it_can_take_them() -> None:
    plain, adopted = add_two(Producer(ramp(8))), add_two(ProducerWithNamespace(ramp(8)))
    assert (type(plain), type(adopted)) == (DeviceArray, ProducerWithNamespace)
    assert_array_equal(plain.numpy(), ramp(8) + 2)
    assert_array_equal(adopted.array, ramp(8) + 2)


def test_what_cannot_be_used_in_place_is_refused_by_name() -> None:
    frozen = nans(8)
    frozen.flags.writeable = False
    with pytest.raises(ShapeError, match=r"out.*read-only"):
        add_two(Producer(ramp(8)), Producer(frozen))
    with pytest.raises(DTypeError, match=r"x: .*CopyingProducer.*copied for export"):
        add_two(CopyingProducer(ramp(8)))
    with pytest.raises(DTypeError, match=r"x: .*code 5, 64 bits"):
        add_two(Producer(np.ones(8, np.complex64)))
    assert np.isnan(frozen).all()


@pytest.fixture
def jax() -> Iterator[ModuleType]:
    module = pytest.importorskip("jax")
    with module.default_device(module.devices("cpu")[0]):
        yield module


@pytest.mark.parametrize("device", ["cpu", "emulator:sm_90a"])
def test_jax_arrays_give_jax_results(jax: ModuleType, device: str) -> None:
    ones = jax.numpy.ones((512, 512))
    with cubepy.use(device):
        result = add_two((ones @ ones @ ones)[0, :40])  # which JAX may still be computing
    assert isinstance(result, jax.Array)
    assert_array_equal(result + 1, np.full(40, 512 * 512 + 3, np.float32))


@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn", "float8_e5m2", "int8", "bool"])
def test_jax_shares_each_type_both_ways(jax: ModuleType, name: str) -> None:
    host = ramp(2, 3).astype(name)
    array = jax.numpy.asarray(host)
    handle = handle_of(array)
    assert (handle.dtype.numpy, handle.shape, handle.strides) == (host.dtype, (2, 3), (3, 1))
    assert handle.storage.address == array.unsafe_buffer_pointer()

    ours = cubepy.client("cpu").to_device(host)
    theirs = jax.numpy.from_dlpack(ours)
    assert theirs.unsafe_buffer_pointer() == handle_of(ours).storage.address
    assert (theirs.dtype, np.asarray(theirs).tobytes()) == (host.dtype, host.tobytes())


def test_a_jax_array_is_never_written_or_traced(jax: ModuleType) -> None:
    x, out = jax.numpy.arange(8.0), jax.numpy.zeros(8)
    with pytest.raises(ShapeError, match=r"out.*read-only"):
        add_two(x, out)
    with pytest.raises(ShapeError, match=r"y.*read-only"):
        axpy[1, 32](x, out, 1.0)
    assert_array_equal(out, 0)
    with pytest.raises(DTypeError, match=r"x: .*Tracer.*pass a concrete array"):
        jax.jit(add_two)(x)
