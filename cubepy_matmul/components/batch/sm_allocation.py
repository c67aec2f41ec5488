"""How many SMs share a launch's cubes, when each of them must take the same number."""

from abc import ABC, abstractmethod
from typing import ClassVar

from attrs import frozen

from cubepy import InvalidConfigError, ceil_div


class SmAllocation(ABC):
    """Trades busy SMs against spare cubes: `Exact()`, `Full()` or `Ratio(1, 4)`."""

    Exact: ClassVar[type["Exact"]]
    Full: ClassVar[type["Full"]]
    Ratio: ClassVar[type["Ratio"]]

    @abstractmethod
    def max_spare(self, sms: int) -> int:
        """How many cubes may be launched with nothing to do."""

    def allocate(self, sms: int, cubes: int) -> tuple[int, int]:
        """(SMs used, cubes per SM), by the largest divisor of `sms` with few enough spare cubes."""
        if sms < 1 or cubes < 0:
            raise InvalidConfigError(
                f"cannot share {cubes} cubes among {sms} SMs; use cubes from 0 and SMs from 1"
            )
        divisors = (used for used in range(sms, 0, -1) if sms % used == 0)
        used = next(used for used in divisors if -cubes % used <= self.max_spare(sms))
        return used, ceil_div(cubes, used)


@frozen
class Exact(SmAllocation):
    """No spare cube, even if that leaves SMs out."""

    def max_spare(self, sms: int) -> int:
        """None."""
        return 0


@frozen
class Full(SmAllocation):
    """Every SM, however many cubes are spare."""

    def max_spare(self, sms: int) -> int:
        """As many as rounding up to whole SMs can add."""
        return sms - 1


@frozen
class Ratio(SmAllocation):
    """At most `numerator / denominator` of a spare cube for each SM of the device."""

    numerator: int
    denominator: int

    def __attrs_post_init__(self) -> None:
        if self.numerator < 0 or self.denominator < 1:
            raise InvalidConfigError(
                f"{self} needs a numerator of 0 or more and a denominator of 1 or more"
            )

    def max_spare(self, sms: int) -> int:
        """The ratio of `sms`, rounded up."""
        return ceil_div(sms * self.numerator, self.denominator)


SmAllocation.Exact = Exact
SmAllocation.Full = Full
SmAllocation.Ratio = Ratio
