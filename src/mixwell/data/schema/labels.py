"""Read each row's labels from the label columns of a table, and refuse labels that are probably mistakes."""

import unicodedata
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from mixwell.checks import Array
from mixwell.config import LayoutSettings
from mixwell.data.questions import Answer, LayoutError
from mixwell.data.schema.flags import Flags, read_flag_columns, read_flag_texts, read_flag_vectors
from mixwell.data.schema.joined_labels import split_joined_labels
from mixwell.data.schema.missing import Partition, Unlabelled, find_missing, parse_number
from mixwell.data.sources.listing import Column, ColumnType, Table, to_cell
from mixwell.data.words import is_tags_header, to_nfc
from mixwell.text import count_of, quote_some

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
        is_multi_label: Whether a row may have any number of labels.
        unknown: For the rows that have any, the labels that are neither present nor absent.
        flag_names: If multi-label data has a flag for each class, the classes in that order.
        notes: What the user should know about the reading.
    """

    values: Sequence[Labels | None]
    columns: Sequence[Column]
    markers: Mapping[int, str]
    is_multi_label: bool = False
    unknown: Mapping[int, Labels] = {}
    flag_names: Sequence[str] = ()
    notes: Sequence[str] = ()

    @property
    def has_any(self) -> bool:
        """Whether any row is labelled."""
        return len(self.markers) < len(self.values)

    def unlabelled(self, table: Table, partitions: Sequence[Partition]) -> list[Unlabelled]:
        """Return the rows without a label, given the partition of each row."""
        may_mean_none = len(self.columns) > 1 or any(is_tags_header(column.name) for column in self.columns)
        return [
            Unlabelled(table.locate(row), marker, partitions[row], may_mean_none)
            for row, marker in self.markers.items()
        ]

    def labelled_partitions(self, partitions: Sequence[Partition]) -> set[Partition]:
        """Return the partitions that hold a labelled row, given the partition of each row."""
        return {partition for row, partition in enumerate(partitions) if row not in self.markers}

    def with_empty_rows_as_none(self, partitions: Sequence[Partition]) -> "RowLabels":
        """In multi-label data, an empty row has no label but its unknown ones, unless its whole partition is empty."""
        labelled = self.labelled_partitions(partitions) if self.is_multi_label else set()
        empty = {row for row, marker in self.markers.items() if not marker and partitions[row] in labelled}
        if not empty:
            return self
        notes = self.notes
        if not self.flag_names:
            notes = [*notes, f"An empty cell, as in {count_of(len(empty), 'row')}, is read as an image with no label."]
        return self._replace(
            values=[() if row in empty else labels for row, labels in enumerate(self.values)],
            markers={row: marker for row, marker in self.markers.items() if row not in empty},
            notes=notes,
        )


def flag_names(readings: Sequence[RowLabels]) -> list[str] | None:
    """Return the classes in the order of their flags, or None if the tables have none. They must all have the same."""
    lists = [reading.flag_names for reading in readings if reading.flag_names]
    for names in lists[1:]:
        differing = sorted(set(names) ^ set(lists[0]))
        if differing:
            raise ValueError(f"Some tables or splits have a flag for {quote_some(differing)}, and others do not.")
    return list(lists[0]) if lists else None


def read_labels(
    table: Table, columns: Sequence[Column], layout: LayoutSettings, other_labels: Collection[str] = ()
) -> RowLabels:
    """Read the labels from one column, or from the headers of several columns of flags.

    `other_labels` are the labels in the data's other splits. They help to tell whether -1 is a class.
    """
    column = columns[0]
    if len(columns) > 1:
        names = [to_nfc(column.name) for column in columns]
        return _label_from_flags(table, columns, read_flag_columns(table, columns), names, layout)
    vectors = None
    if column.type is ColumnType.LIST:
        vectors = read_flag_vectors(column.values)
    elif not layout.exact_labels:
        vectors = read_flag_texts(column)
    if vectors is None:
        return _label_from_cells(table, column, layout, other_labels)
    length = vectors.is_present.shape[1]
    if column.class_names is not None and len(column.class_names) != length:  # They are lists of the indices 0 and 1.
        return _label_from_cells(table, column, layout, other_labels)
    return _label_from_flags(table, columns, vectors, column.class_names or list(map(str, range(length))), layout)


def _label_from_flags(
    table: Table, columns: Sequence[Column], flags: Flags, names: Sequence[str], layout: LayoutSettings
) -> RowLabels:
    def named(mask: Array) -> Labels:
        return tuple(names[index] for index in np.flatnonzero(mask).tolist())

    if len(set(names)) < len(names):
        raise ValueError(f"Two columns of labels in {table.name} have the same name.")
    is_multi_label = layout.multi_label or bool((flags.is_present.sum(1) > 1).any())
    values: list[Labels | None] = [named(row) for row in flags.is_present]
    # Only multi-label data can say that an image belongs to no class.
    is_missing = flags.is_blank if is_multi_label else ~flags.is_present.any(1)
    markers = dict.fromkeys(np.flatnonzero(is_missing).tolist(), "")
    for row in markers:
        values[row] = None
    if not is_multi_label:
        return RowLabels(values, columns, markers)
    unknown = {row: named(flags.is_unknown[row]) for row in np.flatnonzero(flags.is_unknown.any(1)).tolist()}
    return RowLabels(values, columns, markers, is_multi_label, unknown, names, [flags.note] if flags.note else [])


def _label_from_cells(table: Table, column: Column, layout: LayoutSettings, other_labels: Collection[str]) -> RowLabels:
    rows, value_type = _read_raw_labels(table, column)
    first_rows: dict[Labels, int] = {}
    for row, raw in enumerate(rows):
        first_rows.setdefault(raw, row)
    distinct = {label for raw in first_rows for label in raw}.union(other_labels)
    missing = find_missing(distinct, value_type, layout.na_classes)
    parsed = {raw: tuple(map(to_nfc, raw)) for raw in first_rows if missing.isdisjoint(raw)}

    if column.type is not ColumnType.LIST and column.class_names is None:
        texts = {raw: labels[0] for raw, labels in parsed.items()}
        is_list = any("|" in text for text in texts.values())  # This is how `to_cell` writes the lists of JSON.
        joined = split_joined_labels(set(texts.values()), column.name, are_expected=layout.multi_label)
        if joined and (is_list or not layout.exact_labels):
            parsed = {raw: joined[text] for raw, text in texts.items()}
    parsed = {raw: tuple(sorted(set(labels))) for raw, labels in parsed.items()}
    is_multi_label = layout.multi_label or any(len(labels) > 1 for labels in parsed.values())
    if not is_multi_label:  # Only multi-label data can say that an image belongs to no class.
        parsed = {raw: labels for raw, labels in parsed.items() if labels}
    if column.class_names is None:
        labels_and_rows = [(label, first_rows[raw]) for raw, labels in parsed.items() for label in labels]
        _check_undamaged(table, labels_and_rows)
        if not layout.exact_labels:
            _check_spelling(table, labels_and_rows)

    values = [parsed.get(raw) for raw in rows]
    markers = {
        row: max(missing.intersection(rows[row]), default="") for row, labels in enumerate(values) if labels is None
    }
    notes = []
    if is_multi_label and not layout.multi_label and column.type is not ColumnType.LIST:
        longest = max(parsed, key=lambda raw: len(parsed[raw]))
        if "|" not in longest[0]:
            notes.append(
                f"A cell such as {longest[0]!r} is read as several labels. If each cell is the name of one class, pass "
                "--exact-labels."
            )
    return RowLabels(values, [column], markers, is_multi_label, notes=notes)


def _read_raw_labels(table: Table, column: Column) -> tuple[list[Labels], ColumnType]:
    """Return each row's labels as text, with missing ones still among them, and the type of those labels."""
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
    """Return each row's list of classes."""
    lists = []
    for row, value in enumerate(column.values):
        value = value.tolist() if isinstance(value, np.ndarray) else value
        lists.append(list(value) if isinstance(value, list | tuple) else [value])
        if not all(isinstance(item, int | str | None) for item in lists[-1]):
            raise ValueError(f"Labels must be class indices or names, but {table.locate(row)} has {lists[-1]!r:.60}.")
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
