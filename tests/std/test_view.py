"""Views and coordinate layouts, against NumPy."""

import numpy as np
import pytest
from attrs import frozen

from cubepy import (
    CUBE_POS,
    UNIT_POS,
    CubeError,
    Tensor,
    cube,
    f32,
    kernel,
)
from cubepy_std import View, ravel, unravel

X = np.arange(6 * 16, dtype=np.float32).reshape(6, 16)


def nans(*shape):
    return np.full(shape, np.nan, np.float32)


def test_ravel_and_unravel_on_the_host():
    shape = (2, 3, 4)
    assert [unravel(index, shape) for index in range(24)] == list(np.ndindex(shape))
    assert [ravel(position, shape) for position in np.ndindex(shape)] == list(range(24))


@frozen
class Flipped:
    """A user's own layout: the rows in reverse."""

    keeps_rows = True

    def shape(self, source):
        return source

    @cube
    def to_source(self, position, source):
        return source[0] - 1 - position[0], position[1]


@kernel(checked=False)
def read_all(x: Tensor[f32], out: Tensor[f32], build) -> None:
    out[CUBE_POS, UNIT_POS] = build(View(x)).read_masked((CUBE_POS, UNIT_POS), -1)


@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (lambda view: view.permute(1, 0), X.T),
        (lambda view: view.slice((1, 2), (3, 4)), X[1:4, 2:6]),
        (lambda view: view.slice((-1, 14), (3, 4)), np.pad(X, 2, constant_values=-1)[1:4, 16:20]),
        (lambda view: view.permute(1, 0).reshape(8, 12), X.T.reshape(8, 12)),
        (lambda view: view.linear().slice((5,), (12,)).reshape(3, 4), X.flat[5:17].reshape(3, 4)),
        (lambda view: view.view(Flipped()).slice((0, 0), (2, 3)), X[:3:-1, :3]),
        (
            lambda view: view.slice((1, 1), (2, 2)).slice((1, 1), (2, 2)),
            np.array([[X[2, 2], -1], [-1, -1]]),
        ),
    ],
)
def test_masked_reads(client, build, expected):
    padded = np.pad(expected, (0, 1), constant_values=-1)
    out = nans(*padded.shape)
    read_all[out.shape](X, out, build)
    np.testing.assert_array_equal(out, padded)


@kernel(checked=False)
def copy_windows(x: Tensor[f32], out: Tensor[f32], read_at: int, write_at: int) -> None:
    source = View(x).slice((0, read_at), (8, 16))
    target = View(out).slice((0, write_at), (8, 15))
    position = CUBE_POS, UNIT_POS * 4
    target.write_vector(position, source.read_vector(position, 4, fill=-1))


@pytest.mark.parametrize("order", ["C", "F"])
def test_masked_vectors(client, order):
    for read_at, write_at in [(0, 0), (4, 8), (-3, 2), (6, -4)]:
        buffer, expected = nans(9, 32), nans(9, 32)
        copy_windows[8, 4](np.array(X, order=order), buffer[:7, 8:24], read_at, write_at)
        source = np.pad(X, 8, constant_values=-1)[8:15, 8 + read_at : 23 + read_at]
        expected[:7, 8 + write_at : 23 + write_at] = source
        expected[:, :8] = expected[:, 24:] = np.nan
        np.testing.assert_array_equal(buffer, expected)


@kernel
def transpose(x: Tensor[f32], out: Tensor[f32]) -> None:
    source, target = View(x).permute(1, 0).linear(), View(out).linear()
    target[UNIT_POS] = source[UNIT_POS]


def test_plain_subscripts(client):
    out = nans(16, 6)
    transpose[1, X.size](X, out)
    np.testing.assert_array_equal(out, X.T)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda view: view.permute(0, 0), "no order of 2 axes"),
        (lambda view: view.slice((0,), (1,)), "for all 2 axes"),
        (lambda view: view.linear(), "1 axes needs as many coordinates, not 2"),
    ],
)
def test_refuses_the_wrong_axes(build, message):
    with pytest.raises(CubeError, match=message):
        read_all[1, 1](X, nans(1, 1), build)
