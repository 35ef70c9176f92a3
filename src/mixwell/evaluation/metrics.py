"""From each prediction's outcome to the fields of `Scores`. The metrics themselves belong to the `Task`."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from mixwell.checks import Array
from mixwell.data.dataset import ImageSet
from mixwell.evaluation.statistics import Estimate
from mixwell.evaluation.suites import CorruptionSuite
from mixwell.runs.scores import Errors, ShiftedScores
from mixwell.task import Outcomes, Task
from mixwell.task.metrics import selective_accuracy


class ModelOutcomes(NamedTuple):
    """One model's outcomes before temperature scaling, and after it if the model has a temperature."""

    unscaled: Outcomes
    scaled: Outcomes | None

    @classmethod
    def concatenate(cls, batches: Sequence["ModelOutcomes"]) -> "ModelOutcomes":
        """Join the outcomes of several batches."""
        scaled = [batch.scaled for batch in batches if batch.scaled is not None]
        unscaled = Outcomes.concatenate([batch.unscaled for batch in batches])
        return cls(unscaled, Outcomes.concatenate(scaled) if scaled else None)

    @property
    def calibrated(self) -> Outcomes:
        """The outcomes of the probabilities that the model reports."""
        return self.unscaled if self.scaled is None else self.scaled

    def select(self, rows: Array) -> "ModelOutcomes":
        """Return the outcomes at these indices, or under this mask."""
        return ModelOutcomes(self.unscaled.select(rows), None if self.scaled is None else self.scaled.select(rows))

    def astype(self, dtype: Any) -> "ModelOutcomes":
        """Return the outcomes in another floating-point type."""
        return ModelOutcomes(self.unscaled.astype(dtype), None if self.scaled is None else self.scaled.astype(dtype))


class CorruptedIndex(NamedTuple):
    """For each corrupted image: the index of its condition, the index of its clean image, and its label."""

    conditions: Array
    rows: Array
    labels: Array


def clean_scores(task: Task, outcomes: ModelOutcomes, labels: Array, num_classes: int) -> dict[str, Any]:
    """Return the scores on clean images, by their names in `Scores`."""
    return _scores(task, outcomes, labels, num_classes, conditions=None, prefix="")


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
    rows = is_averaged[index.conditions]
    scores |= _scores(
        task, outcomes.select(rows), index.labels[rows], num_classes, index.conditions[rows], "corrupted_"
    )
    scores["mean_corruption_error"] = 1 - scores["corrupted_accuracy"]
    is_unlike_training = is_averaged & [name not in resembled for name, _ in suite.conditions]
    if 0 < is_unlike_training.sum() < is_averaged.sum():
        scores["unlike_training_accuracy"] = float(1 - error_rates[is_unlike_training].mean())
    return scores


def count_by_corruption(outcomes: ModelOutcomes, index: CorruptedIndex, suite: CorruptionSuite) -> tuple[Array, Array]:
    """Return two `(images, corruptions)` arrays: how many versions were scored, and how many of those were correct."""
    shape = suite.num_clean_images, len(suite.names)
    corruptions = np.array([suite.names.index(name) for name, _ in suite.conditions])[index.conditions]
    cells = np.ravel_multi_index((index.rows, corruptions), shape)
    num_scored = np.bincount(cells, minlength=shape[0] * shape[1])
    num_correct = np.bincount(cells, outcomes.unscaled.correct, shape[0] * shape[1])
    return num_scored.reshape(shape).astype(np.uint8), num_correct.reshape(shape).astype(np.float16)


def shifted_scores(
    task: Task, outcomes: Outcomes, images: ImageSet, num_classes: int, notes: list[str]
) -> ShiftedScores:
    """Return the scores on one set of shifted images."""
    labels = images.labels
    balanced = Estimate.of(outcomes.correct[None], task.balanced_weights(labels), images.clusters)
    scores = task.metrics(outcomes, labels, num_classes)
    return ShiftedScores(
        images=len(labels),
        accuracy=scores["accuracy"],
        balanced_accuracy=scores["balanced_accuracy"],
        balanced_accuracy_interval=balanced.interval(),
        ece=task.calibration_metrics(outcomes, labels, None)["ece"],
        recall=scores["recall"],
        notes=notes,
    )


def _scores(
    task: Task, outcomes: ModelOutcomes, labels: Array, num_classes: int, conditions: Array | None, prefix: str
) -> dict[str, Any]:
    """Name each metric as `Scores` does: `<prefix><metric>`, or after temperature scaling with `scaled_` first."""
    unscaled = task.metrics(outcomes.unscaled, labels, num_classes)
    unscaled |= task.calibration_metrics(outcomes.unscaled, labels, conditions)
    unscaled["selective_accuracy"] = selective_accuracy(outcomes.calibrated)
    scores = {prefix + name: value for name, value in unscaled.items()}
    if outcomes.scaled is not None:
        for name, value in task.calibration_metrics(outcomes.scaled, labels, conditions).items():
            if isinstance(value, float):  # The bins of the reliability diagrams are stored only before scaling.
                scores[f"scaled_{prefix}{name}"] = value
    return scores
