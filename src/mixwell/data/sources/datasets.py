"""Data that is not in the user's files: a torch Dataset, scikit-learn's digits, or the Hugging Face hub."""

import functools
import operator
import random
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn.functional import interpolate
from torch.utils.data import IterableDataset

from mixwell.data.index import Data, ImageSet, distinct
from mixwell.data.sources.folders import walk
from mixwell.data.sources.parquet import read_parquet

HUB_NAMES = {"cifar10": "uoft-cs/cifar10", "cifar100": "uoft-cs/cifar100"}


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


def read_dataset(dataset: Any) -> ImageSet:
    """A map-style Dataset. Class names come from its `classes`, or from the Dataset that it is a Subset of."""
    if isinstance(dataset, IterableDataset) or not all(hasattr(dataset, a) for a in ("__getitem__", "__len__")):
        raise TypeError(f"data must be a path, a name, or a Dataset that can be indexed, got {type(dataset).__name__}")
    rows, labels = range(len(dataset)), []
    for index in rows:  # `targets` would be quicker, but a `target_transform` or a wrapper can make it wrong.
        label = _row(dataset, index)[1]
        try:
            labels.append(operator.index(label))
        except TypeError as error:
            raise TypeError(f"labels must be class indices, but item {index} has {label!r}") from error
    if not labels or min(labels) < 0:
        raise ValueError(f"a Dataset needs images with labels from 0 up, got {min(labels, default='none')}")
    inner = dataset
    while isinstance(inner, torch.utils.data.Subset):
        inner = inner.dataset
    names = None if getattr(inner, "target_transform", None) else getattr(inner, "classes", None)
    if names is not None and max(labels) >= len(names):
        raise ValueError(f"the Dataset lists {len(names)} classes but has the label {max(labels)}")
    return ImageSet(
        [functools.partial(_image, dataset, index) for index in rows],
        [f"item {index}" for index in rows],
        np.array(labels, np.int64),
        None if names is None else distinct(names),
    )


def read_digits() -> Data:
    """The 1,797 handwritten digits that ship with scikit-learn, enlarged from 8 to 32 px."""
    from sklearn.datasets import load_digits

    digits = load_digits()
    large = interpolate(torch.from_numpy(digits.images)[:, None] * (255 / 16), size=32, mode="bilinear")
    pixels = large.round().to(torch.uint8).expand(-1, 3, -1, -1)
    names = [f"digit {index}" for index in range(len(pixels))]
    images = ImageSet(list(pixels), names, digits.target.astype(np.int64), [str(k) for k in range(10)])
    return Data("digits", {"train": images}, defaults={"flip": False, "epochs": 5})


def read_hub(name: str) -> Data:
    """Download a data set's Parquet files, or find them in huggingface_hub's cache."""
    from huggingface_hub import snapshot_download

    repo = HUB_NAMES.get(name, name)
    try:
        root = Path(snapshot_download(repo, repo_type="dataset", allow_patterns="*.parquet"))
    except Exception as error:  # Which types a failed request raises depends on the hub's HTTP client.
        raise ValueError(
            f"{name!r} is no file or folder here, and {repo} could not be fetched from the Hugging Face hub "
            f"({type(error).__name__}). Check the name and the connection; offline, name a folder of its Parquet files"
        ) from error
    if not (files := list(walk(root)) if root.exists() else []):
        raise ValueError(f"the Hugging Face data set {repo} has no Parquet files")
    return read_parquet(files, root, name)
