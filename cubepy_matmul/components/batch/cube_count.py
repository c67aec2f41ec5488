"""The five ways to lay a product's cubes out as a grid, and the plan that applies one."""

from math import prod
from typing import Protocol, Self

from attrs import field, frozen

from cubepy import CubeCount, InvalidConfigError, UnavailableError, ceil_div
from cubepy_matmul.components.batch.cube_count_input import MAX_CUBES, CubeCountInputArgs
from cubepy_matmul.components.batch.sm_allocation import Full, SmAllocation

Triple = tuple[int, int, int]
Layout = tuple[Triple, CubeCountInputArgs]


class GridLimits(Protocol):
    """What a plan needs to know of a device. `DeviceProperties` has both."""

    @property
    def sm_count(self) -> int:
        """The SMs of a GPU, or the cores of a CPU."""
        ...

    @property
    def max_cube_count(self) -> Triple:
        """The largest grid, along x, y and z."""
        ...


class CubeCountStrategy(Protocol):
    """Chooses the shape of a grid."""

    def lay_out(self, cubes: Triple, sms: int, limits: Triple) -> Layout:
        """The grid for (m, n, batch) cubes, and the argument that lets a kernel read it."""
        ...


@frozen
class FromProblem:
    """One axis of the grid for each of m, n and the batch."""

    def lay_out(self, cubes: Triple, sms: int, limits: Triple) -> Layout:
        """The grid (m, n, batch)."""
        return cubes, CubeCountInputArgs.FromProblem()


@frozen
class SmFirst:
    """The same number of cubes for each SM, with the SMs along x."""

    allocation: SmAllocation = field(factory=Full)

    def lay_out(self, cubes: Triple, sms: int, limits: Triple) -> Layout:
        """The grid (SMs used, cubes per SM, 1)."""
        used, each = self.allocation.allocate(sms, prod(cubes))
        return (used, each, 1), CubeCountInputArgs.SmFirst(*cubes)


@frozen
class CubeFirst:
    """The same number of cubes for each SM, with the SMs along y."""

    allocation: SmAllocation = field(factory=Full)

    def lay_out(self, cubes: Triple, sms: int, limits: Triple) -> Layout:
        """The grid (cubes per SM, SMs used, 1)."""
        used, each = self.allocation.allocate(sms, prod(cubes))
        return (each, used, 1), CubeCountInputArgs.CubeFirst(*cubes)


@frozen
class Flattened:
    """All cubes along x."""

    def lay_out(self, cubes: Triple, sms: int, limits: Triple) -> Layout:
        """The grid (m x n x batch, 1, 1)."""
        m, n, _ = cubes
        return (prod(cubes), 1, 1), CubeCountInputArgs.Flattened(m, n)


@frozen
class Spread:
    """Along x as far as the device allows, then y, then z."""

    def lay_out(self, cubes: Triple, sms: int, limits: Triple) -> Layout:
        """A grid with fewer spare cubes than it has rows along x."""
        total, (max_x, max_y, _) = prod(cubes), limits
        z = max(1, ceil_div(total, max_x * max_y))
        y = max(1, ceil_div(total, max_x * z))
        return (ceil_div(total, y * z), y, z), CubeCountInputArgs.Spread(*cubes)


@frozen
class CubeCountPlan:
    """The grid to launch, and the argument through which its cubes find their work."""

    cube_count: CubeCount
    args: CubeCountInputArgs

    @classmethod
    def of(
        cls,
        problem: Triple,
        span: Triple,
        device: GridLimits,
        strategy: CubeCountStrategy,
        cluster: int = 1,
    ) -> Self:
        """Plans a launch, with `Spread` in place of a strategy that would pass a grid limit.

        Args:
            problem: The rows, columns and batches of the result.
            span: The rows, columns and batches that one cube computes.
            device: The grid limits and SM count.
            strategy: The shape of grid to try first.
            cluster: Cubes in a cluster. They lie along x and take neighbouring row tiles, and the
                plan counts whole clusters: a cube that left early would hang its neighbour.

        Raises:
            UnavailableError: No grid of this device holds so many cubes.
        """
        max_x, max_y, max_z = device.max_cube_count
        if min(problem) < 0 or min(span) < 1 or not 1 <= cluster <= max_x:
            raise InvalidConfigError(
                f"cannot cover a problem of {problem} with cubes that span {span} in clusters of "
                f"{cluster}; use sizes from 0, spans from 1 and a cluster from 1 to {max_x}"
            )
        (m, n, batches), (rows, cols, depth) = problem, span
        clusters = ceil_div(m, rows * cluster), ceil_div(n, cols), ceil_div(batches, depth)
        limits = max_x // cluster, max_y, max_z
        most = min(prod(limits), MAX_CUBES // cluster)
        if prod(clusters) > most:
            raise UnavailableError(
                f"a problem of {problem} needs {prod(clusters) * cluster} cubes that span {span}, "
                f"and a grid holds {most * cluster}; use larger stages or split the problem"
            )
        if 0 in clusters:
            clusters = 0, 0, 0
        sms = max(1, device.sm_count // cluster)
        grid, args = strategy.lay_out(clusters, sms, limits)
        if any(count > limit for count, limit in zip(grid, limits, strict=True)):
            grid, args = Spread().lay_out(clusters, sms, limits)
        x, y, z = grid
        return cls(CubeCount(x * cluster, y, z), args)
