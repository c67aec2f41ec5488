"""What the shared printer asks of a flavour of C++."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Protocol

from cubepy.cpp.syntax import Expr
from cubepy.ir.device import DeviceProperties
from cubepy.ir.operations import (
    Atomic,
    BinaryOp,
    Builtin,
    Declare,
    Loop,
    Operation,
    RangeLoop,
    UnaryOp,
)
from cubepy.ir.types import ScalarType, Type, VectorType
from cubepy.ir.values import Memory

if TYPE_CHECKING:
    from cubepy.cpp.source import Source

#: What acts on numbers lane by lane: an operator of the IR, `"fma"` or `"select"`.
Operator = UnaryOp | BinaryOp | str


class Dialect(Protocol):
    """The parts of a kernel's text that differ between compilers.

    The shared printer does names, arithmetic and control flow. A dialect holds no state: each
    method gets the `Source` being printed, which spells operands and collects helpers.
    """

    @property
    def device(self) -> DeviceProperties:
        """The device printed for. The printer refuses instructions that it lacks."""

    @property
    def checks_accesses(self) -> bool:
        """Whether `before` reports accesses out of bounds, so that none needs a guard."""

    @property
    def includes(self) -> Sequence[str]:
        """The lines that open the text."""

    @property
    def qualifiers(self) -> str:
        """What precedes the result type of a helper function."""

    @property
    def memcpy(self) -> str:
        """The name by which `memcpy` is known without a header."""

    @property
    def reserved(self) -> frozenset[str]:
        """Names that the dialect uses inside the kernel, and that locals must avoid."""

    def entry(self, source: "Source", body: list[str]) -> list[str]:
        """The kernel's function, which defines its parameters and a `shared` base for `body`."""

    def position(self, source: "Source", builtin: Builtin) -> Expr:
        """A position that hardware gives, as an i32."""

    def intrinsic(self, source: "Source", op: Operator, type: ScalarType, *operands: Expr) -> Expr:
        """A function that C++ has no operator for.

        These are maths on f32 and f64, bit functions on u32 and u64, and a 64-bit `MUL_HI`.
        """

    def declare_vector(self, type: VectorType) -> str:
        """Defines a type named `str(type)`, whose lanes can be read by subscript."""

    def make_vector(self, source: "Source", type: VectorType, lanes: Sequence[Expr]) -> Expr:
        """A vector with one expression for each lane."""

    def vector_function(self, source: "Source", op: Operator, type: VectorType) -> str | None:
        """The body of a function of whole vectors `a`, `b` and `c`, or None to go lane by lane."""

    def convert(self, source: "Source", value: Expr, origin: Type, target: Type) -> Expr | None:
        """A conversion that the dialect does better than portable C++, or None."""

    def load(self, source: "Source", pointer: Expr, type: Type) -> Expr:
        """Reads a `type` through a pointer to something else."""

    def store(self, source: "Source", pointer: Expr, value: Expr, type: Type) -> Expr:
        """Writes a `type` through a pointer to something else."""

    def atomic(self, source: "Source", operation: Atomic) -> Expr:
        """Does an atomic operation, and gives the old value."""

    def array_alignment(self, memory: Memory) -> int:
        """The bytes that a local or constant array is aligned to."""

    def unroll_hint(self, count: int) -> str:
        """The line that asks for the next loop to be unrolled."""

    def before(self, source: "Source", operation: Operation) -> list[str]:
        """The checks that precede an access or an instruction."""

    def after(self, source: "Source", operation: Declare | Loop | RangeLoop) -> list[str]:
        """What follows the declaration of a local array, or the head of a loop."""

    def statement(self, source: "Source", operation: Operation) -> list[str] | None:
        """An `Instruction`, `Prefetch`, `Print`, `Fail` or `InlinePtx`.

        None for `InlinePtx` has its stand-in printed.
        """
