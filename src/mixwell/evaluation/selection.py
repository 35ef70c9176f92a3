"""Which images a model is scored on, and what their labels mean to it."""

import dataclasses
import os
from collections.abc import Sequence
from typing import Any

from torch import nn

from mixwell.data.index import Data, ImageSet
from mixwell.data.opening import open_data
from mixwell.data.scan import scan
from mixwell.progress import Progress


def open_checked(source: Any, skip_unreadable: bool, progress: Progress, *, hashed: bool = False) -> Data:
    """Files are checked first. A Dataset is taken as it is, unless its pictures must be `hashed`."""
    data = open_data(source)
    if not (hashed or isinstance(source, str | os.PathLike)):
        return data
    if "test" in data.splits:  # There is no need to read the training images.
        data = dataclasses.replace(data, splits={k: images for k, images in data.splits.items() if k != "train"})
    return scan(data, progress).readable(skip_unreadable)


def unseen(data: Data, seen: set[str]) -> tuple[ImageSet, str]:
    """The images to score, and their description. For a run's own data that is the run's test split."""
    for split in ("test", "val", "train"):
        if (images := data.splits.get(split)) is None:
            continue
        rows = [i for i in range(len(images)) if not images.digests or images.digests[i] not in seen]
        name = "all" if len(data.splits) == 1 and split == "train" else f"the {split} split"
        if len(rows) == len(images):
            return images, name
        if rows:
            return images.subset(rows), f"{name} but {len(images) - len(rows):,} that the model was trained or tuned on"
    raise ValueError(f"the model was trained or tuned on every image in {data.name}, so none is left to score")


def labels_for(model: nn.Module, clean_classes: Sequence[str] | None, images: ImageSet) -> ImageSet:
    """Labels that index the model's classes. A model that names none is taken to have the clean data's."""
    classes = getattr(model, "classes", None) or clean_classes
    if classes and images.classes is None and all(name.isdecimal() for name in classes):
        images = dataclasses.replace(images, classes=[str(k) for k in range(images.labels.max() + 1)])
    if classes is None or images.classes is None:
        return images
    index = getattr(model, "class_index", None) or {name: k for k, name in enumerate(classes)}
    try:
        return images.relabelled(index, classes, "the model")
    except ValueError as error:
        advice = "Rename the data's classes, or map them with --class-map (from Python, in model.class_index)"
        raise ValueError(f"{error} Its own are such as {classes[0]!r}. {advice}") from error
