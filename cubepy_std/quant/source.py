"""Where the numbers to quantize come from."""

from typing import Any, Protocol

from attrs import frozen

from cubepy import Vector, cube, f32
from cubepy_std.layout.coordinates import Coordinates
from cubepy_std.layout.vectors import read_vector


class Source(Protocol):
    """A kernel argument that reads or computes numbers, so a producer fuses with quantization."""

    def read(self, position: Coordinates, size: int) -> Vector[f32]:
        """`size` numbers along the last axis. It must be safe where nothing is live, too."""
        ...

    def is_live(self, position: Coordinates) -> bool:
        """Whether a block is wanted; all its positions agree. Nothing is stored for any other."""
        ...


@frozen
class TensorSource:
    """The elements of a tensor: a `TensorHandle` on the host, and so a `Tensor` in the kernel."""

    tensor: Any

    @cube
    def read(self, position: Coordinates, size: int) -> Vector[f32]:
        """`size` elements along the last axis."""
        return read_vector(self.tensor, position, size).cast(f32)

    def is_live(self, position: Coordinates) -> bool:
        """Always."""
        return True
