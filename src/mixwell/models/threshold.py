"""How sure a model must be for its answers to be right as often as the user needs."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import betaincinv

from mixwell import checks
from mixwell.checks import Array

_RISK = 0.05
_SHARES = (1, 0.95, 0.9, 0.8, 0.7, 0.6, 0.45, 0.3, 0.15)  # Of the validation images, that a threshold would answer.


class Threshold(NamedTuple):
    """The least `probability` at which to answer, and the share of validation images that are then `answered`."""

    probability: float
    answered: float


def fit_threshold(confidence: Array, correct: Array, min_accuracy: float) -> Threshold:
    """The lowest of a few thresholds above which accuracy is at least `min_accuracy`, with 95% confidence.

    The Clopper-Pearson bounds share the risk, since trying every threshold would find a lucky one.
    """
    if not 0 < checks.number("min_accuracy", min_accuracy) < 1:
        raise ValueError(f"min_accuracy must be a fraction between 0 and 1, such as 0.98, got {min_accuracy!r}")
    if len(correct) < (needed := math.ceil(math.log(_RISK) / math.log(min_accuracy))):
        raise ValueError(
            f"the run's {len(correct):,} validation images are too few to support an accuracy of {min_accuracy:g}: "
            f"that takes at least {needed:,}, all right. Ask for less, or train with a larger --val-fraction"
        )
    values, tie, counts = np.unique(-confidence, return_inverse=True, return_counts=True)
    sizes = np.array(_SHARES) * len(correct)
    tried = sizes[sizes >= np.log(_RISK / np.arange(1, len(sizes) + 1)) / math.log(min_accuracy)]
    cuts = np.unique(np.searchsorted(np.cumsum(counts), tried))
    values, answered, right = values[cuts], np.cumsum(counts)[cuts], np.cumsum(np.bincount(tie, correct))[cuts]
    bounds = np.where(right > 0, betaincinv(np.maximum(right, 1), answered - right + 1, _RISK / len(cuts)), 0)
    if not (enough := np.flatnonzero(bounds >= min_accuracy)).size:
        raise ValueError(
            f"at no threshold do the run's {len(correct):,} validation images support an accuracy of {min_accuracy:g}: "
            f"the most is {math.floor(bounds.max() * 1000) / 1000:g}. Ask for less, or train a better model"
        )
    return Threshold(float(-values[enough[-1]]), float(answered[enough[-1]] / len(correct)))
