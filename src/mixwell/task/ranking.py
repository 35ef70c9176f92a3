"""How well scores rank the images that have a class above those that do not."""

import functools
from typing import NamedTuple

import numpy as np

from mixwell.checks import Array

CURVE_POINTS = np.linspace(0, 1, 101)
"""The false positive rates at which a ROC curve is stored, and the recalls of a precision-recall curve."""


class Statistic(NamedTuple):
    """A score, and each image's `influence` on it. The influences sum to 0, and their squares to its variance."""

    value: float
    influence: Array


class Ranking:
    """The images of one class against the rest, of which at least one is positive.

    The positives' scores serve as the thresholds. Tied scores are treated as scikit-learn does.
    """

    def __init__(self, scores: Array, is_positive: Array) -> None:
        self._scores, self._is_positive = scores, is_positive
        self._thresholds, self._positives_at = np.unique(scores[is_positive], return_counts=True)
        self._true_positives = _sums_from_each(self._positives_at)
        self._predicted = len(scores) - np.searchsorted(np.sort(scores), self._thresholds)
        self.num_positives = int(self._true_positives[0])
        self.num_negatives = len(scores) - self.num_positives

    @functools.cached_property
    def _levels(self) -> Array:
        """How many thresholds each image reaches. Sorting is several times faster here than a search for each."""
        levels, counts = (
            np.empty(len(self._scores), np.intp),
            -np.diff(self._predicted, prepend=len(self._scores), append=0),
        )
        levels[np.argsort(self._scores)] = np.repeat(np.arange(len(counts)), counts)
        return levels

    @property
    def mean_precision(self) -> float:
        """The average precision alone: the mean of the precision at each positive's score."""
        return float(self._positives_at @ (self._true_positives / self._predicted) / self.num_positives)

    def average_precision(self) -> Statistic:
        """Return the average precision, with the influences of the jackknife."""
        hits, predicted, counts = self._true_positives, self._predicted, self._positives_at
        value = self.mean_precision
        total = value * self.num_positives
        # Leaving an image out changes the precision at every threshold that it reaches.
        one_fewer = np.maximum(predicted - 1, 1)
        without_negative = total + _sums_before_each(counts * (hits / one_fewer - hits / predicted))
        left_out = (without_negative / self.num_positives)[self._levels]
        left_out[self._is_positive] = value
        if self.num_positives > 1:
            precision = (hits - 1) / one_fewer
            without_positive = total + np.cumsum(counts * (precision - hits / predicted)) - precision
            levels = self._levels[self._is_positive]
            left_out[self._is_positive] = without_positive[levels - 1] / (self.num_positives - 1)
        return Statistic(value, left_out.mean() - left_out)

    def auroc(self) -> Statistic:
        """Return the chance that a positive outscores a negative, of which there must be one, likewise."""
        levels, is_positive = self._levels, self._is_positive
        is_tied = self._thresholds[levels - 1] == self._scores
        tied_negatives = np.bincount(levels[is_tied & ~is_positive] - 1, minlength=len(self._thresholds))
        negatives_beaten = self.num_negatives - (self._predicted - self._true_positives) + tied_negatives / 2
        value = float(self._positives_at @ negatives_beaten / (self.num_positives * self.num_negatives))
        positives_above = np.append(self._true_positives, 0)[levels] + is_tied * self._positives_at[levels - 1] / 2
        influence = (positives_above / self.num_positives - value) / max(self.num_negatives - 1, 1)
        shares_beaten = negatives_beaten[levels[is_positive] - 1] / self.num_negatives
        influence[is_positive] = (shares_beaten - value) / max(self.num_positives - 1, 1)
        return Statistic(value, influence)

    def roc_curve(self) -> Array:
        """Return the highest recall at each false positive rate of `CURVE_POINTS`."""
        false_positive_rates = (self._predicted - self._true_positives)[::-1] / max(self.num_negatives, 1)
        recalls = np.append(0, self._true_positives[::-1] / self.num_positives)
        return recalls[np.searchsorted(false_positive_rates, CURVE_POINTS + 1e-9)]

    def precision_recall_curve(self) -> Array:
        """Return the precision at the highest threshold that gives each recall of `CURVE_POINTS`."""
        recalls = self._true_positives[::-1] / self.num_positives
        return (self._true_positives / self._predicted)[::-1][np.searchsorted(recalls, CURVE_POINTS - 1e-9)]

    def best_f1(self) -> float:
        """Return the highest F1 score that any threshold gives."""
        return float(np.max(2 * self._true_positives / (self._predicted + self.num_positives)))


def f1_score(is_predicted: Array, is_positive: Array) -> Statistic:
    """Return the harmonic mean of precision and recall, for a class with at least one positive image."""
    hits, mentions = is_predicted & is_positive, is_predicted.astype(np.int8) + is_positive
    value = float(2 * hits.sum() / mentions.sum())
    return Statistic(value, (2 * hits - value * mentions) / max(mentions.sum() - 1, 1))


def chance_average_precision(num_positives: Array, num_images: Array) -> Array:
    """Return the expected average precision of a random ranking. On few images it is well above the prevalence."""
    harmonic_numbers = np.cumsum(1 / np.arange(1, num_images.max() + 1))[num_images - 1]
    of_other_positives = (num_positives - 1) / np.maximum(num_images - 1, 1)
    return of_other_positives + (1 - of_other_positives) * harmonic_numbers / num_images


def _sums_from_each(values: Array) -> Array:
    return np.cumsum(values[::-1])[::-1]


def _sums_before_each(values: Array) -> Array:
    return np.append(0, np.cumsum(values))
