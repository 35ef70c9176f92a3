"""The confidence above which a model's predictions are as accurate as the user needs."""

import math
from collections.abc import Sequence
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


def fit_threshold(
    confidence: Array, correct: Array, min_accuracy: float, clusters: Sequence[int] | Array | None = None
) -> Threshold:
    """Return the lowest of a few thresholds above which accuracy is at least `min_accuracy`, with 95% confidence.

    The Clopper-Pearson bounds are corrected for the number of thresholds, since trying many would find a lucky one.
    Images that share a number in `clusters`, as one patient's do, count as one draw.
    """
    if not 0 < checks.number("min_accuracy", min_accuracy) < 1:
        raise ValueError(f"min_accuracy must be a fraction between 0 and 1, such as 0.98, got {min_accuracy!r}")
    clusters = np.arange(len(correct)) if clusters is None else np.asarray(clusters)
    num_draws, draws_needed = _effective_draws(clusters), math.ceil(math.log(_ALPHA) / math.log(min_accuracy))
    evidence = f"the run's {len(correct):,} validation images"
    if round(num_draws) < len(correct):
        evidence += f", which count as {num_draws:,.0f} because they come in groups,"
    if num_draws < draws_needed:
        raise ValueError(
            f"{evidence} are too few to support an accuracy of {min_accuracy:g}: that takes at least "
            f"{draws_needed:,}, all classified correctly. Ask for less, or train with a larger --val-fraction"
        )

    # Try only the coverages that leave enough draws to pass, even after the correction.
    coverages = np.array(_COVERAGES)
    draws_to_pass = np.log(_ALPHA / np.arange(1, len(coverages) + 1)) / math.log(min_accuracy)
    num_kept = np.ceil(coverages[coverages * num_draws >= draws_to_pass] * len(correct)).astype(int)
    thresholds = np.unique(np.sort(confidence)[-num_kept])
    lower_bounds = []
    for threshold in thresholds:
        is_kept = confidence >= threshold
        lower_bounds.append(_lower_bound(correct[is_kept], clusters[is_kept], _ALPHA / len(thresholds)))
        if lower_bounds[-1] >= min_accuracy:
            return Threshold(float(threshold), float(is_kept.mean()))
    raise ValueError(
        f"at no threshold do {evidence} support an accuracy of {min_accuracy:g}: the most is "
        f"{math.floor(max(lower_bounds) * 1000) / 1000:g}. Ask for less, or train a better model"
    )


def _effective_draws(clusters: Array) -> float:
    """Return Kish's effective number of clusters, which is lower than their number if their sizes differ."""
    _, sizes = np.unique(clusters, return_counts=True)
    return len(clusters) ** 2 / float(sizes @ sizes)


def _lower_bound(correct: Array, clusters: Array, alpha: float) -> float:
    """Return Clopper and Pearson's bound for the worst case, in which a cluster is all correct or all wrong."""
    num_draws = _effective_draws(clusters)
    num_correct = num_draws * correct.mean()
    return float(betaincinv(num_correct, num_draws - num_correct + 1, alpha)) if num_correct else 0.0
