"""The index of samples on which checking, splitting and loading work, whatever the source."""

import dataclasses
import functools
import hashlib
from collections.abc import Callable, Collection, Container, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from mixwell import checks
from mixwell.checks import Array
from mixwell.data.cache import NO_CACHE, Cache
from mixwell.data.decode import DEFAULT_OPTIONS, DecodeOptions
from mixwell.data.stamps import Span, Stamp, encoded_size, is_settled, location_of, stamp_of
from mixwell.runs.data_records import Schema
from mixwell.task import MULTICLASS, Task
from mixwell.text import quote_some

_PER_IMAGE_FIELDS = (
    *("items", "names", "labels", "groups"),
    *("digests", "sizes", "thumbnails", "stamps", "clusters", "folds"),
)


@dataclass(frozen=True)
class ImageSet:
    """Images and what is known about them, with one sequence for each property. An unknown property is empty.

    Attributes:
        items: Each image as a path, encoded bytes or pixels, or as a function that returns one of those.
        names: Where each image comes from.
        labels: The labels, as `task` encodes them.
        classes: The class names, or None if the labels are bare indices.
        groups: The keys of each image's groups, as in `Sample.group`.
        digests: A hash of each image's pixels. A scan adds these, and the next three.
        sizes: Each image's height and width.
        thumbnails: A small grey version of each image.
        stamps: The state of each image's file when it was scanned.
        clusters: A number that images share if they must stay in one split. Splitting adds these.
        folds: Each image's fold for cross-validation, counted from 0. Until splitting, it is as in `Sample.fold`.
        verify: Returns whether an image still has a given digest.
        cache: Where prepared images are kept.
        task: The kind of the labels.
    """

    items: Sequence[Any]
    names: Sequence[str]
    labels: Array
    classes: Sequence[str] | None
    groups: Sequence[str | None] = ()
    digests: Sequence[str] = ()
    sizes: Sequence[tuple[int, int]] = ()
    thumbnails: Any = ()
    stamps: Sequence[Stamp | None] = ()
    clusters: Any = ()
    folds: Any = ()
    verify: Callable[[Any, str], bool] | None = None
    cache: Cache = NO_CACHE
    task: Task = MULTICLASS

    def __len__(self) -> int:
        return len(self.labels)

    @functools.cached_property
    def is_thread_safe(self) -> bool:
        """Whether threads may read the images. A user's Dataset is read with the global generators seeded."""
        return not any(callable(item) and not isinstance(item, Span) for item in self.items)

    @functools.cached_property
    def strata(self) -> Array:
        """A small integer for each image, whose shares splits and samples keep. For one label it is the class."""
        return self.task.strata(self.labels)

    def class_counts(self, num_classes: int = 0) -> Array:
        """Return the number of images in each class, with at least `num_classes` entries."""
        return self.task.class_counts(self.labels, num_classes)

    def have_same_label(self, pairs: Array) -> Array:
        """Return whether the two images of each of `(N, 2)` pairs of positions have the same label."""
        return self.task.is_correct(self.labels[pairs[:, 0]], self.labels[pairs[:, 1]]).astype(bool)

    def read(
        self,
        index: int,
        prepare: Callable[[Any], Any],
        key: object = None,
        is_worth_caching: Callable[[Array], bool] | None = None,
    ) -> Any:
        """Return one image after `prepare`. If `key` identifies `prepare`, the resulting array is cached.

        `is_worth_caching` may keep a result out of the cache.

        Raises:
            ValueError: If the image cannot be read or has changed since the scan. The message names the image.
        """
        item, name = self.items[index], self.names[index]

        def load() -> Any:
            return item() if callable(item) else item

        try:
            if self.verify and stamp_of(item) not in (None, self.stamps[index]):
                if not self.verify(load(), self.digests[index]):
                    raise ValueError(f"{name} has changed since it was checked. Restore it and run the command again.")
                return prepare(load())
            identity = None if key is None or not self.cache.limit else self._identity(index)
            if identity is None:
                return prepare(load())
            return self.cache.array((*identity, key), lambda: prepare(load()), is_worth_caching)
        except ValueError as error:
            raise ValueError(str(error) if name in str(error) else f"{name}: {error}") from error

    def _identity(self, index: int) -> tuple[Any, ...] | None:
        """Return what the cache knows an image by, or None if it is decoded already or cannot be recognised."""
        item = self.items[index]
        if not isinstance(item, str | bytes) and not callable(item):
            return None
        if self.digests:
            # The size is in the key because a JPEG decodes at a reduced scale and a lossless copy of it does not.
            return self.digests[index], encoded_size(item, self.stamps[index])
        if isinstance(item, bytes):
            return (hashlib.sha256(item).hexdigest(),)
        stamp = stamp_of(item)
        return (location_of(item), stamp) if is_settled(stamp) else None

    def subset(self, rows: Array | Sequence[int]) -> "ImageSet":
        """Return the images at these positions."""
        rows = np.asarray(rows, np.int64)
        changes: dict[str, Any] = {}
        for name in _PER_IMAGE_FIELDS:
            values = getattr(self, name)
            if len(values):
                changes[name] = values[rows] if isinstance(values, np.ndarray) else [values[i] for i in rows.tolist()]
        return dataclasses.replace(self, **changes)

    def with_digests(self, digests: Container[str]) -> "ImageSet":
        """Return the scanned images whose digest is one of these, in order."""
        return self.subset([row for row, digest in enumerate(self.digests) if digest in digests])

    def sample(self, count: int | None, seed: int) -> "ImageSet":
        """Return at most `count` images, drawn without replacement and kept in order. None returns all."""
        return self.subset(np.sort(np.random.default_rng(seed).permutation(len(self))[:count]))

    def remap_classes(self, index_of: Mapping[str, int], classes: Sequence[str], owner: str) -> "ImageSet":
        """Return the same images with labels that index `classes`.

        Args:
            index_of: The new index of each class name.
            classes: The new list of classes.
            owner: What has those classes, such as "the model", for the error about a class that it lacks.
        """
        assert self.classes is not None
        present = np.flatnonzero(self.class_counts()).tolist()
        check_known_classes([self.classes[index] for index in present], index_of, owner)
        new_indices = np.array([index_of.get(name, -1) for name in self.classes], np.int64)
        labels = self.task.remap(self.labels, new_indices, len(classes))
        return dataclasses.replace(self, labels=labels, classes=classes)


@dataclass(frozen=True)
class ImageDataset:
    """The splits of a data set, which share one list of classes.

    Attributes:
        name: The path or name that the user gave, or the type of a Dataset.
        splits: The images of train, val and test, as far as the data has them.
        schema: Where the labels, splits and groups come from.
        defaults: Training settings that suit this data better than the usual defaults.
        notes: What the user should know about the data.
        decode_options: How the stored pixel values become bytes.
        task: The kind of the labels.
        in_python: Whether the data was given as a Python object.
        has_own_val: Whether its val split is the data's own, and was not held out of the training images.
        fold_origin: The column that gives the data's own folds, in words, if one was read.
    """

    name: str
    splits: dict[str, ImageSet]
    schema: Schema
    defaults: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    decode_options: DecodeOptions = DEFAULT_OPTIONS
    task: Task = MULTICLASS
    in_python: bool = False
    has_own_val: bool = False
    fold_origin: str = ""

    @property
    def classes(self) -> list[str]:
        """The class names, in the order of the labels. Classes without names are called by their indices."""
        names = next(iter(self.splits.values())).classes
        if names:
            return list(names)
        num_classes = max(len(images.class_counts()) for images in self.splits.values())
        return [str(index) for index in range(num_classes)]

    def pooled(self) -> tuple[ImageSet, Array]:
        """Return all images as one set with named classes, and the name of each image's split."""
        sizes = [len(images) for images in self.splits.values()]
        pool = dataclasses.replace(concatenate(list(self.splits.values())), classes=self.classes)
        return pool, np.repeat(list(self.splits), sizes)


def concatenate(sets: Sequence[ImageSet]) -> ImageSet:
    """Join sets that have the same classes, one after another. A property that one of them lacks is left out."""
    changes: dict[str, Any] = {}
    for name in _PER_IMAGE_FIELDS:
        parts = [getattr(images, name) for images in sets]
        if sum(map(len, parts)) < sum(map(len, sets)):
            changes[name] = ()
        elif isinstance(parts[0], np.ndarray):
            changes[name] = np.concatenate(parts)
        else:
            changes[name] = [value for part in parts for value in part]
    return dataclasses.replace(sets[0], **changes)


def name_stratum(stratum: int, classes: Sequence[str]) -> str:
    """Return the class that a stratum stands for. That of the images with no label comes after all the classes."""
    return classes[stratum] if stratum < len(classes) else "no label"


def check_known_classes(names: Sequence[str], known: Collection[str], owner: str) -> None:
    """Raise an error that begins with `owner` if any of the names is not among its `known` classes."""
    known_set = set(known)
    unknown = [name for name in names if name not in known_set]
    if unknown:
        raise ValueError(
            f"{owner} has no class {quote_some(unknown, 5, 'or')}.{checks.did_you_mean(unknown[0], known)}"
        )
