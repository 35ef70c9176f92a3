"""Read samples from image files. The labels come from tables that name them, their folders or their names."""

from collections.abc import Collection, Sequence

from mixwell.config import LayoutSettings
from mixwell.data.layout import NONE, OUTER_FOLDERS
from mixwell.data.questions import Answer
from mixwell.data.schema import folders, merging
from mixwell.data.schema.annotations import Annotations
from mixwell.data.schema.columns import join_origins
from mixwell.data.schema.context import DatasetContext
from mixwell.data.schema.file_names import label_from_file_names
from mixwell.data.schema.folder_checks import check_class_folders
from mixwell.data.schema.folder_groups import with_folder_groups
from mixwell.data.schema.label_columns import suggest_label_columns
from mixwell.data.schema.labels import flag_names
from mixwell.data.schema.missing import Partition, Unlabelled, check_unlabelled, find_missing
from mixwell.data.schema.resolving import resolve_folders, resolve_tables
from mixwell.data.schema.samples import LabelledSamples, Sample
from mixwell.data.schema.table_selection import select_only_table, select_tables
from mixwell.data.sources.image_files import ImageFiles
from mixwell.data.sources.listing import ColumnType, Table
from mixwell.data.sources.tree import group_by_folder
from mixwell.runs.data_records import Schema
from mixwell.text import count_of

FOLDER_NAMES = "the folder names"


def read_image_files(tables: Sequence[Table], files: ImageFiles, layout: LayoutSettings) -> LabelledSamples:
    """Return the samples of a folder, or of a table that names image files."""
    context = DatasetContext(files, layout)
    selection = select_tables(tables, context) if files.is_folder else select_only_table(tables, context)
    folder_reading, num_from_folders = None, 0
    if layout.label_pattern:
        samples, notes = label_from_file_names(context)
        label_origin = "the file names"
    elif any(table.has_labels for table in selection.used):
        samples, label_origin, num_from_folders, notes = merging.label_from_tables(selection.used, context)
    else:
        images = group_by_folder(files.paths)
        folder_reading = folders.read_folders(files.root, images, context)
        check_class_folders(folder_reading, images, context, _table_answers(selection.used, layout))
        samples, label_origin = folders.make_samples(folder_reading, images), FOLDER_NAMES
        notes = _note_images_outside_classes(folder_reading, images)

    splits = merging.merge_splits(selection.used, samples, layout)
    folds, fold_origin = merging.merge_folds(selection.used)
    groups, table_group_origin = merging.merge_groups(selection.used)
    if folder_reading is None and layout.group_column is None and not groups:
        samples = with_folder_groups(samples, files.root)
    folder_group = next((sample.group for sample in samples if sample.group), "")
    if layout.group_column == OUTER_FOLDERS and not folder_group:
        raise ValueError(f"--group-column {OUTER_FOLDERS} needs folders above the class folders, and --class-level.")
    folder_group_origin = f"folders such as {folder_group.removeprefix(f'{OUTER_FOLDERS}=')}" if folder_group else ""
    samples = merging.apply_to_samples(samples, splits.by_name, groups, folds)
    if folder_reading or num_from_folders or layout.label_pattern:
        samples = _drop_unlabelled_folders(samples, layout.na_classes, notes)

    resolved = resolve_tables(
        context, tables, selection, splits.with_unused_folds, folders_add_labels=num_from_folders > 0
    )
    if folder_reading:
        resolved = resolve_folders(resolved, context, folder_reading, images)
    if folder_group and resolved.group_column == NONE:  # That would turn off the groups that folders name.
        resolved = resolved.replace(group_column=layout.group_column)
    schema = Schema(
        layout=resolved,
        labels=label_origin,
        splits=splits.origin or FOLDER_NAMES,
        groups=join_origins([folder_group_origin, table_group_origin]),
    )
    readings = [table.labels for table in selection.used if table.labels and table.has_labels]
    is_multi_label = any(reading.is_multi_label for reading in readings)
    return LabelledSamples(
        samples, schema, [*selection.notes, *notes], flag_names(readings), fold_origin, is_multi_label
    )


def _table_answers(tables: Sequence[Annotations], layout: LayoutSettings) -> list[Answer]:
    """Return the ways to take labels from the largest table, in which no label column was inferred."""
    if not tables or layout.label_column:
        return []
    largest = max(tables, key=lambda table: len(table.paths))
    return suggest_label_columns(largest.table, [largest.path_column, *largest.split_columns])


def _note_images_outside_classes(reading: folders.FolderReading, images: folders.ImagesByFolder) -> list[str]:
    outside = [folder for folder in images if folder not in reading.meanings]
    if not outside:
        return []
    count = sum(len(images[folder]) for folder in outside)
    return [f"Left out {count_of(count, 'image')} outside the class folders, for example in {outside[0]}."]


def _drop_unlabelled_folders(samples: list[Sample], na_classes: Collection[str], notes: list[str]) -> list[Sample]:
    """Apply the rules for missing labels to folders and files with names such as "nan"."""
    names = {str(label) for labels in {sample.labels for sample in samples} for label in labels}
    missing = find_missing(names, ColumnType.TEXT, na_classes)
    if missing.isdisjoint(names):
        return samples
    labelled, unlabelled = [], []
    for sample in samples:
        if missing.isdisjoint(sample.labels):
            labelled.append(sample)
        else:
            unlabelled.append(Unlabelled(sample.name, str(sample.labels[0]), _partition(sample)))
    notes += check_unlabelled(unlabelled, set(map(_partition, labelled)), na_classes)
    return labelled


def _partition(sample: Sample) -> Partition:
    return Partition(sample.split or "train")
