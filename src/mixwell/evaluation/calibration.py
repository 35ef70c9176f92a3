"""Temperature scaling, and the calibration metrics as public functions."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from mixwell import checks
from mixwell.checks import Array
from mixwell.nn.logits import is_softmax, read_logits
from mixwell.task import MULTICLASS, Task
from mixwell.task.metrics import ECE_BINS, Calibration

_MIN_TEMPERATURE, _MAX_TEMPERATURE = 0.05, 20
_LOG_TEMPERATURES = np.linspace(np.log(_MIN_TEMPERATURE), np.log(_MAX_TEMPERATURE), 61)  # The middle one is T = 1.
MIN_LOGIT = -1e4
_MIN_ROWS_TO_JUDGE = 4
_SHRINKAGE_IMAGES = 16
"""With this many validation images, a run's temperature is the square root of the best fit."""


def calibration(logits: Tensor, labels: Tensor, *, bins: int = ECE_BINS, temperature: float = 1.0) -> Calibration:
    """Measure the accuracy and calibration of a batch of predictions.

    Args:
        logits: A float tensor of shape `(N, K)`, or `(N,)` or `(N, 1)` for one logit of two classes. Rows of
            probabilities that sum to 1 are taken by their logarithms.
        labels: Class indices of shape `(N,)`.
        bins: The number of confidence bins for ECE. They have equal widths.
        temperature: The logits are divided by this first.

    Returns:
        A record with `count`, `accuracy`, `ece`, `rms_calibration_error`, `nll`, `brier` and `bins`.
    """
    outcomes = MULTICLASS.outcomes(*_check_inputs(logits, labels), checks.positive("temperature", temperature))
    return Calibration.of(outcomes, checks.integer("bins", bins, 1))


def fit_temperature(logits: Tensor, labels: Tensor) -> float:
    """Fit the temperature T that minimises the negative log-likelihood of `logits / T`.

    Fit it on validation images, never on test images.

    Args:
        logits: A float tensor of shape `(N, K)`, or `(N,)` or `(N, 1)` for one logit of two classes. Rows of
            probabilities that sum to 1 are taken by their logarithms.
        labels: Class indices of shape `(N,)`.

    Returns:
        The temperature, between 0.05 and 20. It is 1 if every prediction is correct, because the loss then keeps
        falling as T shrinks, and has no minimum.
    """
    return TemperatureFit.of(MULTICLASS, *_check_inputs(logits, labels)).best()


class TemperatureFit(NamedTuple):
    """The sums over images that fitting a temperature needs. Batches are merged, so no logits have to be kept."""

    nll: Array  # At each of `_LOG_TEMPERATURES`.
    num_errors: int
    weight: float
    squared_weight: float

    @classmethod
    def of(cls, task: Task, logits: Tensor, labels: Tensor, weights: Array | None = None) -> "TemperatureFit":
        """Compute the sums for one batch, with a weight for each image."""
        if weights is None:
            weights = np.ones(len(labels))
        num_errors = int(np.sum(task.outcomes(logits, labels).correct < 1))
        logits = logits.double().clamp(min=MIN_LOGIT)
        nll = [task.nll(logits / temperature, labels).numpy() @ weights for temperature in np.exp(_LOG_TEMPERATURES)]
        return cls(np.array(nll), num_errors, float(weights.sum()), float(weights @ weights))

    @classmethod
    def merge(cls, batches: list["TemperatureFit"]) -> "TemperatureFit":
        """Add up the sums of several batches."""
        return cls._make(sum(values) for values in zip(*batches, strict=True))

    def best(self) -> float:
        """Return the temperature with the lowest negative log-likelihood, or 1 if every prediction was correct."""
        from scipy.interpolate import CubicSpline

        grid = np.linspace(_LOG_TEMPERATURES[0], _LOG_TEMPERATURES[-1], 60_001)
        curve = CubicSpline(_LOG_TEMPERATURES, self.nll)(grid)
        unscaled_nll = self.nll[len(self.nll) // 2]
        if not self.num_errors or curve.min() >= unscaled_nll - 1e-9:
            return 1.0
        return float(np.clip(np.exp(grid[curve.argmin()]), _MIN_TEMPERATURE, _MAX_TEMPERATURE))

    def shrunk(self) -> float:
        """Return the best temperature, shrunk towards 1 if images are few. On four, it can be anything up to 12."""
        effective_count = self.weight**2 / self.squared_weight  # Kish's effective sample size.
        return float(self.best() ** (effective_count**2 / (effective_count**2 + _SHRINKAGE_IMAGES**2)))


def _check_inputs(logits: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """Return `(N, K)` logits and `(N,)` class indices on the CPU."""
    if not isinstance(logits, Tensor) or not isinstance(labels, Tensor):
        raise TypeError("logits must be a float tensor and labels an integer tensor")
    if logits.ndim not in (1, 2) or labels.shape not in (logits.shape[:1], (len(logits), 1)) or not len(labels):
        raise ValueError(
            f"logits must be (N, K) and labels (N,), N ≥ 1, got {tuple(logits.shape)} and {tuple(labels.shape)}"
        )
    outputs, labels = read_logits(logits.detach().cpu()), labels.cpu().flatten()
    if labels.is_floating_point() and not torch.equal(labels, labels.round()):
        raise TypeError("labels must be class indices, and not soft targets")
    if not is_softmax(outputs) and len(outputs) >= _MIN_ROWS_TO_JUDGE and 0 <= outputs.min() < outputs.max() <= 1:
        raise ValueError(
            "every logit lies in [0, 1], so they seem to be probabilities. Pass the values from before the sigmoid "
            "or the softmax, or else torch.logit(p) for a sigmoid and p.log() for a softmax"
        )
    return MULTICLASS.to_logits(outputs), labels.long()
