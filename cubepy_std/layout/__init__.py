"""Views, coordinate layouts and swizzles."""

from cubepy import MatrixLayout
from cubepy_std.layout.coordinates import (
    Coordinates,
    Layout,
    LinearLayout,
    PermutedLayout,
    ReshapedLayout,
    SliceLayout,
    ravel,
    unravel,
)
from cubepy_std.layout.swizzle import SwizzleMode
from cubepy_std.layout.vectors import read_vector, write_vector
from cubepy_std.layout.view import View

__all__ = [
    "Coordinates",
    "Layout",
    "LinearLayout",
    "MatrixLayout",
    "PermutedLayout",
    "ReshapedLayout",
    "SliceLayout",
    "SwizzleMode",
    "View",
    "ravel",
    "read_vector",
    "unravel",
    "write_vector",
]
