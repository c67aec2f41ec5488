"""A unit's place among those that share a role."""

from attrs import frozen

from cubepy import PLANE_DIM, PLANE_POS, UNIT_POS_PLANE, cube, plane_broadcast


@frozen
class Seat:
    """A plane and a lane. They stay apart so that what depends on the plane alone is uniform."""

    plane: int
    lane: int

    @staticmethod
    @cube
    def in_cube(uniform: bool) -> "Seat":
        """This unit's seat.

        With `uniform`, a shuffle tells the compiler that all lanes have the same plane, which
        keeps roles and `wgmma` descriptors in uniform registers.
        """
        plane = plane_broadcast(PLANE_POS, 0) % PLANE_DIM if uniform else PLANE_POS
        return Seat(plane, UNIT_POS_PLANE)

    @property
    @cube
    def unit(self) -> int:
        """The unit's number."""
        return self.plane * PLANE_DIM + self.lane

    @cube
    def team(self, units: int) -> tuple[int, "Seat"]:
        """Which team of `units` units, one or whole planes, it is in, and its seat in that."""
        if units == 1:
            return self.unit, Seat(0, 0)
        team, plane = divmod(self.plane, units // PLANE_DIM)
        return team, Seat(plane, self.lane)
