"""Parse CSV, TSV, JSON lines and Parquet tables that name image files, however a spreadsheet or script saved them."""

import csv
import dataclasses
import io
import json
import math
import re
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from mixwell.data.decode import has_image_suffix
from mixwell.data.sources.image_files import ImageFiles
from mixwell.data.sources.listing import Column, ColumnType, Table, to_cell
from mixwell.data.words import Role, header_role, tokenize
from mixwell.text import count_of

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".jsonl", ".parquet")
METADATA_STEM = "metadata"
"""`metadata.parquet` is a table that names image files. Any other Parquet file is a shard that embeds its images."""
_DELIMITERS = ",;\t| "
_SNIFFED_ROWS = 20  # A title may stand above the header, within this many rows.
_PROSE_WORDS = {"readme", "license", "licence", "credits", "attribution", "attributions", "notice", "citation"}
_LABEL_FILE_WORDS = {METADATA_STEM, "labels"}
_FUNCTION_WORDS = {"a", "an", "the", "of", "by", "with", "in", "on", "from", "is"}
_MIN_SENTENCE_WORDS = 5


class _Row(NamedTuple):
    line: int
    cells: list[str]


class _Dialect(NamedTuple):
    """How a text file is laid out. The positions count the rows that are not empty."""

    delimiter: str
    header_row: int | None
    first_row: int


def may_be_table(file: Path) -> bool:
    """Return whether a file's name allows it to be a table that describes the images beside it."""
    suffix = file.suffix.lower()
    if suffix == ".parquet":
        return file.stem == METADATA_STEM
    if suffix == ".txt" and _PROSE_WORDS.intersection(tokenize(file.stem)):
        return False
    return suffix in TABLE_SUFFIXES and "submission" not in file.stem.lower()


def is_named_for_labels(file: Path) -> bool:
    """Return whether a table has a name that labels usually have. A labels.txt may only list the classes."""
    return file.stem.lower() in _LABEL_FILE_WORDS and file.suffix.lower() != ".txt"


def read_table(file: Path, images: ImageFiles, *, is_explicit: bool) -> Table | None:
    """Parse a table. Return None for a text file that has neither a path header nor cells that name images.

    If the user named the file (`is_explicit`), a cell with an image suffix counts even if there is no such image.
    """
    table: Table | None
    if file.suffix.lower() == ".parquet":
        table = _read_parquet(file)
    elif file.suffix.lower() == ".jsonl":
        table = _read_json_lines(file)
    else:
        try:
            table = _read_delimited(file, images, is_explicit)
        except csv.Error as error:
            raise ValueError(f"{file} is not a valid CSV file: {error}.") from error
    return None if table is None else dataclasses.replace(table, file=file, is_explicit=is_explicit)


def json_column(name: str, values: Sequence[Any]) -> Column:
    """Return a column of JSON values. It is untyped unless it holds integers, since numbers are often quoted."""
    types = {type(value) for value in values if not _is_null_or_nan(value)}
    if types == {int}:
        return Column(name, values, ColumnType.INTEGER)
    return Column(name, [to_cell(value) for value in values], ColumnType.UNTYPED)


def arrow_column_type(arrow_type: Any) -> ColumnType:
    """Return the type of a Parquet column that does not hold images."""
    if pa.types.is_dictionary(arrow_type):
        arrow_type = arrow_type.value_type
    if pa.types.is_nested(arrow_type):
        return ColumnType.LIST
    if pa.types.is_integer(arrow_type) or pa.types.is_floating(arrow_type) or pa.types.is_boolean(arrow_type):
        return ColumnType.INTEGER
    return ColumnType.TEXT


def _is_null_or_nan(value: Any) -> bool:
    return value is None or (isinstance(value, float) and math.isnan(value))


def _read_text(file: Path) -> str:
    try:
        return file.read_bytes().decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise ValueError(f'{file} is not UTF-8 text. Save it as "CSV UTF-8".') from error


def _read_parquet(file: Path) -> Table:
    try:
        content = pq.read_table(file)
    except (pa.ArrowException, OSError) as error:
        raise ValueError(f"Cannot read the Parquet file {file}: {error}") from error
    columns = []
    for field, array in zip(content.schema, content.columns, strict=True):
        column_type = arrow_column_type(field.type)
        if column_type is ColumnType.LIST:
            columns.append(json_column(field.name, array.to_pylist()))
        else:
            columns.append(Column(field.name, array.to_pylist(), column_type))
    return Table(name=str(file), columns=columns, num_rows=content.num_rows, locate=lambda row: f"{file} row {row}")


def _read_json_lines(file: Path) -> Table:
    records, lines = [], []
    for line, content in enumerate(io.StringIO(_read_text(file), newline=None), 1):
        if not content.strip():
            continue
        try:
            records.append({**json.loads(content)})
        except (ValueError, TypeError) as error:
            raise ValueError(f"{file}, line {line} is not a JSON object.") from error
        lines.append(line)
    names = dict.fromkeys(name for record in records for name in record)
    columns = [json_column(name, [record.get(name) for record in records]) for name in names]
    return Table(name=str(file), columns=columns, num_rows=len(lines), locate=lambda row: f"{file}, line {lines[row]}")


def _read_delimited(file: Path, images: ImageFiles, is_explicit: bool) -> Table | None:
    text = _read_text(file)
    heads = {delimiter: _parse_rows(text, delimiter, images, _SNIFFED_ROWS) for delimiter in _DELIMITERS}
    explicit_dialect = _sniff_dialect(heads, lambda cell: has_image_suffix(cell) or images.is_named_by(cell, file))
    dialect = explicit_dialect if is_explicit else _sniff_dialect(heads, lambda cell: images.is_named_by(cell, file))
    if dialect is None:
        return None
    rows = _parse_rows(text, dialect.delimiter, images)
    body = rows[dialect.first_row :]
    if dialect.delimiter == " ":
        if _is_prose(body, images, must_be_table=is_explicit or dialect.header_row is not None):
            return None
        body = _split_at_wide_gaps(text, body)
        _check_equal_lengths(file, body)
    if dialect.header_row is None:
        names = [str(index + 1) for index in range(len(body[0].cells))]
    else:
        names = rows[dialect.header_row].cells
    body = [row for row in body if row.cells != names]  # Files that were concatenated repeat their header.
    for line, cells in body:
        if any(cells[len(names) :]):
            raise ValueError(
                f"{file}, line {line} has more cells than the header. Put quotes around values that hold a separator."
            )
    columns = [
        Column(name, [cells[index] if index < len(cells) else "" for _, cells in body], ColumnType.UNTYPED)
        for index, name in enumerate(names)
    ]
    return Table(
        name=str(file),
        columns=columns,
        num_rows=len(body),
        locate=lambda row: f"{file}, line {body[row].line}",
        parses_alike_if_explicit=dialect == explicit_dialect,
    )


def _parse_rows(text: str, delimiter: str, images: ImageFiles, limit: int | None = None) -> list[_Row]:
    """Return the rows that are not empty, with the spaces around each cell removed."""
    if delimiter == " ":
        text = text.replace("\t", " ")
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    rows = []
    for raw_cells in reader:
        cells = [cell.strip() for cell in raw_cells]
        if delimiter == " ":
            cells = _join_path(list(filter(None, cells)), images)
        if any(cells):
            rows.append(_Row(reader.line_num, cells))
        if len(rows) == limit:
            break
    return rows


def _join_path(words: list[str], images: ImageFiles) -> list[str]:
    """Return the cells of a line that spaces separate. Its path may hold spaces too, and a comment has no cells."""
    if words and words[0].startswith("#") and not has_image_suffix(words[0]):
        return []
    end = next((index + 1 for index, word in enumerate(words) if has_image_suffix(word)), 0)
    for start in range(end - 1):
        path = " ".join(words[start:end])
        if images.has_path_ending_in(path):
            return [*words[:start], path, *words[end:]]
    return words


def _is_prose(rows: Sequence[_Row], images: ImageFiles, must_be_table: bool) -> bool:
    """Return whether lines that were split at their spaces are notes, captions or a log rather than a table."""
    if 2 * sum(_is_sentence(row.cells) for row in rows) > len(rows):
        return True
    lengths = {len(row.cells) for row in rows}
    if lengths == {2} or (len(lengths) == 1 and must_be_table):
        return False
    # The numbers in a log or a box would otherwise name 1.jpg, 2.jpg and so on.
    num_listed = sum(any(images.has_name(cell) and not cell.isdecimal() for cell in row.cells) for row in rows)
    return num_listed < max(len(rows) / 2, 2)


def _split_at_wide_gaps(text: str, rows: list[_Row]) -> list[_Row]:
    """Return the rows with "golden retriever" as one cell, if only the wider gaps give them equal lengths."""
    if len({len(row.cells) for row in rows}) == 1:
        return rows
    lines = io.StringIO(text, newline="").readlines()
    aligned = [_Row(row.line, re.split(r"\s{2,}", lines[row.line - 1].strip())) for row in rows]
    lengths = {len(row.cells) for row in aligned}
    joins_numbers = any(re.search(r"\d \S|\S \d", cell) for row in aligned for cell in row.cells[1:])
    return aligned if len(lengths) == 1 and lengths != {1} and not joins_numbers else rows


def _is_sentence(words: Sequence[str]) -> bool:
    return len(words) >= _MIN_SENTENCE_WORDS and not _FUNCTION_WORDS.isdisjoint(map(str.lower, words))


def _check_equal_lengths(file: Path, rows: Sequence[_Row]) -> None:
    [(usual, _)] = Counter(len(row.cells) for row in rows).most_common(1)
    for line, cells in rows:
        if len(cells) != usual:
            raise ValueError(
                f"{file}, line {line} has {count_of(len(cells), 'cell')} separated by spaces, but most lines have "
                f"{usual}. Give every image one label, and put quotes around a label that holds spaces. "
                "Multi-label data, with several labels for an image, is not supported yet."
            )


def _sniff_dialect(heads: dict[str, list[_Row]], names_image: Callable[[str], bool]) -> _Dialect | None:
    """Choose the delimiter that gives the most cells, given the first rows as each delimiter parses them."""

    def num_cells(dialect: _Dialect) -> float:
        rows = heads[dialect.delimiter]
        count = len(rows[min(dialect.first_row, len(rows) - 1)].cells)
        # A space wins only over delimiters that leave the row in one piece.
        return min(count, 1.5) if dialect.delimiter == " " else count

    dialects = [_find_header(delimiter, rows, names_image) for delimiter, rows in heads.items()]
    return max(filter(None, dialects), key=num_cells, default=None)


def _find_header(delimiter: str, rows: list[_Row], names_image: Callable[[str], bool]) -> _Dialect | None:
    """Find the header by its words, or else as the first full row above the first row that names an image."""
    for index, row in enumerate(rows):
        if {Role.PATH, Role.LABEL} <= set(map(header_role, row.cells)):
            return _Dialect(delimiter, index, index + 1)
    for index, row in enumerate(rows):
        if not any(map(names_image, row.cells)):
            continue
        min_header_cells = max(_count_filled(row) - 1, min(len(row.cells), 2))
        for header_index in range(index):
            if _count_filled(rows[header_index]) >= min_header_cells:
                return _Dialect(delimiter, header_index, header_index + 1)
        return _Dialect(delimiter, None, index)
    return None


def _count_filled(row: _Row) -> int:
    return sum(map(bool, row.cells))
