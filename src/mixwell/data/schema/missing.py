"""Missing labels: how they are recognised, and what happens to their images. The rules hold for every source."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from mixwell.data.questions import Answer, LayoutError
from mixwell.data.sources.listing import ColumnType

MISSING_MARKERS = frozenset({"nan", "na", "<na>", "n/a", "null"})
"""What scripts write for a missing value, in lower case. "none" is not among them, since it is often a class."""


class Partition(NamedTuple):
    """A set of images that may be unlabelled as a whole: one split, or the part of it in another split's shards."""

    split: str
    shard_split: str | None = None


class Unlabelled(NamedTuple):
    """An image without a label. `marker` is the text that stands in place of the label, and may be empty.

    Among tags or flags, an empty one `may_mean_none`: that the image has none of the labels.
    """

    location: str
    marker: str
    partition: Partition
    may_mean_none: bool = False


def find_missing(labels: Collection[str], column_type: ColumnType, na_classes: Collection[str]) -> set[str]:
    """Return those of a column's distinct labels that stand for a missing label.

    They are the empty label, the `MISSING_MARKERS` in any case, and -1 in an integer column. In an untyped column, -1
    is missing only beside 0, and is a class in pairs such as -1 and 1 or on scales that reach -2. A label that
    `na_classes` names in any case is never missing.
    """
    missing = {label for label in labels if label.strip().lower() in MISSING_MARKERS}
    numbers = {label: parse_number(label) for label in labels}
    is_counted_from_zero = 0 in numbers.values() and -2 not in numbers.values()
    if column_type is ColumnType.INTEGER or (column_type is ColumnType.UNTYPED and is_counted_from_zero):
        missing |= {label for label, number in numbers.items() if number == -1}
    return {""} | {label for label in missing if not is_na_class(label, na_classes)}


def is_na_class(label: str, na_classes: Collection[str]) -> bool:
    """Return whether the user has declared a label to be a real class."""
    return any(label.strip().lower() == name.lower() for name in na_classes)


def parse_number(label: str) -> float | None:
    """Return the number that a label spells, with a decimal point or comma, or None if it is not a number."""
    text = label.replace(",", ".")
    return float(text) if text.removeprefix("-").replace(".", "", 1).isdecimal() else None


def check_unlabelled(
    unlabelled: Sequence[Unlabelled], labelled_partitions: Collection[Partition], na_classes: Collection[str]
) -> list[str]:
    """Return a note for each split that is left out because it has no labels, as a competition's test split has none.

    Raises:
        LayoutError: If an image without a label shares its split with labelled images, or no image has a label.
    """
    refused = unlabelled
    if labelled_partitions:
        refused = [image for image in unlabelled if image.partition in labelled_partitions]
    if refused:
        raise _missing_labels_error(refused, na_classes)
    splits = dict.fromkeys(image.partition.split for image in unlabelled)
    return [f"Left out the {split} split, which has no labels." for split in splits]


def _missing_labels_error(images: Sequence[Unlabelled], na_classes: Collection[str]) -> LayoutError:
    count = "1 label is missing" if len(images) == 1 else f"{len(images):,} labels are missing"
    example = next((image for image in images if not image.marker), images[0])
    message = f"{count}: {example.location} has no label"
    if not example.marker:
        answers = [Answer("an image may have any number of labels, or none", {"multi_label": True})]
        return LayoutError(f"{message}. Label or remove every such image.", answers if example.may_mean_none else [])
    marker = example.marker.strip()
    return LayoutError(
        f"{message}, since {marker!r} marks a missing value. Label or remove every such image.",
        [Answer(f"{marker!r} is a real class", {"na_classes": [*na_classes, marker]})],
    )
