"""Class names and calibrated probabilities for image files."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import torch

from mixwell import checks
from mixwell.data.decode import is_image_file
from mixwell.data.sources.tree import walk
from mixwell.devices import choose_device
from mixwell.evaluation.predictor import Predictor
from mixwell.files import PathLike
from mixwell.models.classifier import Classifier, load
from mixwell.models.threshold import Threshold, fit_threshold
from mixwell.runs import store
from mixwell.runs.scores import EQUAL_PRIORS

_BATCH = 32


class Prediction(NamedTuple):
    """A file, and the probability of each class, most probable first. If it is unreadable, why, and no classes.

    `unsure` says that its probability is under the threshold for the accuracy that was asked for.
    """

    path: str
    probabilities: dict[str, float]
    error: str | None = None
    unsure: bool = False

    @property
    def label(self) -> str | None:
        """The most probable class."""
        return next(iter(self.probabilities), None)


def _pictures(given: Iterable[PathLike]) -> Iterator[str]:
    for path in map(Path, given):
        if not path.exists():
            raise ValueError(f"there is no file or folder {str(path)!r}")
        found = list(filter(is_image_file, walk(path))) if path.is_dir() else [path]
        if not found:
            raise ValueError(f"{path} holds no pictures")
        yield from map(str, found)


def _threshold(model: Classifier, min_accuracy: float) -> Threshold:
    if model.run is None or not (file := model.run / store.VALIDATION).exists():
        raise ValueError(
            "min_accuracy needs the model's answers on validation images, and this run holds none. If it had a "
            "validation split, its own train or compare command adds them without training again"
        )
    answers = store.read_tensors(file)
    return fit_threshold(answers["confidence"].numpy(), answers["correct"].numpy(), min_accuracy)


def notes_on(model: Classifier, min_accuracy: float | None) -> list[str]:
    """What a person should know to read the probabilities."""
    notes = []
    if model.record is None or model.record.temperature is None:
        notes.append("This run had no validation images, so its probabilities are not calibrated.")
    if model.priors == EQUAL_PRIORS:
        notes.append("The probabilities assume that all classes are equally common.")
    if min_accuracy is not None:
        least, answered = _threshold(model, min_accuracy)
        notes.append(
            f"Pictures under {least:.1%} are marked unsure, as {1 - answered:.0%} of the validation images would be. "
            "The accuracy holds only for pictures like those."
        )
    return notes


def predict(
    run: PathLike | Classifier,
    files: PathLike | Iterable[PathLike],
    *,
    model: Any = None,
    top: int | None = None,
    min_accuracy: float | None = None,
    skip_unreadable: bool = False,
    device: str | None = None,
) -> list[Prediction]:
    """Classify files, and the pictures in folders at any depth, with a run's temperature-scaled model.

    `model` is as for `load`. `top` keeps only that many classes for each. With `min_accuracy`, predictions are marked
    `unsure` below a threshold above which the run's validation images were right that often. An unreadable file is an
    error, or with `skip_unreadable` a prediction that holds the error.
    """
    if top is not None:
        checks.integer("top", top, 1)
    paths = list(_pictures([files] if isinstance(files, str | os.PathLike) else files))
    model = run if isinstance(run, Classifier) else load(run, model=model).to(choose_device(device))
    least = 0.0 if min_accuracy is None else _threshold(model, min_accuracy).probability
    predictor, predictions = Predictor(model, None, None, model.mean.device), {}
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
            probabilities = (predictor(torch.stack(list(images.values()))).double() / model.temperature).softmax(1)
            for path, row in zip(images, probabilities, strict=True):
                order = row.argsort(descending=True, stable=True)[:top].tolist()
                predictions[path] = Prediction(
                    path, {model.classes[k]: row[k].item() for k in order}, unsure=row.max().item() < least - 1e-6
                )
    return [predictions[path] for path in paths]
