"""Data that is not in the user's files: torch Datasets, and scikit-learn's digits."""

import functools
import operator
import random
from collections.abc import Mapping
from typing import Any

import torch
from torch.nn.functional import interpolate
from torch.utils.data import IterableDataset

from mixwell.data.sources.listing import Listing, Sample
from mixwell.data.words import SPLITS, distinct, split_named

DATASET = "the Dataset"
"""Where the labels of data come from that no command line can name."""


def _row(dataset: Any, index: int) -> tuple[Any, Any]:
    """A Dataset's (image, label). Any randomness in its own transforms is fixed by the index."""
    states = torch.default_generator.get_state(), random.getstate()
    torch.default_generator.manual_seed(index)
    random.seed(index)
    try:
        row = dataset[index]
    finally:
        torch.default_generator.set_state(states[0])
        random.setstate(states[1])
    if isinstance(row, Mapping):
        keys = ("image", "img", "pixel_values"), ("label", "labels", "fine_label", "target")
        row = [row[key] for names in keys for key in [k for k in names if k in row][:1]]
    if not isinstance(row, tuple | list) or len(row) < 2:
        raise TypeError("a Dataset must give (image, label) pairs, or dicts with 'image' and 'label'")
    return row[0], row[1]


def _image(dataset: Any, index: int) -> Any:
    return _row(dataset, index)[0]


def read_datasets(source: Any, name: str) -> Listing:
    """A Dataset, or a dict of them by split."""
    given = source if isinstance(source, Mapping) else {"train": source}
    splits = {split_named(str(key)): dataset for key, dataset in given.items()}
    if None in splits or len(splits) != len(given) or not splits:
        raise ValueError(f"a dict of Datasets has the keys train, val and test, got {list(given)}")
    read = {split: _read_dataset(splits[split]) for split in SPLITS if split in splits}
    classes, samples = next(iter(read.values()))[1], []
    for split, (labels, names) in read.items():
        named: list[Any] = [names[label] for label in labels] if names and classes else labels
        samples += [
            Sample(functools.partial(_image, splits[split], i), f"item {i}", own, split) for i, own in enumerate(named)
        ]
    return Listing(name, samples, DATASET, "its Dataset", classes=classes)


def _read_dataset(dataset: Any) -> tuple[list[int], list[str] | None]:
    """Its labels, and the class names in its `classes`, or in those of the Dataset that it is a Subset of."""
    if isinstance(dataset, IterableDataset) or not all(hasattr(dataset, a) for a in ("__getitem__", "__len__")):
        raise TypeError(f"data must be a path, a name, or a Dataset that can be indexed, got {type(dataset).__name__}")
    rows, labels = range(len(dataset)), []
    for index in rows:  # `targets` would be quicker, but a `target_transform` or a wrapper can make it wrong.
        label = _row(dataset, index)[1]
        try:
            labels.append(operator.index(label.item() if hasattr(label, "item") else label))
        except (TypeError, ValueError, RuntimeError) as error:
            raise TypeError(f"labels must be class indices, but item {index} has {label!r}") from error
    if not labels or min(labels) < 0:
        raise ValueError(f"a Dataset needs images with labels from 0 up, got {min(labels, default='none')}")
    inner = dataset
    while isinstance(inner, torch.utils.data.Subset):
        inner = inner.dataset
    names = None if getattr(inner, "target_transform", None) else getattr(inner, "classes", None)
    if names is not None and max(labels) >= len(names):
        raise ValueError(f"the Dataset lists {len(names)} classes but has the label {max(labels)}")
    return labels, None if names is None else distinct(names)


def read_digits() -> Listing:
    """The 1,797 handwritten digits that ship with scikit-learn, enlarged from 8 to 32 px."""
    from sklearn.datasets import load_digits

    digits = load_digits()
    large = interpolate(torch.from_numpy(digits.images)[:, None] * (255 / 16), size=32, mode="bilinear")
    pixels = large.round().to(torch.uint8).expand(-1, 3, -1, -1)
    samples = [
        Sample(image, f"digit {i}", str(label))
        for i, (image, label) in enumerate(zip(pixels, digits.target, strict=True))
    ]
    return Listing("digits", samples, "scikit-learn", defaults={"epochs": 5})
