"""Read samples from tables that embed their images: Parquet, WebDataset, Datasets and the digits."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from mixwell.config import LayoutSettings
from mixwell.data.layout import NONE
from mixwell.data.questions import LayoutError
from mixwell.data.schema.columns import (
    ColumnChoices,
    check_named_columns,
    column_setting,
    describe_columns,
    join_origins,
    resolve_columns,
    select_columns,
)
from mixwell.data.schema.groups import RowGroups, find_group_columns, read_groups
from mixwell.data.schema.label_columns import find_embedded_label_columns, suggest_label_columns
from mixwell.data.schema.labels import RowLabels, flag_names, read_labels
from mixwell.data.schema.missing import Partition, Unlabelled, check_unlabelled, find_missing, is_na_class
from mixwell.data.schema.paths import path_column_answers
from mixwell.data.schema.samples import NO_FOLD, LabelledSamples, Sample
from mixwell.data.schema.splits import RowFolds, RowSplits, read_splits, used_columns
from mixwell.data.sources.listing import Column, ColumnType, Listing, Table, to_cell
from mixwell.data.words import Role
from mixwell.runs.data_records import Schema
from mixwell.text import quote_some

MAX_CLASS_INDEX = 99_999
"""Larger numbers in a file are ids. They become the names of classes rather than their indices."""
_BOOLEAN_INDICES = {"False": 0, "True": 1}


class _TableReading(NamedTuple):
    """What one table says about its rows. `splits` is None if the table's own split applies to all of them."""

    table: Table
    image_columns: Sequence[Column]
    labels: RowLabels
    splits: RowSplits | None
    folds: RowFolds | None
    groups: RowGroups | None

    def row_splits(self) -> Sequence[str | None]:
        """Return each row's split."""
        return self.splits.values if self.splits else [self.table.split] * self.table.num_rows

    def partitions(self) -> list[Partition]:
        """Return each row's partition."""
        return [Partition(split or "train", self.table.split) for split in self.row_splits()]

    def choices(self) -> ColumnChoices:
        """Return the columns that were used in each role."""
        if not self.labels.columns:
            return {Role.LABEL: []}
        return {
            Role.PATH: self.image_columns,
            Role.LABEL: self.labels.columns,
            Role.SPLIT: used_columns(self.table, self.splits, self.folds),
            Role.GROUP: self.groups.columns if self.groups else [],
        }


def read_embedded_images(listing: Listing, layout: LayoutSettings) -> LabelledSamples:
    """Return the samples of a listing whose tables hold their images."""
    if not listing.has_named_columns:
        _refuse_column_settings(listing, layout)
    check_named_columns(listing.tables, layout)
    label_columns = _choose_label_columns(listing.tables, layout)
    if not label_columns[listing.tables[0]]:
        raise _no_label_column_error(listing.tables[0])
    untyped = [columns[0] for columns in label_columns.values() if _is_untyped(columns)]
    untyped_labels = {cell for column in untyped for cell in column.cells}
    is_only_split = len({table.split for table in listing.tables}) == 1
    readings = [
        _read_table(table, columns, untyped_labels, is_only_split, listing, layout)
        for table, columns in label_columns.items()
    ]
    notes = _check_missing_labels(readings, layout.na_classes)
    if not listing.infers_splits_and_groups and layout.group_column is None:
        notes += _note_unused_groups(readings[0])
    labelled = [reading for reading in readings if reading.labels.has_any]
    notes += _note_tables_without_groups(labelled)

    indices = _find_class_indices(readings, listing)
    samples = [sample for reading in readings for sample in _make_samples(reading, indices)]
    resolved = None
    if listing.has_named_columns:
        resolved = resolve_columns(layout, {reading.table: reading.choices() for reading in readings})
    schema = Schema(
        layout=resolved or layout,
        labels=listing.label_origin or join_origins(describe_columns(each.labels.columns) for each in labelled),
        splits=join_origins(each.splits.origin if each.splits else listing.split_origin for each in labelled),
        groups=join_origins(describe_columns(each.groups.columns) for each in labelled if each.groups),
    )
    class_lists = (columns[0].class_names for columns in label_columns.values() if len(columns) == 1)
    fold_origin = join_origins(describe_columns([each.folds.column]) for each in labelled if each.folds)
    names = flag_names([reading.labels for reading in labelled])
    return LabelledSamples(
        samples=samples,
        schema=schema,
        notes=notes + list(dict.fromkeys(note for reading in labelled for note in reading.labels.notes)),
        classes=next(filter(None, class_lists), names if indices is None else None),
        fold_origin=fold_origin,
        is_multi_label=any(reading.labels.is_multi_label for reading in labelled),
        num_classes=len(names or ()),
    )


def _refuse_column_settings(listing: Listing, layout: LayoutSettings) -> None:
    for role in Role:
        if column_setting(layout, role) not in (None, NONE):
            raise ValueError(f"{role}_column names a column of a table, but {listing.name} has no columns.")


def _choose_label_columns(tables: Sequence[Table], layout: LayoutSettings) -> dict[Table, list[Column]]:
    if not layout.label_column:
        inferred = zip(tables, find_embedded_label_columns(tables), strict=True)
        return {table: [column] if column else [] for table, column in inferred}
    named = {table: select_columns(table, layout.label_column, Role.LABEL) for table in tables}
    for table, columns in named.items():
        if any(column.type is ColumnType.IMAGE for column in columns):
            raise ValueError(f"Cannot read labels from {describe_columns(columns)} of {table.name}: it holds images.")
    return named


def _is_untyped(columns: Sequence[Column]) -> bool:
    return len(columns) == 1 and columns[0].type is ColumnType.UNTYPED


def _no_label_column_error(table: Table) -> LayoutError:
    problem = f"Cannot infer the label column of {table.name}. Its columns are {quote_some(table.column_names, 12)}."
    otherwise = "If one of them holds the classes, name it with --label-column (label_column= in Python)."
    if table.name.lower().endswith(".tar"):
        otherwise += " If this is an archive of folders rather than a WebDataset shard, unpack it first."
    return LayoutError(problem, suggest_label_columns(table, ()), otherwise)


def _choose_image_columns(table: Table, layout: LayoutSettings) -> list[Column]:
    """Return the image column. There are several if each row has its image in one of them, as JPEG or PNG."""
    columns = [column for column in table.columns if column.type is ColumnType.IMAGE]
    if layout.path_column is not None:
        columns = [column for column in select_columns(table, layout.path_column, Role.PATH) if column in columns]
    else:
        preferred = [column for name in table.preferred_images for column in columns if column.name == name]
        columns = preferred[:1] or columns
    is_ambiguous = len(columns) > 1 and not all(column.is_sparse for column in columns)
    if is_ambiguous or not columns:
        raise LayoutError(
            f"Cannot infer the image column of {table.name}. Its columns are {quote_some(table.column_names, 12)}.",
            path_column_answers([column for column in table.columns if column.type is ColumnType.IMAGE]),
            otherwise="Name one that holds images with --path-column (path_column= in Python).",
        )
    return columns


def _read_table(
    table: Table,
    label_columns: Sequence[Column],
    untyped_labels: set[str],
    is_only_split: bool,
    listing: Listing,
    layout: LayoutSettings,
) -> _TableReading:
    if not label_columns:
        no_labels = RowLabels([None] * table.num_rows, [], dict.fromkeys(range(table.num_rows), ""))
        return _TableReading(table, [], no_labels, None, None, None)
    image_columns = _choose_image_columns(table, layout)
    if listing.numbers_are_indices and label_columns[0].type is ColumnType.INTEGER and len(label_columns) == 1:
        _check_class_indices(table, label_columns[0], layout.na_classes)
    labels = read_labels(table, label_columns, layout, untyped_labels if _is_untyped(label_columns) else ())

    default = None if listing.infers_splits_and_groups else NONE
    split_setting = column_setting(layout, Role.SPLIT) or default
    splits, folds = read_splits(table, split_setting, label_columns, with_folds=bool(layout.folds))
    if splits and not is_only_split:
        if splits.are_folds and split_setting is None:
            splits = None  # The data's own held-out shards make its folds unnecessary.
        elif table.split in ("val", "test"):  # A column may divide only the training shards further.
            splits = splits._replace(values=[table.split] * table.num_rows, origin=listing.split_origin)
    groups = read_groups(table, column_setting(layout, Role.GROUP) or default, label_columns)
    reading = _TableReading(table, image_columns, labels, splits, folds, groups)
    return reading._replace(labels=labels.with_empty_rows_as_none(reading.partitions()))


def _check_class_indices(table: Table, column: Column, na_classes: Sequence[str]) -> None:
    """Raise an error for a value that is neither a class index, nor missing, nor declared to be a class."""
    for row, value in enumerate(column.values):
        if isinstance(value, int) and value >= 0:
            continue
        cell = to_cell(value)
        if cell in find_missing([cell], column.type, na_classes) or is_na_class(cell, na_classes):
            continue
        if isinstance(value, int):
            raise ValueError(f"Class indices start at 0, but {table.locate(row)} has the label {value}.")
        raise TypeError(f"Labels must be class indices or class names, but {table.locate(row)} has {value!r}.")


def _check_missing_labels(readings: Sequence[_TableReading], na_classes: Sequence[str]) -> list[str]:
    if not any(reading.labels.markers for reading in readings):
        return []
    unlabelled: list[Unlabelled] = []
    labelled: set[Partition] = set()
    for reading in readings:
        partitions = reading.partitions()
        unlabelled += reading.labels.unlabelled(reading.table, partitions)
        labelled |= reading.labels.labelled_partitions(partitions)
    return check_unlabelled(unlabelled, labelled, na_classes)


def _note_unused_groups(reading: _TableReading) -> list[str]:
    columns = find_group_columns(reading.table, reading.labels.columns)
    if not columns:
        return []
    name = columns[0].name
    return [f"The key {name!r} is not used. To keep the images that share it in one split, pass group_column={name!r}."]


def _note_tables_without_groups(readings: Sequence[_TableReading]) -> list[str]:
    without_groups = [reading.table for reading in readings if reading.groups is None]
    if len(without_groups) in (0, len(readings)):
        return []
    return [f"There is no group column in {without_groups[0].name}, so its images belong to no group."]


def _find_class_indices(readings: Sequence[_TableReading], listing: Listing) -> dict[str, int] | None:
    """Return the class index that each label spells, or None if the labels are names.

    The answer holds for all tables at once, since the splits would otherwise disagree about the classes.
    """
    indices = {}
    for reading in readings:
        columns = reading.labels.columns
        used = {label for labels in set(reading.labels.values) for label in labels or ()}
        for label in used.union(reading.labels.flag_names):
            index = _parse_class_index(label, columns[0]) if len(columns) == 1 else None
            if index is None or (index > MAX_CLASS_INDEX and not listing.numbers_are_indices):
                return None
            indices[label] = index
    return indices


def _parse_class_index(label: str, column: Column) -> int | None:
    if column.class_names is not None or column.type is ColumnType.TEXT:
        return None
    if label.isdecimal():
        return int(label)
    return _BOOLEAN_INDICES.get(label) if column.type is ColumnType.INTEGER else None


def _make_samples(reading: _TableReading, indices: dict[str, int] | None) -> list[Sample]:
    if not reading.labels.has_any:
        return []  # The images of an unlabelled split are never loaded.
    table = reading.table
    groups = reading.groups.values if reading.groups else [None] * table.num_rows
    folds = reading.folds.values if reading.folds else [NO_FOLD] * table.num_rows
    images = zip(*(column.values for column in reading.image_columns), strict=True)
    rows = zip(images, reading.labels.values, reading.row_splits(), groups, folds, strict=True)
    samples = []
    for row, (candidates, names, split, group, fold) in enumerate(rows):
        if names is None:
            continue
        labels, unknown = (
            given if indices is None else tuple(indices[name] for name in given)
            for given in (names, reading.labels.unknown.get(row, ()))
        )
        location = table.locate(row)
        image = _only_image(candidates, reading.image_columns, location)
        samples.append(Sample(image, location, labels, split, group, fold, unknown))
    return samples


def _only_image(candidates: Sequence[Any], columns: Sequence[Column], location: str) -> Any:
    images = [image for image in candidates if image is not None]
    if not images:
        raise ValueError(f"{location} has no image.")
    if len(images) > 1:
        raise LayoutError(f"{location} has several images.", path_column_answers(columns), "Keep one in each row.")
    return images[0]
