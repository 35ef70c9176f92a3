"""Intervals and tests that count both sources of chance: which images were tested, and the training seed."""

from typing import NamedTuple

import numpy as np
from scipy.special import stdtr, stdtrit

from mixwell.checks import Array


class Estimate(NamedTuple):
    """A mean, its standard error, and the degrees of freedom of that error."""

    value: float
    error: float
    freedom: float

    @classmethod
    def of(cls, scores: Array) -> "Estimate":
        """From `(seeds, images)` scores, or from the difference of two methods' scores on the same ones.

        The variances of the two margins add (Welch-Satterthwaite). Each holds the seed-by-image noise, so the
        sum errs on the wide side. With one seed only the images count. Two pseudo-counts keep the error from
        vanishing when every answer is right.
        """
        seeds, images = scores.shape
        parts = [((scores.mean(0).var() * images / max(images - 1, 1) + 2 / images) / images, max(images - 1, 1))]
        parts += [(scores.mean(1).var(ddof=1) / seeds, seeds - 1)] if seeds > 1 else []
        variance = sum(part for part, _ in parts)
        return cls(float(scores.mean()), float(variance**0.5), float(variance**2 / sum(v**2 / n for v, n in parts)))

    def interval(self, low: float = 0.0, high: float = 1.0) -> list[float]:
        """The 95% interval, kept within [low, high]."""
        reach = float(stdtrit(self.freedom, 0.975)) * self.error
        return [max(self.value - reach, low), min(self.value + reach, high)]

    @property
    def p_value(self) -> float:
        """Two-sided, against a true value of 0."""
        return 2 * float(stdtr(self.freedom, -abs(self.value) / self.error))


def holm(p_values: list[float]) -> list[float]:
    """p-values adjusted for making all of these tests at once."""
    order = np.argsort(p_values)
    adjusted = np.maximum.accumulate(np.array(p_values)[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1)[np.argsort(order)].tolist()


def balanced(clean: Array, corrupted: Array, rows: Array) -> Array:
    """Scores for each image whose mean is that of clean and corrupted accuracy, with the right variance.

    `clean` is `(seeds, N)`; `corrupted` is `(seeds, n)`, for the sample at `rows`.
    """
    mean = corrupted.mean(1, keepdims=True)
    spread = np.repeat(mean, clean.shape[1], axis=1)
    spread[:, rows] += (corrupted - mean) * clean.shape[1] / len(rows)
    return (clean + spread) / 2
