"""The swizzles of TMA and `wgmma`, which spread a column of shared memory over all its banks."""

from enum import Enum

from cubepy import cube

#: A swizzle moves whole chunks of this many bytes.
CHUNK_BYTES = 16
#: The 32 banks of shared memory cover this many bytes.
BANK_ROW_BYTES = 128
#: The pattern repeats after this many spans.
LINES_PER_PERIOD = 8


class SwizzleMode(Enum):
    """Permutes the 16-byte chunks within each span of 32, 64 or 128 bytes."""

    NONE = 0
    B32 = 32
    B64 = 64
    B128 = 128

    @property
    def span(self) -> int:
        """The bytes within which chunks trade places; 0 for `NONE`."""
        return self.value

    @property
    def period(self) -> int:
        """The bytes after which the pattern repeats. A swizzled buffer starts on a multiple."""
        return self.span * LINES_PER_PERIOD

    @cube
    def apply(self, element_offset: int, itemsize: int) -> int:
        """Where an element lies, given where it would lie with no swizzle. Its own inverse."""
        if self is SwizzleMode.NONE:
            return element_offset
        return element_offset ^ self.flip(element_offset // (self.span // itemsize), itemsize)

    @cube
    def flip(self, line: int, itemsize: int) -> int:
        """The bits that change in offsets of elements of span number `line`; not for `NONE`."""
        bank_row = line // (BANK_ROW_BYTES // self.span)
        return (bank_row & (self.span // CHUNK_BYTES - 1)) * (CHUNK_BYTES // itemsize)
