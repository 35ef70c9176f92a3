"""Score each class against the rest: average precision, AUROC, F1, calibration, curves and operating points."""

from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np
from scipy.special import expit

from mixwell.checks import Array
from mixwell.evaluation.statistics import Estimate, proportion, share_interval
from mixwell.runs.scores import Curves, OperatingPoint, OperatingPointScores, PerClass
from mixwell.task import Task
from mixwell.task.metrics import binned_ece, probability_bins
from mixwell.task.ranking import Ranking, Statistic, f1_score

_DECIMALS = 5  # Of the intervals and the curves, which would otherwise fill most of a folder's results.


class _MeanOverClasses:
    """Collects one score of every class, for their mean and its interval."""

    def __init__(self, num_images: int, num_classes: int, clusters: Array | None) -> None:
        self.values: list[float | None] = [None] * num_classes
        self.intervals: list[list[float] | None] = [None] * num_classes
        self._influence, self._clusters = np.zeros(num_images), clusters

    def add(self, index: int, statistic: Statistic, known: Array | slice, is_counted: Array) -> None:
        """Add the score of one class, on the images for which it is `known`."""
        interval = share_interval(statistic, is_counted, None if self._clusters is None else self._clusters[known])
        self.values[index], self.intervals[index] = statistic.value, np.round(interval, _DECIMALS).tolist()
        self._influence[known] += statistic.influence

    def fields(self, name: str, leverage: Array) -> dict[str, Any]:
        """Return the mean and its interval under this name, or nothing if no class has the score."""
        values = [value for value in self.values if value is not None]
        if not values:
            return {}
        mean = float(np.mean(values))
        pseudo_values = mean + len(self._influence) * self._influence / len(values)
        estimate = Estimate.of(pseudo_values[None], None, self._clusters, leverage)
        return {name: mean, f"{name}_interval": estimate.interval()}


def class_scores(
    task: Task, log_odds: Array, predicted: Array, labels: Array, clusters: Array | None, curve_class: int | None = None
) -> dict[str, Any]:
    """Return the scores that set each class against the rest, by their names in `Scores`.

    The means leave out a class that no image has.

    Args:
        task: The kind of label.
        log_odds: The calibrated `(N, K)` log-odds.
        predicted: The predicted labels.
        labels: The true ones.
        clusters: Images that share a number here count as one draw.
        curve_class: The class whose curves are wanted. By default they are the mean of all classes' curves.
    """
    num_classes, clusters = log_odds.shape[1], _from_zero(clusters)
    average_precision, auroc, f1, recall = (_MeanOverClasses(len(labels), num_classes, clusters) for _ in range(4))
    calibration_errors: list[float | None] = []
    curves = []
    for index, (known, scores, is_positive) in enumerate(task.by_class(log_odds, labels)):
        calibration_errors.append(binned_ece(probability_bins(expit(scores), is_positive)) if len(scores) else None)
        if not is_positive.any():
            continue
        ranking = Ranking(scores, is_positive)
        is_predicted = task.indicators(predicted, range(index, index + 1))[0][known] == 1
        average_precision.add(index, ranking.average_precision(), known, is_positive)
        recall.add(index, proportion(is_predicted, is_positive), known, is_positive)
        f1.add(index, f1_score(is_predicted, is_positive), known, is_positive | is_predicted)
        if ranking.num_negatives:
            is_rarer = is_positive if ranking.num_positives <= ranking.num_negatives else ~is_positive
            auroc.add(index, ranking.auroc(), known, is_rarer)
            if curve_class in (None, index):
                curves.append([ranking.roc_curve(), ranking.precision_recall_curve()])

    leverage = task.leverage(labels)
    fields = average_precision.fields("mean_average_precision", leverage)
    fields |= auroc.fields("auroc", leverage) | f1.fields("macro_f1", leverage)
    fields["per_class"] = PerClass(
        images=task.class_counts(labels, num_classes).tolist(),
        average_precision=average_precision.values,
        average_precision_interval=average_precision.intervals,
        auroc=auroc.values,
        auroc_interval=auroc.intervals,
        f1=f1.values,
        f1_interval=f1.intervals,
        recall_interval=recall.intervals,
        ece=calibration_errors,
    )
    if curves:
        roc, precision_recall = np.mean(curves, axis=0).round(_DECIMALS).tolist()
        fields["curves"] = Curves(class_index=curve_class, roc=roc, precision_recall=precision_recall)
    return fields


def mean_average_precision(task: Task, log_odds: Array, labels: Array) -> float:
    """Return that score alone, which is 0 if no image has any class."""
    columns = task.by_class(log_odds, labels)
    values = [Ranking(scores, truth).mean_precision for _, scores, truth in columns if truth.any()]
    return float(np.mean(values)) if values else 0.0


def score_operating_points(
    task: Task, points: Sequence[OperatingPoint], predicted: Array, labels: Array, clusters: Array | None
) -> list[OperatingPointScores]:
    """Return what each operating point's class achieves in these predictions."""
    clusters, scores = _from_zero(clusters), []
    for point in points:
        classes = range(point.class_index, point.class_index + 1)
        [truth], [decisions] = task.indicators(labels, classes), task.indicators(predicted, classes)
        counted = {"recall": truth == 1, "specificity": truth == 0, "precision": (decisions == 1) & ~np.isnan(truth)}
        fields: dict[str, Any] = {}
        for name, is_counted in counted.items():
            fields[name] = fields[f"{name}_interval"] = None
            if is_counted.any():
                statistic = proportion(truth == decisions, is_counted)
                fields[name], fields[f"{name}_interval"] = (
                    statistic.value,
                    share_interval(statistic, is_counted, clusters),
                )
        scores.append(OperatingPointScores(**msgspec.structs.asdict(point), **fields))
    return scores


def _from_zero(clusters: Array | None) -> Array | None:
    """Number the clusters from 0, or return None if each image is alone."""
    if clusters is None:
        return None
    numbers, indices = np.unique(clusters, return_inverse=True)
    return indices if len(numbers) < len(clusters) else None
