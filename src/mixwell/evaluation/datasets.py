"""Open the data that a model is scored on, without the images that it was trained or tuned on."""

import dataclasses
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from mixwell.config import LayoutSettings
from mixwell.data.dataset import ImageDataset, ImageSet, concatenate
from mixwell.data.decode import DecodeOptions
from mixwell.data.open import dataset_name, open_dataset
from mixwell.data.scan import digests_of, scan
from mixwell.data.seen import SeenImages
from mixwell.distributed import Runtime
from mixwell.evaluation.classes import ClassMap
from mixwell.text import count_of


@dataclass(frozen=True, kw_only=True)
class EvalDataOpener:
    """Opens data for one model.

    Attributes:
        runtime: Where the images are checked.
        skip_unreadable: Whether to leave out the images that cannot be read.
        decode_options: How the model's images were decoded, or None to infer that from the data.
        seen: The images that the model was trained or tuned on.
        train_layout: The layout of the model's training data. Other data is read in the same way if it can be.
        train_data_name: The name of the model's training data.
    """

    runtime: Runtime
    skip_unreadable: bool
    decode_options: DecodeOptions | None
    seen: SeenImages
    train_layout: LayoutSettings = field(default_factory=LayoutSettings)
    train_data_name: str | None = None

    def open(self, source: Any, layout: LayoutSettings) -> ImageDataset:
        """Open data to score on. Files are checked first. A Dataset is too only if seen images must be recognised."""
        dataset = self._list(source, layout)
        if not self.seen.digests and not isinstance(source, str | os.PathLike):
            return dataset
        if "test" in dataset.splits:  # Then there is no need to read the training images.
            held_out = {name: images for name, images in dataset.splits.items() if name != "train"}
            dataset = dataclasses.replace(dataset, splits=held_out)
        return self._scan(dataset)

    def open_shifted(self, source: Any, class_map: ClassMap | None) -> tuple[ImageSet, list[str]]:
        """Return every image of `source` that the model has not seen, with the model's labels, and notes on them."""
        dataset = self._scan(self._list(source, LayoutSettings()))
        images = concatenate(list(dataset.splits.values()))
        unseen = images.subset(np.flatnonzero(~self.seen.contains(images)))
        if not len(unseen):
            raise ValueError(f"every image in {dataset.name} is one that the model was trained or tuned on")
        notes = list(dataset.notes)
        if len(unseen) < len(images):
            notes.append(
                f"Left out {count_of(len(images) - len(unseen), 'image')} that the model was trained or tuned on, "
                "counting near-duplicates."
            )
        notes.append(f"Its labels are from {dataset.schema.labels}.")
        return class_map.relabel(unseen) if class_map else unseen, notes

    def _list(self, source: Any, layout: LayoutSettings) -> ImageDataset:
        """Try the training data's layout wherever `layout` leaves a choice open."""
        inherited = self.train_layout
        if not self._is_train_data(source):  # Its table, its splits and its groups are its own.
            inherited = inherited.replace(images=None, table=None, split_column=None, group_column=None)
        combined = inherited.replace(**layout.given())
        if combined != layout:
            with suppress(ValueError):
                return open_dataset(source, combined)
        return open_dataset(source, layout)

    def _is_train_data(self, source: Any) -> bool:
        if self.train_data_name is None:
            return False
        return Path(dataset_name(source)).resolve() == Path(self.train_data_name).resolve()

    def _scan(self, dataset: ImageDataset) -> ImageDataset:
        return scan(dataset, self.runtime, self.decode_options).readable(self.skip_unreadable)


def select_test_images(dataset: ImageDataset, seen: SeenImages) -> tuple[ImageSet, str]:
    """Return the images to score, and a description of them. For a run's own data they are the run's test split."""
    for split in ("test", "val", "train"):
        if split not in dataset.splits:
            continue
        images = dataset.splits[split]
        rows = np.flatnonzero(~seen.contains(images)) if seen.digests else np.arange(len(images))
        description = "all" if list(dataset.splits) == ["train"] else f"the {split} split"
        if len(rows) == len(images):
            return images, description
        if len(rows):
            num_seen = len(images) - len(rows)
            return images.subset(rows), f"{description} but {num_seen:,} that the model was trained or tuned on"
    raise ValueError(f"the model was trained or tuned on every image in {dataset.name}, so none is left to score")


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
