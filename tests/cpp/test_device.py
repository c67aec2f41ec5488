"""The table of targets, which the dialects print for."""

import pytest
from attrs import evolve

from cubepy import Feature, InvalidConfigError, UnavailableError, gpu_properties
from cubepy.ir.device import GPU_TARGETS


def test_shared_memory_limits() -> None:
    kib = [gpu_properties(target).max_shared_bytes // 1024 for target in GPU_TARGETS]
    assert kib == [64, 163, 99, 99, 227, 227, 99, 99]


def test_a_missing_feature_names_the_targets_that_have_it() -> None:
    with pytest.raises(UnavailableError, match=r"this needs MULTICAST.*sm_121.*: sm_90a, sm_100$"):
        gpu_properties("sm_121").require(Feature.MULTICAST, "this")


def test_clusters_that_fit() -> None:
    hopper = gpu_properties("sm_90a")
    assert [hopper.max_clusters(size) for size in (1, 2, 16)] == [132, 66, 0]
    assert evolve(hopper, cluster_capacity=((4, 30),)).max_clusters(4) == 30
    assert gpu_properties("sm_80").max_clusters(2) == 0


@pytest.mark.parametrize(
    ("target", "sm_count", "hint"), [("sm_90", 1, "sm_90a"), ("sm_80", 0, "one")]
)
def test_a_gpu_that_cannot_be(target: str, sm_count: int, hint: str) -> None:
    with pytest.raises(InvalidConfigError, match=hint):
        gpu_properties(target, sm_count)
