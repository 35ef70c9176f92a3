"""Find the class names of a Dataset. The parts of a ConcatDataset number their classes separately."""

from collections.abc import Sequence
from typing import Any

from torch.utils.data import ConcatDataset, Subset

from mixwell.data.sources.listing import ColumnType
from mixwell.data.words import unique_class_names
from mixwell.text import quote_some

Names = tuple[str, ...]


def match_classes(dataset: Any, labels: Sequence[Any]) -> tuple[list[str] | None, Sequence[Any]]:
    """Return the class names of a Dataset, if it has any, and the labels of its rows as indices of those names.

    Parts that have different classes are matched by name. The classes are then those of the part that has them all,
    or else all their names in sorted order.
    """
    row_names = _names_by_row(dataset)
    lists = [names for names in dict.fromkeys(row_names) if names]
    if not lists:
        return None, labels
    union = set().union(*lists)
    classes = list(next((names for names in lists if len(names) == len(union)), sorted(union)))
    unnamed = [label for label, names in zip(labels, row_names, strict=True) if not names]
    if len(lists) == 1:
        is_beyond_names = any(isinstance(label, int) and label >= len(classes) for label in unnamed)
        return None if is_beyond_names else classes, labels
    if ColumnType.LIST in labels or any(isinstance(label, int) for label in unnamed):
        raise ValueError(
            f"The parts of the Dataset have different classes: {quote_some(lists[0])} in one, and "
            f"{quote_some(lists[1])} in another. To be matched by name, every part needs `classes`, no "
            "`target_transform`, and one class index for each image."
        )
    index_of = {name: index for index, name in enumerate(classes)}
    matched = []
    for row, (label, names) in enumerate(zip(labels, row_names, strict=True)):
        if isinstance(label, int | float) and label >= len(names):
            raise ValueError(f"Item {row} has the label {label}, but its part of the Dataset has {len(names)} classes.")
        matched.append(index_of[names[int(label)]] if label in range(len(names)) else label)
    return classes, matched


def class_lists(dataset: Any) -> list[Names]:
    """Return the distinct lists of class names that a Dataset's parts have."""
    return [names for names in dict.fromkeys(_names_by_row(dataset)) if names]


def _names_by_row(dataset: Any) -> list[Names]:
    """Return the `classes` of the Dataset from which each row comes. They are empty where they are unknown."""
    if isinstance(dataset, Subset):
        names = _names_by_row(dataset.dataset)
        return [names[index] for index in dataset.indices]
    own_names: Names = ()
    if getattr(dataset, "classes", None) is not None and not getattr(dataset, "target_transform", None):
        own_names = tuple(unique_class_names(dataset.classes))
    # A subclass with its own `__getitem__` may number the classes in any way.
    if type(dataset).__getitem__ is ConcatDataset.__getitem__:
        return [names or own_names for part in dataset.datasets for names in _names_by_row(part)]
    return [own_names] * len(dataset)
