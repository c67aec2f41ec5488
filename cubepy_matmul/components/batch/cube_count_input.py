"""What a kernel is told about its grid, so that each cube can find its part of the result."""

from typing import ClassVar

from attrs import astuple, frozen

from cubepy import (
    CUBE_CLUSTER_DIM,
    CUBE_POS,
    CUBE_POS_X,
    CUBE_POS_Y,
    CUBE_POS_Z,
    InvalidConfigError,
    KernelLauncher,
    assume_non_negative,
    cube,
    i32,
    u32,
)
from cubepy_matmul.components.batch.order import GlobalOrder

#: Positions are 32-bit and signed.
MAX_CUBES = 2**31 - 1


@frozen
class CubeCountInput:
    """Maps a cube's position to `(m, n, batch)`, in a kernel.

    Everything is counted in clusters, so the cubes of one cluster get the same answers. A count
    that the variant does not pass is `None`.
    """

    variant: type["CubeCountInputArgs"]
    m_cubes: u32 | None = None
    n_cubes: u32 | None = None
    batch_cubes: u32 | None = None

    @cube
    def is_spare(self) -> bool:
        """Whether this cube only pads the grid, and should return at once."""
        if self.m_cubes is None or self.n_cubes is None or self.batch_cubes is None:
            return False
        clusters = _count(self.m_cubes) * _count(self.n_cubes) * _count(self.batch_cubes)
        return clusters <= CUBE_POS // CUBE_CLUSTER_DIM

    @cube
    def position(self, order: GlobalOrder) -> tuple[int, int, int]:
        """The `(m, n, batch)` of a cube that is not spare. `FromProblem` ignores the order."""
        if self.m_cubes is None or self.n_cubes is None:
            return CUBE_POS_X // CUBE_CLUSTER_DIM, CUBE_POS_Y, CUBE_POS_Z
        rows, cols = _count(self.m_cubes), _count(self.n_cubes)
        batch, index = divmod(CUBE_POS // CUBE_CLUSTER_DIM, rows * cols)
        m, n = order.place(index, rows, cols)
        return assume_non_negative(m), assume_non_negative(n), batch


@cube
def _count(cubes: u32) -> int:
    # By way of i32, since a u32 beside an int would widen the arithmetic to 64 bits.
    return assume_non_negative(int(i32(cubes)))


@frozen
class CubeCountInputArgs:
    """The launch argument that becomes a `CubeCountInput`. Build one of its five variants.

    A variant's fields are passed as u32 scalars, in order. Which variant it is becomes part of the
    compiled kernel.
    """

    FromProblem: ClassVar[type["FromProblemArgs"]]
    SmFirst: ClassVar[type["SmFirstArgs"]]
    CubeFirst: ClassVar[type["CubeFirstArgs"]]
    Flattened: ClassVar[type["FlattenedArgs"]]
    Spread: ClassVar[type["SpreadArgs"]]

    def __attrs_post_init__(self) -> None:
        if not all(0 <= count <= MAX_CUBES for count in astuple(self)):
            raise InvalidConfigError(f"{self} needs counts from 0 to {MAX_CUBES}")

    def register(self, launcher: KernelLauncher) -> CubeCountInput:
        """Adds the fields to a launch, and gives what the kernel receives."""
        return CubeCountInput(type(self), *(launcher.scalar(n, u32) for n in astuple(self)))


@frozen
class FromProblemArgs(CubeCountInputArgs):
    """The grid is (m, n, batch)."""


@frozen
class SmFirstArgs(CubeCountInputArgs):
    """The grid is (SMs used, cubes per SM, 1), and may have spare cubes."""

    m_cubes: int
    n_cubes: int
    batch_cubes: int


@frozen
class CubeFirstArgs(CubeCountInputArgs):
    """The grid is (cubes per SM, SMs used, 1), and may have spare cubes."""

    m_cubes: int
    n_cubes: int
    batch_cubes: int


@frozen
class FlattenedArgs(CubeCountInputArgs):
    """The grid is (m x n x batch, 1, 1)."""

    m_cubes: int
    n_cubes: int


@frozen
class SpreadArgs(CubeCountInputArgs):
    """The grid has any shape within the device's limits, and may have spare cubes."""

    m_cubes: int
    n_cubes: int
    batch_cubes: int


CubeCountInputArgs.FromProblem = FromProblemArgs
CubeCountInputArgs.SmFirst = SmFirstArgs
CubeCountInputArgs.CubeFirst = CubeFirstArgs
CubeCountInputArgs.Flattened = FlattenedArgs
CubeCountInputArgs.Spread = SpreadArgs
