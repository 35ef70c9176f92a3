"""Metrics of a model's confidence, which need only each prediction's confidence and whether it was correct."""

from dataclasses import dataclass

import numpy as np

from mixwell.checks import Array
from mixwell.task.base import Outcomes

ECE_BINS = 15
COVERAGES = np.arange(1, 51) / 50
"""The fractions of the images at which selective accuracy is measured."""
_RMS_BIN_SIZE = 100


@dataclass(frozen=True)
class Calibration:
    """The accuracy and calibration of a set of predictions.

    Attributes:
        count: The number of predictions.
        accuracy: The fraction that are correct.
        ece: The expected calibration error, as a fraction.
        rms_calibration_error: The root mean square calibration error, as a fraction.
        nll: The mean negative log-likelihood, in nats.
        brier: The Brier score.
        bins: For each confidence bin, the number of predictions, their summed confidence and the number correct.
    """

    count: int
    accuracy: float
    ece: float
    rms_calibration_error: float
    nll: float
    brier: float
    bins: list[list[float]]

    @classmethod
    def of(cls, outcomes: Outcomes, num_bins: int = ECE_BINS, weights: Array | None = None) -> "Calibration":
        """Score a set of predictions. `weights` apply to the bins and to ECE."""
        count = len(outcomes.confidence)
        if weights is None:
            weights = np.ones(count)
        # A bin includes its upper edge, so that a confidence of 1 has a bin.
        bin_indices = np.clip(np.ceil(outcomes.confidence * num_bins).astype(int) - 1, 0, num_bins - 1)
        bin_counts = np.bincount(bin_indices, weights, num_bins)
        bin_confidence = np.bincount(bin_indices, weights * outcomes.confidence, num_bins)
        bin_correct = np.bincount(bin_indices, weights * outcomes.correct, num_bins)
        return cls(
            count=count,
            accuracy=float(outcomes.correct.mean()),
            ece=float(np.abs(bin_confidence - bin_correct).sum() / bin_counts.sum()),
            rms_calibration_error=_rms_calibration_error(outcomes),
            nll=float(outcomes.nll.mean()),
            brier=float(outcomes.brier.mean()),
            bins=np.stack([bin_counts, bin_confidence, bin_correct], axis=1).tolist(),
        )


def selective_accuracy(outcomes: Outcomes) -> list[float]:
    """Return the accuracy on the most confident predictions, at each of `COVERAGES`."""
    _, correct = _sort_by_confidence(-outcomes.confidence, outcomes.correct)
    num_answered = np.ceil(COVERAGES * len(correct) - 1e-9).astype(int)
    return (np.cumsum(correct)[num_answered - 1] / num_answered).round(5).tolist()


def _rms_calibration_error(outcomes: Outcomes) -> float:
    """Use bins of 100 predictions in order of confidence. The last bin also takes the remainder."""
    confidence, correct = _sort_by_confidence(outcomes.confidence, outcomes.correct)
    last_bin = max(len(correct) // _RMS_BIN_SIZE - 1, 0)
    bin_indices = np.minimum(np.arange(len(correct)) // _RMS_BIN_SIZE, last_bin)
    summed_gaps = np.bincount(bin_indices, confidence - correct)
    return float(np.sqrt((summed_gaps**2 / np.bincount(bin_indices)).sum() / len(correct)))


def _sort_by_confidence(confidence: Array, correct: Array) -> tuple[Array, Array]:
    """Sort both arrays. Ties share their mean accuracy, so that the order of the images cannot change a metric."""
    values, tie_indices, tie_sizes = np.unique(confidence, return_inverse=True, return_counts=True)
    tie_accuracy = np.bincount(tie_indices, correct) / tie_sizes
    return np.repeat(values, tie_sizes), np.repeat(tie_accuracy, tie_sizes)


def ratios(numerators: Array, denominators: Array) -> list[float | None]:
    """Divide two arrays of counts, with None in place of a division by zero."""
    pairs = zip(numerators.tolist(), denominators.tolist(), strict=True)
    return [numerator / denominator if denominator else None for numerator, denominator in pairs]


def probability_bins(probabilities: Array, is_positive: Array) -> Array:
    """Return `(bins, 3)` sums for one class: of the images, of their probabilities, and of those that have it."""
    indices = np.clip(np.ceil(probabilities * ECE_BINS).astype(np.intp) - 1, 0, ECE_BINS - 1)
    counts, positives = (np.bincount(chosen, minlength=ECE_BINS) for chosen in (indices, indices[is_positive]))
    return np.stack([counts, np.bincount(indices, probabilities, ECE_BINS), positives], axis=1)


def binned_ece(bins: Array) -> float:
    """Return the expected calibration error of what `probability_bins` gives."""
    return float(np.abs(bins[:, 1] - bins[:, 2]).sum() / bins[:, 0].sum())
