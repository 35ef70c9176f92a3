"""Read samples from image files. Tables that name the images give the labels, and otherwise their folders do."""

from collections.abc import Collection, Sequence

from mixwell.config import LayoutSettings
from mixwell.data.schema import folders, merging
from mixwell.data.schema.columns import join_origins
from mixwell.data.schema.context import DatasetContext
from mixwell.data.schema.missing import Partition, Unlabelled, check_unlabelled, find_missing
from mixwell.data.schema.resolving import resolve_folders, resolve_tables
from mixwell.data.schema.samples import LabelledSamples, Sample
from mixwell.data.schema.table_selection import select_only_table, select_tables
from mixwell.data.sources.image_files import ImageFiles
from mixwell.data.sources.listing import ColumnType, Table
from mixwell.data.sources.tree import group_by_folder
from mixwell.runs.data_records import Schema
from mixwell.text import count_of

_FOLDER_NAMES = "the folder names"


def read_image_files(tables: Sequence[Table], files: ImageFiles, layout: LayoutSettings) -> LabelledSamples:
    """Return the samples of a folder, or of a table that names image files."""
    context = DatasetContext(files, layout)
    selection = select_tables(tables, context) if files.is_folder else select_only_table(tables, context)
    folder_reading, num_from_folders, folder_group_origin = None, 0, ""
    if any(table.has_labels for table in selection.used):
        samples, label_origin, num_from_folders, notes = merging.label_from_tables(selection.used, context)
    else:
        images = group_by_folder(files.paths)
        folder_reading = folders.read_folders(files.root, images, layout)
        samples, label_origin = folders.make_samples(folder_reading, images), _FOLDER_NAMES
        notes = _note_images_outside_classes(folder_reading, images)
        if folder_reading.first_group:
            folder_group_origin = f"folders such as {folder_reading.first_group}"

    splits = merging.merge_splits(selection.used, samples, layout)
    groups, table_group_origin = merging.merge_groups(selection.used)
    samples = merging.apply_to_samples(samples, splits.by_name, groups)
    if folder_reading or num_from_folders:
        samples = _drop_unlabelled_folders(samples, layout.na_classes, notes)

    resolved = resolve_tables(
        context, tables, selection, splits.with_unused_folds, folders_add_labels=num_from_folders > 0
    )
    if folder_reading:
        resolved = resolve_folders(resolved, context, folder_reading, images)
    schema = Schema(
        layout=resolved,
        labels=label_origin,
        splits=splits.origin or _FOLDER_NAMES,
        groups=join_origins([folder_group_origin, table_group_origin]),
    )
    return LabelledSamples(samples, schema, [*selection.notes, *notes])


def _note_images_outside_classes(reading: folders.FolderReading, images: folders.ImagesByFolder) -> list[str]:
    outside = [folder for folder in images if folder not in reading.meanings]
    if not outside:
        return []
    count = sum(len(images[folder]) for folder in outside)
    return [f"Left out {count_of(count, 'image')} outside the class folders, for example in {outside[0]}."]


def _drop_unlabelled_folders(samples: list[Sample], na_classes: Collection[str], notes: list[str]) -> list[Sample]:
    """Apply the rules for missing labels to class folders with names such as "nan"."""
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
    notes += check_unlabelled(unlabelled, set(map(_partition, labelled)))
    return labelled


def _partition(sample: Sample) -> Partition:
    return Partition(sample.split or "train")
