"""The one path that scores models, for `train`, `compare` and `evaluate`.

Each batch is loaded and corrupted once, shown to every model, and dropped. What stays is a few numbers for each
prediction, so memory does not grow with images × classes.
"""

import platform
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from importlib.metadata import version
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from mixwell import __version__
from mixwell.checks import Array
from mixwell.data.loader import EvalLoader
from mixwell.distributed import Runtime
from mixwell.evaluation.calibration import Calibration, Outcomes, TemperatureFit, class_weights
from mixwell.evaluation.predictor import Predictor, over_batches
from mixwell.evaluation.suites import Piece, Suite
from mixwell.evaluation.tally import by_class, majority, tally
from mixwell.evaluation.uncertainty import Estimate
from mixwell.runs.scores import EQUAL_PRIORS, Errors, Protocol, Scores, Shifted
from mixwell.threads import thread_count

_ON_A_GPU = 8


@dataclass(frozen=True)
class Subject:
    """A model to score. `protocol` is what is known of its training, and goes into that of its scores."""

    predictor: Predictor
    classes: int
    temperature: float | None = None
    protocol: Protocol = field(default_factory=Protocol)


class ShiftedImages(NamedTuple):
    """Real pictures from elsewhere, and what was done to them."""

    batches: EvalLoader
    notes: list[str]


@dataclass(frozen=True)
class TestSet:
    """What models are scored on. `commonest` is the commonest class in training, where that is known."""

    clean: EvalLoader
    protocol: Protocol = field(default_factory=Protocol)
    suite: Suite | None = None
    shifted: Mapping[str, ShiftedImages] = field(default_factory=dict)
    commonest: int | None = None


class Scored(NamedTuple):
    """A model's scores, and for each image what intervals and galleries need.

    `predicted` and its calibrated `confidence` are for each clean image. `tried` and `right` are
    `(images, corruptions)`: how many versions of the image were scored, and how many of those were right.
    `shifted` says of each shifted picture whether it was right.
    """

    scores: Scores
    predicted: Array
    confidence: Array
    right: Array
    tried: Array
    shifted: dict[str, Array]


def score(subjects: Sequence[Subject], test: TestSet, runtime: Runtime, label: str = "Scoring") -> list[Scored]:
    """Every model on the very same images."""
    labels = test.clean.images.labels
    clean = _clean_outcomes(subjects, test.clean, runtime)
    shifted = {name: _clean_outcomes(subjects, own.batches, runtime) for name, own in test.shifted.items()}
    corrupted = test.suite and _corrupted_outcomes(subjects, test.suite, runtime, label)
    results = []
    for index, subject in enumerate(subjects):
        plain, scaled = _pair(clean[index], subject)
        protocol = subject.protocol | test.protocol | Protocol(images=len(labels), versions=versions())
        fields: dict[str, Any] = tally(plain, scaled, labels, subject.classes) | majority(labels, test.commonest)
        right = tried = np.zeros((len(labels), 0), np.uint8)
        if test.suite and corrupted:
            protocol["corruptions"] = test.suite.protocol
            more, right, tried = _corrupted_fields(subject, test.suite, corrupted[0], corrupted[1][index])
            fields |= more
        elsewhere = {name: Outcomes(*own[index][0]) for name, own in shifted.items()}
        fields["shifted"] = {n: _shifted(own, test.shifted[n], subject.classes) for n, own in elsewhere.items()} or None
        scores = Scores(**fields, temperature=subject.temperature, protocol=protocol)
        correct = {name: own.correct.astype(bool) for name, own in elsewhere.items()}
        results.append(
            Scored(scores, plain.predicted.astype(np.int64), (scaled or plain).confidence, right, tried, correct)
        )
    return results


def tune_temperature(predictor: Predictor, validation: EvalLoader, priors: str | None, runtime: Runtime) -> float:
    """The temperature that calibrates a model under the priors that it assumes."""
    labels = validation.images.labels
    weights = class_weights(labels) if priors == EQUAL_PRIORS else np.ones(len(labels))

    def part(number: int, images: Tensor, own: Tensor) -> TemperatureFit:
        return TemperatureFit.of(predictor(images), own, weights[validation.rows(number)])

    return TemperatureFit(*map(sum, zip(*over_batches(validation, part, runtime), strict=True))).cautious()


def versions() -> dict[str, str]:
    """The versions of what a score depends on."""
    packages = ("torch", "numpy", "numba", "pillow", "timm")
    return {"mixwell": __version__, "python": platform.python_version(), **{name: version(name) for name in packages}}


def _outcomes(subjects: Sequence[Subject], images: Tensor, labels: Tensor) -> Array:
    """`(models, 2, fields, N)`: each model's `Outcomes` as they are, and after temperature scaling."""
    every = ((subject.predictor(images), subject.temperature or 1.0) for subject in subjects)
    return np.array([[Outcomes.of(logits, labels, t) for t in (1.0, own)] for logits, own in every])


def _pair(table: Array, subject: Subject) -> tuple[Outcomes, Outcomes | None]:
    plain, scaled = table.astype(np.float64)
    return Outcomes(*plain), Outcomes(*scaled) if subject.temperature else None


def _pass_size(batches: EvalLoader, runtime: Runtime) -> int:
    """A CPU is quickest on what fits its cache. A GPU needs more, and has held as much in training."""
    return batches.size * (1 if runtime.device.type == "cpu" else _ON_A_GPU)


def _clean_outcomes(subjects: Sequence[Subject], batches: EvalLoader, runtime: Runtime) -> Array:
    batches = batches.sized(_pass_size(batches, runtime))
    return np.concatenate(over_batches(batches, lambda _, *batch: _outcomes(subjects, *batch), runtime), axis=-1)


def _corrupted_outcomes(subjects: Sequence[Subject], suite: Suite, runtime: Runtime, label: str) -> tuple[Array, Array]:
    """For each corrupted image, its (condition, row, label); and every model's outcomes on them."""
    parts: list[tuple[Array, Array]] = []
    threads = thread_count(runtime.workers) if runtime.workers or runtime.device.type != "cpu" else 0  # A CPU is busy.
    with runtime.progress.bar(label, suite.passes / runtime.world.size) as advance:
        for block in suite.blocks():

            def one(number: int, images: Tensor, labels: Tensor, block: Any = block) -> list[tuple[Array, Array]]:
                found = []
                pieces = block.pieces(number, images, labels, threads)
                for piece in _merged(pieces, _pass_size(block.batches, runtime)):
                    which = np.stack([piece.conditions, piece.rows, piece.labels.numpy()]).astype(np.int32)
                    found.append((which, _outcomes(subjects, piece.images, piece.labels).astype(np.float32)))
                    advance(len(piece.rows))
                return found

            parts += [part for batch in over_batches(block.batches, one, runtime) for part in batch]
    which, outcomes = (np.concatenate(column, axis=-1) for column in zip(*parts, strict=True))
    return which, outcomes


def _merged(pieces: Iterable[Piece], size: int) -> Iterator[Piece]:
    """A condition may hold only a few of a batch's images, and a model is slow on so few."""
    held: list[Piece] = []
    for piece in pieces:
        held.append(piece)
        if sum(len(own.rows) for own in held) >= size:
            yield _joined(held)
            held = []
    if held:
        yield _joined(held)


def _joined(pieces: list[Piece]) -> Piece:
    conditions, rows, images, labels = zip(*pieces, strict=True)
    return Piece(np.concatenate(conditions), np.concatenate(rows), torch.cat(images), torch.cat(labels))


def _corrupted_fields(
    subject: Subject, suite: Suite, which: Array, table: Array
) -> tuple[dict[str, Any], Array, Array]:
    conditions, rows, labels = which.astype(np.int64)
    correct = Outcomes(*table[0]).correct.astype(np.float64)
    errors: Errors = defaultdict(dict)
    wrong = 1 - np.bincount(conditions, correct) / np.bincount(conditions)
    for (name, severity), error in zip(suite.conditions, wrong.tolist(), strict=True):
        errors[name][str(severity)] = error
    names = np.array([suite.names.index(name) for name, _ in suite.conditions])[conditions]
    right, tried = (
        np.bincount(rows * len(suite.names) + names, own, suite.images * len(suite.names))
        .reshape(suite.images, -1)
        .astype(np.uint8)
        for own in (correct, None)
    )
    fields: dict[str, Any] = {"errors": dict(errors)}
    averaged = np.isin(suite.names, suite.averaged)
    if (kept := averaged[names]).any():
        fields |= tally(
            *_pair(table[..., kept], subject), labels[kept], subject.classes, "corrupted_", conditions[kept]
        )
        fields["mean_corruption_error"] = 1 - fields["corrupted_accuracy"]
        unlike = averaged & ~np.isin(suite.names, subject.protocol.get("resembles") or [])
        if unlike.any() and (unlike != averaged).any():
            fields["unlike_training_accuracy"] = float(1 - wrong[np.unique(conditions[unlike[names]])].mean())
    return fields, right, tried


def _shifted(outcomes: Outcomes, images: ShiftedImages, classes: int) -> Shifted:
    labels = images.batches.images.labels
    own = by_class(labels, outcomes.predicted.astype(np.int64), classes)
    return Shifted(
        images=len(labels),
        accuracy=float(outcomes.correct.mean()),
        balanced_accuracy=own["balanced_accuracy"],
        balanced_accuracy_interval=Estimate.of(outcomes.correct[None], class_weights(labels)).interval(),
        ece=Calibration.of(outcomes).ece,
        recall=own["recall"],
        notes=images.notes,
    )
