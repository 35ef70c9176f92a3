"""Combine what several tables, and the folders around them, say about the same image files."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from mixwell.config import LayoutSettings
from mixwell.data.layout import NONE, join_names
from mixwell.data.questions import Answer, LayoutError
from mixwell.data.schema.annotations import Annotations
from mixwell.data.schema.columns import describe_columns, join_origins
from mixwell.data.schema.context import DatasetContext
from mixwell.data.schema.labels import Labels
from mixwell.data.schema.repeated_rows import join_labels, labels_by_path
from mixwell.data.schema.samples import GROUP_SEPARATOR, NO_FOLD, Sample
from mixwell.data.sources.tree import group_by_folder
from mixwell.data.words import SPLITS, mentioned_split, to_nfc
from mixwell.text import count_of, quote_some

_HELD_OUT = ("val", "test")


class TableSamples(NamedTuple):
    """The samples that tables label. `num_from_folders` counts the images that only their folders label."""

    samples: list[Sample]
    label_origin: str
    num_from_folders: int
    notes: list[str]


class TableSplits(NamedTuple):
    """The splits that tables give.

    Attributes:
        by_name: The split of each image that a table assigns.
        origin: Where they come from, in words. It is empty if no table gives any.
        with_unused_folds: The tables whose folds are not used, because the data has a held-out split already.
    """

    by_name: dict[str, str]
    origin: str
    with_unused_folds: list[Annotations]


def label_from_tables(tables: Sequence[Annotations], context: DatasetContext) -> TableSamples:
    """Return the images that the tables label, and any others in folders that are named after the tables' classes."""
    files = context.files
    labelled = [table for table in tables if table.has_labels]
    labels = _merge_labels(labelled, context)
    if files.excluded:
        labels = {path: alternatives for path, alternatives in labels.items() if not files.is_excluded(path)}
    images = files.paths if files.is_folder else []
    paths_by_folder = group_by_folder(list(labels))
    images_by_folder = group_by_folder(images)
    classes = {label for alternatives in labels.values() for row_labels in alternatives for label in row_labels}
    folder_classes = _find_class_folders(files.root, {*images_by_folder, *paths_by_folder}, classes)

    num_from_tables = len(labels)
    if files.is_folder and context.layout.table is None and folder_classes:
        _check_folders_agree(labels, folder_classes, tables, context)
        for path in images:
            if path not in labels and path.parent in folder_classes:
                labels[path] = [(folder_classes[path.parent],)]
        paths_by_folder = group_by_folder(list(labels))
    num_from_folders = len(labels) - num_from_tables

    folder_splits = {folder: _find_folder_split(files.root, folder, folder_classes) for folder in paths_by_folder}
    has_split_folders = len(set(folder_splits.values()) - {None}) > 1
    readings = [(table.paths, table.labels) for table in labelled if table.labels]
    unknown = {paths[row]: names for paths, reading in readings for row, names in reading.unknown.items()}
    samples = []
    for path, alternatives in labels.items():
        split = folder_splits[path.parent] if has_split_folders else None
        samples += [
            Sample(str(path), str(path), row_labels, split, unknown=unknown.get(path, ()))
            for row_labels in alternatives
        ]

    notes = list(dict.fromkeys(note for _, reading in readings for note in reading.notes))
    unlabelled = set(images).union(*(table.paths for table in labelled)) - labels.keys()
    if unlabelled:
        notes.append(f"Left out {count_of(len(unlabelled), 'image')} with no label, such as {min(unlabelled)}.")
    origin = _describe_label_columns(labelled, files.data_path)
    if num_from_folders:
        origin += f", and the folders of {num_from_folders:,} other images"
    return TableSamples(samples, origin, num_from_folders, notes)


def merge_splits(tables: Sequence[Annotations], samples: Sequence[Sample], layout: LayoutSettings) -> TableSplits:
    """Return the splits that the tables give to samples which so far have only their folders' splits.

    A column overrules a file's name, which overrules a folder. However, a test.csv is held out whatever its columns
    say, and folds are not used beside a held-out split unless the user names their column.
    """
    folder_splits = {sample.split for sample in samples} - {None}
    uses_file_names = len({table.file_split for table in tables} - {None}) > 1 or bool(folder_splits)
    has_held_out_file = uses_file_names and any(table.file_split in _HELD_OUT and table.labels for table in tables)
    has_held_out = has_held_out_file or not folder_splits.isdisjoint(_HELD_OUT)

    by_name: dict[str, str] = {}
    origin, with_unused_folds = "", []
    for table in sorted(tables, key=_precedence):
        splits = table.splits
        if splits and has_held_out and splits.are_folds and layout.split_column is None:
            with_unused_folds.append(table)
            splits = None
        if has_held_out and table.file_split == "test":
            splits = None
        names = map(str, table.paths)
        if splits:
            # An image that is listed in two splits belongs to the one that is held out.
            by_name.update(sorted(zip(names, splits.values, strict=True), key=lambda row: SPLITS.index(row[1])))
            origin = f"{splits.origin} of {table.file.name}"
        elif table.file_split and uses_file_names:
            by_name.update(dict.fromkeys(names, table.file_split))
            origin = "the names of the tables or folders"
    return TableSplits(by_name, origin, with_unused_folds)


def merge_folds(tables: Sequence[Annotations]) -> tuple[dict[str, int], str]:
    """Return the fold that the tables give to each image's name, and where they come from in words."""
    by_name: dict[str, int] = {}
    origins = []
    for table in tables:
        if table.folds is None:
            continue
        origins.append(describe_columns([table.folds.column]))
        for row, (name, fold) in enumerate(zip(map(str, table.paths), table.folds.values, strict=True)):
            if fold != NO_FOLD and by_name.setdefault(name, fold) != fold:
                raise LayoutError(
                    f"{table.table.locate(row)} puts {name} in fold {fold}, but another row puts it in fold "
                    f"{by_name[name]}. List each image once, with the fold in which it is held out.",
                    [Answer("the data's splits and folds are to be ignored", {"split_column": NONE})],
                )
    return by_name, join_origins(origins)


def merge_groups(tables: Sequence[Annotations]) -> tuple[dict[str, list[str]], str]:
    """Return the group keys that the tables give to each image's name, and where they come from in words."""
    by_name, origins = defaultdict(list), []
    for table in sorted(tables, key=_precedence):
        if table.groups is None:
            continue
        origins.append(describe_columns(table.groups.columns))
        for path, group in zip(table.paths, table.groups.values, strict=True):
            if group:
                by_name[str(path)].append(group)
    return dict(by_name), join_origins(origins)


def apply_to_samples(
    samples: list[Sample], splits: dict[str, str], groups: dict[str, list[str]], folds: dict[str, int]
) -> list[Sample]:
    """Return the samples with their splits and folds replaced and their groups extended, by their names."""
    if not splits and not groups and not folds:
        return samples
    updated = []
    for image, name, labels, split, group, fold, unknown in samples:
        if name in groups:
            group = GROUP_SEPARATOR.join(filter(None, [group, *groups[name]]))
        updated.append(Sample(image, name, labels, splits.get(name, split), group, folds.get(name, fold), unknown))
    return updated


def _precedence(table: Annotations) -> tuple[bool, bool, bool]:
    """Return a key that is larger for a table whose splits overrule those of others.

    A competition's unlabelled test.csv comes low, since it may reuse the ids of train.csv for other images.
    """
    is_unlabelled_test = table.file_split == "test" and table.labels is None
    return table.splits is not None, not is_unlabelled_test, table.file_split != "train"


def _merge_labels(tables: Sequence[Annotations], context: DatasetContext) -> dict[Path, list[Labels]]:
    """Return the labels of each image. An image has several entries if a table lists it under conflicting labels."""
    merged: dict[Path, list[Labels]] = {}
    for table in tables:
        for path, alternatives in labels_by_path(table, context.layout).items():
            if alternatives and merged.setdefault(path, alternatives) != alternatives:
                names = [context.setting_for(other.file) for other in tables if path in other.paths]
                rest = [context.setting_for(other.file) for other in tables if path not in other.paths]
                raise LayoutError(
                    f"{quote_some(names)} disagree on the label of {path}.",
                    [Answer(f"{name} is right", {"table": join_names([name, *rest])}) for name in names],
                )
    return merged


def _find_class_folders(root: Path, folders: Collection[Path], classes: Collection[str]) -> dict[Path, str]:
    """Return the class of each folder of images: the outermost folder above it that is a class or lies beside one."""
    chains = {folder: _folders_between(root, folder) for folder in folders}
    ancestors = {ancestor for chain in chains.values() for ancestor in chain}
    class_parents = set()
    has_top_level_split = False
    for folder in ancestors:
        is_class, is_split = to_nfc(folder.name) in classes, mentioned_split(folder.name) is not None
        if is_class and not is_split:
            class_parents.add(folder.parent)
        if is_split and not is_class and folder.parent == root:
            has_top_level_split = True
    if has_top_level_split:
        class_parents.discard(root)
    folder_classes = {}
    for folder, chain in chains.items():
        class_folders = [ancestor for ancestor in chain if ancestor.parent in class_parents]
        if class_folders:
            folder_classes[folder] = to_nfc(class_folders[-1].name)
    return folder_classes


def _folders_between(root: Path, folder: Path) -> list[Path]:
    """Return a folder and its ancestors below `root`, innermost first."""
    return [ancestor for ancestor in (folder, *folder.parents) if root in ancestor.parents]


def _check_folders_agree(
    labels: dict[Path, list[Labels]],
    folder_classes: dict[Path, str],
    tables: Sequence[Annotations],
    context: DatasetContext,
) -> None:
    conflicts = []
    for path, alternatives in labels.items():
        folder_class = folder_classes.get(path.parent)
        if folder_class is not None and folder_class not in join_labels(alternatives):
            conflicts.append(path)
    if conflicts:
        table = next(table for table in tables if table.has_labels and conflicts[0] in table.paths)
        raise LayoutError(
            f"{table.file} and the folder names disagree on the class of {len(conflicts):,} images, such as "
            f"{conflicts[0]}. The table may hold a model's predictions.",
            [
                Answer("the folders are right", {"table": NONE}),
                Answer(
                    "the table is right", {"table": join_names([context.setting_for(each.file) for each in tables])}
                ),
            ],
        )


def _find_folder_split(root: Path, folder: Path, folder_classes: dict[Path, str]) -> str | None:
    """Return the first split that a folder's path mentions, other than in the name of its class."""
    names = folder.relative_to(root).parts if folder.is_relative_to(root) else folder.parts[-2:]
    splits = (mentioned_split(name) for name in names if to_nfc(name) != folder_classes.get(folder))
    return next(filter(None, splits), None)


def _describe_label_columns(tables: Sequence[Annotations], data_path: Path) -> str:
    columns = join_origins(describe_columns(table.labels.columns) for table in tables if table.labels)
    names = []
    for table in tables:
        is_inside = data_path in table.file.parents
        names.append(str(table.file.relative_to(data_path)) if is_inside else table.file.name)
    return f"{columns} of {quote_some(names)}"
