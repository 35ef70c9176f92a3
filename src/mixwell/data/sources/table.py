"""A CSV file of paths and labels, as spreadsheets save it."""

import csv
import io
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from mixwell.data.index import Data, class_name, labelled, split_named

_COLUMNS = {
    "path": {"path", "file", "filename", "filepath", "image", "imagepath", "imagename", "imagefile", "img"},
    "label": {"label", "labels", "class", "classname", "category", "target"},
    "split": {"split", "set", "subset"},
}


class _Row(NamedTuple):
    line: int
    cells: list[str]


def _rows(text: str, delimiter: str) -> list[_Row]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    rows = (_Row(reader.line_num, [cell.strip() for cell in cells]) for cells in reader)
    return [row for row in rows if any(row.cells)]


def _header(cells: list[str], file: Path) -> dict[str, int] | None:
    words = ["".join(filter(str.isalpha, cell.lower())) for cell in cells]
    found = {role: [i for i, word in enumerate(words) if word in names] for role, names in _COLUMNS.items()}
    if not found["path"] or not found["label"]:
        return None
    for role, columns in found.items():
        if len(columns) > 1 and [words[i] for i in columns].count(role) != 1:
            raise ValueError(f"{file}: any of {[cells[i] for i in columns]} could be the {role}. Call one {role!r}")
    return {role: min(columns, key=lambda i: words[i] != role) for role, columns in found.items() if columns}


def _locate(file: Path, cell: str) -> Path:
    return file.parent / cell.replace("\\", "/")


def _table(file: Path) -> tuple[dict[str, int], int, list[_Row]]:
    """The columns by role, how many there are, and the rows under the header."""
    try:
        text = file.read_bytes().decode("utf-8-sig")
        readings = [_rows(text, delimiter) for delimiter in ",;\t|"]
    except UnicodeDecodeError as error:
        raise ValueError(f'{file} is not UTF-8 text: save it as "CSV UTF-8"') from error
    except csv.Error as error:
        raise ValueError(f"{file} is not a CSV file: {error}") from error
    for rows in readings:
        for number, row in enumerate(rows[:20]):  # A title may stand above the header.
            if columns := _header(row.cells, file):
                return (columns, len(row.cells), [below for below in rows[number + 1 :] if below.cells != row.cells])
    for rows in readings:
        if rows and len(rows[0].cells) == 2 and _locate(file, rows[0].cells[0]).is_file():
            return {"path": 0, "label": 1}, 2, rows
    raise ValueError(f"{file} needs a header with the columns 'path' and 'label', and may have 'split'")


def _spelling(label: str) -> str | float:
    """What is left of a label once a spreadsheet's or a typist's changes are taken away."""
    if label.lstrip("-").replace(",", ".").replace(".", "", 1).isdecimal():
        return float(label.replace(",", "."))
    return " ".join(label.casefold().split())


def read_table(file: Path) -> Data:
    """Paths are relative to the file, or absolute."""
    columns, width, rows = _table(file)
    for column in sorted(set(range(width)) - set(columns.values())):  # A column of splits is one, whatever its heading.
        named = {split_named(cells[column]) if column < len(cells) else None for _, cells in rows}
        if None not in named or len(named - {None}) > 1:
            columns.setdefault("split", column)
    splits: dict[str, list[tuple[str, str]]] = defaultdict(list)
    spellings: dict[str | float, str] = {}
    for line, cells in rows:
        where = f"{file}, line {line}"
        if any(cells[width:]):
            raise ValueError(f"{where} has more cells than the header: put quotes round a value that holds a separator")
        row = {role: cells[i] if i < len(cells) else "" for role, i in columns.items()}
        if empty := [role for role, cell in row.items() if not cell]:
            raise ValueError(f"{where} has no {empty[0]}")
        label, split = class_name(row["label"]), split_named(row.get("split", "train"))
        if "\n" in label or label in ("#N/A", "#REF!", "#VALUE!", "#NAME?"):
            raise ValueError(f"{where}: the label {label[:40]!r} is an open quote or a spreadsheet's error")
        if split is None:
            raise ValueError(f"{where}: the split must be train, val or test, got {row['split']!r}")
        if (first := spellings.setdefault(_spelling(label), label)) != label:
            raise ValueError(f"{where}: is {label!r} the same class as {first!r}? Spell them alike, or further apart")
        splits[split].append((str(_locate(file, row["path"])), label))
    if not splits:
        raise ValueError(f"{file} has no rows under its header")
    columns_of = {split: list(zip(*pairs, strict=True)) for split, pairs in splits.items()}
    return Data(str(file), {split: labelled(paths, paths, labels) for split, (paths, labels) in columns_of.items()})
