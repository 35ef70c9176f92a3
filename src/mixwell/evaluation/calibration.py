"""How well a model's confidence matches its accuracy."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from mixwell import checks
from mixwell.checks import Array

BINS = 15
_RMS_BIN_SIZE = 100
_TEMPERATURES = (0.05, 20.0)


class Outcomes(NamedTuple):
    """All that the scores need to know of each prediction, as `(N,)` float64 arrays."""

    confidence: Array
    correct: Array
    nll: Array
    brier: Array

    @classmethod
    def of(cls, logits: Tensor, labels: Tensor, temperature: float = 1.0) -> "Outcomes":
        """From `(N, K)` logits and `(N,)` class indices."""
        logits, labels = _checked(logits, labels)
        log_p = (logits / temperature).log_softmax(1)
        p, true = log_p.exp(), log_p.gather(1, labels[:, None])[:, 0].clamp(min=-1e4)
        columns = (p.amax(1), (logits.argmax(1) == labels).double(), -true, p.square().sum(1) - 2 * true.exp() + 1)
        return cls(*(column.numpy() for column in columns))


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
    def of(cls, outcomes: Outcomes, bins: int = BINS) -> "Calibration":
        """Score one set."""
        confidence, correct, nll, brier = outcomes
        which = np.clip(np.ceil(confidence * bins).astype(int) - 1, 0, bins - 1)  # Bins are (low, high].
        table = np.stack([np.bincount(which, w, bins) for w in (None, confidence, correct)], axis=1)
        rms = _rms_error(confidence, correct)
        return cls(
            len(nll), float(correct.mean()), _ece(table), rms, float(nll.mean()), float(brier.mean()), table.tolist()
        )

    @classmethod
    def pooled(cls, parts: list["Calibration"]) -> "Calibration":
        """Several sets as one. ECE is over all their predictions; the other scores are means of the sets'."""
        table = np.sum([part.bins for part in parts], axis=0)
        accuracy, rms, nll, brier = np.mean(
            [(p.accuracy, p.rms_calibration_error, p.nll, p.brier) for p in parts], 0
        ).tolist()
        return cls(sum(part.count for part in parts), accuracy, _ece(table), rms, nll, brier, table.tolist())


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
    from scipy.optimize import minimize_scalar

    logits, labels = _checked(logits, labels)
    if torch.equal(logits.argmax(1), labels):
        return 1.0

    def nll(log_t: float) -> float:
        return cross_entropy(logits / np.exp(log_t), labels).item()

    best = minimize_scalar(nll, bounds=np.log(_TEMPERATURES), method="bounded")
    return float(np.exp(best.x)) if best.fun < nll(0) else 1.0
