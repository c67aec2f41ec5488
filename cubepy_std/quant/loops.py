"""Quantizing on a CPU: one unit reads a piece twice, the second time from its cache."""

from collections.abc import Callable

from cubepy import (
    ABSOLUTE_POS,
    Tensor,
    Vector,
    cube,
    device_properties,
    f32,
    fmax,
    kernel,
)
from cubepy_std.layout.vectors import write_vector
from cubepy_std.quant.pieces import Piece, Pieces
from cubepy_std.quant.scaling import largest_lane, to_e4m3
from cubepy_std.quant.source import Source
from cubepy_std.sweep import float_lanes, split_at_vectors

#: The most elements in a piece. As f32 they take 256 KiB, which stays in L2.
MAX_PIECE = 65536


@kernel(checked=False)
def quantize_in_loops(
    source: Source,
    values: Tensor | None,
    scales: Tensor,
    pieces: Pieces,
    finish: Callable[[f32], f32],
    pieces_per_unit: int,
) -> None:
    """Stores `finish(largest magnitude)` of each piece in `scales`, and its values if wanted."""
    share = min(pieces_per_unit, scales.size)
    first = ABSOLUTE_POS * share
    for index in range(first, first + min(share, scales.size - first)):
        piece = pieces.get(index, scales.shape)
        if source.is_live(piece.position(0, 0)):
            scale = finish(_largest_magnitude(source, piece))
            scales[piece.place] = scale
            if values is not None:
                _convert(source, piece, scale, values)


@cube
def _largest_magnitude(source: Source, piece: Piece) -> f32:
    largest = f32(0)
    for span, size in split_at_vectors(0, piece.width, float_lanes(device_properties())):
        magnitudes = Vector.filled(largest, size)
        for row in range(piece.height):
            for col in span:
                magnitudes = fmax(magnitudes, abs(source.read(piece.position(row, col), size)))
        largest = largest_lane(magnitudes)
    return largest


@cube
def _convert(source: Source, piece: Piece, scale: f32, values: Tensor) -> None:
    for row in range(piece.height):
        for span, size in split_at_vectors(0, piece.width, float_lanes(device_properties())):
            for col in span:
                position = piece.position(row, col)
                write_vector(values, position, to_e4m3(source.read(position, size), scale))
