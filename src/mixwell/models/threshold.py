"""The confidence above which a model's predictions are as accurate as the user needs."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import betaincinv

from mixwell import checks
from mixwell.checks import Array

_ALPHA = 0.05
_COVERAGES = (1, 0.95, 0.9, 0.8, 0.7, 0.6, 0.45, 0.3, 0.15)
"""The thresholds that are tried keep these fractions of the validation images."""


class Threshold(NamedTuple):
    """The lowest `probability` that is trusted, and the fraction of the validation images that reach it."""

    probability: float
    coverage: float


def fit_threshold(confidence: Array, correct: Array, min_accuracy: float) -> Threshold:
    """Return the lowest of a few thresholds above which accuracy is at least `min_accuracy`, with 95% confidence.

    The Clopper-Pearson bounds are corrected for the number of thresholds, since trying many would find a lucky one.
    """
    if not 0 < checks.number("min_accuracy", min_accuracy) < 1:
        raise ValueError(f"min_accuracy must be a fraction between 0 and 1, such as 0.98, got {min_accuracy!r}")
    images_needed = math.ceil(math.log(_ALPHA) / math.log(min_accuracy))
    if len(correct) < images_needed:
        raise ValueError(
            f"the run's {len(correct):,} validation images are too few to support an accuracy of {min_accuracy:g}: "
            f"that takes at least {images_needed:,}, all classified correctly. Ask for less, or train with a larger "
            "--val-fraction"
        )
    # Try only the coverages that leave enough images to pass, even after the correction.
    sizes = np.array(_COVERAGES) * len(correct)
    sizes = sizes[sizes >= np.log(_ALPHA / np.arange(1, len(sizes) + 1)) / math.log(min_accuracy)]
    negated, tie_indices, tie_sizes = np.unique(-confidence, return_inverse=True, return_counts=True)
    cuts = np.unique(np.searchsorted(np.cumsum(tie_sizes), sizes))
    num_kept, num_correct = np.cumsum(tie_sizes)[cuts], np.cumsum(np.bincount(tie_indices, correct))[cuts]
    lower_bounds = betaincinv(np.maximum(num_correct, 1), num_kept - num_correct + 1, _ALPHA / len(cuts))
    lower_bounds[num_correct == 0] = 0
    passing = np.flatnonzero(lower_bounds >= min_accuracy)
    if not passing.size:
        raise ValueError(
            f"at no threshold do the run's {len(correct):,} validation images support an accuracy of {min_accuracy:g}: "
            f"the most is {math.floor(lower_bounds.max() * 1000) / 1000:g}. Ask for less, or train a better model"
        )
    lowest = passing[-1]
    return Threshold(float(-negated[cuts[lowest]]), float(num_kept[lowest] / len(correct)))
