"""Multi-class classification: each image has exactly one class, and its label is that class's index."""

import functools
from collections.abc import Collection, Sequence
from statistics import fmean
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from mixwell import checks
from mixwell.checks import Array
from mixwell.nn.distillation import soft_target_loss
from mixwell.nn.logits import expand_binary_logits, is_softmax
from mixwell.nn.targets import IGNORE_INDEX
from mixwell.task.base import Outcomes, Task
from mixwell.task.metrics import Calibration

MAX_CONFUSION_CLASSES = 2000
"""With more classes, the confusion matrix would be larger than everything else that a run stores."""
_MIN_LOG_PROBABILITY = -1e4


class MultiClass(Task):
    """Softmax probabilities, cross-entropy, and the class with the largest logit as the prediction."""

    name = "multiclass"

    def accepts(self, classes_per_image: Collection[int]) -> bool:
        return set(classes_per_image) == {1}

    def encode(self, class_indices: Sequence[Sequence[int]], num_classes: int) -> Array:
        return np.array([indices[0] for indices in class_indices], np.int64)

    def append_missing(self, labels: Array, count: int) -> Array:
        return np.concatenate([labels, np.full(count, IGNORE_INDEX)])

    def remap(self, labels: Array, new_indices: Array, num_classes: int) -> Array:
        return new_indices[labels]

    def class_counts(self, labels: Array, num_classes: int = 0) -> Array:
        return np.bincount(labels, minlength=num_classes)

    def check_labels(self, labels: Array, num_outputs: int) -> None:
        checks.within(f"labels for {num_outputs} logits", labels, 0, num_outputs - 1)

    def format_label(self, label: Any, classes: Sequence[str]) -> str:
        return classes[int(label)]

    def strata(self, labels: Array) -> Array:
        return labels

    def balanced_weights(self, labels: Array) -> Array:
        counts = np.bincount(labels)
        return len(labels) / (np.count_nonzero(counts) * counts[labels])

    def loss_arguments(self, class_counts: Array | None) -> dict[str, Any]:
        return {"loss": cross_entropy, "class_counts": class_counts}

    def distillation_arguments(self, class_counts: Array | None, temperature: float) -> dict[str, Any]:
        return {"loss": functools.partial(soft_target_loss, temperature=temperature), "class_counts": class_counts}

    def nll(self, logits: Tensor, labels: Tensor) -> Tensor:
        self.check_labels(labels.numpy(), logits.shape[1])
        return cross_entropy(logits, labels, reduction="none").clamp(max=-_MIN_LOG_PROBABILITY)

    def expand_logits(self, logits: Tensor) -> Tensor:
        return expand_binary_logits(logits)

    def to_logits(self, outputs: Tensor, ends_in_sigmoid: bool = False) -> Tensor:
        if ends_in_sigmoid:
            outputs = torch.cat([1 - outputs, outputs], dim=1)
        if is_softmax(outputs):
            return outputs.clamp(min=1e-30).log()
        return expand_binary_logits(outputs)

    def probabilities(self, logits: Tensor, temperature: float = 1.0) -> Tensor:
        return (logits / temperature).softmax(1)

    def decide(self, logits: Tensor, offsets: Sequence[float] | None = None) -> Tensor:
        if offsets is not None:
            logits = logits + logits.new_tensor(offsets)
        return logits.argmax(1)

    def is_correct(self, predicted: Array, labels: Array) -> Array:
        return predicted == labels

    def outcomes(
        self, logits: Tensor, labels: Tensor, temperature: float = 1.0, decision_offsets: Sequence[float] | None = None
    ) -> Outcomes:
        logits = logits.double()
        if not logits.amax(1).isfinite().all():
            raise ValueError("the logits hold NaN or infinity, so there is no prediction to score")
        nll = self.nll(logits / temperature, labels)
        probabilities = self.probabilities(logits, temperature)
        predicted = self.decide(logits, decision_offsets)
        return Outcomes(
            confidence=probabilities.gather(1, predicted[:, None])[:, 0].numpy(),
            correct=(predicted == labels).double().numpy(),
            nll=nll.numpy(),
            brier=(probabilities.square().sum(1) - 2 * (-nll).exp() + 1).numpy(),
            predicted=predicted.numpy(),
        )

    def metrics(self, outcomes: Outcomes, labels: Array, num_classes: int) -> dict[str, Any]:
        """Recall is None for a class with no image, and precision is None for a class that is never predicted."""
        predicted = outcomes.predicted.astype(np.int64)
        true_positives = np.bincount(labels[labels == predicted], minlength=num_classes)
        recall = _ratios(true_positives, np.bincount(labels, minlength=num_classes))
        metrics: dict[str, Any] = {
            "accuracy": float(outcomes.correct.mean()),
            "balanced_accuracy": fmean(value for value in recall if value is not None),
            "recall": recall,
            "precision": _ratios(true_positives, np.bincount(predicted, minlength=num_classes)),
        }
        if num_classes <= MAX_CONFUSION_CLASSES:
            cells = np.bincount(labels * num_classes + predicted, minlength=num_classes**2)
            metrics["confusion"] = cells.reshape(num_classes, num_classes).tolist()
        return metrics

    def calibration_metrics(self, outcomes: Outcomes, labels: Array, conditions: Array | None) -> dict[str, Any]:
        overall = Calibration.of(outcomes)
        balanced = Calibration.of(outcomes, weights=self.balanced_weights(labels))
        rms_error = overall.rms_calibration_error
        if conditions is not None:  # The benchmark's authors report the mean over the conditions.
            by_condition = [outcomes.select(conditions == condition) for condition in np.unique(conditions)]
            rms_error = fmean(Calibration.of(subset).rms_calibration_error for subset in by_condition)
        return {
            "ece": overall.ece,
            "balanced_ece": balanced.ece,
            "rms_calibration_error": rms_error,
            "nll": overall.nll,
            "brier": overall.brier,
            "reliability": overall.bins,
            "balanced_reliability": balanced.bins,
        }

    def majority_metrics(self, labels: Array, train_class_counts: Array | None) -> dict[str, Any]:
        """The majority class is that of the training split, or of `labels` if the training split is unknown."""
        counts = np.bincount(labels)
        majority_class = (counts if train_class_counts is None else train_class_counts).argmax()
        num_correct = int(np.sum(labels == majority_class))
        return {
            "majority_accuracy": num_correct / len(labels),
            "majority_balanced_accuracy": 1 / int(np.count_nonzero(counts)) if num_correct else 0.0,
        }


def _ratios(numerators: Array, denominators: Array) -> list[float | None]:
    pairs = zip(numerators.tolist(), denominators.tolist(), strict=True)
    return [numerator / denominator if denominator else None for numerator, denominator in pairs]
