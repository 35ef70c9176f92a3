"""Labelled images, wherever their pixels are."""

import dataclasses
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from mixwell import checks
from mixwell.checks import Array

SPLITS = ("train", "val", "test")
_SPLIT_NAMES = {"train": "train", "training": "train", "test": "test", "testing": "test"} | dict.fromkeys(
    ("val", "valid", "validation"), "val"
)


def split_named(name: str) -> str | None:
    """ "train", "val" or "test" for any of their spellings."""
    return _SPLIT_NAMES.get(name.strip().lower())


def split_in(name: str) -> str | None:
    """The split that a longer name mentions, as in "seg_train" or "test-set"."""
    return next(filter(None, map(split_named, re.split(r"[\W_]", name))), None)


def distinct(names: Sequence[Any]) -> list[str]:
    """A list of class names, with the index added to any that occurs twice, as ImageNet's "crane" does."""
    texts = [class_name(str(name)) for name in names]
    counts = Counter(texts)
    return [text if counts[text] == 1 else f"{text} ({index})" for index, text in enumerate(texts)]


def class_name(text: str) -> str:
    """One spelling for a name that macOS stores with its accents apart."""
    return unicodedata.normalize("NFC", text)


@dataclass(frozen=True)
class ImageSet:
    """Images with their labels, which index `classes`.

    An item is a path, encoded bytes or pixels, or a function that fetches one of those. `names` say where each
    came from. `classes` is None where labels are bare indices. A scan adds `digests` and `sizes`.
    """

    items: Sequence[Any]
    names: Sequence[str]
    labels: Array
    classes: Sequence[str] | None
    digests: Sequence[str] = ()
    sizes: Sequence[tuple[int, int]] = ()

    def __len__(self) -> int:
        return len(self.items)

    def fetch(self, index: int) -> Any:
        """What `as_image` takes."""
        item = self.items[index]
        return item() if callable(item) else item

    def read(self, index: int, prepare: Callable[[Any], Any]) -> Any:
        """One image through `prepare`. An error names it."""
        try:
            return prepare(self.fetch(index))
        except ValueError as error:
            name = self.names[index]
            raise ValueError(str(error) if name in str(error) else f"{name}: {error}") from error

    def subset(self, rows: Array | Sequence[int]) -> "ImageSet":
        """The images at these positions."""
        columns = ("items", "names", "digests", "sizes")
        picked: dict[str, Any] = {
            key: [values[i] for i in rows] for key in columns if len(values := getattr(self, key))
        }
        return dataclasses.replace(self, labels=self.labels[np.asarray(rows, np.int64)], **picked)

    def at_random(self, count: int | None, seed: int) -> "ImageSet":
        """At most `count` images, drawn without replacement and kept in order. None takes all."""
        return self.subset(np.sort(np.random.default_rng(seed).permutation(len(self))[:count]))

    def relabelled(self, index_of: Mapping[str, int], classes: Sequence[str], owner: str) -> "ImageSet":
        """The same images with labels that index `classes`, matched by name."""
        assert self.classes is not None
        if unknown := [self.classes[k] for k in np.unique(self.labels) if self.classes[k] not in index_of]:
            raise ValueError(
                f"{owner} has no class {', '.join(map(repr, unknown[:5]))}"
                f"{f' and {len(unknown) - 5} more' if len(unknown) > 5 else ''}.{checks.hint(unknown[0], index_of)}"
            )
        table = np.array([index_of.get(name, -1) for name in self.classes], np.int64)
        return dataclasses.replace(self, labels=table[self.labels], classes=classes)


def labelled(items: Sequence[Any], names: Sequence[str], labels: Sequence[str]) -> ImageSet:
    """A set whose classes are its labels' names, sorted."""
    index = {name: k for k, name in enumerate(sorted(set(labels)))}
    return ImageSet(items, names, np.array([index[label] for label in labels], np.int64), list(index))


def joined(sets: Sequence[ImageSet]) -> ImageSet:
    """Sets with the same classes, one after another."""
    columns: dict[str, Any] = {
        key: [value for part in sets for value in getattr(part, key)] for key in ("items", "names", "digests", "sizes")
    }
    return ImageSet(labels=np.concatenate([part.labels for part in sets]), classes=sets[0].classes, **columns)


@dataclass(frozen=True)
class Data:
    """A data set's splits, which share one list of classes, and what the user should know about them."""

    name: str
    splits: dict[str, ImageSet]
    defaults: dict[str, Any] = field(default_factory=dict)  # Settings that suit this data better than the usual.
    notes: list[str] = field(default_factory=list)

    @property
    def classes(self) -> list[str]:
        """The class names, in the order of the labels. Classes with no names go by their numbers."""
        if named := next(iter(self.splits.values())).classes:
            return list(named)
        return [str(k) for k in range(max(int(images.labels.max()) for images in self.splits.values()) + 1)]
