"""The one index of samples that checking, splitting and loading work on, whatever the source."""

import dataclasses
import functools
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from mixwell import checks
from mixwell.checks import Array
from mixwell.data.cache import NO_CACHE, Cache
from mixwell.data.decode import USUAL, DecodeOptions
from mixwell.data.sources.listing import Listing, Sample
from mixwell.data.stamps import Span, Stamp, encoded_size, stamp_of
from mixwell.data.words import SPLITS
from mixwell.runs.data_records import Schema
from mixwell.task import MULTICLASS, Task

_COLUMNS = ("items", "names", "labels", "groups", "digests", "sizes", "thumbnails", "stamps", "clusters")


@dataclass(frozen=True)
class ImageSet:
    """Samples column by column. `labels` index `classes`, which is None where labels are bare indices.

    `items`, `names` and `groups` are as in `Sample`. A scan adds `digests`, `sizes`, `thumbnails` and `stamps`,
    `verify(item, digest)` and a `cache`. Splitting adds `clusters`: a number that images share if they must
    stay together.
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
    verify: Callable[[Any, str], bool] | None = None
    cache: Cache = NO_CACHE
    task: Task = MULTICLASS

    def __len__(self) -> int:
        return len(self.labels)

    @functools.cached_property
    def is_thread_safe(self) -> bool:
        """A user's Dataset need not be, and is read with the global generators seeded."""
        return not any(callable(item) and not isinstance(item, Span) for item in self.items)

    def read(self, index: int, prepare: Callable[[Any], Any], key: object = None) -> Any:
        """One image through `prepare`. An error names it, and so does a file that is not what was scanned.

        With a `key` that stands for `prepare`, the array that it gives is cached.
        """
        item, name = self.items[index], self.names[index]

        def compute() -> Any:
            return prepare(item() if callable(item) else item)

        try:
            if self.verify and stamp_of(item) not in (None, self.stamps[index]):
                if not self.verify(item() if callable(item) else item, self.digests[index]):
                    raise ValueError(f"{name} has changed since it was checked. Restore it, and run the command again")
                return compute()
            if key is None or not self.digests or not (isinstance(item, str | bytes) or callable(item)):
                return compute()
            # A JPEG decodes at a reduced size, and a lossless copy with the same digest does not.
            return self.cache.array((self.digests[index], encoded_size(item, self.stamps[index]), key), compute)
        except ValueError as error:
            raise ValueError(str(error) if name in str(error) else f"{name}: {error}") from error

    def subset(self, rows: Array | Sequence[int]) -> "ImageSet":
        """The images at these positions."""
        rows = np.asarray(rows, np.int64)
        picked: dict[str, Any] = {
            key: own[rows] if isinstance(own, np.ndarray) else [own[i] for i in rows.tolist()]
            for key in _COLUMNS
            if len(own := getattr(self, key))
        }
        return dataclasses.replace(self, **picked)

    def sample(self, count: int | None, seed: int) -> "ImageSet":
        """At most `count` images, drawn without replacement and kept in order. None takes all."""
        return self.subset(np.sort(np.random.default_rng(seed).permutation(len(self))[:count]))

    def remap_classes(self, index_of: Mapping[str, int], classes: Sequence[str], owner: str) -> "ImageSet":
        """The same images with labels that index `classes`, matched by name."""
        assert self.classes is not None
        _refuse_unknown([self.classes[k] for k in np.unique(self.labels)], index_of, owner)
        table = np.array([index_of.get(name, -1) for name in self.classes], np.int64)
        return dataclasses.replace(self, labels=table[self.labels], classes=classes)


def _refuse_unknown(names: Sequence[str], known: Mapping[str, int], owner: str) -> None:
    if unknown := [name for name in names if name not in known]:
        raise ValueError(
            f"{owner} has no class {', '.join(map(repr, unknown[:5]))}"
            f"{f' and {len(unknown) - 5} more' if len(unknown) > 5 else ''}.{checks.hint(unknown[0], known)}"
        )


def concatenate(sets: Sequence[ImageSet]) -> ImageSet:
    """Sets with the same classes, one after another."""
    columns: dict[str, Any] = {}
    for key in _COLUMNS:
        parts = [getattr(part, key) for part in sets]
        columns[key] = np.concatenate(parts) if isinstance(parts[0], np.ndarray) else [v for own in parts for v in own]
    return dataclasses.replace(sets[0], **columns)


@dataclass(frozen=True)
class ImageDataset:
    """A data set's splits, which share one list of classes, and what the user should know about them."""

    name: str
    splits: dict[str, ImageSet]
    schema: Schema
    defaults: dict[str, Any] = field(default_factory=dict)  # Settings that suit this data better than the usual.
    notes: list[str] = field(default_factory=list)
    decode_options: DecodeOptions = USUAL
    task: Task = MULTICLASS

    @property
    def classes(self) -> list[str]:
        """The class names, in the order of the labels. Classes with no names go by their numbers."""
        if named := next(iter(self.splits.values())).classes:
            return list(named)
        return [str(k) for k in range(max(int(images.labels.max()) for images in self.splits.values()) + 1)]

    def pooled(self) -> tuple[ImageSet, Array]:
        """All images as one set with named classes, and the name of each one's split."""
        sizes = [len(images) for images in self.splits.values()]
        pool = dataclasses.replace(concatenate(list(self.splits.values())), classes=self.classes)
        return pool, np.repeat(list(self.splits), sizes)


def index(listing: Listing) -> ImageDataset:
    """Samples with no split are for training. The classes are those of the first split, and others match by name."""
    by_split: dict[str, list[Sample]] = defaultdict(list)
    for sample in listing.samples:
        by_split[sample.split or "train"].append(sample)
    if not (order := [name for name in SPLITS if name in by_split]):
        raise ValueError(f"{listing.name} holds no labelled images")
    first = {sample.label for sample in by_split[order[0]]}
    classes = listing.classes or (None if all(isinstance(label, int) for label in first) else sorted(map(str, first)))
    index_of, splits = {name: k for k, name in enumerate(classes or ())}, {}
    for name in order:
        items, names, labels, _, groups = zip(*by_split[name], strict=True)
        _refuse_unknown(
            sorted({own for own in labels if isinstance(own, str)}), index_of, f"unlike {name}, the {order[0]} split"
        )
        numbers = np.array([index_of.get(label, label) for label in labels], np.int64)
        if classes and numbers.max() >= len(classes):
            raise ValueError(f"the {name} split has labels beyond the {len(classes)} classes of {order[0]}")
        splits[name] = ImageSet(items, names, numbers, classes, groups)
    schema = Schema(labels=listing.labels_from, splits=listing.splits_from, groups=listing.groups_from)
    return ImageDataset(listing.name, splits, schema, listing.defaults, listing.notes)
