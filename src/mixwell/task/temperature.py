"""Temperature scaling (Guo et al. 2017)."""

import numpy as np
from torch import Tensor

from mixwell.checks import Array
from mixwell.task.base import Task, chunks_of_rows

MIN_LOGIT = -1e4
_MIN_TEMPERATURE, _MAX_TEMPERATURE = 0.05, 20
_LOG_TEMPERATURES = np.linspace(np.log(_MIN_TEMPERATURE), np.log(_MAX_TEMPERATURE), 61)  # The middle one is T = 1.
_SHRINKAGE_IMAGES = 16
"""With this many validation images, a run's temperature is the square root of the best fit."""


def best_temperature(task: Task, logits: Tensor, labels: Tensor, weights: Array | None = None) -> float:
    """Return the temperature with the lowest weighted negative log-likelihood, or 1 if every prediction is correct."""
    from scipy.interpolate import CubicSpline

    if weights is None:
        weights = np.ones(len(labels))
    nll, num_errors = np.zeros(len(_LOG_TEMPERATURES)), 0
    for rows in chunks_of_rows(logits.shape):
        num_errors += int(np.sum(task.outcomes(logits[rows], labels[rows]).correct < 1))
        chunk = logits[rows].double().clamp(min=MIN_LOGIT)
        for index, temperature in enumerate(np.exp(_LOG_TEMPERATURES)):
            nll[index] += task.nll(chunk / temperature, labels[rows]).numpy() @ weights[rows]
    grid = np.linspace(_LOG_TEMPERATURES[0], _LOG_TEMPERATURES[-1], 60_001)
    curve = CubicSpline(_LOG_TEMPERATURES, nll)(grid)
    if not num_errors or curve.min() >= nll[len(nll) // 2] - 1e-9:
        return 1.0
    return float(np.clip(np.exp(grid[curve.argmin()]), _MIN_TEMPERATURE, _MAX_TEMPERATURE))


def shrunk_temperature(task: Task, logits: Tensor, labels: Tensor, *, equal_priors: bool) -> float:
    """Return the best temperature, shrunk towards 1 if images are few. On four, it can be anything up to 12."""
    weights = task.balanced_weights(labels.numpy()) if equal_priors else np.ones(len(labels))
    effective_count = weights.sum() ** 2 / (weights @ weights)  # Kish's effective sample size.
    exponent = effective_count**2 / (effective_count**2 + _SHRINKAGE_IMAGES**2)
    return float(best_temperature(task, logits, labels, weights) ** exponent)
