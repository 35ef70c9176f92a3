"""How well a model's confidence matches its accuracy."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor
from torch.nn.functional import cross_entropy

from mixwell import checks
from mixwell.checks import Array

BINS = 15
_RMS_BIN_SIZE = 100
_LOG_TEMPERATURES = np.linspace(np.log(0.05), np.log(20), 61)  # The middle one is T = 1.
_HALF_TRUSTED = 16  # With this many images, a run takes its temperature half of the way from 1 to the best fit.


class Outcomes(NamedTuple):
    """All that the scores need to know of each prediction, as `(N,)` float64 arrays."""

    confidence: Array
    correct: Array
    nll: Array
    brier: Array
    predicted: Array

    @classmethod
    def of(cls, logits: Tensor, labels: Tensor, temperature: float = 1.0) -> "Outcomes":
        """From `(N, K)` logits and `(N,)` class indices."""
        logits, labels = _checked(logits, labels)
        log_p = (logits / temperature).log_softmax(1)
        p, true = log_p.exp(), log_p.gather(1, labels[:, None])[:, 0].clamp(min=-1e4)
        predicted, brier = logits.argmax(1), p.square().sum(1) - 2 * true.exp() + 1
        return cls(*(column.double().numpy() for column in (p.amax(1), predicted == labels, -true, brier, predicted)))

    def take(self, rows: Array) -> "Outcomes":
        """Those at these positions, or under this mask."""
        return Outcomes(*(column[rows] for column in self))


def class_weights(labels: Array) -> Array:
    """A weight for each image, with mean 1, under which every class that is there counts alike."""
    counts = np.bincount(labels)
    return len(labels) / (np.count_nonzero(counts) * counts[labels])


@dataclass(frozen=True)
class Calibration:
    """Scores of a set of predictions, as fractions (`nll` in nats).

    `bins` has a row for each confidence bin: how many predictions, their summed confidence, how many are right.
    """

    count: int
    accuracy: float
    ece: float
    rms_calibration_error: float
    nll: float
    brier: float
    bins: list[list[float]]

    @classmethod
    def of(cls, outcomes: Outcomes, bins: int = BINS, weights: Array | None = None) -> "Calibration":
        """Score one set. `weights` apply to the bins and to ECE."""
        confidence, correct, nll, brier, _ = outcomes
        weights = np.ones(len(nll)) if weights is None else weights
        which = np.clip(np.ceil(confidence * bins).astype(int) - 1, 0, bins - 1)  # Bins are (low, high].
        table = np.stack([np.bincount(which, weights * own, bins) for own in (1, confidence, correct)], axis=1)
        rms = _rms_error(confidence, correct)
        return cls(
            len(nll), float(correct.mean()), _ece(table), rms, float(nll.mean()), float(brier.mean()), table.tolist()
        )


def _ece(table: Array) -> float:
    return float(np.abs(table[:, 1] - table[:, 2]).sum() / table[:, 0].sum())


def _rms_error(confidence: Array, correct: Array) -> float:
    """Over bins of 100 by rising confidence. The last takes the remainder, and it counts."""
    # Equal confidences share their accuracy, so that the order of the images cannot matter.
    values, tie, counts = np.unique(confidence, return_inverse=True, return_counts=True)
    gaps = np.repeat(values - np.bincount(tie, correct) / counts, counts)
    which = np.minimum(np.arange(len(gaps)) // _RMS_BIN_SIZE, max(len(gaps) // _RMS_BIN_SIZE - 1, 0))
    return float(np.sqrt((np.bincount(which, gaps) ** 2 / np.bincount(which)).sum() / len(gaps)))


def _checked(logits: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    if not isinstance(logits, Tensor) or not isinstance(labels, Tensor) or labels.is_floating_point():
        raise TypeError("logits must be a float tensor and labels an integer tensor")
    if logits.ndim != 2 or labels.shape != logits.shape[:1] or not len(labels):
        raise ValueError(
            f"logits must be (N, K) and labels (N,), N ≥ 1, got {tuple(logits.shape)} and {tuple(labels.shape)}"
        )
    logits, labels = logits.detach().cpu().double(), labels.cpu().long()
    checks.within(f"labels for {logits.shape[1]} logits", labels.numpy(), 0, logits.shape[1] - 1)
    if not logits.amax(1).isfinite().all():
        raise ValueError("the logits hold NaN or infinity, so there is no prediction to score")
    return logits, labels


def calibration(logits: Tensor, labels: Tensor, *, bins: int = BINS, temperature: float = 1.0) -> Calibration:
    """Accuracy, ECE, RMS calibration error, NLL and Brier score of `(N, K)` logits and `(N,)` class indices."""
    outcomes = Outcomes.of(logits, labels, checks.positive("temperature", temperature))
    return Calibration.of(outcomes, checks.integer("bins", bins, 1))


def fit_temperature(logits: Tensor, labels: Tensor) -> float:
    """The T in [0.05, 20] for which logits / T has the least NLL. Fit it on validation images, never on test.

    With no mistake among them the NLL falls without end as T shrinks, which says nothing of the right T: then
    it is 1.
    """
    return TemperatureFit.of(logits, labels).best()


class TemperatureFit(NamedTuple):
    """All that fitting a temperature needs, as sums over images, so that no logits have to be kept."""

    nll: Any  # At each of `_LOG_TEMPERATURES`.
    mistakes: Any
    weight: Any
    squared_weight: Any

    @classmethod
    def of(cls, logits: Tensor, labels: Tensor, weights: Array | None = None) -> "TemperatureFit":
        """From `(N, K)` logits, `(N,)` class indices and each image's weight."""
        logits, labels = _checked(logits, labels)
        weights = np.ones(len(labels)) if weights is None else weights
        logits = (logits - logits.amax(1, keepdim=True)).clamp(min=-1e4)
        nll = [cross_entropy(logits / t, labels, reduction="none").numpy() @ weights for t in np.exp(_LOG_TEMPERATURES)]
        return cls(np.array(nll), int((logits.argmax(1) != labels).sum()), weights.sum(), weights @ weights)

    def best(self) -> float:
        """The temperature with the least NLL, or 1 if there was no mistake."""
        from scipy.interpolate import CubicSpline

        fine = np.linspace(_LOG_TEMPERATURES[0], _LOG_TEMPERATURES[-1], 60_001)
        curve = CubicSpline(_LOG_TEMPERATURES, self.nll)(fine)
        gains = curve.min() < self.nll[len(self.nll) // 2] - 1e-9
        return float(np.clip(np.exp(fine[curve.argmin()]), 0.05, 20)) if self.mistakes and gains else 1.0

    def cautious(self) -> float:
        """The best fit, pulled towards 1 where images are few: on four, it lands anywhere from 0.1 to 12."""
        count = self.weight**2 / self.squared_weight  # Kish's effective sample size.
        return float(self.best() ** (count**2 / (count**2 + _HALF_TRUSTED**2)))
