"""Which images a model is scored on, and what their labels mean to it."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mixwell.config import LayoutSettings
from mixwell.data.dataset import ImageDataset, ImageSet, concatenate
from mixwell.data.decode import DecodeOptions
from mixwell.data.loader import EvalLoader
from mixwell.data.open import dataset_name, open_dataset
from mixwell.data.scan import digests_of, scan
from mixwell.data.seen import SeenImages
from mixwell.distributed import Runtime
from mixwell.evaluation.predictor import Predictor, over_batches

ShiftedSources = Any
"""Anything that names data, a list of those, or a dict of them by name."""


class Classes(NamedTuple):
    """The name of each of a model's outputs, and the output that each name stands for. Some have several names."""

    names: Sequence[str]
    outputs: Mapping[str, int]

    @classmethod
    def of(cls, names: Sequence[Any], index: Mapping[str, int] | None = None) -> "Classes":
        """Without an `index`, each name stands for its position."""
        return cls(texts := [str(name) for name in names], index or {name: k for k, name in enumerate(texts)})

    def relabel(self, images: ImageSet) -> ImageSet:
        """The images with labels that index the outputs. Bare indices stay, unless the names are numbers too."""
        if images.classes is None and all(name.isdecimal() for name in self.names):
            images = dataclasses.replace(images, classes=[str(k) for k in range(images.labels.max() + 1)])
        if images.classes is None:
            return images
        try:
            return images.remap_classes(self.outputs, self.names, "the model")
        except ValueError as error:
            advice = "Rename the data's classes, or map them with --class-map (from Python, in model.class_index)"
            raise ValueError(f"{error} Its own are such as {self.names[0]!r}. {advice}") from error


class Opener(NamedTuple):
    """How data is opened for one model. Without a `reading`, the data's own is found.

    `usual` is how the model's own data, called `home`, was laid out. Other data is read in that way if it can be.
    """

    runtime: Runtime
    skip_unreadable: bool
    reading: DecodeOptions | None
    seen: SeenImages
    usual: LayoutSettings = LayoutSettings()
    home: str | None = None

    def listed(self, source: Any, asked: LayoutSettings) -> ImageDataset:
        """With what is `asked` laid over the usual layout."""
        is_home = self.home and Path(dataset_name(source)).resolve() == Path(self.home).resolve()
        usual = (
            self.usual if is_home else self.usual.replace(images=None, table=None, split_column=None, group_column=None)
        )
        if (layout := usual.replace(**asked.given())) != asked:
            with suppress(ValueError):
                return open_dataset(source, layout)
        return open_dataset(source, asked)

    def scanned(self, data: ImageDataset) -> ImageDataset:
        """With every image checked."""
        return scan(data, self.runtime, self.reading).readable(self.skip_unreadable)

    def open(self, source: Any, layout: LayoutSettings) -> ImageDataset:
        """Files are checked first. A Dataset is taken as it is, unless a run must recognise its pictures."""
        data = self.listed(source, layout)
        if not (self.seen.digests or isinstance(source, str | os.PathLike)):
            return data
        if "test" in data.splits:  # There is no need to read the training images.
            data = dataclasses.replace(data, splits={k: own for k, own in data.splits.items() if k != "train"})
        return self.scanned(data)

    def shifted(self, source: Any, classes: Classes | None) -> tuple[ImageSet, list[str]]:
        """Every picture of `source` that the model has not seen, with the model's labels; and notes on the rest."""
        data = self.scanned(self.listed(source, LayoutSettings()))
        images = concatenate(list(data.splits.values()))
        if not len(kept := images.subset(np.flatnonzero(~self.seen.contains(images)))):
            raise ValueError(f"every picture in {data.name} is one that the model was trained or tuned on")
        leaks = [f"Left out {len(images) - len(kept):,} pictures that the model was trained or tuned on, or nearly so."]
        notes = [*data.notes, *leaks * (len(kept) < len(images)), f"Its labels are from {data.schema.labels}."]
        return classes.relabel(kept) if classes else kept, notes


def unseen(data: ImageDataset, seen: SeenImages) -> tuple[ImageSet, str]:
    """The images to score, and their description. For a run's own data that is the run's test split."""
    for split in ("test", "val", "train"):
        if (images := data.splits.get(split)) is None:
            continue
        rows = np.flatnonzero(~seen.contains(images)) if seen.digests else np.arange(len(images))
        name = "all" if len(data.splits) == 1 and split == "train" else f"the {split} split"
        if len(rows) == len(images):
            return images, name
        if len(rows):
            return images.subset(rows), f"{name} but {len(images) - len(rows):,} that the model was trained or tuned on"
    raise ValueError(f"the model was trained or tuned on every image in {data.name}, so none is left to score")


def apart_from(images: ImageSet, others: ImageSet) -> ImageSet:
    """Those of `images` that are not among `others`, pixel for pixel."""
    taken = set(digests_of(others))
    return images.subset([row for row, digest in enumerate(digests_of(images)) if digest not in taken])


def named_sources(given: ShiftedSources) -> dict[str, Any]:
    """A folder goes by its own name, or by its whole path where two have the same."""
    if given is None or isinstance(given, Mapping):
        return {str(name): source for name, source in (given or {}).items()}
    sources = list(given) if isinstance(given, list | tuple) else [given]
    if not all(isinstance(source, str | os.PathLike) for source in sources):
        raise TypeError('shifted must be a list of folders, or a dict that names its data, such as {"night": dataset}')
    names = [Path(source).resolve().name for source in sources]
    return {name if names.count(name) == 1 else str(own): own for name, own in zip(names, sources, strict=True)}


def guess_classes(predictor: Predictor, clean: EvalLoader, runtime: Runtime) -> tuple[Classes, list[str]]:
    """For a model that does not name its outputs, and files whose classes go by the order of their names.

    Folders 0 to 11 have two orders: by number, and as text, which torchvision's ImageFolder uses. Only the model's
    answers can tell which it was trained with.
    """
    names, outputs = list(clean.images.classes or ()), predictor(clean[0][0][:1]).shape[1]
    if outputs != len(names):  # The order is off as soon as one class is missing.
        raise ValueError(
            f"the model has {outputs} outputs but the data has {len(names)} classes. "
            "Set model.classes to the name of each output, so that they can be matched"
        )
    if not all(name.isdecimal() for name in names) or (by_number := sorted(names, key=int)) == names:
        return Classes.of(names), []
    some = EvalLoader(clean.images.sample(1000, seed=0), clean.prepare)
    said = np.concatenate(over_batches(some, lambda _, images, __: predictor(images).argmax(1).numpy(), runtime))
    right = [np.sum(Classes.of(order).relabel(some.images).labels == said) for order in (by_number, names)]
    order, how = (by_number, "by number") if right[0] >= right[1] else (names, "as text, with 10 before 2")
    return Classes.of(order), [f"The model's outputs are taken as the classes sorted {how}, which fits its answers."]
