"""Class names and calibrated probabilities for image files."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from mixwell import checks
from mixwell.data.open import find_image_files
from mixwell.devices import choose_device
from mixwell.evaluation.predictor import Predictor
from mixwell.evaluation.priors import parse_priors
from mixwell.files import PathLike
from mixwell.models.classifier import Classifier
from mixwell.models.lookup import load
from mixwell.models.threshold import Threshold, fit_threshold
from mixwell.runs import RunDir
from mixwell.runs.scores import EQUAL_PRIORS

_BATCH_SIZE = 32


class Prediction(NamedTuple):
    """The prediction for one file.

    Attributes:
        path: The file.
        probabilities: The calibrated probability of each class: the predicted class first, and then the others from
            the most probable down. It is empty if the file cannot be read.
        error: Why the file cannot be read, or None.
        unsure: Whether the predicted class's probability is under the threshold for `min_accuracy`.
    """

    path: str
    probabilities: dict[str, float]
    error: str | None = None
    unsure: bool = False

    @property
    def label(self) -> str | None:
        """The predicted class, or None if the file cannot be read. A rare class need not be the most probable."""
        return next(iter(self.probabilities), None)


def predict(
    run: PathLike | Classifier,
    files: PathLike | Iterable[PathLike],
    *,
    model: Any = None,
    top: int | None = None,
    priors: str | Mapping[str, float] | Sequence[float] | None = None,
    min_accuracy: float | None = None,
    skip_unreadable: bool = False,
    batch_size: int | None = None,
    device: str | None = None,
) -> list[Prediction]:
    """Classify image files with a run's model, after temperature scaling.

    Args:
        run: A run's folder, a comparison's for its recommended model, an exported file, or what `load` returned.
        files: A file or a folder, or a list of them. Folders are searched at any depth.
        model: Your own network, as for `load`.
        top: Keep only this many classes for each file. By default all are kept.
        priors: How common the classes are among these files: "equal"; "data", for their shares in training; or a share
            for each class, as a dict by name or a list. The probabilities are then for those shares, and the predicted
            class is the most probable. By default the run's own priors and decision rule apply.
        min_accuracy: Mark predictions as `unsure` under a threshold above which the run's validation images were
            classified with at least this accuracy, such as 0.98.
        skip_unreadable: Return a prediction with an `error` for a file that cannot be read, and do not raise.
        batch_size: The most images in one forward pass, by default the run's own. It is halved if memory runs out.
        device: The device on which to load a folder's model. By default, CUDA or MPS where present.

    Returns:
        A `Prediction` for each file, in order.
    """
    if top is not None:
        checks.integer("top", top, 1)
    if batch_size is not None:
        checks.integer("batch_size", batch_size, 1)
    paths = list(_list_files([files] if isinstance(files, str | os.PathLike) else files))
    classifier = run if isinstance(run, Classifier) else load(run, model=model).to(choose_device(device))
    if priors is not None and min_accuracy is not None:
        raise ValueError("min_accuracy holds only for the class shares of the validation images: leave out priors")
    prior_offsets = None if priors is None else _prior_offsets(classifier, priors)
    threshold = 0.0 if min_accuracy is None else _threshold(classifier, min_accuracy).probability
    batch_size = batch_size or classifier.batch_size or _BATCH_SIZE
    predictor = Predictor(classifier, None, None, classifier.mean.device, classifier.task, batch_size)
    predictions = {}
    for start in range(0, len(paths), batch_size):
        images = {}
        for path in paths[start : start + batch_size]:
            try:
                images[path] = classifier.preprocessing(path)
            except ValueError as error:
                if not skip_unreadable:
                    raise ValueError(f"{error}. To go on without it, pass --skip-unreadable") from error
                predictions[path] = Prediction(path, {}, str(error))
        if not images:
            continue
        logits = predictor(torch.stack(list(images.values()))).double()
        if prior_offsets is None:
            predicted = classifier.decide(logits)
        else:
            logits += prior_offsets
            predicted = classifier.task.decide(logits)
        rows = classifier.task.probabilities(logits, classifier.temperature)
        for path, row, first in zip(images, rows, predicted.tolist(), strict=True):
            others = [index for index in row.argsort(descending=True, stable=True)[:top].tolist() if index != first]
            probabilities = {classifier.classes[index]: row[index].item() for index in [first, *others][:top]}
            predictions[path] = Prediction(path, probabilities, unsure=row[first].item() < threshold - 1e-6)
    return [predictions[path] for path in paths]


def describe_probabilities(classifier: Classifier, min_accuracy: float | None, priors: Any = None) -> list[str]:
    """Return what a person should know in order to read the probabilities."""
    notes = []
    if classifier.fitted_temperature is None:
        notes.append("This run had no validation images, so its probabilities are not calibrated.")
    if priors is None and classifier.priors == EQUAL_PRIORS:
        notes.append("The probabilities assume that all classes are equally common.")
    if priors is None and len(set(classifier.decision_weights)) > 1:
        notes.append(
            "The predicted class favours rare classes, so it may not be the most probable one. For that, pass "
            "--priors data."
        )
    if min_accuracy is not None:
        threshold = _threshold(classifier, min_accuracy)
        notes.append(
            f"Predictions under {threshold.probability:.1%} are marked unsure, as {1 - threshold.coverage:.0%} of the "
            "validation images would be. The accuracy holds only for images like those."
        )
    return notes


def _list_files(paths: Iterable[PathLike]) -> Iterator[str]:
    for path in map(Path, paths):
        if not path.exists():
            raise ValueError(f"there is no file or folder {str(path)!r}")
        files = find_image_files(path) if path.is_dir() else [path]
        if not files:
            raise ValueError(f"{path} holds no images")
        yield from map(str, files)


def _prior_offsets(classifier: Classifier, priors: Any) -> Tensor:
    """Return what to add to the logits so that the probabilities assume these priors, by Bayes' rule."""
    is_data = isinstance(priors, str) and priors == "data"
    wanted = classifier.require_training_shares() if is_data else parse_priors(priors, classifier.classes)
    return torch.from_numpy(wanted / classifier.assumed_shares()).log() * classifier.temperature


def _threshold(classifier: Classifier, min_accuracy: float) -> Threshold:
    if classifier.run is None:
        raise ValueError("min_accuracy needs the predictions on validation images, which only a run's folder holds")
    if not RunDir(classifier.run).has_validation_outcomes:
        raise ValueError(
            "min_accuracy needs the model's predictions on validation images, and this run holds none. If it had a "
            "validation split, run its train or compare command again, which adds them without training"
        )
    run_dir = RunDir(classifier.run)
    clusters = run_dir.read_splits_as_used()["val"].clusters
    return fit_threshold(*run_dir.read_validation_outcomes(), min_accuracy, clusters)
