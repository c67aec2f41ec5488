"""Which side of a matrix is contiguous."""

from enum import Enum


class MatrixLayout(Enum):
    """Whether the elements of a row, or those of a column, are neighbours in memory."""

    ROW_MAJOR = "row-major"
    COL_MAJOR = "column-major"

    @property
    def transposed(self) -> "MatrixLayout":
        """The layout of the same memory seen as the transposed matrix."""
        return MatrixLayout.COL_MAJOR if self is MatrixLayout.ROW_MAJOR else MatrixLayout.ROW_MAJOR

    def in_memory_order(self, row: int, col: int) -> tuple[int, int]:
        """Turns (row, column) into (outer, inner), where inner is contiguous, and back again."""
        return (row, col) if self is MatrixLayout.ROW_MAJOR else (col, row)
