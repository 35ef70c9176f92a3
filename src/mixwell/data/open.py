"""Open whatever the user gives as data: a source lists it, the schema step interprets it, and it is indexed."""

import dataclasses
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np

from mixwell.config import LayoutSettings
from mixwell.data.advice import advise
from mixwell.data.dataset import ImageDataset, ImageSet, check_known_classes
from mixwell.data.decode import is_image_file
from mixwell.data.layout import NONE
from mixwell.data.questions import LayoutError
from mixwell.data.schema import infer_schema
from mixwell.data.schema.missing import MISSING_MARKERS
from mixwell.data.schema.samples import Sample
from mixwell.data.sources import folder as folder_source
from mixwell.data.sources import list_data
from mixwell.data.sources.base import DataInput
from mixwell.data.sources.listing import Listing
from mixwell.data.sources.tree import walk
from mixwell.data.words import SPLITS
from mixwell.runs.data_records import DataSummary
from mixwell.task import Task, find_task


def open_dataset(source: Any, layout: LayoutSettings = LayoutSettings()) -> ImageDataset:  # noqa: B008 (it is frozen)
    """List a data set and label its images, without decoding them.

    Args:
        source: A folder, table or shard; a name on the Hugging Face hub; "digits" or None for the digits; a torch
            Dataset; or a dict of Datasets by split.
        layout: What the user says about the layout. Whatever it leaves open is inferred.

    Returns:
        The data with the splits that it has itself. Its `schema.layout` opens the same data in the same way.

    Raises:
        ValueError: If the data cannot be found, can be read in several ways, or has missing or doubtful labels. Any
            command in the message has been tried on the data.
        TypeError: If a Python object is not a Dataset of images and labels.
    """
    layout = LayoutSettings.from_values(layout.to_dict())  # The schema must not record the fields of a subclass.
    data = DataInput(source)
    reader = _Reader()
    try:
        return reader.read(data, layout)
    except LayoutError as error:
        raise ValueError(advise(error, data, layout, reader.read)) from None


def reopen_dataset(source: Any, layout: LayoutSettings, stored: DataSummary) -> ImageDataset:
    """Open the data of a stored run, even if it would be refused or named otherwise for a new run.

    If `layout` is refused, the settings that the run recorded are used, or else those that switch off an inference.
    They count only if they give the run's classes.
    """
    try:
        dataset = open_dataset(source, layout)
    except ValueError:
        as_stored = _open_as_stored(source, layout, stored)
        if as_stored is None:
            raise
        return as_stored
    if dataset.task.name != stored.task:  # An earlier release may have taken each set of tags for a class.
        return _open_as_stored(source, layout, stored) or dataset
    # A run may know the classes of a ConcatDataset only by their indices.
    has_indices = stored.classes == [str(index) for index in range(len(dataset.classes))]
    if dataset.in_python and has_indices and sorted(dataset.classes) != sorted(stored.classes):
        splits = {name: dataclasses.replace(images, classes=None) for name, images in dataset.splits.items()}
        return dataclasses.replace(dataset, splits=splits)
    return dataset


def _open_as_stored(source: Any, layout: LayoutSettings, stored: DataSummary) -> ImageDataset | None:
    recorded = stored.schema.layout if stored.schema else LayoutSettings(label_column=NONE, class_level=1)
    candidates = [recorded.replace(**layout.given()), layout]
    for candidate in *candidates, *(candidate.replace(exact_labels=True) for candidate in candidates):
        with suppress(ValueError):
            dataset = _Reader().read(DataInput(source), candidate)
            if sorted(dataset.classes) == sorted(stored.classes):
                return dataset
    return None


def open_class_folders(folder: Path) -> ImageSet:
    """List `folder/<class>/**/<image>` with nothing inferred. Every folder is a class, whatever its name."""
    layout = LayoutSettings(table=NONE, class_level=1, keep_masks=True, na_classes=sorted(MISSING_MARKERS))
    if not folder.is_dir():
        raise FileNotFoundError(f"There is no folder {folder}.")
    return _build_dataset(folder_source.list_data(DataInput(folder), layout), layout, in_python=False).splits["train"]


def find_image_files(folder: Path) -> list[Path]:
    """Return the image files in a folder at any depth, sorted."""
    return list(filter(is_image_file, walk(folder)))


def dataset_name(source: Any) -> str:
    """Return the name of the data without opening it: the path or name as given, or the type of a Dataset."""
    return DataInput(source).name


class _Reader:
    """Reads data under several layouts. Tables that embed their images are listed once, as no setting changes them."""

    def __init__(self) -> None:
        self._listings: dict[DataInput, Listing] = {}

    def read(self, data: DataInput, layout: LayoutSettings) -> ImageDataset:
        listing = self._listings.get(data) or list_data(data, layout)
        if listing.files is None:
            self._listings[data] = listing
        return _build_dataset(listing, layout, in_python=data.in_python)


def _build_dataset(listing: Listing, layout: LayoutSettings, *, in_python: bool) -> ImageDataset:
    """Index the samples. The classes are those of the first split, and the other splits are matched by name."""
    samples, schema, notes, classes, fold_origin, is_multi_label, num_classes = infer_schema(listing, layout)
    if not samples:
        raise ValueError(f"{listing.name} holds no labelled images.")
    task = find_task(layout.multi_label or is_multi_label or any(len(sample.labels) > 1 for sample in samples))

    by_split: dict[str, list[Sample]] = defaultdict(list)
    for sample in samples:
        by_split[sample.split or "train"].append(sample)
    labels = {split: _distinct_labels(by_split[split]) for split in SPLITS if split in by_split}
    first_split = next(iter(labels))
    # A rare tag may be missing from any split, whereas a class that only a later split has is a mistake.
    known = set().union(*labels.values()) if task.is_multi_label else labels[first_split]
    if not classes and any(isinstance(label, str) for label in known):
        classes = sorted(map(str, known))

    indices: dict[str | int, int] = {name: index for index, name in enumerate(classes or ())}
    for split, split_labels in labels.items():
        names = sorted(label for label in split_labels if isinstance(label, str))
        check_known_classes(names, classes or (), f"Unlike the {split} split, the {first_split} split")
        numbers = [label for label in split_labels if isinstance(label, int)]
        if classes and max(numbers, default=0) >= len(classes):
            raise ValueError(f"The {split} split has the label {max(numbers)}, but there are {len(classes)} classes.")
        indices |= {number: number for number in numbers}
    if not indices:
        raise ValueError(f"No image in {listing.name} has a label.")
    num_classes = max(max(indices.values()) + 1, num_classes)
    splits = {split: _build_image_set(by_split[split], indices, classes, num_classes, task) for split in labels}
    if fold_origin:
        for split, images in splits.items():
            splits[split] = dataclasses.replace(images, folds=np.array([sample.fold for sample in by_split[split]]))
    notes = [*listing.notes, *notes]
    return ImageDataset(
        listing.name, splits, schema, listing.defaults, notes, task=task, in_python=in_python, fold_origin=fold_origin
    )


def _distinct_labels(samples: Sequence[Sample]) -> set[str | int]:
    return {label for labels in {sample.labels + sample.unknown for sample in samples} for label in labels}


def _build_image_set(
    samples: Sequence[Sample],
    indices: dict[str | int, int],
    classes: Sequence[str] | None,
    num_classes: int,
    task: Task,
) -> ImageSet:
    images, names, labels, groups = (
        tuple(map(attrgetter(field), samples)) for field in ("image", "name", "labels", "group")
    )
    class_indices = {image_labels: [indices[label] for label in image_labels] for image_labels in set(labels)}
    unknown = [[indices[label] for label in sample.unknown] for sample in samples]
    encoded = task.encode([class_indices[image_labels] for image_labels in labels], num_classes, unknown)
    return ImageSet(images, names, encoded, classes, groups, task=task)
