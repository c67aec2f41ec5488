"""What operations act on: values, memories and addresses.

Names are hints from the Python source, in any spelling; printers make them legal and unique.
"""

from enum import Enum, auto

from attrs import define, field, frozen

from cubepy.ir.types import ScalarType, Type


@frozen
class Constant:
    """A number that `type` holds exactly."""

    value: bool | int | float = field(eq=repr)  # tells -0.0 from 0.0, and equates NaNs
    type: ScalarType


@define(eq=False)
class Value:
    """Set once, by a parameter or one operation, and visible from there to the end of its scope."""

    type: Type
    name: str = ""


@define(eq=False)
class Variable:
    """A mutable local. Only `Declare`, `Assign` and `Read` touch it."""

    type: Type
    name: str = ""


Operand = Value | Constant


class Space(Enum):
    GLOBAL = auto()
    SHARED = auto()
    LOCAL = auto()
    CONSTANT = auto()


@define(eq=False)
class Memory:
    """A tensor's first element, a block of shared memory, or a local or constant array.

    Attributes:
        type: The element. Only local arrays may hold vectors.
        length: The count of elements; 0 for global memory, whose size is known at launch.
        offset: For shared memory, the bytes from the cube's 1024-byte aligned base.
        contents: For a constant array, its elements.
        written: For global memory, whether the kernel may write it.
        disjoint: For global memory, whether it is known to overlap nothing that the kernel writes.
    """

    space: Space
    type: Type
    length: int = 0
    name: str = ""
    offset: int = 0
    contents: tuple[bool | int | float, ...] = ()
    written: bool = False
    disjoint: bool = False


@define(eq=False)
class TensorMap:
    """A kernel parameter that describes a tensor to TMA, in 128 opaque bytes."""

    rank: int
    name: str = ""
    written: bool = False


@frozen
class Bound:
    """Holds when `0 <= index` and `index + width <= extent`. The three share one integer type."""

    index: Operand
    extent: Operand
    width: Operand


@frozen
class Address:
    """Element `index` of a memory that is seen as an array of `type`.

    `type` differs from the memory's own only for a reinterpreted view of global or shared memory.
    `bounds` has one entry per axis indexed, and covers the whole access. The emulator reports one
    that fails; a checked kernel skips such a global access; otherwise they cost nothing.
    """

    memory: Memory
    index: Operand
    type: Type
    bounds: tuple[Bound, ...] = ()


@frozen
class Site:
    """A line of Python, and the inlined call that led to it."""

    file: str
    line: int
    caller: "Site | None" = None

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"
