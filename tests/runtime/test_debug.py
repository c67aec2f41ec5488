import pytest

import cubepy
from cubepy import ComputeClient, Tensor, f32
from tests.devices import on
from tests.runtime.kernels import nans


@on("cpu")
@pytest.mark.parametrize("level", range(4))
def test_each_level_shows_one_thing_more(
    client: ComputeClient,
    level: int,
    monkeypatch: pytest.MonkeyPatch,
    capsys: pytest.CaptureFixture[str],
) -> None:
    @cubepy.kernel
    def clear(out: Tensor[f32]) -> None:
        out[0] = f32(0)

    monkeypatch.setenv("CUBEPY_DEBUG", str(level))
    for _ in range(2):
        clear[3, 2](nans(1))
    shown = capsys.readouterr().err
    titles = ["launch clear on cpu: (3, 1, 1) cubes of (2, 1, 1)", "ir of clear", "source of clear"]
    assert [shown.count(title) for title in titles] == [2, 1, 1][:level] + [0] * (3 - level)


def test_a_level_that_is_no_number_is_refused(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("CUBEPY_DEBUG", "yes")
    with pytest.raises(cubepy.InvalidConfigError, match=r"is 'yes'; use one of 0 \(off\), 1"):
        cubepy.kernel(lambda: None)[1, 1]()


@on("cuda")
def test_the_top_level_shows_ptx_and_resources(
    client: ComputeClient, monkeypatch: pytest.MonkeyPatch, capsys: pytest.CaptureFixture[str]
) -> None:
    @cubepy.kernel
    def clear(out: Tensor[f32]) -> None:
        out[0] = f32(0)

    monkeypatch.setenv("CUBEPY_DEBUG", "4")
    clear[1, 1](nans(1))
    shown = capsys.readouterr().err
    assert ".target sm_" in shown
    assert "0 bytes spilled" in shown
