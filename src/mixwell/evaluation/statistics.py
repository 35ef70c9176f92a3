"""Intervals and tests that count both sources of variance: the sample of test images, and the training seed."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import stdtrit

from mixwell.checks import Array
from mixwell.runs.data_records import DataSummary, SplitRecord
from mixwell.task import TASKS, Task, stored_labels
from mixwell.task.ranking import Statistic

_MIN_P_VALUE = 1e-12


class Sampling(NamedTuple):
    """How a split's images count in an estimate.

    Attributes:
        weights: A weight for each image, with mean 1.
        clusters: Images that share a number here, as one patient's do, count as one draw.
        leverage: How much each image can move the estimate, with mean 1, if that is not its weight.
    """

    weights: Array
    clusters: Array | None = None
    leverage: Array | None = None

    @classmethod
    def of(cls, task: Task, labels: Array, clusters: Sequence[int] | Array | None) -> "Sampling":
        """Weigh images with these labels for the task's main score. `clusters` may be empty."""
        known_clusters = np.asarray(clusters) if clusters is not None and len(clusters) else None
        return cls(task.balanced_weights(labels), known_clusters, task.leverage(labels))

    @classmethod
    def of_split(cls, data: DataSummary, split: SplitRecord) -> "Sampling":
        """Do the same for a stored split."""
        return cls.of(TASKS[data.task], stored_labels(data, split), split.clusters)


class Estimate(NamedTuple):
    """A mean, with the variance and the degrees of freedom of the images and then, if there are several, the seeds."""

    value: float
    variances: Array
    degrees_of_freedom: Array

    @classmethod
    def of(
        cls, scores: Array, weights: Array | None = None, clusters: Array | None = None, leverage: Array | None = None
    ) -> "Estimate":
        """Estimate the mean of `(seeds, images)` scores. The other arguments are as in `Sampling`.

        The variances over images and over seeds are added. Each includes the seed-by-image noise, so their sum errs
        on the wide side. Two pseudo-counts keep the error above zero when every prediction is correct.
        """
        num_seeds, num_images = scores.shape
        if weights is None:
            weights = np.ones(num_images)
        clusters = np.arange(num_images) if clusters is None else np.unique(clusters, return_inverse=True)[1]
        seed_means = np.average(scores, 1, weights)
        cluster_weights = np.bincount(clusters, weights if leverage is None else leverage)
        num_clusters = len(cluster_weights)
        effective_clusters = num_images**2 / (cluster_weights @ cluster_weights)
        cluster_residuals = np.bincount(clusters, weights * (scores.mean(0) - seed_means.mean()))
        image_variance = np.square(cluster_residuals).sum() / num_images**2 * num_clusters / max(num_clusters - 1, 1)
        variances = [image_variance + 2 / (effective_clusters * num_clusters)]
        # If a few heavy clusters, such as a rare class's, make up the variance, it is known only as well as they show.
        # Satterthwaite's count is doubled, since the squares of bounded scores vary less than those of normal ones.
        heavy_clusters = np.sum(cluster_weights**2) ** 2 / np.sum(cluster_weights**4)
        degrees_of_freedom = [max(min(effective_clusters - 1, 2 * heavy_clusters), 1)]
        if num_seeds > 1:
            variances.append(seed_means.var(ddof=1) / num_seeds)
            degrees_of_freedom.append(num_seeds - 1)
        return cls(float(seed_means.mean()), np.array(variances), np.array(degrees_of_freedom, float))

    @classmethod
    def of_difference(cls, first: Array, second: Array, sampling: Sampling) -> "Estimate":
        """Estimate the gap between two methods' `(seeds, images)` scores on the same images.

        With equally many seeds, the runs are paired by seed. Otherwise the two methods are taken to vary equally from
        seed to seed, and that variance is pooled, so that a method with one seed does not count as exact.
        """
        if len(first) == len(second):
            return cls.of(first - second, *sampling)
        over_images = cls.of((first.mean(0) - second.mean(0))[None], *sampling)
        seed_means = [np.average(scores, 1, sampling.weights) for scores in (first, second)]
        degrees_of_freedom = len(first) + len(second) - 2
        pooled_variance = sum(means.var() * len(means) for means in seed_means) / degrees_of_freedom
        return cls(
            over_images.value,
            np.append(over_images.variances, pooled_variance * (1 / len(first) + 1 / len(second))),
            np.append(over_images.degrees_of_freedom, degrees_of_freedom),
        )

    @property
    def standard_error(self) -> float:
        """The standard error of the mean."""
        return float(self.variances.sum() ** 0.5)

    @property
    def image_share(self) -> float:
        """The share of the variance that comes from the images. The rest comes from the seeds."""
        return float(self.variances[0] / self.variances.sum())

    def _half_width(self, alpha: float) -> float:
        """Banerjee's (1961) bound. Welch's approximation covers too seldom when three seeds happen to agree."""
        return float((stdtrit(self.degrees_of_freedom, alpha / 2) ** 2 @ self.variances) ** 0.5)

    def interval(self, low: float = 0.0, high: float = 1.0) -> list[float]:
        """Return the 95% confidence interval, clipped to [low, high]."""
        half_width = self._half_width(0.05)
        return [max(self.value - half_width, low), min(self.value + half_width, high)]

    @property
    def p_value(self) -> float:
        """The two-sided p-value against a true value of 0: the level at which the interval just reaches 0."""
        if self._half_width(_MIN_P_VALUE) <= abs(self.value):
            return _MIN_P_VALUE
        if abs(self.value) <= self._half_width(1.0):
            return 1.0
        log_p = brentq(lambda log_alpha: self._half_width(np.exp(log_alpha)) - abs(self.value), np.log(_MIN_P_VALUE), 0)
        return float(np.exp(log_p))


def share_interval(statistic: Statistic, is_counted: Array, clusters: Array | None) -> list[float]:
    """Return the 95% interval of a score from 0 to 1, such as one class's recall or its average precision.

    It is Wilson's interval, for as many independent images as would give the score's variance. Half an image that is
    right and half of one that is wrong keep that variance above zero.

    Args:
        statistic: The score, and each image's influence on it.
        is_counted: The images that the score mainly rests on, such as the positives.
        clusters: As in `Sampling`, counted from 0.
    """
    value, influence = statistic
    num_draws = float(np.count_nonzero(is_counted))
    if clusters is not None:
        influence, sizes = np.bincount(clusters, influence), np.bincount(clusters[is_counted])
        num_draws = num_draws**2 / float(sizes @ sizes)
    shrunk = (num_draws * value + 0.5) / (num_draws + 1)
    effective_images = shrunk * (1 - shrunk) / (influence @ influence + 0.5 / (num_draws + 1) ** 2)
    spread = stdtrit(num_draws, 0.975) ** 2 / effective_images
    centre, half_width = value + spread / 2, np.sqrt(spread * value * max(1 - value, 0) + spread**2 / 4)
    low, high = (float(centre + sign * half_width) / float(1 + spread) for sign in (-1, 1))
    return [min(max(low, 0.0), value), max(min(high, 1.0), value)]


def proportion(is_right: Array, is_counted: Array) -> Statistic:
    """Return the share of the counted images that are right."""
    value = float(np.mean(is_right[is_counted]))
    return Statistic(value, is_counted * (is_right - value) / np.count_nonzero(is_counted))


def holm(p_values: list[float]) -> list[float]:
    """Adjust p-values for multiple comparisons by Holm's method."""
    order = np.argsort(p_values)
    adjusted = np.maximum.accumulate(np.array(p_values)[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1)[np.argsort(order)].tolist()
