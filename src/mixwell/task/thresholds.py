"""Calibrate independent labels, and choose the threshold of each."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softplus

from mixwell.checks import Array
from mixwell.task.base import Task, chunks_of_rows
from mixwell.task.priors import PriorCorrection
from mixwell.task.ranking import Ranking

_LOG_TEMPERATURE_STD = 0.5
_OFFSET_STD = 1.0
"""The fit has Gaussian priors around the network's own logits, so that it is stable on few or separable images."""
_MAX_LOGIT = 1e3
_MIN_THRESHOLD = 0.1  # For a label that the model has not learnt, the best F1 comes from giving it to every image.


def fit_label_offsets(logits: Tensor, labels: Tensor) -> PriorCorrection:
    """Fit one temperature, and an offset for each label, to `(N, K)` logits and labels. Unknown labels are NaN."""
    from scipy.optimize import minimize

    # The curvature along each parameter grows with its positives, so these units make the problem well conditioned.
    num_positives = (labels == 1).sum(0).numpy()
    units = 1 / np.sqrt(1 + np.append(num_positives.sum(), num_positives))
    prior_precisions = np.append(_LOG_TEMPERATURE_STD, np.full(logits.shape[1], _OFFSET_STD)) ** -2

    def loss_and_gradient(values: Array) -> tuple[float, Array]:
        parameters = values * units
        gradient = prior_precisions * parameters
        loss = gradient @ parameters / 2
        for rows in chunks_of_rows(logits.shape):
            scaled = logits[rows].double().clamp(-_MAX_LOGIT, _MAX_LOGIT) / np.exp(parameters[0])
            shifted, targets = scaled + torch.from_numpy(parameters[1:]), labels[rows].double()
            errors = (shifted.sigmoid() - targets).nan_to_num()
            loss += (softplus(shifted) - targets * shifted).nansum().item()
            gradient += np.append(-(errors * scaled).sum().item(), errors.sum(0).numpy())
        return loss, gradient * units

    bounds = [(-3 / units[0], 3 / units[0]), *[(None, None)] * logits.shape[1]]
    fitted = minimize(loss_and_gradient, np.zeros(len(units)), jac=True, bounds=bounds, tol=1e-7).x * units
    temperature = float(np.exp(fitted[0]))
    return PriorCorrection(temperature, (temperature * fitted[1:]).tolist())


def fit_thresholds(task: Task, logits: Array, labels: Array) -> Array:
    """Return for each label the calibrated probability above which predicting it gives the highest expected F1.

    That is half of the highest F1 that can be reached (Lipton et al. 2014). It varies far less between samples than
    the threshold that happens to reach it. A label with no positive image gets the neutral 0.5.
    """
    thresholds = np.full(logits.shape[1], 0.5)
    for index, (_, scores, is_positive) in enumerate(task.by_class(logits, labels)):
        if is_positive.any():
            thresholds[index] = max(Ranking(scores, is_positive).best_f1() / 2, _MIN_THRESHOLD)
    return thresholds
