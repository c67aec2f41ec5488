"""Views, coordinate layouts and swizzles."""

from cubepy_std.layout.matrix import MatrixLayout
from cubepy_std.layout.swizzle import SwizzleMode

__all__ = ["MatrixLayout", "SwizzleMode"]
