import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import cubepy
from cubepy import ComputeClient, Schedule
from tests.runtime.kernels import counting, nans, output_of, scale, scaled, start_python


@cubepy.routine
def target(schedule: Schedule) -> str:
    return schedule.device.target


def test_use_nests_and_overrides_the_environment(monkeypatch: pytest.MonkeyPatch) -> None:
    for name, expected in [("emulator:sm_75", "sm_75"), ("emulator:sm_86", "sm_86")]:
        monkeypatch.setenv("CUBEPY_DEVICE", name)
        assert target() == cubepy.client().properties.target == expected
    with cubepy.use("cpu") as cpu:
        with cubepy.use("emulator:sm_80"):
            assert target() == "sm_80"
        assert cubepy.client() is cpu is cubepy.client("cpu")
    assert target() == "sm_86"


@pytest.mark.parametrize("name", ["gpu", "", "emulator:sm_1", "cpu:3", "cuda:first"])
def test_a_wrong_name_is_refused(name: str) -> None:
    with pytest.raises(cubepy.InvalidConfigError):
        cubepy.client(name)


def test_each_thread_has_its_own_device() -> None:
    both = threading.Barrier(2)

    def target_under(name: str) -> object:
        with cubepy.use(name):
            both.wait()
            found = target()
            both.wait()
            return found

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(target_under, ["cpu", "emulator:sm_80"])) == ["cpu", "sm_80"]


def test_eight_threads_call_at_once(client: ComputeClient) -> None:
    together = threading.Barrier(8)

    def work(number: int) -> None:
        with cubepy.use(client.name):
            together.wait()
            for turn in range(25):
                x, out = counting(100) * number + turn, nans(100)
                scale[4, 32](scaled(x, 2.0), out, 3.0)
                np.testing.assert_array_equal(out, 6 * x)

    with ThreadPoolExecutor(8) as pool:
        assert len(list(pool.map(work, range(8)))) == 8


FORKING = """
import os, sys
from tests.runtime.kernels import counting, scaled

def child_succeeds():
    if pid := os.fork():
        return os.waitpid(pid, 0)[1] == 0
    os._exit(int(scaled(counting(5000), 2.0)[-1] != 10000))

assert child_succeeds()
assert "libcuda" not in open("/proc/self/maps").read()
assert not {"torch", "cuda.bindings.driver"} & set(sys.modules)
os.environ["CUBEPY_DEVICE"] = "cpu"
scaled(counting(5000), 2.0)
print(child_succeeds())
"""


def test_a_forked_child_launches_before_and_after_its_parent_has(tmp_path: Path) -> None:
    script = tmp_path / "forking.py"
    script.write_text(FORKING)
    assert output_of(start_python(script, CUBEPY_DEVICE="")) == "True"
