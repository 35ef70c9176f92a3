"""Open the data that a model is scored on, without the images and groups that it was trained or tuned on."""

import dataclasses
import functools
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mixwell.config import LayoutSettings
from mixwell.data.dataset import ImageDataset, ImageSet, concatenate
from mixwell.data.decode import DecodeOptions
from mixwell.data.grouping import find_links
from mixwell.data.layout import named_columns
from mixwell.data.open import dataset_name, open_dataset, reopen_dataset
from mixwell.data.scan import digests_of, scan
from mixwell.data.seen import NEW_GROUPS_ADVICE, NO_GROUPS_NOTE, Overlap, SeenImages, open_with_group_columns
from mixwell.distributed import Runtime
from mixwell.evaluation.classes import ClassMap
from mixwell.runs.data_records import DataSummary
from mixwell.task import Task
from mixwell.text import count_of


class ScoredImages(NamedTuple):
    """The images to score, with their clusters; which of the data's images they are, in words; and notes on them."""

    images: ImageSet
    description: str
    notes: list[str]


@dataclass(frozen=True, kw_only=True)
class EvalDataOpener:
    """Opens data for one model.

    Attributes:
        runtime: Where the images are checked.
        skip_unreadable: Whether to leave out the images that cannot be read.
        decode_options: How the model's images were decoded, or None to infer that from the data.
        seen: The images and groups that the model was trained or tuned on.
        new_groups: Whether the data's groups are other groups than those, even where their ids are equal.
        train_layout: The layout of the model's training data. Other data is read in the same way if it can be.
        train_summary: What the model's run records about its training data.
        task: The model's kind of label, or None to take that of the data.
    """

    runtime: Runtime
    skip_unreadable: bool
    decode_options: DecodeOptions | None
    seen: SeenImages
    new_groups: bool = False
    train_layout: LayoutSettings = field(default_factory=LayoutSettings)
    train_summary: DataSummary | None = None
    task: Task | None = None

    def open(self, source: Any, layout: LayoutSettings) -> ImageDataset:
        """Open data to score on. Files are checked first. A Dataset is too only if seen images must be recognised."""
        dataset = self._list(source, layout)
        if not self.seen.digests and not isinstance(source, str | os.PathLike):
            return dataset
        if "test" in dataset.splits:  # Then there is no need to read the training images.
            held_out = {name: images for name, images in dataset.splits.items() if name != "train"}
            dataset = dataclasses.replace(dataset, splits=held_out)
        return self._scan(dataset)

    def select_test_images(self, dataset: ImageDataset) -> ScoredImages:
        """Return the images of opened data to score. For a run's own data they are the run's test split."""
        overlaps = []
        for split in ("test", "val", "train"):
            if split not in dataset.splits:
                continue
            images, overlap = self._find_seen(dataset, dataset.splits[split])
            overlaps.append(overlap)
            if overlap.is_seen.all():
                continue
            description = "all" if list(dataset.splits) == ["train"] else f"the {split} split"
            left_out = []
            if overlap.copies.any():
                left_out.append(f"{overlap.copies.sum():,} that the model was trained or tuned on")
            if overlap.group_members.any():
                left_out.append(f"{overlap.group_members.sum():,} from groups that the model has seen")
            if left_out:
                description += f" but {' and '.join(left_out)}"
            unseen = images.subset(np.flatnonzero(~overlap.is_seen))
            return ScoredImages(unseen, description, self._describe_groups(dataset, overlap))
        raise _nothing_left_error(dataset, Overlap(*map(np.concatenate, zip(*overlaps, strict=True))))

    def open_shifted(self, source: Any, class_map: ClassMap | None) -> tuple[ImageSet, list[str]]:
        """Return every image of `source` that the model has not seen, with the model's labels, and notes on them."""
        dataset = self._scan(self._list(source, LayoutSettings()))
        images, overlap = self._find_seen(dataset, concatenate(list(dataset.splits.values())))
        if overlap.is_seen.all():
            raise _nothing_left_error(dataset, overlap)
        notes = list(dataset.notes)
        if overlap.copies.any():
            notes.append(
                f"Left out {count_of(int(overlap.copies.sum()), 'image')} that the model was trained or tuned on, "
                "counting near-duplicates."
            )
        notes += [*self._describe_groups(dataset, overlap), f"Its labels are from {dataset.schema.labels}."]
        unseen = images.subset(np.flatnonzero(~overlap.is_seen))
        return class_map.relabel(unseen) if class_map else unseen, notes

    def _find_seen(self, dataset: ImageDataset, images: ImageSet) -> tuple[ImageSet, Overlap]:
        """Return some images of `dataset` with their clusters, and which of them the model has seen."""
        scanned = images
        if not images.digests:  # The model is given a Dataset's images as they come, so only the links are kept.
            scanned = self._scan(dataclasses.replace(dataset, splits={"test": images})).splits["test"]
            if len(scanned) < len(images):  # Unreadable images were skipped.
                images = scanned
        links = find_links(scanned)
        overlap = self.seen.overlap(scanned, links, new_groups=self.new_groups)
        return dataclasses.replace(images, clusters=links.clusters(len(images))), overlap

    def _describe_groups(self, dataset: ImageDataset, overlap: Overlap) -> list[str]:
        if overlap.group_members.any():
            return [f"Left out {overlap.describe_groups(dataset)}. {NEW_GROUPS_ADVICE}"]
        if self.seen.groups and not dataset.schema.groups and not self.new_groups:
            return [NO_GROUPS_NOTE]
        return []

    def _list(self, source: Any, layout: LayoutSettings) -> ImageDataset:
        """List data for the model's task. A few images for a multi-label model may well have one label each."""
        if self.task is None:
            return self._list_like_train_data(source, layout)
        dataset = self._list_like_train_data(source, layout.replace(multi_label=self.task.is_multi_label))
        if dataset.task is not self.task:
            raise ValueError(f"{dataset.name} is multi-label data, but the model gives each image one class.")
        return dataset

    def _list_like_train_data(self, source: Any, layout: LayoutSettings) -> ImageDataset:
        """Try the training data's layout wherever `layout` leaves a choice open."""
        if self.train_summary and self._is_train_data(source):
            with suppress(ValueError):
                reopen_as = functools.partial(reopen_dataset, source, stored=self.train_summary)
                same_layout = self.train_layout.replace(**layout.given())
                return open_with_group_columns(reopen_as, same_layout, self._group_columns)
        inherited = self.train_layout
        if not self._is_train_data(source):  # Its table and its splits are its own, and it may have other groups.
            inherited = inherited.replace(images=None, table=None, exclude=None, split_column=None, group_column=None)
        combined = inherited.replace(**layout.given())
        open_as = functools.partial(open_dataset, source)
        if combined.label_pattern != layout.label_pattern:  # Folders that name the model's classes overrule it.
            with suppress(ValueError):
                dataset = open_with_group_columns(open_as, layout, self._group_columns)
                if set(dataset.classes) <= set(self.train_summary.classes if self.train_summary else ()):
                    return dataset
        if combined != layout:
            with suppress(ValueError):
                return open_with_group_columns(open_as, combined, self._group_columns)
        return open_with_group_columns(open_as, layout, self._group_columns)

    @property
    def _group_columns(self) -> frozenset[str]:
        """The columns in which the model's own data, or that of a run before it, named its groups."""
        return self.seen.group_columns.union(named_columns(self.train_layout.group_column))

    def _is_train_data(self, source: Any) -> bool:
        if self.train_summary is None:
            return False
        return Path(dataset_name(source)).resolve() == Path(self.train_summary.name).resolve()

    def _scan(self, dataset: ImageDataset) -> ImageDataset:
        return scan(dataset, self.runtime, self.decode_options).readable(self.skip_unreadable)


def _nothing_left_error(dataset: ImageDataset, overlap: Overlap) -> ValueError:
    if not overlap.group_members.any():
        return ValueError(f"The model was trained or tuned on every image in {dataset.name}, so none is left to score.")
    return ValueError(
        f"No image in {dataset.name} is left to score without its {overlap.describe_groups(dataset)}. "
        f"{NEW_GROUPS_ADVICE}"
    )


def without_copies_of(images: ImageSet, others: ImageSet) -> ImageSet:
    """Return those of `images` that are not among `others`, pixel for pixel."""
    other_digests = set(digests_of(others))
    return images.subset([row for row, digest in enumerate(digests_of(images)) if digest not in other_digests])


def parse_shifted(shifted: Any) -> dict[str, Any]:
    """Name each source of shifted images. A folder gets its own name, or its whole path if two share a name."""
    if shifted is None:
        return {}
    if isinstance(shifted, Mapping):
        return {str(name): source for name, source in shifted.items()}
    sources = list(shifted) if isinstance(shifted, list | tuple) else [shifted]
    if not all(isinstance(source, str | os.PathLike) for source in sources):
        raise TypeError('shifted must be a list of folders, or a dict that names its data, such as {"night": dataset}')
    if [os.fspath(source) for source in sources] == ["none"]:
        return {}
    names = [Path(source).resolve().name for source in sources]
    return {name if names.count(name) == 1 else str(path): path for name, path in zip(names, sources, strict=True)}
