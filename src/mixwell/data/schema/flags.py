"""Labels that are given as a flag for each class: in several columns, or in one column of vectors."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from mixwell.checks import Array
from mixwell.data.schema.booleans import BOOLEAN_CELLS, is_true
from mixwell.data.schema.missing import MISSING_MARKERS, parse_number
from mixwell.data.sources.listing import Column, Table
from mixwell.text import count_of, join_words

_CODES = {cell: int(is_true(cell)) for cell in BOOLEAN_CELLS} | {"-1": -1, "-1.0": -1}
_EMPTY = 2
_CODES |= dict.fromkeys({"", *MISSING_MARKERS}, _EMPTY)
_INVALID = 3
_MIN_FLAG_FRACTION = 0.8


class Flags(NamedTuple):
    """What the flags of a table say.

    Attributes:
        is_present: `(rows, classes)`: whether a row has a class.
        is_unknown: The same shape: whether that is unknown.
        is_blank: Whether all of a row's cells are empty or unknown.
        note: How the cells were read, if they are not all 0 and 1.
    """

    is_present: Array
    is_unknown: Array
    is_blank: Array
    note: str


def holds_flags(column: Column) -> bool:
    """Return whether most cells are 1, 0, -1 or empty. A stray cell must be an error later, and not hide the column."""
    codes = _encode(column)
    return bool(np.mean(codes != _INVALID) >= _MIN_FLAG_FRACTION and np.isin(codes, (-1, 0, 1)).any())


def read_flag_columns(table: Table, columns: Sequence[Column]) -> Flags:
    """Read a column for each class."""
    codes = np.stack([_encode(column) for column in columns], axis=1)
    for row, index in np.argwhere(codes == _INVALID)[:1].tolist():
        column = columns[index]
        raise ValueError(
            f"{table.locate(row)}: {column.name!r} must be 0 or 1, or else -1 or empty if it is unknown, got "
            f"{column.cells[row]!r}."
        )
    return _interpret(codes)


def read_flag_vectors(values: Sequence[Any]) -> Flags | None:
    """Read vectors of one length that mark classes by position. Return None if the values are anything else."""
    if not all(isinstance(value, list | tuple | np.ndarray) for value in values) or len(set(map(len, values))) != 1:
        return None
    codes = np.empty((len(values), len(values[0])), np.int8)
    if codes.shape[1] < 2:
        return None
    for row, value in enumerate(values):
        vector = np.asarray(value)
        if vector.dtype == object and all(isinstance(flag, int | float | None) for flag in value):
            vector = vector.astype(float)
        if vector.ndim != 1 or vector.dtype.kind not in "biuf":
            return None
        is_empty = np.isnan(vector)
        if not np.all(is_empty | (vector == 0) | (np.abs(vector) == 1)):
            return None
        codes[row] = np.where(is_empty, _EMPTY, vector)
    return _interpret(codes)


def read_flag_texts(column: Column) -> Flags | None:
    """Read vectors that are written as text, such as "[1, 0, 1]". Return None if the cells are anything else."""
    by_cell = {}
    for cell in set(column.cells) - {""}:
        parts = re.split(r"\s*[,;|]\s*|\s+", cell.strip("[]() "))
        by_cell[cell] = [_CODES.get(part.lower().removesuffix("."), _INVALID) for part in parts]
        if (
            len(parts) < 2 or _INVALID in by_cell[cell] or parse_number(cell) is not None
        ):  # It may have a decimal comma.
            return None
    lengths = set(map(len, by_cell.values()))
    if len(lengths) != 1:
        return None
    by_cell[""] = [_EMPTY] * min(lengths)
    return _interpret(np.array([by_cell[cell] for cell in column.cells], np.int8))


def _encode(column: Column) -> Array:
    by_cell = {cell: _CODES.get(cell.lower(), _INVALID) for cell in set(column.cells)}
    return np.fromiter(map(by_cell.__getitem__, column.cells), np.int8, len(column.cells))


def _interpret(codes: Array) -> Flags:
    """The first of 0, -1 and an empty cell that the table uses means absent. The others mean unknown."""
    spellings = {0: "0", -1: "-1", _EMPTY: "an empty cell"}
    absent, *unknown = [code for code in spellings if (codes == code).any()] or [0]
    is_present = codes == 1
    is_unknown = ~is_present & (codes != absent)
    is_blank = (is_unknown | (codes == _EMPTY)).all(1)
    if absent == 0 and not unknown:
        return Flags(is_present, is_unknown, is_blank, "")
    note = f"Among the labels, 1 is read as present and {spellings[absent]} as absent."
    if unknown:
        markers = join_words([spellings[code] for code in unknown], "or")
        cells = count_of(int(is_unknown.sum()), "cell")
        note += f" Unknown labels, marked by {markers} in {cells}, are neither trained on nor scored."
    return Flags(is_present, is_unknown, is_blank, note)
