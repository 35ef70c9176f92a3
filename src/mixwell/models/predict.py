"""Class names and calibrated probabilities for image files."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import torch

from mixwell import checks
from mixwell.data.images import is_picture
from mixwell.data.sources.folders import walk
from mixwell.evaluation.passes import Runner
from mixwell.models.classifier import Classifier, load
from mixwell.training.run import PathLike
from mixwell.world import choose_device

_BATCH = 32


class Prediction(NamedTuple):
    """A file, and the probability of each class, most probable first. If it is unreadable, why, and no classes."""

    path: str
    probabilities: dict[str, float]
    error: str | None = None

    @property
    def label(self) -> str | None:
        """The most probable class."""
        return next(iter(self.probabilities), None)


def _pictures(given: Iterable[PathLike]) -> Iterator[str]:
    for path in map(Path, given):
        if not path.exists():
            raise ValueError(f"there is no file or folder {str(path)!r}")
        found = list(filter(is_picture, walk(path))) if path.is_dir() else [path]
        if not found:
            raise ValueError(f"{path} holds no pictures")
        yield from map(str, found)


def predict(
    run: PathLike | Classifier,
    files: PathLike | Iterable[PathLike],
    *,
    top: int | None = None,
    skip_unreadable: bool = False,
    device: str | None = None,
) -> list[Prediction]:
    """Classify files, and the pictures in folders at any depth, with a run's temperature-scaled model.

    `top` keeps only that many classes for each. An unreadable file is an error, or with `skip_unreadable` a
    prediction that holds the error.
    """
    if top is not None:
        checks.integer("top", top, 1)
    paths = list(_pictures([files] if isinstance(files, str | os.PathLike) else files))
    model = run if isinstance(run, Classifier) else load(run).to(choose_device(device))
    runner, predictions = Runner(model, None, None, model.mean.device), {}
    for start in range(0, len(paths), _BATCH):
        images = {}
        for path in paths[start : start + _BATCH]:
            try:
                images[path] = model.preprocessing(path)
            except ValueError as error:
                if not skip_unreadable:
                    raise ValueError(f"{error}. To go on without it, pass --skip-unreadable") from error
                predictions[path] = Prediction(path, {}, str(error))
        if images:
            probabilities = (runner(torch.stack(list(images.values()))).double() / model.temperature).softmax(1)
            for path, row in zip(images, probabilities, strict=True):
                order = row.argsort(descending=True, stable=True)[:top].tolist()
                predictions[path] = Prediction(path, {model.classes[k]: row[k].item() for k in order})
    return [predictions[path] for path in paths]
