"""Columns of 0 and 1, which may mark a split or a class."""

from collections.abc import Sequence

from mixwell.data.sources.listing import Column, Table

_TRUE_CELLS = {"1", "1.0", "true", "yes"}
BOOLEAN_CELLS = _TRUE_CELLS | {"0", "0.0", "false", "no"}
_MIN_BOOLEAN_FRACTION = 0.8


def is_true(cell: str) -> bool:
    """Return whether a cell holds a spelling of 1."""
    return cell.lower() in _TRUE_CELLS


def is_boolean(column: Column) -> bool:
    """Return whether most cells are 0 or 1. A stray cell must be an error later, not a reason to ignore the column."""
    count = sum(cell.lower() in BOOLEAN_CELLS for cell in column.cells)
    return count >= _MIN_BOOLEAN_FRACTION * len(column.cells)


def count_true(columns: Sequence[Column]) -> list[int]:
    """Return how many of the columns hold a 1 in each row."""
    return [sum(map(is_true, cells)) for cells in zip(*(column.cells for column in columns), strict=True)]


def read_booleans(table: Table, columns: Sequence[Column]) -> list[tuple[bool, ...]]:
    """Return each row's values in these columns, or raise an error for a cell that is neither 0 nor 1."""
    for column in columns:
        for row, cell in enumerate(column.cells):
            if cell.lower() not in BOOLEAN_CELLS:
                raise ValueError(f"{table.locate(row)}: {column.name!r} must be 0 or 1, got {cell!r}.")
    return list(zip(*(map(is_true, column.cells) for column in columns), strict=True))
