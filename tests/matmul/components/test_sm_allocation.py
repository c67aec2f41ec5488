"""Sharing cubes evenly among SMs."""

import pytest

from cubepy import InvalidConfigError
from cubepy_matmul.components.batch.sm_allocation import SmAllocation

Split = tuple[int, int]


@pytest.mark.parametrize(
    ("sms", "cubes", "exact", "full", "quarter"),
    [
        (16, 120, (8, 15), (16, 8), (8, 15)),
        (132, 1000, (4, 250), (132, 8), (44, 23)),
        (48, 97, (1, 97), (48, 3), (12, 9)),
        (8, 1, (1, 1), (8, 1), (2, 1)),
        (8, 0, (8, 0), (8, 0), (8, 0)),
    ],
)
def test_splits(sms: int, cubes: int, exact: Split, full: Split, quarter: Split) -> None:
    assert SmAllocation.Exact().allocate(sms, cubes) == exact
    assert SmAllocation.Ratio(0, 1).allocate(sms, cubes) == exact
    assert SmAllocation.Full().allocate(sms, cubes) == full
    assert SmAllocation.Ratio(1, 4).allocate(sms, cubes) == quarter


def test_the_allowance_rounds_up() -> None:
    assert SmAllocation.Ratio(1, 4).allocate(6, 4) == (6, 1)


@pytest.mark.parametrize(("numerator", "denominator"), [(-1, 4), (1, 0)])
def test_refuses_a_bad_ratio(numerator: int, denominator: int) -> None:
    with pytest.raises(InvalidConfigError, match="needs a numerator of 0 or more"):
        SmAllocation.Ratio(numerator, denominator)


def test_refuses_a_device_with_no_sms() -> None:
    with pytest.raises(InvalidConfigError, match="4 cubes among 0 SMs"):
        SmAllocation.Full().allocate(0, 4)
