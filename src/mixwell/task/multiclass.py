"""Multi-class classification: each image has exactly one class, and its label is that class's index."""

import functools
from collections.abc import Sequence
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
from mixwell.runs.records import ClassPriors
from mixwell.task.base import FittedCalibration, LabelledLogits, Outcomes, Task, Terms
from mixwell.task.metrics import Calibration, ratios
from mixwell.task.priors import class_shares, fit_prior_correction
from mixwell.task.temperature import MIN_LOGIT, shrunk_temperature

MAX_CONFUSION_CLASSES = 2000
"""With more classes, the confusion matrix would be larger than everything else that a run stores."""
_MIN_LOG_PROBABILITY = -1e4
_IMBALANCE_RATIO = 1.5
_MAX_RANKED_LOGITS = 1 << 27


class MultiClass(Task):
    """Softmax probabilities, cross-entropy, and the class with the largest logit as the prediction."""

    name = "multiclass"
    is_multi_label = False
    score_field = "balanced_accuracy"
    terms = Terms(
        score="balanced accuracy",
        score_definition="Balanced accuracy is the mean of the classes’ recalls.",
        accuracy="accuracy",
        by_class="recall",
        by_corruption="accuracy",
        trivial="majority class",
        trivial_model="always predicting the majority class",
        one_class="class",
        classes="classes",
        reliability_axes=("confidence", "accuracy"),
    )

    def encode(
        self, class_indices: Sequence[Sequence[int]], num_classes: int, unknown: Sequence[Sequence[int]] = ()
    ) -> Array:
        return np.array([indices[0] for indices in class_indices], np.int64)

    def class_indices(self, label: Any) -> list[int]:
        return [int(label)]

    def to_json(self, labels: Array) -> list[Any]:
        return labels.tolist()

    def from_json(self, entries: Sequence[Any], num_classes: int) -> Array:
        return np.array(entries)

    def append_missing(self, labels: Array, count: int) -> Array:
        return np.concatenate([labels, np.full(count, IGNORE_INDEX)])

    def remap(self, labels: Array, new_indices: Array, num_classes: int) -> Array:
        return new_indices[labels]

    def class_counts(self, labels: Array, num_classes: int = 0) -> Array:
        return np.bincount(labels, minlength=num_classes)

    def check_labels(self, labels: Array, num_outputs: int) -> None:
        checks.within(f"labels for {num_outputs} logits", labels, 0, num_outputs - 1)

    def describe_labels(self, labels: Array) -> str:
        return ""

    def indicators(self, labels: Array, classes: range) -> Array:
        return (labels == np.array(classes)[:, None]).astype(np.float32)

    def strata(self, labels: Array) -> Array:
        return labels

    def needs_balance(self, labels: Array) -> bool:
        counts = np.bincount(labels)
        return bool(counts.max() > _IMBALANCE_RATIO * counts[counts > 0].min())

    def balanced_weights(self, labels: Array) -> Array:
        counts = np.bincount(labels)
        return len(labels) / (np.count_nonzero(counts) * counts[labels])

    def leverage(self, labels: Array) -> Array:
        return self.balanced_weights(labels)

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

    def log_odds(self, logits: Tensor, temperature: float = 1.0) -> Tensor:
        log_p = (logits.double().clamp(min=MIN_LOGIT) / temperature).log_softmax(1)
        top = log_p.argmax(1, keepdim=True)  # Only its probability can round to 1.
        log_rest = log_p.scatter(1, top, -torch.inf).logsumexp(1, keepdim=True)
        return log_p - (-log_p.exp()).log1p().scatter(1, top, log_rest)

    def check_priors(self) -> None:
        return None

    def prior_offsets(self, assumed_shares: Array, wanted_shares: Array) -> Array:
        with np.errstate(divide="ignore"):  # A class may be given no share at all.
            return np.log(wanted_shares / assumed_shares)

    def calibrate(
        self, validation: LabelledLogits | None, class_counts: Array, *, balance: bool, equal_priors: bool
    ) -> FittedCalibration:
        """With `balance`, the network has learnt the logits of equally common classes, and the decision keeps those.

        Dividing each probability by its class's prior does that, and gives the highest expected balanced accuracy.
        """
        data_shares = class_shares(class_counts)
        equal_shares = np.full_like(data_shares, 1 / len(data_shares))
        learnt = equal_shares if balance else data_shares
        wanted = equal_shares if equal_priors else data_shares
        temperature = None
        if np.allclose(learnt, wanted):
            if validation is not None:
                temperature = shrunk_temperature(self, *validation, equal_priors=equal_priors)
            return FittedCalibration(temperature, ClassPriors(shares=wanted.tolist()))

        log_ratios = self.prior_offsets(learnt, wanted)
        logit_offsets = log_ratios.tolist()
        if validation is not None:
            temperature, logit_offsets = fit_prior_correction(self, *validation, log_ratios, wanted)
        weights = (learnt / wanted).tolist() if balance else None
        priors = ClassPriors(shares=wanted.tolist(), logit_offsets=logit_offsets, decision_weights=weights)
        return FittedCalibration(temperature, priors)

    def decide(self, logits: Tensor, offsets: Sequence[float] | None = None) -> Tensor:
        if offsets is not None:
            logits = logits + logits.new_tensor(offsets)
        return logits.argmax(1)

    def fit_decision_offsets(self, validation: LabelledLogits) -> list[float] | None:
        return None

    def margins(self, log_odds: Array, weights: Array, index: int) -> Array:
        log_p = -np.logaddexp(0, -log_odds)
        return log_p[:, index] - np.delete(log_p + np.log(weights, dtype=log_p.dtype), index, axis=1).max(1)

    def thresholds(self, weights: Sequence[float]) -> list[float] | None:
        return [weights[1] / sum(weights), weights[0] / sum(weights)] if len(weights) == 2 else None

    def describe_decision(self, weights: Sequence[float]) -> str:
        if len(set(weights)) == 1:
            return ""
        return (
            "The predicted class favours rare classes, so it may not be the most probable one. For that, pass "
            "--priors data to `mixwell predict`."
        )

    def is_correct(self, predicted: Array, labels: Array) -> Array:
        return predicted == labels

    def agreement(self, first: Array, second: Array) -> float:
        return float(np.mean(first == second))

    def expected_score(self, logits: Tensor, predicted: Tensor) -> float:
        """The expected accuracy."""
        return self.nll(logits, predicted).neg().exp().mean().item()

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

    def keeps_log_odds(self, num_images: int, num_classes: int, *, corrupted: bool) -> bool:
        return not corrupted and num_images * num_classes <= _MAX_RANKED_LOGITS

    def credit(self, correct: Array, log_odds: Array | None, labels: Array) -> Array:
        return correct

    def metrics(self, outcomes: Outcomes, labels: Array, num_classes: int) -> dict[str, Any]:
        """Recall is None for a class with no image, and precision is None for a class that is never predicted."""
        predicted = outcomes.predicted.astype(np.int64)
        true_positives = np.bincount(labels[labels == predicted], minlength=num_classes)
        recall = ratios(true_positives, np.bincount(labels, minlength=num_classes))
        metrics: dict[str, Any] = {
            "accuracy": float(outcomes.correct.mean()),
            "balanced_accuracy": fmean(value for value in recall if value is not None),
            "recall": recall,
            "precision": ratios(true_positives, np.bincount(predicted, minlength=num_classes)),
        }
        if num_classes <= MAX_CONFUSION_CLASSES:
            cells = np.bincount(labels * num_classes + predicted, minlength=num_classes**2)
            metrics["confusion"] = cells.reshape(num_classes, num_classes).tolist()
        return metrics

    def calibration_metrics(
        self,
        outcomes: Outcomes,
        labels: Array,
        conditions: Array | None,
        log_odds: Array | None = None,
        scale: float = 1.0,
    ) -> dict[str, Any]:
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
