"""Choose the test images that a person should look at."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mixwell.checks import Array
from mixwell.runs.records import Thumbnail
from mixwell.runs.scores import Predictions
from mixwell.task import Task

_MAX_IMAGES = 18


class Mistake(NamedTuple):
    """A misclassified image as the model saw it. The thumbnail's caption is its file name."""

    thumbnail: Thumbnail
    labels: list[str]
    predicted: list[str]
    confidence: float


def most_confident_mistakes(predictions: Predictions, strata: Array) -> Array:
    """Return the rows of the most confident mistakes. Classes take turns, so that a rare one is not crowded out."""
    rows = _by_confidence(np.flatnonzero(~predictions.correct), predictions.confidence)
    rank_in_class = np.zeros(len(rows), int)
    for stratum in np.unique(strata[rows]):
        in_class = strata[rows] == stratum
        rank_in_class[in_class] = np.arange(in_class.sum())
    return rows[np.sort(np.argsort(rank_in_class, kind="stable")[:_MAX_IMAGES])]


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
