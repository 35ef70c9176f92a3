"""From each prediction's outcome to the fields of `Scores`. The metrics themselves belong to the `Task`."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from mixwell.checks import Array
from mixwell.data.dataset import ImageSet
from mixwell.evaluation.class_scores import class_scores, mean_average_precision, score_operating_points
from mixwell.evaluation.statistics import Estimate, Sampling
from mixwell.evaluation.suites import CorruptionSuite
from mixwell.runs.scores import Errors, OperatingPoint, ShiftedScores
from mixwell.task import Outcomes, Task
from mixwell.task.metrics import selective_accuracy


class ModelOutcomes(NamedTuple):
    """One model's outcomes before temperature scaling, and after it if the model has a `temperature`.

    `log_odds` are the calibrated `(N, K)` ones, if they are kept. The predicted labels are those of `unscaled`.
    """

    unscaled: Outcomes
    scaled: Outcomes | None
    log_odds: Array | None
    temperature: float | None

    @property
    def calibrated(self) -> Outcomes:
        """The outcomes of the probabilities that the model reports."""
        return self.unscaled if self.scaled is None else self.scaled

    def select(self, rows: Array | slice) -> "ModelOutcomes":
        """Return the outcomes at these indices, or under this mask."""
        return self._replace(
            unscaled=self.unscaled.select(rows),
            scaled=None if self.scaled is None else self.scaled.select(rows),
            log_odds=None if self.log_odds is None else self.log_odds[rows],
        )

    def astype(self, dtype: Any) -> "ModelOutcomes":
        """Return the outcomes in another floating-point type."""
        scaled = None if self.scaled is None else self.scaled.astype(dtype)
        return self._replace(unscaled=self.unscaled.astype(dtype), scaled=scaled)

    def credit(self, task: Task, labels: Array) -> Array:
        """Return what each image contributes to the main score."""
        return task.credit(self.unscaled.correct.astype(float), self.log_odds, labels)


class CorruptedIndex(NamedTuple):
    """For each corrupted image: the index of its condition, the index of its clean image, and its label."""

    conditions: Array
    rows: Array
    labels: Array


def clean_scores(
    task: Task,
    outcomes: ModelOutcomes,
    credit: Array,
    images: ImageSet,
    num_classes: int,
    operating_points: Sequence[OperatingPoint],
) -> dict[str, Any]:
    """Return the scores on clean images, by their names in `Scores`."""
    labels, predicted, sampling = images.labels, outcomes.unscaled.predicted, _sampling(images)
    scores = _scores(task, outcomes, labels, num_classes, conditions=None, prefix="")
    scores[f"{task.score_field}_interval"] = Estimate.of(credit[None], *sampling).interval()
    if outcomes.log_odds is not None:
        curve_class, is_binary = None, num_classes == 2 and not task.is_multi_label
        if len(operating_points) == 1:
            curve_class = operating_points[0].class_index
        elif is_binary:  # Each class's curves follow from the other's, and both have the same AUROC.
            curve_class = int(1 - images.class_counts(2).argmax())
        scores |= class_scores(task, outcomes.log_odds, predicted, labels, sampling.clusters, curve_class)
        if is_binary:
            scores["auroc_interval"] = scores["per_class"].auroc_interval[0]
    if operating_points:
        scores["operating_points"] = score_operating_points(
            task, operating_points, predicted, labels, sampling.clusters
        )
    return scores


def _sampling(images: ImageSet) -> Sampling:
    return Sampling.of(images.task, images.labels, images.clusters)


def corrupted_scores(
    task: Task,
    outcomes: ModelOutcomes,
    index: CorruptedIndex,
    suite: CorruptionSuite,
    num_classes: int,
    resembled: Sequence[str],
) -> dict[str, Any]:
    """Return the scores on corrupted images. `resembled` names the corruptions that are like the model's training."""
    outcomes = outcomes.astype(np.float64)
    error_rates = 1 - np.bincount(index.conditions, outcomes.unscaled.correct) / np.bincount(index.conditions)
    errors: Errors = defaultdict(dict)
    for (name, severity), error_rate in zip(suite.conditions, error_rates.tolist(), strict=True):
        errors[name][str(severity)] = error_rate
    scores: dict[str, Any] = {"errors": dict(errors)}

    is_averaged = np.array([name in suite.averaged for name, _ in suite.conditions])
    if not is_averaged.any():
        return scores
    rows = slice(None) if is_averaged.all() else is_averaged[index.conditions]
    averaged = outcomes.select(rows)
    scores |= _scores(task, averaged, index.labels[rows], num_classes, index.conditions[rows], "corrupted_")
    if averaged.log_odds is not None and outcomes.log_odds is not None:
        clusters = index.rows[rows] if suite.clusters is None else suite.clusters[index.rows[rows]]
        ranked = class_scores(task, averaged.log_odds, averaged.unscaled.predicted, index.labels[rows], clusters)
        scores |= {f"corrupted_{name}": value for name, value in ranked.items() if name != "curves"}
        scores |= _by_condition(task, outcomes.log_odds, index, suite)
    scores["mean_corruption_error"] = 1 - scores["corrupted_accuracy"]
    is_unlike_training = is_averaged & [name not in resembled for name, _ in suite.conditions]
    if 0 < is_unlike_training.sum() < is_averaged.sum():
        scores["unlike_training_accuracy"] = float(1 - error_rates[is_unlike_training].mean())
    return scores


def _by_condition(task: Task, log_odds: Array, index: CorruptedIndex, suite: CorruptionSuite) -> dict[str, Any]:
    """Return the mean average precision under each corruption, and at each severity."""

    def by_value(value_of_condition: Sequence[str]) -> dict[str, float]:
        values = np.array(value_of_condition)[index.conditions]
        masks = {value: values == value for value in dict.fromkeys(value_of_condition)}
        return {
            value: mean_average_precision(task, log_odds[rows], index.labels[rows]) for value, rows in masks.items()
        }

    return {
        "mean_average_precision_by_corruption": by_value([name for name, _ in suite.conditions]),
        "mean_average_precision_by_severity": by_value([str(severity) for _, severity in suite.conditions]),
    }


def credit_by_clean_image(task: Task, outcomes: ModelOutcomes, index: CorruptedIndex, suite: CorruptionSuite) -> Array:
    """Return what the corrupted versions of each image contribute to the main score."""
    sums = np.bincount(index.rows, outcomes.credit(task, index.labels), suite.num_clean_images)
    return sums * suite.num_clean_images / len(index.rows)


def count_by_corruption(outcomes: ModelOutcomes, index: CorruptedIndex, suite: CorruptionSuite) -> tuple[Array, Array]:
    """Return two `(images, corruptions)` arrays: how many versions were scored, and how many of those were correct."""
    shape = suite.num_clean_images, len(suite.names)
    corruptions = np.array([suite.names.index(name) for name, _ in suite.conditions])[index.conditions]
    cells = np.ravel_multi_index((index.rows, corruptions), shape)
    num_scored = np.bincount(cells, minlength=shape[0] * shape[1])
    num_correct = np.bincount(cells, outcomes.unscaled.correct, shape[0] * shape[1])
    return num_scored.reshape(shape).astype(np.uint8), num_correct.reshape(shape).astype(np.float16)


def shifted_scores(
    task: Task, outcomes: ModelOutcomes, credit: Array, images: ImageSet, num_classes: int, notes: list[str]
) -> ShiftedScores:
    """Return the scores on one set of shifted images."""
    scores = _scores(task, outcomes, images.labels, num_classes, conditions=None, prefix="")
    return ShiftedScores(
        **main_score_fields(task, Estimate.of(credit[None], *_sampling(images))),
        images=len(images),
        accuracy=scores["accuracy"],
        ece=scores["ece"],
        recall=scores["recall"],
        notes=notes,
    )


def main_score_fields(task: Task, estimate: Estimate) -> dict[str, Any]:
    """Return an estimate of the main score as the fields of a `WithMainScore`."""
    return {task.score_field: estimate.value, f"{task.score_field}_interval": estimate.interval()}


def _scores(
    task: Task, outcomes: ModelOutcomes, labels: Array, num_classes: int, conditions: Array | None, prefix: str
) -> dict[str, Any]:
    """Name each metric as `Scores` does: `<prefix><metric>`, or after temperature scaling with `scaled_` first."""
    unscaled = task.metrics(outcomes.unscaled, labels, num_classes)
    unscaled |= task.calibration_metrics(
        outcomes.unscaled, labels, conditions, outcomes.log_odds, outcomes.temperature or 1
    )
    unscaled["selective_accuracy"] = selective_accuracy(outcomes.calibrated)
    scores = {prefix + name: value for name, value in unscaled.items()}
    if outcomes.scaled is not None:
        for name, value in task.calibration_metrics(outcomes.scaled, labels, conditions, outcomes.log_odds).items():
            if isinstance(value, float):  # The bins of the reliability diagrams are stored only before scaling.
                scores[f"scaled_{prefix}{name}"] = value
    return scores
