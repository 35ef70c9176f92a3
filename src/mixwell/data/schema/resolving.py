"""Express how image files were read as the `LayoutSettings` that read them in the same way.

A setting is filled in only where giving it reproduces the samples. Otherwise it stays as the user gave it, and the
same inference gives the same result again.
"""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from mixwell.config import LayoutSettings
from mixwell.data.layout import NONE, join_names
from mixwell.data.schema.annotations import Annotations
from mixwell.data.schema.columns import ColumnChoices, resolve_columns
from mixwell.data.schema.context import DatasetContext
from mixwell.data.schema.folders import FolderMeaning, FolderReading, ImagesByFolder, read_folders
from mixwell.data.schema.table_selection import TableSelection
from mixwell.data.sources.image_files import ImageFiles
from mixwell.data.sources.listing import Table
from mixwell.data.words import Role

MAX_LISTED_TABLES = 12
"""More tables, such as one for each class, would make the flags too long to read."""


def resolve_tables(
    context: DatasetContext,
    all_tables: Sequence[Table],
    selection: TableSelection,
    with_unused_folds: Sequence[Annotations],
    *,
    folders_add_labels: bool,
) -> LayoutSettings:
    """Fill in the table and its columns.

    Args:
        context: The image files and the user's settings.
        all_tables: Every table that the source listed.
        selection: Those that name images.
        with_unused_folds: The tables whose column of folds was ignored.
        folders_add_labels: Whether class folders label images that the tables omit. Naming a table stops that.
    """
    files, layout = context
    if files.images_folder and files.images_folder.is_relative_to(files.data_folder):
        layout = layout.replace(images=files.images_folder.relative_to(files.data_folder).as_posix())
    if not selection.used:
        return layout.replace(table=NONE)
    if not _are_folds_irrelevant(with_unused_folds, selection.used):
        return layout
    has_labels = any(table.has_labels for table in selection.used)
    choices = {
        table.table: _chosen_columns(table, has_labels, table not in with_unused_folds) for table in selection.used
    }
    resolved = resolve_columns(layout, choices)
    if resolved is None or not files.is_folder:
        return resolved or layout

    table_setting = None if folders_add_labels else _table_setting(selection.used, files, layout)
    if table_setting is not None:
        return resolved.replace(table=table_setting)
    # All tables will be tried again, so the column settings must not change how the other ones are read.
    others: dict[Table, ColumnChoices] = {table: {Role.PATH: []} for table in all_tables if table not in choices}
    others |= {table.table: _chosen_columns(table, has_labels, uses_splits=True) for table in selection.ignored}
    return resolved if resolve_columns(layout, choices | others) == resolved else layout


def resolve_folders(
    layout: LayoutSettings, context: DatasetContext, reading: FolderReading, images: ImagesByFolder
) -> LayoutSettings:
    """Fill in the class level of a `layout` whose tables are resolved already."""
    if reading.first_group and layout.group_column == NONE:
        layout = layout.replace(group_column=context.layout.group_column)  # "none" would turn off the folders' groups.
    elif not reading.first_group and layout.table == NONE:
        layout = layout.replace(group_column=NONE)
    if not reading.wrappers:
        return layout.replace(class_level=layout.class_level or 1)

    root = context.files.root
    deeper = layout.replace(class_level=len(reading.wrappers) + 1)
    if _reads_alike(root, images, context._replace(layout=deeper), reading):
        return deeper
    # A class level cannot reach past splits inside a wrapper. Naming the wrapper can, but it moves a table's paths.
    wrapper = root.joinpath(*reading.wrappers)
    inside = {folder: paths for folder, paths in images.items() if folder.is_relative_to(wrapper)}
    rooted = layout.replace(images=Path(layout.images or "", *reading.wrappers).as_posix(), class_level=1)
    if layout.table == NONE and _reads_alike(wrapper, inside, context._replace(layout=rooted), reading):
        return rooted
    return layout


def _reads_alike(root: Path, images: ImagesByFolder, context: DatasetContext, expected: FolderReading) -> bool:
    with suppress(ValueError):
        meanings = read_folders(root, images, context).meanings
        return _without_names(meanings) == _without_names(expected.meanings)
    return False


def _without_names(meanings: dict[Path, FolderMeaning]) -> dict[Path, FolderMeaning]:
    return {folder: meaning._replace(names=()) for folder, meaning in meanings.items()}


def _table_setting(tables: Sequence[Annotations], files: ImageFiles, layout: LayoutSettings) -> str | None:
    """Return the setting that names these tables, relative to the data where they lie inside it."""
    if not all(table.file.is_relative_to(files.data_folder) for table in tables):
        return layout.table
    is_parsed_differently = len(tables) == 1 and not tables[0].table.parses_alike_if_explicit
    if is_parsed_differently or len(tables) > MAX_LISTED_TABLES:
        return layout.table
    return join_names([table.file.relative_to(files.data_folder).as_posix() for table in tables])


def _chosen_columns(table: Annotations, uses_labels: bool, uses_splits: bool) -> ColumnChoices:
    return {
        Role.PATH: [table.path_column],
        Role.LABEL: table.labels.columns if table.labels and uses_labels else [],
        Role.SPLIT: table.split_columns if uses_splits else [],
        Role.GROUP: table.groups.columns if table.groups else [],
    }


def _are_folds_irrelevant(with_unused_folds: Sequence[Annotations], tables: Sequence[Annotations]) -> bool:
    """Return whether the tables would give the same samples without their columns of folds.

    Even unused folds choose among files of one name, excuse missing labels, and rank tables that share images.
    """
    for table in with_unused_folds:
        has_some_labels_missing = table.labels is not None and table.has_labels and bool(table.labels.markers)
        if table.had_ambiguous_paths or has_some_labels_missing:
            return False
        paths = set(table.paths)
        if any(other is not table and not paths.isdisjoint(other.paths) for other in tables):
            return False
    return True
