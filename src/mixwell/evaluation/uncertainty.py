"""Intervals and tests that count both sources of chance: which images were tested, and the training seed."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import stdtrit

from mixwell.checks import Array
from mixwell.data.dataset import ImageSet
from mixwell.evaluation.calibration import class_weights

_LEAST_P = 1e-12


class Design(NamedTuple):
    """How a split's images count: `Estimate.of(scores, *design)` weighs every class alike, and each cluster as one
    draw.
    """

    weights: Array
    clusters: Array | None = None

    @classmethod
    def of(cls, images: ImageSet) -> "Design":
        """For images that have been split."""
        return cls(class_weights(images.labels), images.clusters)


class Estimate(NamedTuple):
    """A mean, and for each source of chance, images first, its variance and that variance's degrees of freedom."""

    value: float
    variances: Array
    freedoms: Array

    @classmethod
    def of(cls, scores: Array, weights: Array | None = None, clusters: Array | None = None) -> "Estimate":
        """From `(seeds, images)` scores, or from the difference of two methods' scores on the same ones.

        The variances of the two margins add. Each holds the seed-by-image noise, so the sum errs on the wide side.
        With one seed only the images count. Two pseudo-counts keep the error from vanishing when every answer is
        right. `weights`, with mean 1, make it a weighted mean over the images. Images that share a number in
        `clusters`, as one patient's do, count as one draw.
        """
        seeds, images = scores.shape
        weights = np.ones(images) if weights is None else weights
        clusters = np.arange(images) if clusters is None else np.unique(clusters, return_inverse=True)[1]
        by_seed, masses = np.average(scores, 1, weights), np.bincount(clusters, weights)
        draws, effective = len(masses), images**2 / (masses @ masses)
        spread = np.square(np.bincount(clusters, weights * (scores.mean(0) - by_seed.mean()))).sum() / images**2
        parts = [(spread * draws / max(draws - 1, 1) + 2 / (effective * draws), max(effective - 1, 1))]
        parts += [(by_seed.var(ddof=1) / seeds, seeds - 1)] if seeds > 1 else []
        return cls(float(by_seed.mean()), *np.array(parts).T)

    @property
    def error(self) -> float:
        """The standard error."""
        return float(self.variances.sum() ** 0.5)

    @property
    def from_images(self) -> float:
        """The share of the variance that is the images'. The rest is the seeds'."""
        return float(self.variances[0] / self.variances.sum())

    def _reach(self, risk: float) -> float:
        """Banerjee's (1961) bound. Welch's approximation covers too seldom where three seeds happen to agree."""
        return float((stdtrit(self.freedoms, risk / 2) ** 2 @ self.variances) ** 0.5)

    def interval(self, low: float = 0.0, high: float = 1.0) -> list[float]:
        """The 95% interval, kept within [low, high]."""
        return [max(self.value - self._reach(0.05), low), min(self.value + self._reach(0.05), high)]

    @property
    def p_value(self) -> float:
        """Two-sided, against a true value of 0: the risk at which the interval just reaches it."""
        if self._reach(_LEAST_P) <= abs(self.value):
            return _LEAST_P
        if abs(self.value) <= self._reach(1.0):
            return 1.0
        return float(np.exp(brentq(lambda log_p: self._reach(np.exp(log_p)) - abs(self.value), np.log(_LEAST_P), 0)))


def holm(p_values: list[float]) -> list[float]:
    """p-values adjusted for making all of these tests at once."""
    order = np.argsort(p_values)
    adjusted = np.maximum.accumulate(np.array(p_values)[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1)[np.argsort(order)].tolist()
