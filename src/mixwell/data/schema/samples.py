"""What the schema step returns."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from mixwell.runs.data_records import Schema

GROUP_SEPARATOR = "\0"
"""It separates the keys of an image that belongs to several groups, such as a patient and a lesion."""
NO_FOLD = -1
"""The fold of an image to which the data gives none."""


class Sample(NamedTuple):
    """One image and what is known about it.

    Attributes:
        image: A path, encoded bytes or pixels, or a function that returns one of those.
        name: Where the image comes from.
        labels: The names of the image's classes, or their indices if the classes have no names.
        split: The split that the data puts the image in, if any.
        group: The keys of the image's groups, if any. Images that share a key stay in one split.
        fold: The number that a column of folds gives the image, if that column is read for cross-validation.
        unknown: In multi-label data, the classes that the image may or may not have.
    """

    image: Any
    name: str
    labels: tuple[str | int, ...]
    split: str | None = None
    group: str | None = None
    fold: int = NO_FOLD
    unknown: tuple[str | int, ...] = ()


class LabelledSamples(NamedTuple):
    """The samples of a data set, and how they were read.

    Attributes:
        samples: The samples, in order.
        schema: Where their labels, splits and groups come from.
        notes: What the user should know about the reading.
        classes: The class names in order, if the data stores such a list.
        fold_origin: Where their folds come from, in words.
        is_multi_label: Whether an image may have any number of labels.
        num_classes: How many classes there are at least, if they have no names.
    """

    samples: Sequence[Sample]
    schema: Schema
    notes: Sequence[str] = ()
    classes: Sequence[str] | None = None
    fold_origin: str = ""
    is_multi_label: bool = False
    num_classes: int = 0
