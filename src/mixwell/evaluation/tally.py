"""From each prediction's outcome to the scores of a set of them."""

from statistics import fmean
from typing import Any

import numpy as np

from mixwell.checks import Array
from mixwell.evaluation.calibration import Calibration, Outcomes, class_weights

MOST_IN_A_CONFUSION = 2000
"""Beyond this many classes, the matrix would outgrow everything else that is stored."""
COVERAGES = np.arange(1, 51) / 50
"""The shares of images answered at which `selective_accuracy` is given."""


def by_class(labels: Array, predicted: Array, classes: int) -> dict[str, Any]:
    """Recall is None for a class with no image, and precision for one that is never predicted."""
    right, true, said = (np.bincount(k, minlength=classes) for k in (labels[labels == predicted], labels, predicted))
    recall, precision = (
        [r / n if n else None for r, n in zip(right.tolist(), of.tolist(), strict=True)] for of in (true, said)
    )
    fields: dict[str, Any] = {"recall": recall, "precision": precision}
    if classes <= MOST_IN_A_CONFUSION:
        fields["confusion"] = (
            np.bincount(labels * classes + predicted, minlength=classes**2).reshape(classes, -1).tolist()
        )
    return fields | {"balanced_accuracy": fmean(value for value in recall if value is not None)}


def majority(labels: Array, commonest: int | None) -> dict[str, float]:
    """The scores of always answering one class: the commonest in training, or failing that among these labels."""
    counts = np.bincount(labels, minlength=(commonest or 0) + 1)
    count = int(counts.max() if commonest is None else counts[commonest])
    return {
        "majority_accuracy": count / len(labels),
        "majority_balanced_accuracy": (count > 0) / int(np.count_nonzero(counts)),
    }


def selective_accuracy(outcomes: Outcomes) -> list[float]:
    """Accuracy on the most confident images, at each of `COVERAGES`. Equal confidences share their accuracy."""
    _, tie, counts = np.unique(-outcomes.confidence, return_inverse=True, return_counts=True)
    right = np.cumsum(np.repeat(np.bincount(tie, outcomes.correct) / counts, counts))
    answered = np.ceil(COVERAGES * len(right) - 1e-9).astype(int)
    return (right[answered - 1] / answered).round(5).tolist()


def calibration_fields(outcomes: Outcomes, labels: Array, sets: Array | None, *, bins: bool) -> dict[str, Any]:
    """With `sets`, the RMS error is the mean of each set's own, as the benchmark's authors report it."""
    whole, balanced = Calibration.of(outcomes), Calibration.of(outcomes, weights=class_weights(labels))
    fields = {name: getattr(whole, name) for name in ("ece", "rms_calibration_error", "nll", "brier")}
    if sets is not None:
        each = (Calibration.of(outcomes.take(sets == number)) for number in np.unique(sets))
        fields["rms_calibration_error"] = fmean(own.rms_calibration_error for own in each)
    tables = {"reliability": whole.bins, "balanced_reliability": balanced.bins} if bins else {}
    return fields | {"balanced_ece": balanced.ece} | tables


def tally(
    plain: Outcomes, scaled: Outcomes | None, labels: Array, classes: int, prefix: str = "", sets: Array | None = None
) -> dict[str, Any]:
    """The fields of `Scores` for clean images, or with the `prefix` for corrupted ones."""
    fields = {"accuracy": float(plain.correct.mean()), "selective_accuracy": selective_accuracy(scaled or plain)}
    fields |= by_class(labels, plain.predicted.astype(np.int64), classes)
    fields |= calibration_fields(plain, labels, sets, bins=True)
    named = {prefix + name: value for name, value in fields.items()}
    if scaled is not None:
        named |= {f"scaled_{prefix}{k}": v for k, v in calibration_fields(scaled, labels, sets, bins=False).items()}
    return named
