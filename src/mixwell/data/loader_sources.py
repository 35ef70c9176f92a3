"""Where a `Loader` gets its samples: from data that `train` reads, or from a torch Dataset."""

import dataclasses
import functools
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

from mixwell.checks import Array
from mixwell.config import LayoutSettings
from mixwell.data.cache import NO_CACHE, open_cache
from mixwell.data.dataset import ImageDataset
from mixwell.data.decode import DecodeOptions
from mixwell.data.open import open_dataset
from mixwell.data.reader import PIXELS_PER_GROUP, ImageReader
from mixwell.data.scan import scan
from mixwell.data.sources.dataset_classes import class_lists
from mixwell.data.words import mentioned_split, parse_split, tokenize
from mixwell.distributed import Runtime
from mixwell.rng import draw_seed, seeded_user_code
from mixwell.text import quote_some
from mixwell.transforms.structure import flatten, replace_at


class SampleSource(Protocol):
    """The samples of a `Loader`.

    Attributes:
        classes: The class names in the order of the labels, or None if they are unknown.
        labels: Each sample's label, or None if finding that takes reading the sample.
        runs_user_code: Whether reading a sample calls code that mixwell does not know.
    """

    classes: list[str] | None
    labels: Tensor | None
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
        return _StoredSamples(data, split, classes, cache, LayoutSettings.from_values(layout))
    if layout or classes is not None:
        name = next(iter(layout), "classes")
        raise TypeError(f"{name}= applies to data that is given as a path. A Dataset's samples are taken as they are.")
    if isinstance(data, Mapping):
        datasets = {parse_split(str(name)) or str(name): dataset for name, dataset in data.items()}
        return _DatasetSamples(
            datasets[_choose_split(list(datasets), split, "The dict of Datasets")], datasets.get("train")
        )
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
        if classes is not None:
            _check_class_names(classes)
        training_path = _training_data_beside(Path(path))
        names = dataset.classes if classes is None else list(classes)
        if classes is None and training_path is not None:
            names = _classes_of_training_data(training_path, layout, path, dataset.classes)
        if names != dataset.classes:
            index_of = {name: index for index, name in enumerate(names)}
            images = dataclasses.replace(images, classes=dataset.classes).remap_classes(index_of, names, "classes=")
        self.classes: list[str] | None = names
        images = dataclasses.replace(images, cache=open_cache() if cache else NO_CACHE)
        self.labels: Tensor | None = _as_tensor(images.labels.copy())
        self._reader = ImageReader(images, functools.partial(_decode_options, dataset, training_path, layout))

    def __len__(self) -> int:
        return len(self._reader.images)

    def name_of(self, row: int) -> str:
        return self._reader.images.names[row]

    def groups(self, rows: Array, generator: torch.Generator) -> Iterator[tuple[Any, ...]]:
        for group in self._reader.groups(rows.tolist()):
            yield group, _as_tensor(self._reader.images.labels[group.rows])


def _as_tensor(labels: Array) -> Tensor:
    """Multi-hot labels are stored in 16 bits, and losses take 32."""
    tensor = torch.from_numpy(labels)
    return tensor.float() if tensor.is_floating_point() else tensor


def _check_class_names(classes: Any) -> None:
    are_names = isinstance(classes, list | tuple) and all(isinstance(name, str) for name in classes)
    if not are_names or not classes or len(set(classes)) != len(classes):
        raise ValueError(f"classes must be a list of distinct class names, got {classes!r}")


def _training_data_beside(path: Path) -> Path | None:
    """Return `photos/train` for `photos/val`, `train.csv` for `test.csv`, and so on. Return None for any other path."""
    path = path.absolute()
    if not path.exists() or mentioned_split(path.stem if path.is_file() else path.name) in (None, "train"):
        return None
    # Each split may be in a folder of its own, as in `seg_test/seg_test`.
    for folder in path.parent, _training_data_beside(path.parent):
        for other in sorted(folder.iterdir()) if folder is not None else []:
            if _differs_by_split_alone(other, path):
                return other
    return None


def _differs_by_split_alone(training: Path, other: Path) -> bool:
    """Return whether a path is named for training, and is otherwise called and made as the other is."""
    if training.is_dir() != other.is_dir() or mentioned_split(training.name) != "train":
        return False
    own_words, other_words = (
        [word for word in tokenize(path.name) if not mentioned_split(word)] for path in (training, other)
    )
    return own_words == other_words


def _classes_of_training_data(training: Path, layout: LayoutSettings, path: Any, own_classes: list[str]) -> list[str]:
    """Return the training data's classes. Another split may lack one, which would shift the label of each later one."""
    advice = "Pass the list of all classes to both loaders as classes=."
    try:
        classes = open_dataset(training, layout).classes
    except ValueError as error:
        raise ValueError(
            f"The labels of {path} must agree with those of {training}, which cannot be read in the same way. {advice}"
        ) from error
    unknown = sorted(set(own_classes) - set(classes))
    if unknown:
        raise ValueError(
            f"{path} has the class {unknown[0]!r}, which {training} lacks, so their labels would not agree. {advice}"
        )
    return classes


def _decode_options(dataset: ImageDataset, training: Path | None, layout: LayoutSettings) -> DecodeOptions:
    """Read every image to find how many of the 16 bits are in use. Other splits count as the training data does."""
    return scan(dataset if training is None else open_dataset(training, layout), Runtime()).data.decode_options


class _DatasetSamples:
    runs_user_code = True
    labels: Tensor | None = None

    def __init__(self, dataset: Any, training: Any = None) -> None:
        if isinstance(dataset, IterableDataset) or not (
            hasattr(dataset, "__getitem__") and hasattr(dataset, "__len__")
        ):
            raise TypeError(
                f"data must be a path, a name, or a Dataset that can be indexed, got {type(dataset).__name__}."
            )
        if len(dataset) == 0:
            raise ValueError("The Dataset is empty.")
        self.dataset = dataset
        own_lists = class_lists(dataset)
        lists = list(dict.fromkeys([*own_lists, *([] if training is None else class_lists(training))]))
        if len(lists) > 1:
            raise ValueError(
                f"The Datasets number their classes differently: {quote_some(lists[0])} in one, and "
                f"{quote_some(lists[1])} in another. Give them the same classes, or pass their folder as a path."
            )
        self.classes = list(own_lists[0]) if own_lists else None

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
        """Return a sample and about how many pixels it has. A PIL image is decoded, and is RGB unless all are grey."""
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
        except Exception as error:
            raise with_context(error, f"Cannot load {self.name_of(row)}") from error
        is_deep = image.mode.startswith(("I", "F"))  # Pillow would clip it to white, so it is left to the user's steps.
        if image.mode == "RGB" or is_deep or (image.mode == "L" and self._is_grey):
            return image
        return image.convert("RGB")

    @functools.cached_property
    def _is_grey(self) -> bool:
        """Whether grey images are the rule, judging by three. Otherwise a batch could have one channel by chance."""
        with seeded_user_code(0), suppress(Exception):  # An error is reported when its batch is due.
            for row in 0, len(self) // 2, len(self) - 1:
                images = [leaf for _, leaf in flatten(self.dataset[row]) if isinstance(leaf, Image.Image)]
                if images[0].mode != "L":
                    return False
        return True


def with_context(error: Exception, context: str) -> Exception:
    """Return an error whose message begins with `context`. It has the same type if it can, or is a RuntimeError."""
    message = f"{context}: {error}"
    make: Callable[[str], Exception] = RuntimeError if isinstance(error, StopIteration) else type(error)
    try:
        return make(message)
    except Exception:  # Its constructor takes other arguments.
        return RuntimeError(message)
