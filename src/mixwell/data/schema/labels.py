"""Read each row's labels from the label columns of a table, and refuse labels that are probably mistakes."""

import unicodedata
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import compress
from typing import Any, NamedTuple

from mixwell.config import LayoutSettings
from mixwell.data.questions import Answer, LayoutError
from mixwell.data.schema.booleans import read_booleans
from mixwell.data.schema.joined_labels import split_joined_labels
from mixwell.data.schema.missing import Partition, Unlabelled, find_missing, parse_number
from mixwell.data.sources.listing import Column, ColumnType, Table, to_cell
from mixwell.data.words import to_nfc
from mixwell.task import Task, find_task
from mixwell.text import quote_some

Labels = tuple[str, ...]
"""The names of one image's classes."""
_SPREADSHEET_ERRORS = ("#N/A", "#REF!", "#VALUE!", "#NAME?")
_EXACT_LABELS = {"exact_labels": True}


class RowLabels(NamedTuple):
    """The labels of a table's rows.

    Attributes:
        values: Each row's labels, or None if they are missing.
        columns: The columns that they were read from.
        markers: For each row whose label is missing, the text that stands in its place.
    """

    values: Sequence[Labels | None]
    columns: Sequence[Column]
    markers: Mapping[int, str]

    @property
    def has_any(self) -> bool:
        """Whether any row is labelled."""
        return len(self.markers) < len(self.values)

    def unlabelled(self, table: Table, partitions: Sequence[Partition]) -> list[Unlabelled]:
        """Return the rows without a label, given the partition of each row."""
        return [Unlabelled(table.locate(row), marker, partitions[row]) for row, marker in self.markers.items()]

    def labelled_partitions(self, partitions: Sequence[Partition]) -> set[Partition]:
        """Return the partitions that hold a labelled row, given the partition of each row."""
        return {partition for row, partition in enumerate(partitions) if row not in self.markers}


def require_task(label_counts: Collection[int], example: str, answers: Sequence[Answer] = ()) -> Task:
    """Return the task for images with these numbers of labels. If there is none, raise an error with the `example`."""
    task = find_task(label_counts)
    if task is None:
        raise LayoutError(
            f"{example}. This is multi-label data, which is not supported yet: train and compare need exactly one "
            "class for each image. Train on it in your own loop, with mw.Objective and a binary loss.",
            answers,
        )
    return task


def read_labels(
    table: Table, columns: Sequence[Column], layout: LayoutSettings, other_labels: Collection[str] = ()
) -> RowLabels:
    """Read the labels from one column, or from the headers of several columns of 0 and 1.

    `other_labels` are the labels in the data's other splits. They help to tell whether -1 is a class.
    """
    rows, value_type = _read_raw_labels(table, columns)
    first_rows: dict[Labels, int] = {}
    for row, raw in enumerate(rows):
        first_rows.setdefault(raw, row)
    distinct = {label for raw in first_rows for label in raw}.union(other_labels)
    missing = find_missing(distinct, value_type, layout.na_classes)
    parsed = {raw: tuple(map(to_nfc, raw)) for raw in first_rows if missing.isdisjoint(raw)}

    has_class_names = len(columns) == 1 and columns[0].class_names is not None
    is_one_text_per_row = columns[0].type is not ColumnType.LIST and all(len(raw) <= 1 for raw in parsed)
    answers = []
    if is_one_text_per_row and not has_class_names:
        texts = {raw: labels[0] for raw, labels in parsed.items() if labels}
        is_list = any("|" in text for text in texts.values())  # This is how `to_cell` writes the lists of JSON.
        joined = split_joined_labels(set(texts.values()), columns[0].name)
        if joined and (is_list or not layout.exact_labels):
            parsed = {raw: joined[text] for raw, text in texts.items()}
            answers = [Answer("each whole cell is the name of one class", _EXACT_LABELS, is_last_resort=True)]
    longest = max(parsed, key=lambda raw: len(parsed[raw]), default=())
    if len(parsed.get(longest, ())) > 1:
        example = f"{table.locate(first_rows[longest])} has several labels: {quote_some(parsed[longest])}"
        require_task({len(labels) for labels in parsed.values()}, example, answers)
    else:
        parsed.pop((), None)  # Only multi-label data can say that an image belongs to no class.
    if not has_class_names:
        labels_and_rows = [(label, first_rows[raw]) for raw, labels in parsed.items() for label in labels]
        _check_undamaged(table, labels_and_rows)
        if not layout.exact_labels:
            _check_spelling(table, labels_and_rows)

    values = [parsed.get(raw) for raw in rows]
    markers = {
        row: min(missing.intersection(rows[row]), default="") for row, labels in enumerate(values) if labels is None
    }
    return RowLabels(values, columns, markers)


def _read_raw_labels(table: Table, columns: Sequence[Column]) -> tuple[list[Labels], ColumnType]:
    """Return each row's labels as text, with missing ones still among them, and the type of those labels."""
    if len(columns) > 1:
        names = [column.name for column in columns]
        return [tuple(compress(names, flags)) for flags in read_booleans(table, columns)], ColumnType.UNTYPED
    column = columns[0]
    if column.type is ColumnType.LIST:
        lists = _read_lists(table, column)
    elif column.class_names is None:
        return [(cell,) for cell in column.cells], column.type
    else:
        lists = [[value] for value in column.values]
    if column.class_names is None:
        return [tuple(map(to_cell, values)) for values in lists], ColumnType.UNTYPED
    rows = []
    for row, values in enumerate(lists):
        rows.append(tuple(_class_name(table, row, value, column.class_names) for value in values))
    return rows, ColumnType.TEXT


def _read_lists(table: Table, column: Column) -> list[list[Any]]:
    """Return each row's list of classes. Vectors of 0 and 1 that all have one length mark classes by position."""
    lists = [list(value) if isinstance(value, list | tuple) else [value] for value in column.values]
    lengths = {len(values) for values in lists}
    are_vectors = len(lengths) == 1 and min(lengths) > 1
    if are_vectors and all(value in (0, 1) for values in lists for value in values):
        return [list(compress(range(len(values)), values)) for values in lists]
    for row, values in enumerate(lists):
        if not all(isinstance(value, int | str | None) for value in values):
            raise ValueError(f"Labels must be class indices or names, but {table.locate(row)} has {values!r:.60}.")
    return lists


def _class_name(table: Table, row: int, value: Any, class_names: Sequence[str]) -> str:
    """Return the name that a class index stands for, or an empty string if the index is missing."""
    if value in range(len(class_names)):
        return class_names[int(value)]
    cell = to_cell(value)
    if cell in find_missing([cell], ColumnType.INTEGER, ()):
        return ""
    raise ValueError(
        f"{table.locate(row)} has the label {value!r}, which is not the index of one of the {len(class_names)} classes."
    )


def _check_undamaged(table: Table, labels_and_rows: Iterable[tuple[str, int]]) -> None:
    for label, row in labels_and_rows:
        if "\n" in label:
            raise ValueError(f"{table.locate(row)}: the label {label[:40]!r} spans lines. Is a quote left open?")
        if label in _SPREADSHEET_ERRORS:
            raise ValueError(f"{table.locate(row)}: the label {label!r} is a spreadsheet's error value.")


def _check_spelling(table: Table, labels_and_rows: Iterable[tuple[str, int]]) -> None:
    """Raise an error for two labels that are probably spellings of one class."""
    spellings: dict[str | float, str] = {}
    for label, row in labels_and_rows:
        earlier = spellings.setdefault(_normalise(label), label)
        if earlier != label:
            raise LayoutError(
                f"{table.locate(row)}: labels {label!r} and {earlier!r} {_describe_difference(label, earlier)}. "
                "If they are the same class, spell them the same way.",
                [Answer(f"{label!r} and {earlier!r} are different classes", _EXACT_LABELS)],
            )


def _normalise(label: str) -> str | float:
    """Return what remains of a label without the changes that a spreadsheet or a typist makes by accident."""
    number = parse_number(label)
    if number is not None:
        return number
    return " ".join(unicodedata.normalize("NFKC", label).casefold().removesuffix(".").split())


def _describe_difference(label: str, other: str) -> str:
    if label.casefold() == other.casefold():
        return "differ only in case"
    if parse_number(label) is not None:
        return "are the same number"
    return "differ only in case, spacing or punctuation"
