"""A whole traced kernel, and ways to walk its operations."""

from collections.abc import Iterator

from attrs import frozen

from cubepy.ir.operations import Operation, Scope
from cubepy.ir.reflection import scope_fields
from cubepy.ir.values import Memory, Site, TensorMap, Value

Parameter = Memory | Value | TensorMap


@frozen
class KernelOptions:
    """What a kernel is compiled for, beyond its arguments.

    Attributes:
        cube_dim: Units in a cube, along x, y and z.
        cluster: Cubes in a cluster, along x.
        cubes_per_sm: How many cubes must fit an SM, which caps registers; 0 sets no cap.
        checked: Whether a tensor access out of bounds reads zero and writes nothing.
    """

    cube_dim: tuple[int, int, int]
    cluster: int = 1
    cubes_per_sm: int = 0
    checked: bool = True

    @property
    def units(self) -> int:
        x, y, z = self.cube_dim
        return x * y * z


@frozen(eq=False)
class KernelDefinition:
    """`memories` holds the shared blocks and constant arrays; local arrays are declared in place.

    A launch packs the parameters in order, each aligned to its size, as in a C struct: 8 bytes for
    a memory and 128 for a tensor map.
    """

    name: str
    parameters: tuple[Parameter, ...]
    memories: tuple[Memory, ...]
    shared_bytes: int
    body: Scope
    options: KernelOptions


def scopes(operation: Operation) -> list[Scope]:
    """The scopes directly inside an operation."""
    return [getattr(operation, name) for name in scope_fields(operation.__class__)]


def walk(scope: Scope) -> Iterator[Operation]:
    """Every operation in a scope, at any depth, in source order."""
    for operation in scope:
        yield operation
        for inner in scopes(operation):
            yield from walk(inner)


def number_sites(definition: KernelDefinition) -> dict[Site | None, int]:
    """A number for each line of a kernel, so that generated code holds no path."""
    sites = dict.fromkeys(operation.site for operation in walk(definition.body))
    return {site: number for number, site in enumerate(sites)}
