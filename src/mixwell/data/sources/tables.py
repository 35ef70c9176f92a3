"""CSV, TSV and JSON lines as rows of text, however a spreadsheet or a script saved them."""

import csv
import io
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow.parquet as pq

from mixwell.data.sources.columns import Table, heading_role

SUFFIXES = (".csv", ".tsv", ".txt", ".jsonl", ".parquet")
_HEAD = 20  # A title may stand above the header, within so many rows.


class _Row(NamedTuple):
    line: int
    cells: list[str]


def read_table(file: Path, names_a_picture: Callable[[str], bool]) -> Table | None:
    """The table in `file`, or None if it has neither a header with a path in it nor cells that name pictures."""
    if file.suffix.lower() == ".parquet":
        values = pq.read_table(file).to_pydict()
        texts = [list(map(as_cell, own)) for own in values.values()]
        return Table(str(file), list(values), texts, lambda row: f"{file} row {row}")
    try:
        text = file.read_bytes().decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise ValueError(f'{file} is not UTF-8 text: save it as "CSV UTF-8"') from error
    if file.suffix.lower() == ".jsonl":
        return _json_lines(file, text)
    try:
        readings = [(_rows(text, delimiter, _HEAD), delimiter) for delimiter in ",;\t| "]
        found = [(start, head, delimiter) for head, delimiter in readings if (start := _start(head, names_a_picture))]
        if not found:
            return None
        # A space parts cells only where nothing else does. Otherwise the separator is the one that gives the most.
        (header, first), _, delimiter = max(
            found, key=lambda own: min(_width(own[1], own[0][1]), 1.5 if own[2] == " " else 999)
        )
        rows = _rows(text, delimiter)
    except csv.Error as error:
        raise ValueError(f"{file} is not a CSV file: {error}") from error
    if delimiter == " " and any(len(row.cells) != 2 for row in rows[first:]):  # Prose, such as a list of credits.
        return None
    names = [str(k + 1) for k in range(len(rows[first].cells))] if header is None else rows[header].cells
    body = [row for row in rows[first:] if row.cells != names]
    for line, cells in body:
        if any(cells[len(names) :]):
            raise ValueError(
                f"{file}, line {line} has more cells than the header: put quotes round a value that holds a separator"
            )
    columns = [[cells[k] if k < len(cells) else "" for _, cells in body] for k in range(len(names))]
    return Table(str(file), names, columns, lambda row: f"{file}, line {body[row].line}")


def _rows(text: str, delimiter: str, most: int | None = None) -> list[_Row]:
    reader, rows = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True), []
    for cells in reader:
        if any(stripped := [cell.strip() for cell in cells]):
            rows.append(_Row(reader.line_num, stripped))
        if len(rows) == most:
            break
    return rows


def _width(rows: list[_Row], first: int) -> int:
    return len(rows[min(first, len(rows) - 1)].cells)


def _start(rows: list[_Row], names_a_picture: Callable[[str], bool]) -> tuple[int | None, int] | None:
    """Where the header is, if there is one, and where the body begins."""
    for number, (_, cells) in enumerate(rows):
        if len(cells) > 1 and {"path", "label"} <= set(map(heading_role, cells)):
            return number, number + 1
    for number, (_, cells) in enumerate(rows):
        if any(map(names_a_picture, cells)):
            above = [
                k
                for k in range(number)
                if sum(map(bool, rows[k].cells)) >= max(sum(map(bool, cells)) - 1, min(len(cells), 2))
            ]
            return (above[0], above[0] + 1) if above else (None, number)
    return None


def _json_lines(file: Path, text: str) -> Table:
    records: dict[int, dict[str, Any]] = {}
    for line, content in enumerate(io.StringIO(text, newline=None), 1):
        if content.strip():
            try:
                records[line] = {**json.loads(content)}
            except (ValueError, TypeError) as error:
                raise ValueError(f"{file}, line {line} is not a JSON object") from error
    names, lines = list({key: None for record in records.values() for key in record}), list(records)
    columns = [[as_cell(record.get(name)) for record in records.values()] for name in names]
    return Table(str(file), names, columns, lambda row: f"{file}, line {lines[row]}")


def as_cell(value: Any) -> str:
    """A value as a CSV file would hold it. A bar parts the items of a list."""
    return "|".join(map(as_cell, value)) if isinstance(value, list) else "" if value is None else str(value).strip()
