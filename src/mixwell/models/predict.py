"""Class names and calibrated probabilities for images."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from mixwell import checks
from mixwell.devices import choose_device
from mixwell.evaluation.predictor import Predictor
from mixwell.files import PathLike
from mixwell.models.classifier import Classifier
from mixwell.models.inputs import GivenImage, list_images
from mixwell.models.lookup import load
from mixwell.models.threshold import Threshold, fit_threshold
from mixwell.runs.scores import EQUAL_PRIORS
from mixwell.task.operating_points import describe_rule
from mixwell.task.priors import parse_priors

_BATCH_SIZE = 32


class Prediction(NamedTuple):
    """The prediction for one image.

    Attributes:
        path: Its file, or None if it was not given as one.
        probabilities: The calibrated probability of each class: those that are predicted first, and then the others
            from the most probable down. It is empty if the image cannot be read.
        error: Why the image cannot be read, or None.
        unsure: Whether the probability of the whole prediction is under the threshold for `min_accuracy`.
        labels: The predicted classes, the most probable first. Only a multi-label model gives several, or none.
    """

    path: str | None
    probabilities: dict[str, float]
    error: str | None
    unsure: bool
    labels: list[str]

    @property
    def label(self) -> str | None:
        """The first of the `labels`, or None if there is none. A rare class need not be the most probable."""
        return next(iter(self.labels), None)


def predict(
    run: PathLike | Classifier,
    files: Any,
    *,
    model: Any = None,
    top: int | None = None,
    priors: str | Mapping[str, float] | Sequence[float] | None = None,
    operating_point: str | Sequence[str] | None = None,
    min_accuracy: float | None = None,
    skip_unreadable: bool = False,
    batch_size: int | None = None,
    device: str | None = None,
) -> list[Prediction]:
    """Classify images with a run's model, after temperature scaling.

    Args:
        run: A run's folder, a comparison's for its recommended model, an exported file, or what `load` returned.
        files: A file, a folder, a PIL image, an HWC array, a CHW tensor, a batch, or a list of those. Folders are
            searched at any depth. Arrays and tensors hold uint8, or floats in [0, 1] that are not normalised.
        model: Your own network, as for `load`.
        top: Keep only this many classes for each image, and any further ones that are predicted. By default all are
            kept.
        priors: How common the classes are among these images: "equal"; "data", for their shares in training; or a share
            for each class, as a dict by name or a list. The probabilities are then for those shares, and the predicted
            class is the most probable. By default the run's own priors and decision rule apply.
        operating_point: Decide at a threshold that gives a class a recall, specificity or precision on the run's
            validation images, such as "defect:recall=0.95". By default the run's own rule applies.
        min_accuracy: Mark predictions as `unsure` under a threshold above which the run's validation images were
            classified with at least this accuracy, such as 0.98.
        skip_unreadable: Return a prediction with an `error` for an image that cannot be read, and do not raise.
        batch_size: The most images in one forward pass, by default the run's own. It is halved if memory runs out.
        device: The device on which to load a folder's model. By default, CUDA or MPS where present.

    Returns:
        A `Prediction` for each image, in order. One image gives a list of one.
    """
    if top is not None:
        checks.integer("top", top, 1)
    if batch_size is not None:
        checks.integer("batch_size", batch_size, 1)
    images = list_images(files)
    classifier = run if isinstance(run, Classifier) else load(run, model=model).to(choose_device(device))
    classifier, task = classifier.at_operating_point(operating_point), classifier.task
    prior_offsets, decision_offsets = torch.zeros(()), classifier.decision_offsets
    if priors is not None:
        if min_accuracy is not None or classifier.operating_points:
            what = "an operating point" if min_accuracy is None else "min_accuracy"
            raise ValueError(f"{what} holds only for the class shares of the validation images: leave out priors")
        prior_offsets, decision_offsets = _prior_offsets(classifier, priors), None
    threshold = 0.0 if min_accuracy is None else _threshold(classifier, min_accuracy).probability
    batch_size = batch_size or classifier.batch_size or _BATCH_SIZE
    predictor = Predictor(classifier, None, None, classifier.mean.device, task, batch_size)

    predictions = {}
    for start in range(0, len(images), batch_size):
        inputs = {}
        for position, image in enumerate(images[start : start + batch_size], start):
            try:
                inputs[position] = classifier.preprocessing(image.image)
            except ValueError as error:
                if not skip_unreadable:
                    raise ValueError(_describe_unreadable(image, position, error)) from error
                predictions[position] = Prediction(image.path, {}, str(error), False, [])
        if not inputs:
            continue
        logits = predictor(torch.stack(list(inputs.values()))).double() + prior_offsets
        predicted = task.decide(logits, decision_offsets)
        is_unsure = (
            task.outcomes(logits, predicted, classifier.temperature, decision_offsets).confidence < threshold - 1e-6
        )
        rows = task.probabilities(logits, classifier.temperature)
        for position, row, label, unsure in zip(inputs, rows, predicted, is_unsure.tolist(), strict=True):
            indices = sorted(task.class_indices(label), key=lambda index: -row[index])
            labels = [classifier.classes[index] for index in indices]
            probabilities = _by_name(row, indices, classifier.classes, top)
            predictions[position] = Prediction(images[position].path, probabilities, None, unsure, labels)
    return [predictions[position] for position in range(len(images))]


def describe_probabilities(classifier: Classifier, min_accuracy: float | None, priors: Any = None) -> list[str]:
    """Return what a person should know in order to read the probabilities."""
    notes = []
    if classifier.fitted_temperature is None:
        notes.append("This run had no validation images, so its probabilities are not calibrated.")
    if priors is None and classifier.priors == EQUAL_PRIORS:
        notes.append("The probabilities assume that all classes are equally common.")
    if priors is None:
        notes.append(describe_rule(classifier.class_priors, classifier.task))
        notes += [point.note for point in classifier.operating_points[:3]]
    if min_accuracy is not None:
        threshold = _threshold(classifier, min_accuracy)
        notes.append(
            f"Predictions under {threshold.probability:.1%} are marked unsure, as {1 - threshold.coverage:.0%} of the "
            "validation images would be. The accuracy holds only for images like those."
        )
    return [note for note in notes if note]


def _describe_unreadable(image: GivenImage, position: int, error: ValueError) -> str:
    if image.path is None:
        return f"image {position} cannot be read: {error}"
    return f"{error}. To go on without it, pass --skip-unreadable"


def _by_name(probabilities: Tensor, predicted: list[int], classes: Sequence[str], top: int | None) -> dict[str, float]:
    by_probability = probabilities.argsort(descending=True, stable=True)[:top].tolist()
    order = list(dict.fromkeys([*predicted, *by_probability]))[: max(top or len(classes), len(predicted))]
    return dict(zip([classes[index] for index in order], probabilities[order].tolist(), strict=True))


def _prior_offsets(classifier: Classifier, priors: Any) -> Tensor:
    """Return what to add to the logits so that the probabilities assume these priors, by Bayes' rule."""
    classifier.task.check_priors()
    is_data = isinstance(priors, str) and priors == "data"
    wanted = classifier.require_training_shares() if is_data else parse_priors(priors, classifier.classes)
    return torch.from_numpy(classifier.task.prior_offsets(classifier.assumed_shares(), wanted)) * classifier.temperature


def _threshold(classifier: Classifier, min_accuracy: float) -> Threshold:
    run_dir = classifier.require_validation("min_accuracy")
    if classifier.class_priors != run_dir.read_results().runs[0].class_priors:
        raise ValueError("min_accuracy holds only for the run's own decision rule: leave out the operating point")
    outcomes, clusters = run_dir.read_validation_outcomes(), run_dir.read_splits_as_used()["val"].clusters
    return fit_threshold(outcomes.confidence, outcomes.correct, min_accuracy, clusters)
