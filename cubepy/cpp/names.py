"""Turns Python's names into C++ identifiers that are legal and unique."""

import re
import unicodedata

from cubepy.ir.kernel import KernelDefinition

_KEYWORDS = """
    alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t
    char32_t class co_await co_return co_yield compl concept const const_cast consteval constexpr
    constinit continue decltype default delete do double dynamic_cast else enum explicit export
    extern false float for friend goto if inline int long mutable namespace new noexcept not not_eq
    nullptr operator or or_eq private protected public register reinterpret_cast requires restrict
    return short signed sizeof static static_assert static_cast struct switch template this
    thread_local throw true try typedef typeid typename typeof union unsigned using virtual void
    volatile wchar_t while xor xor_eq
"""
_MACROS = "assert errno i386 linux offsetof unix va_arg va_copy va_end va_start"
_RESERVED = frozenset(_KEYWORDS.split() + _MACROS.split())

# Our own types, and the runtime macros that NVRTC predefines.
_RESERVED_PATTERN = re.compile(r"(bool|[iuf]\d+|[bt]f\d+|e\dm\d)(x\d+)?|(cuda|CU|NV)[A-Za-z_]\w*")

_LONGEST = 48


def identifier(hint: str) -> str:
    """The legal identifier nearest to `hint`; empty if it has no letter or digit."""
    ascii_only = "".join(map(_transliterated, unicodedata.normalize("NFKD", hint)))
    name = re.sub(r"[\W_]+", "_", ascii_only)[:_LONGEST].strip("_")
    if name.isupper() and len(name) > 2:  # it might be a macro
        name = name.lower()
    if name[:1].isdigit():
        return f"v{name}"
    return f"{name}_" if name in _RESERVED or _RESERVED_PATTERN.fullmatch(name) else name


def _transliterated(character: str) -> str:
    if character.isascii():
        return character
    if unicodedata.combining(character):
        return ""
    description = unicodedata.name(character, "").lower().split()
    return description[-1] if "greek" in description else f"u{ord(character):04x}"


def entry_name(definition: KernelDefinition) -> str:
    """The symbol of a CUDA kernel. The suffix keeps one named `exp` apart from the function."""
    stem = identifier(definition.name).rstrip("_") or "unnamed"
    return f"{stem.removesuffix('_kernel')}_kernel"


class Names:
    """The identifiers of one kernel, given out in order of first use."""

    def __init__(self, reserved: frozenset[str]) -> None:
        self._taken = set(reserved)
        self._locals: set[str] = set()
        self._stems: dict[str, str] = {}
        self._counts: dict[str, int] = {}

    def fresh(self, hint: str, default: str = "t") -> str:
        """A name for a local, like no other in the kernel."""
        if hint not in self._stems:
            self._stems[hint] = identifier(hint)
        name = stem = self._stems[hint] or default
        while name in self._taken:
            self._counts[stem] = count = self._counts.get(stem, 0) + 1
            name = f"{stem.rstrip('_')}_{count}"
        self._taken.add(name)
        self._locals.add(name)
        return name

    def outer(self, name: str) -> str:
        """How the kernel spells a global name, which one of its locals may hide."""
        self._taken.add(name)
        return f"::{name}" if name in self._locals else name
