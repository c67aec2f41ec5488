"""What emulated kernels' accesses would cost on a GPU: bank conflicts and uncoalesced accesses."""

from collections.abc import Sequence

from attrs import define, field, frozen

from cubepy.ir.values import Site


@frozen
class LineTraffic:
    """The accesses that one line of Python makes to one kind of memory.

    Attributes:
        file: The line's file.
        line: Its number.
        space: `"shared"` or `"global"`.
        requests: How often a plane ran an access of this line.
        transactions: Passes over the 32 banks of shared memory, or 32-byte sectors of global.
        ideal: The fewest transactions that could move the same bytes.
    """

    file: str
    line: int
    space: str
    requests: int
    transactions: int
    ideal: int

    @property
    def ratio(self) -> float:
        """Transactions over the ideal: 1 is perfect, and 32 a full bank conflict."""
        return self.transactions / self.ideal

    def __str__(self) -> str:
        problem, unit = {
            "shared": ("bank conflicts", "passes"),
            "global": ("uncoalesced", "sectors"),
        }[self.space]
        return (
            f"{self.file}:{self.line}: {problem if self.ratio > 1 else 'ideal'}, "
            f"{self.ratio:.1f}x ({self.transactions} {unit} where {self.ideal} would do)"
        )


@define
class MemoryProfile:
    """What `profile_memory` has counted so far. Printing it lists the wasteful lines."""

    _counts: dict[tuple[str, int, str], list[int]] = field(factory=dict, init=False)

    @property
    def lines(self) -> list[LineTraffic]:
        """Every line that accessed memory, those that waste the most transactions first."""
        lines = [LineTraffic(*place, *counts) for place, counts in sorted(self._counts.items())]
        return sorted(lines, key=lambda line: line.ideal - line.transactions)

    @property
    def bank_conflicts(self) -> list[LineTraffic]:
        """The lines whose lanes meet in a bank of shared memory."""
        return [line for line in self.lines if line.space == "shared" and line.ratio > 1]

    @property
    def uncoalesced(self) -> list[LineTraffic]:
        """The lines whose lanes touch more sectors of global memory than their bytes fill."""
        return [line for line in self.lines if line.space == "global" and line.ratio > 1]

    def __str__(self) -> str:
        if not self._counts:
            return "no accesses were counted; only kernels on the emulator are profiled"
        wasteful = [str(line) for line in self.lines if line.ratio > 1]
        return "\n".join(wasteful) or "no bank conflicts and no uncoalesced accesses"


def add_traffic(profile: MemoryProfile, rows: str, sites: Sequence[Site | None]) -> None:
    """Add the library's rows of: site, space, requests, transactions, ideal."""
    for row in rows.splitlines():
        number, space, *counts = row.split()
        site = sites[int(number)] or Site("<unknown>", 0)
        totals = profile._counts.setdefault((site.file, site.line, space), [0, 0, 0])
        totals[:] = [total + int(count) for total, count in zip(totals, counts, strict=True)]
