"""Class priors: how common a model's probabilities take each class to be."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from mixwell import checks
from mixwell.checks import Array
from mixwell.task.base import Task
from mixwell.task.temperature import MIN_LOGIT

_LOG_TEMPERATURE_STD = 1.0
_STRENGTH_STD = 0.5
"""The fit has Gaussian priors around T = 1 and Bayes' rule, so that it is stable on few or separable images."""


class PriorCorrection(NamedTuple):
    """`(logits + logit_offsets) / temperature` give calibrated probabilities under the new priors."""

    temperature: float
    logit_offsets: list[float]


def class_shares(class_counts: Array) -> Array:
    """Return each class's share of the images. An empty class counts as one image, so that it has a logarithm."""
    counts = np.maximum(class_counts, 1)
    return counts / counts.sum()


def fit_prior_correction(
    task: Task, logits: Tensor, labels: Tensor, log_ratios: Array, priors: Array
) -> PriorCorrection:
    """Fit a temperature T and a strength α together, so that `logits / T + α · log_ratios` is calibrated.

    Bayes' rule gives α = 1. A network that has memorised its few images of a rare class needs less, because it already
    underrates that class on new images.

    Args:
        task: The kind of label.
        logits: The `(N, K)` logits of the validation images.
        labels: Their labels.
        log_ratios: For each class, the log of its wanted prior over the prior that the network was trained for.
        priors: The wanted priors. The validation images are weighted to match them.
    """
    from scipy.optimize import minimize

    logits, ratios = logits.double().clamp(min=MIN_LOGIT), torch.from_numpy(log_ratios)
    weights = torch.from_numpy(task.balanced_weights(labels.numpy()) * priors[task.strata(labels.numpy())])
    weights *= weights.sum() / weights.square().sum()  # They now add up to the effective number of images.

    def loss_and_gradient(values: Array) -> tuple[float, Array]:
        parameters = torch.tensor(values, requires_grad=True)
        with torch.enable_grad():
            log_temperature, strength = parameters
            nll = task.nll(logits / log_temperature.exp() + strength * ratios, labels) @ weights
            penalty = (log_temperature / _LOG_TEMPERATURE_STD) ** 2 + ((strength - 1) / _STRENGTH_STD) ** 2
            loss = nll + penalty / 2
        [gradient] = torch.autograd.grad(loss, parameters)
        return loss.item(), gradient.numpy()

    log_temperature, strength = minimize(loss_and_gradient, [0.0, 1.0], jac=True, bounds=[(-3, 3), (None, None)]).x
    temperature = float(np.exp(log_temperature))
    return PriorCorrection(temperature, (temperature * strength * log_ratios).tolist())


def parse_priors(priors: Any, classes: Sequence[str]) -> Array:
    """Return the shares that the user gave as "equal", as a number for each class, or as a dict by class name."""
    if isinstance(priors, str):
        checks.choice("priors", priors, ["data", "equal"])
        return np.full(len(classes), 1 / len(classes))
    if isinstance(priors, Mapping):
        by_name = {str(name): share for name, share in priors.items()}
        for name in by_name:
            checks.choice("each class in priors", name, classes)
        missing = [name for name in classes if name not in by_name]
        if missing:
            raise ValueError(f"priors must give a share for every class, and has none for {missing[0]!r}")
        priors = [by_name[name] for name in classes]
    shares = np.asarray(priors)
    is_numeric = shares.shape == (len(classes),) and shares.dtype.kind in "iuf"
    if not is_numeric or not np.isfinite(shares).all() or shares.min() < 0 or shares.sum() == 0:
        raise ValueError(
            f"priors must hold a share or a count for each of the {len(classes)} classes, none negative and not all "
            f"zero, got {priors!r}"
        )
    return shares / shares.sum()
