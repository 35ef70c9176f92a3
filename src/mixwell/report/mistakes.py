"""Choose the test images that a person should look at."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mixwell.checks import Array
from mixwell.runs.records import Thumbnail
from mixwell.runs.scores import Predictions
from mixwell.task import Task

_MAX_IMAGES = 18
_MAX_SUCCESSES = 12


class ShownImage(NamedTuple):
    """A test image as the model saw it, whose caption is its file name, and a heat map over it if there is one."""

    thumbnail: Thumbnail
    labels: list[str]
    predicted: list[str]
    confidence: float
    heat_map: Thumbnail | None = None


def most_confident_mistakes(predictions: Predictions, strata: Array) -> Array:
    """Return the rows of the most confident mistakes. Classes take turns, so that a rare one is not crowded out."""
    return _take_turns(
        _by_confidence(np.flatnonzero(~predictions.correct), predictions.confidence), strata, _MAX_IMAGES
    )


def most_confident_successes(predictions: Predictions, strata: Array, num_classes: int) -> Array:
    """Return the same for correct predictions of some class. A shortcut that works shows only in those."""
    rows = np.flatnonzero(predictions.correct & (strata < num_classes))
    chosen = _take_turns(_by_confidence(rows, predictions.confidence), strata, _MAX_SUCCESSES)
    return chosen[np.argsort(strata[chosen], kind="stable")]


def _take_turns(rows: Array, strata: Array, count: int) -> Array:
    rank_in_class = np.zeros(len(rows), int)
    for stratum in np.unique(strata[rows]):
        in_class = strata[rows] == stratum
        rank_in_class[in_class] = np.arange(in_class.sum())
    return rows[np.sort(np.argsort(rank_in_class, kind="stable")[:count])]


def suspected_label_errors(runs: Sequence[Predictions], task: Task) -> Array:
    """Return the rows on which several runs all make the same mistake, the most confident first.

    The predicted class must be at least as probable as not. A rule that favours rare classes predicts them at far less.
    """
    if len(runs) < 2:
        return np.zeros(0, int)
    all_agree = np.all([task.is_correct(run.predicted, runs[0].predicted) for run in runs], axis=0)
    mean_confidence = np.mean([run.confidence for run in runs], axis=0)
    return _by_confidence(np.flatnonzero(all_agree & ~runs[0].correct & (mean_confidence >= 0.5)), mean_confidence)[
        :_MAX_IMAGES
    ]


def _by_confidence(rows: Array, confidence: Array) -> Array:
    return rows[np.argsort(-confidence[rows], kind="stable")]
