"""Interpret one table that names image files."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from mixwell.data.layout import NONE
from mixwell.data.questions import Answer, LayoutError
from mixwell.data.schema.columns import check_named_columns, column_setting, describe_columns, select_columns
from mixwell.data.schema.context import DatasetContext
from mixwell.data.schema.groups import RowGroups, read_groups
from mixwell.data.schema.label_columns import (
    find_label_candidates,
    find_one_hot_columns,
    has_label_header,
    label_column_answers,
)
from mixwell.data.schema.labels import RowLabels, read_labels
from mixwell.data.schema.missing import Partition, check_unlabelled
from mixwell.data.schema.paths import choose_paths, find_candidates, find_path_column, narrow_candidates
from mixwell.data.schema.splits import RowFolds, RowSplits, read_splits, used_columns
from mixwell.data.sources.image_files import ImageFiles
from mixwell.data.sources.listing import Column, Table
from mixwell.data.sources.tree import group_by_folder
from mixwell.data.words import Role, mentioned_split, to_nfc
from mixwell.text import quote_some


@dataclass(frozen=True, eq=False)
class Annotations:
    """What one table says about the images that it names.

    Attributes:
        table: The table.
        path_column: The column that names the images.
        paths: Each row's image file.
        labels: Each row's labels, if the table has a label column.
        splits: Each row's split, if the table has a split column.
        folds: Each row's fold, if the table has a fold column and it is read for cross-validation.
        groups: Each row's groups, if the table has a group column.
        file_split: The split after which the table's file or folder is named, if any.
        had_ambiguous_paths: Whether some row's label or split was needed to choose among several files.
    """

    table: Table
    path_column: Column
    paths: list[Path]
    labels: RowLabels | None
    splits: RowSplits | None
    folds: RowFolds | None
    groups: RowGroups | None
    file_split: str | None
    had_ambiguous_paths: bool

    @property
    def file(self) -> Path:
        """The table's file."""
        return self.table.file

    @property
    def has_labels(self) -> bool:
        """Whether the table labels any image."""
        return self.labels is not None and self.labels.has_any

    @property
    def split_columns(self) -> list[Column]:
        """The columns that give the splits and the folds."""
        return used_columns(self.table, self.splits, self.folds)


def annotate(table: Table, context: DatasetContext) -> Annotations | None:
    """Find the roles of a table's columns and read them. Return None if the table names no images."""
    files, layout = context
    if table.is_explicit:
        check_named_columns([table], layout)
    path_column = find_path_column(table, context)
    if path_column is None:
        return None
    if "" in path_column.cells:
        raise ValueError(f"{table.locate(path_column.cells.index(''))} has no path.")

    # The columns that are certainly labels are set aside first, since classes may be called "train" or "valid".
    label_setting = NONE if layout.label_pattern else layout.label_column
    if label_setting:
        label_columns = select_columns(table, label_setting, Role.LABEL)
    else:
        label_columns = find_one_hot_columns(table, path_column)
    taken = [path_column, *label_columns, *filter(has_label_header, table.columns)]
    splits, folds = read_splits(table, column_setting(layout, Role.SPLIT), taken, with_folds=bool(layout.folds))
    candidates = find_candidates(table, path_column, files)
    if not label_columns and not label_setting:
        taken = [path_column, *used_columns(table, splits, folds)]
        if layout.group_column:
            taken += select_columns(table, layout.group_column, Role.GROUP)
        label_columns = _infer_label_columns(table, taken, candidates, context)
    groups = read_groups(table, column_setting(layout, Role.GROUP), [path_column, *label_columns])
    labels = None
    if label_columns:
        partitions = [Partition(split) for split in (splits.values if splits else ["train"] * table.num_rows)]
        labels = read_labels(table, label_columns, layout).with_empty_rows_as_none(partitions)
        if labels.has_any or (table.is_explicit and splits is None):
            # Rows without a label are refused, unless their whole split has none. A note counts those later.
            unlabelled = labels.unlabelled(table, partitions)
            check_unlabelled(unlabelled, labels.labelled_partitions(partitions), layout.na_classes)

    file_split = find_file_split(table.file, files)
    row_splits = splits.values if splits else [file_split or mentioned_split(table.file.stem)] * table.num_rows
    narrowed = narrow_candidates(candidates, labels.values if labels else [None] * table.num_rows, row_splits)
    paths = choose_paths(table, path_column, narrowed, context)
    had_ambiguous_paths = any(len(row_candidates) > 1 for row_candidates in candidates)
    return Annotations(table, path_column, paths, labels, splits, folds, groups, file_split, had_ambiguous_paths)


def find_file_split(file: Path, files: ImageFiles) -> str | None:
    """Return the split that a table's name or folder mentions. A table that is the whole data has none."""
    if file == files.data_path:
        return None
    folder_split = None if file.parent == files.data_path else mentioned_split(file.parent.name)
    return mentioned_split(file.stem) or folder_split


def _infer_label_columns(
    table: Table, taken: Sequence[Column], candidates: list[list[Path]], context: DatasetContext
) -> list[Column]:
    folder_names = {to_nfc(name) for folder in group_by_folder(context.files.paths) for name in folder.parts}
    readings = find_label_candidates(table, taken, folder_names)
    if not readings:
        return []
    columns, first = readings[0], readings[0][0]
    has_class_folders = context.files.is_folder and _may_be_in_class_folders(candidates)
    answers = label_column_answers(readings)
    if has_class_folders:
        answers += _folder_name_answers(table, candidates, context)
    if len(readings) > 1:
        names = quote_some(list(dict.fromkeys(column.name for reading in readings for column in reading)))
        raise LayoutError(f"Cannot infer the label column of {table.name}: any of {names} could be the label.", answers)
    # A column with an unusual header may name a camera or a site, so it never silently overrules class folders.
    is_certain = (
        has_label_header(first)
        or set(first.cells) <= folder_names
        or {column.name for column in columns} <= folder_names
    )
    if not is_certain and has_class_folders:
        problem = f"The labels could be in {describe_columns(columns)} of {table.name}, or in the folder names."
        raise LayoutError(problem, answers)
    return columns


def _folder_name_answers(table: Table, candidates: list[list[Path]], context: DatasetContext) -> list[Answer]:
    """Return the answer that takes the labels from folders. A list of a split's images still gives that split."""
    condition = "the folder names are the labels"
    if find_file_split(table.file, context.files) is None:
        return [Answer(condition, {"table": NONE})]
    parents = {folder.parent for folder in group_by_folder([paths[0] for paths in candidates if paths])}
    return [Answer(condition, {"label_column": NONE})] if len(parents) == 1 else []


def _may_be_in_class_folders(candidates: list[list[Path]]) -> bool:
    """Return whether the images lie in several folders that are neither splits nor numbered like part0 and part1."""
    folders = group_by_folder([paths[0] for paths in candidates if len(paths) == 1])
    names = {folder.name for folder in folders if not mentioned_split(folder.name)}
    return len({name.rstrip("0123456789") for name in names}) > 1
