"""The cache folder and the `client` fixture, which every test shares."""

import os
import tempfile
from collections.abc import Iterator

import pytest

import cubepy
from tests.devices import gpu_target


def pytest_configure(config: pytest.Config) -> None:
    """Compile into a fresh folder, unless one is named. Parallel workers inherit it."""
    if "CUBEPY_CACHE_DIR" not in os.environ:
        folder = tempfile.TemporaryDirectory(prefix="cubepy-tests-")
        config.add_cleanup(folder.cleanup)
        os.environ["CUBEPY_CACHE_DIR"] = folder.name


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    """Run a test that takes `client`, and names no devices with `on`, on the usual ones."""
    marks = metafunc.definition.iter_markers("parametrize")
    if "client" in metafunc.fixturenames and not any(mark.args[0] == "client" for mark in marks):
        names = ["cpu", "emulator:sm_90a", *(["cuda"] if gpu_target() else [])]
        metafunc.parametrize("client", names, indirect=True)


@pytest.fixture
def client(request: pytest.FixtureRequest) -> Iterator[cubepy.ComputeClient]:
    """The device under test, on which NumPy arrays run."""
    if request.param == "cuda" and gpu_target() is None:
        pytest.skip("needs a GPU")
    with cubepy.use(request.param) as opened:
        yield opened
