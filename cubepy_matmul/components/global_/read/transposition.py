"""Transposes a square of vectors in registers."""

from collections.abc import Sequence
from typing import Any

from cubepy import Vector

#: x86's cheap shuffles move elements within chunks of this many bytes, or else whole chunks.
_CHUNK_BYTES = 16


def transposed(square: Sequence[Vector[Any]]) -> list[Vector[Any]]:
    """The columns of as many vectors as each has lanes, in a kernel.

    Each round deals out pairs of vectors into their even and their odd pieces, which is one
    instruction for each vector on SSE, AVX, AVX-512 and NEON.
    """
    vectors, width = list(square), len(square)
    chunk = min(width, _CHUNK_BYTES // vectors[0].dtype.itemsize)
    for piece, span in ((1, chunk), (chunk, width)):
        for _ in range((span // piece).bit_length() - 1):
            vectors = [
                _dealt(vectors[first], vectors[first + piece], piece, span, odd)
                for group in range(0, width, span)
                for odd in (0, 1)
                for pair in range(group, group + span, 2 * piece)
                for first in range(pair, pair + piece)
            ]
    return vectors


def _dealt(a: Vector[Any], b: Vector[Any], piece: int, span: int, odd: int) -> Vector[Any]:
    """In each `span` of lanes: every other `piece` of lanes of `a`, then the same of `b`."""
    lanes = [
        first + group + lane
        for group in range(0, len(a), span)
        for first in (0, len(a))
        for lane in range(span)
        if lane // piece % 2 == odd
    ]
    return a.permuted(lanes, b)
