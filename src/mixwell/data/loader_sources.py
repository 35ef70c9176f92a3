"""Where a `Loader` gets its samples: from data that `train` reads, or from a torch Dataset."""

import dataclasses
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import IterableDataset

from mixwell import checks
from mixwell.checks import Array
from mixwell.config import LayoutSettings
from mixwell.data.cache import NO_CACHE, open_cache
from mixwell.data.dataset import ImageDataset
from mixwell.data.decode import DEFAULT_OPTIONS, DecodeOptions, read_rgb
from mixwell.data.open import open_dataset
from mixwell.data.reader import PIXELS_PER_GROUP, ImageReader
from mixwell.data.scan import scan
from mixwell.data.words import parse_split
from mixwell.distributed import Runtime
from mixwell.rng import draw_seed, seeded_user_code
from mixwell.transforms.structure import flatten, replace_at

_NUM_PROBES = 8


class SampleSource(Protocol):
    """The samples of a `Loader`.

    Attributes:
        classes: The class names in the order of the labels, or None if they are unknown.
        runs_user_code: Whether reading a sample calls code that mixwell does not know.
    """

    classes: list[str] | None
    runs_user_code: bool

    def __len__(self) -> int: ...

    def name_of(self, row: int) -> str:
        """Return what a message calls a sample."""

    def groups(self, rows: Array, generator: torch.Generator) -> Iterator[tuple[Any, ...]]:
        """Yield the arguments of a pipeline for these samples in order, a group at a time."""


def open_source(
    data: Any, split: str | None, classes: Sequence[str] | None, cache: bool, layout: Mapping[str, Any]
) -> SampleSource:
    """Return the source for a `Loader`'s arguments."""
    if isinstance(data, str | os.PathLike):
        for name in layout:
            checks.choice("argument", name, LayoutSettings().to_dict())
        return _StoredSamples(data, split, classes, cache, LayoutSettings.from_values(layout))
    if layout or classes is not None:
        name = next(iter(layout), "classes")
        raise TypeError(f"{name}= applies to data that is given as a path. A Dataset's samples are taken as they are.")
    if isinstance(data, Mapping):
        datasets = {parse_split(str(name)) or str(name): dataset for name, dataset in data.items()}
        return _DatasetSamples(datasets[_choose_split(list(datasets), split, "The dict of Datasets")])
    if split is not None:
        raise ValueError(f"split={split!r} needs a path or a dict of Datasets, got one {type(data).__name__}.")
    return _DatasetSamples(data)


def _choose_split(splits: Sequence[str], asked: str | None, owner: str) -> str:
    if asked is None and len(splits) == 1:
        return splits[0]
    name = "train" if asked is None else parse_split(str(asked)) or asked
    if name not in splits:
        raise ValueError(f"{owner} has no {name} split. Its splits are: {', '.join(splits)}. Pass one as split=.")
    return name


class _StoredSamples:
    runs_user_code = False

    def __init__(
        self, path: Any, split: str | None, classes: Sequence[str] | None, cache: bool, layout: LayoutSettings
    ) -> None:
        dataset = open_dataset(path, layout)
        images = dataset.splits[_choose_split(list(dataset.splits), split, dataset.name)]
        if isinstance(classes, str) or (classes is not None and len(set(classes)) != len(classes)):
            raise ValueError(f"classes must be a list of distinct class names, got {classes!r}")
        names = list(classes or _classes_of_training_folder(Path(path), dataset.classes) or dataset.classes)
        if names != dataset.classes:
            index_of = {name: index for index, name in enumerate(names)}
            images = dataclasses.replace(images, classes=dataset.classes).remap_classes(index_of, names, "classes=")
        self.classes: list[str] | None = names
        images = dataclasses.replace(images, cache=open_cache() if cache else NO_CACHE)
        self._reader = ImageReader(images, _decode_options(dataset))

    def __len__(self) -> int:
        return len(self._reader.images)

    def name_of(self, row: int) -> str:
        return self._reader.images.names[row]

    def groups(self, rows: Array, generator: torch.Generator) -> Iterator[tuple[Any, ...]]:
        for group in self._reader.groups(rows.tolist()):
            yield group, torch.from_numpy(self._reader.images.labels[group.rows])


def _classes_of_training_folder(folder: Path, own_classes: Sequence[str]) -> list[str] | None:
    """If this is a folder such as `photos/val`, return the classes of `photos/train`, so that their labels agree.

    It may lack a rare class, which would shift the index of every later one.
    """
    folder = folder.absolute()
    if not folder.is_dir() or parse_split(folder.name) in (None, "train"):
        return None
    for sibling in sorted(folder.parent.iterdir()):
        if sibling.is_dir() and parse_split(sibling.name) == "train":
            if {entry.name for entry in sibling.iterdir() if entry.is_dir()} == set(own_classes):
                return None
            try:
                classes = open_dataset(sibling).classes
            except ValueError:
                return None
            unknown = sorted(set(own_classes) - set(classes))
            if unknown:
                raise ValueError(
                    f"{folder} has the class {unknown[0]!r}, which {sibling} lacks, so their labels would not agree. "
                    "Pass the list of all classes to both loaders as classes=."
                )
            return classes
    return None


def _decode_options(dataset: ImageDataset) -> DecodeOptions:
    """Return how to decode. If a few images show that the data has 16 bits, all are read to find the bits in use."""
    images = next(iter(dataset.splits.values()))
    for row in np.unique(np.linspace(0, len(images) - 1, _NUM_PROBES).astype(int)).tolist():
        with suppress(ValueError):  # A damaged image is reported when its batch is due.
            _, peak = images.read(row, lambda item: read_rgb(item, DEFAULT_OPTIONS, min_side=1))
            if peak is not None:
                return scan(dataset, Runtime()).data.decode_options
    return DEFAULT_OPTIONS


class _DatasetSamples:
    runs_user_code = True

    def __init__(self, dataset: Any) -> None:
        if isinstance(dataset, IterableDataset) or not (
            hasattr(dataset, "__getitem__") and hasattr(dataset, "__len__")
        ):
            raise TypeError(
                f"data must be a path, a name, or a Dataset that can be indexed, got {type(dataset).__name__}."
            )
        if len(dataset) == 0:
            raise ValueError("The Dataset is empty.")
        self.dataset = dataset
        classes = getattr(dataset, "classes", None)
        self.classes = None if classes is None else list(classes)

    def __len__(self) -> int:
        return len(self.dataset)

    def name_of(self, row: int) -> str:
        return f"item {row} of the Dataset"

    def groups(self, rows: Array, generator: torch.Generator) -> Iterator[tuple[Any, ...]]:
        remaining = rows.tolist()[::-1]
        while remaining:
            samples, num_pixels = [], 0
            with seeded_user_code(draw_seed(generator)):
                while remaining and num_pixels < PIXELS_PER_GROUP:
                    sample, size = self._read(remaining.pop())
                    samples.append(sample)
                    num_pixels += size
            yield (samples,)

    def _read(self, row: int) -> tuple[Any, int]:
        """Return a sample and about how many pixels it has. A PIL image is decoded, and made RGB unless it is grey."""
        try:
            sample = self.dataset[row]
        except Exception as error:
            raise with_context(error, f"Cannot load {self.name_of(row)}") from error
        for path, leaf in flatten(sample):
            if isinstance(leaf, Tensor | np.ndarray) and leaf.ndim > 1:
                return sample, int(np.prod(leaf.shape)) // 3
            if isinstance(leaf, Image.Image):
                return replace_at(sample, path, self._decoded(leaf, row)), leaf.width * leaf.height
        return sample, 0

    def _decoded(self, image: Image.Image, row: int) -> Image.Image:
        try:
            image.load()
            return image if image.mode in ("L", "RGB") else read_rgb(image, DEFAULT_OPTIONS)[0]
        except Exception as error:
            raise with_context(error, f"Cannot load {self.name_of(row)}") from error


def with_context(error: Exception, context: str) -> Exception:
    """Return an error whose message begins with `context`. It has the same type if it can, or is a RuntimeError."""
    message = f"{context}: {error}"
    make: Callable[[str], Exception] = RuntimeError if isinstance(error, StopIteration) else type(error)
    try:
        return make(message)
    except Exception:  # Its constructor takes other arguments.
        return RuntimeError(message)
