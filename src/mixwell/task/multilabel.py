"""Multi-label classification: an image has any number of the classes, and its label is a row of 1, 0 and NaN."""

import functools
from collections.abc import Sequence
from itertools import chain
from statistics import fmean
from typing import Any

import numpy as np
import torch
from scipy.special import expit, logit
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, logsigmoid, softplus

from mixwell.checks import Array
from mixwell.nn.distillation import independent_target_loss
from mixwell.runs.records import ClassPriors
from mixwell.task.base import FittedCalibration, LabelledLogits, Outcomes, Task, Terms, chunks_of_rows
from mixwell.task.metrics import binned_ece, probability_bins, ratios
from mixwell.task.ranking import Ranking, chance_average_precision
from mixwell.task.thresholds import fit_label_offsets, fit_thresholds

MAX_SCORED_LOGITS = 1 << 30
"""Average precision needs every logit at once. So many take 4 GB."""
_DTYPE = np.float16
_MAX_LOGIT = 1e4


class MultiLabel(Task):
    """A sigmoid for each class, binary cross-entropy, and a threshold for each. NaN marks an unknown label."""

    name = "multilabel"
    is_multi_label = True
    score_field = "mean_average_precision"
    terms = Terms(
        score="mean average precision",
        score_definition=(
            "Mean average precision says how well the images are ranked for each label, whatever the thresholds. An "
            "exact match has every label right."
        ),
        accuracy="exact match",
        by_class="average precision",
        by_corruption="mean average precision",
        trivial="chance",
        trivial_model="a random ranking",
        one_class="label",
        classes="labels",
        reliability_axes=("probability of a label", "images that have it"),
    )

    def encode(
        self, class_indices: Sequence[Sequence[int]], num_classes: int, unknown: Sequence[Sequence[int]] = ()
    ) -> Array:
        labels = np.zeros((len(class_indices), num_classes), _DTYPE)
        for indices, value in (unknown, np.nan), (class_indices, 1):
            rows = np.repeat(np.arange(len(indices)), [len(image_indices) for image_indices in indices])
            labels[rows, np.fromiter(chain.from_iterable(indices), np.intp)] = value
        return labels

    def class_indices(self, label: Any) -> list[int]:
        return np.flatnonzero(np.asarray(label) == 1).tolist()

    def to_json(self, labels: Array) -> list[Any]:
        """An image's entry lists its classes, and -1 - k for each class k that is unknown."""
        entries = []
        for label in labels:
            indices = np.flatnonzero(label)
            entries.append(np.where(np.isnan(label[indices]), -1 - indices, indices).tolist())
        return entries

    def from_json(self, entries: Sequence[Any], num_classes: int) -> Array:
        present = [[index for index in entry if index >= 0] for entry in entries]
        return self.encode(present, num_classes, [[-1 - index for index in entry if index < 0] for entry in entries])

    def append_missing(self, labels: Array, count: int) -> Array:
        return np.concatenate([labels, np.full((count, labels.shape[1]), np.nan, _DTYPE)])

    def remap(self, labels: Array, new_indices: Array, num_classes: int) -> Array:
        """A class that the labels say nothing about is unknown. One that has several names needs only one of them."""
        if np.array_equal(new_indices, np.arange(num_classes)):
            return labels
        remapped = np.full((len(labels), num_classes), np.nan, _DTYPE)
        for new_index in np.unique(new_indices[new_indices >= 0]):
            columns = labels[:, new_indices == new_index]
            remapped[:, new_index] = np.where((columns == 1).any(1), 1, columns.max(1))
        return remapped

    def class_counts(self, labels: Array, num_classes: int = 0) -> Array:
        return np.count_nonzero(labels == 1, axis=0)

    def check_labels(self, labels: Array, num_outputs: int) -> None:
        if labels.shape[1] != num_outputs:
            raise ValueError(f"the model has {num_outputs:,} outputs, but the data has {labels.shape[1]:,} labels")

    def describe_labels(self, labels: Array) -> str:
        counts = np.count_nonzero(labels == 1, axis=1)
        return f"multi-label, with {counts.min()} to {counts.max()} for each image and {counts.mean():.1f} on average"

    def indicators(self, labels: Array, classes: range) -> Array:
        return np.ascontiguousarray(labels[:, classes.start : classes.stop].T, np.float32)

    def strata(self, labels: Array) -> Array:
        """An image's stratum is its rarest label. Those with no label come after all the others."""
        by_rarity = np.argsort(self.class_counts(labels), kind="stable")
        strata = np.empty(len(labels), np.int64)
        for rows in chunks_of_rows(labels.shape):
            has_label = (labels[rows] == 1)[:, by_rarity]
            strata[rows] = np.where(has_label.any(1), by_rarity[has_label.argmax(1)], labels.shape[1])
        return strata

    def needs_balance(self, labels: Array) -> bool:
        return False  # Each label's threshold allows for how rare it is.

    def balanced_weights(self, labels: Array) -> Array:
        return np.ones(len(labels))

    def leverage(self, labels: Array) -> Array:
        """Half of it goes to all images alike, and half to each label's positives."""
        rows, columns = np.nonzero(labels == 1)
        of_positives = np.bincount(rows, 1 / np.bincount(columns)[columns], len(labels))
        leverage = of_positives + (of_positives.mean() or 1)
        return leverage / leverage.mean()

    def loss_arguments(self, class_counts: Array | None) -> dict[str, Any]:
        return {"loss": binary_cross_entropy_with_logits, "multi_label": True}

    def distillation_arguments(self, class_counts: Array | None, temperature: float) -> dict[str, Any]:
        return {"loss": functools.partial(independent_target_loss, temperature=temperature), "multi_label": True}

    def nll(self, logits: Tensor, labels: Tensor) -> Tensor:
        """The mean over an image's known labels."""
        self.check_labels(labels.numpy(), logits.shape[1])
        logits = logits.clamp(-_MAX_LOGIT, _MAX_LOGIT)
        return (softplus(logits) - labels.to(logits.dtype) * logits).nanmean(1).nan_to_num()

    def expand_logits(self, logits: Tensor) -> Tensor:
        return logits

    def to_logits(self, outputs: Tensor, ends_in_sigmoid: bool = False) -> Tensor:
        return outputs.logit().clamp(-_MAX_LOGIT, _MAX_LOGIT) if ends_in_sigmoid else outputs

    def probabilities(self, logits: Tensor, temperature: float = 1.0) -> Tensor:
        return (logits / temperature).sigmoid()

    def log_odds(self, logits: Tensor, temperature: float = 1.0) -> Tensor:
        return logits.clamp(-_MAX_LOGIT, _MAX_LOGIT) / temperature

    def check_priors(self) -> None:
        raise ValueError(
            "priors are the shares of classes that exclude each other, and these labels do not. To find more or fewer "
            "images of a label, ask for an --operating-point"
        )

    def prior_offsets(self, assumed_shares: Array, wanted_shares: Array) -> Array:
        return np.zeros(len(wanted_shares))  # A label's share of all the labels says nothing about its probability.

    def calibrate(
        self, validation: LabelledLogits | None, class_counts: Array, *, balance: bool, equal_priors: bool
    ) -> FittedCalibration:
        if validation is None:
            return FittedCalibration(None, ClassPriors(shares=[]))
        temperature, offsets = fit_label_offsets(*validation)
        thresholds = fit_thresholds(self, validation.logits.numpy(), validation.labels.numpy())
        weights = ((1 - thresholds) / thresholds).tolist()
        return FittedCalibration(temperature, ClassPriors(shares=[], logit_offsets=offsets, decision_weights=weights))

    def decide(self, logits: Tensor, offsets: Sequence[float] | None = None) -> Tensor:
        return logits > (0 if offsets is None else -logits.new_tensor(offsets))

    def fit_decision_offsets(self, validation: LabelledLogits) -> list[float] | None:
        temperature, offsets = fit_label_offsets(*validation)
        thresholds = fit_thresholds(self, validation.logits.numpy(), validation.labels.numpy())
        is_fitted = self.class_counts(validation.labels.numpy()) > 0
        return np.where(is_fitted, offsets - temperature * logit(thresholds), 0).tolist()

    def margins(self, log_odds: Array, weights: Array, index: int) -> Array:
        return log_odds[:, index]

    def thresholds(self, weights: Sequence[float]) -> list[float] | None:
        return [1 / (1 + weight) for weight in weights]

    def describe_decision(self, weights: Sequence[float]) -> str:
        if set(weights) == {1}:
            return "A label is predicted if its probability is over 50%, so an image may get none."
        return "Each label has its own threshold, from the validation images, so an image may get none."

    def is_correct(self, predicted: Array, labels: Array) -> Array:
        return ~(((predicted == 1) & (labels == 0)) | ((predicted == 0) & (labels == 1))).any(1)

    def agreement(self, first: Array, second: Array) -> float:
        """Of the labels that the models predict. The many that neither does would hide every change."""
        num_predicted = first.sum() + second.sum()
        return float(2 * (first & second).sum() / num_predicted) if num_predicted else 1.0

    def expected_score(self, logits: Tensor, predicted: Tensor) -> float:
        """The expected F1 score over all labels together."""
        probabilities = logits.sigmoid()
        return (2 * probabilities[predicted].sum() / (probabilities.sum() + predicted.sum()).clamp(min=1e-9)).item()

    def outcomes(
        self, logits: Tensor, labels: Tensor, temperature: float = 1.0, decision_offsets: Sequence[float] | None = None
    ) -> Outcomes:
        if logits.isnan().any():
            raise ValueError("the logits hold NaN, so there is no prediction to score")
        log_odds, targets = self.log_odds(logits.float(), temperature), labels.float()
        nll, predicted = self.nll(log_odds, targets), self.decide(logits, decision_offsets)
        return Outcomes(
            confidence=logsigmoid(torch.where(predicted, log_odds, -log_odds)).sum(1).double().exp().numpy(),
            correct=self.is_correct(predicted.numpy(), targets.numpy()).astype(float),
            nll=nll.double().numpy(),
            brier=(log_odds.sigmoid() - targets).square().nanmean(1).nan_to_num().double().numpy(),
            predicted=predicted.numpy(),
        )

    def keeps_log_odds(self, num_images: int, num_classes: int, *, corrupted: bool) -> bool:
        if num_images * num_classes > MAX_SCORED_LOGITS:
            advice = "Lower --samples" if corrupted else "Score fewer images"
            raise ValueError(
                f"at most {MAX_SCORED_LOGITS // num_classes:,} images with {num_classes:,} labels can be scored at "
                f"once, got {num_images:,}. {advice}"
            )
        return True

    def credit(self, correct: Array, log_odds: Array | None, labels: Array) -> Array:
        """Mean average precision is no mean over images, so these are its jackknife pseudo-values."""
        assert log_odds is not None
        total, num_scored = np.zeros(len(labels)), 0
        for known, scores, is_positive in self.by_class(log_odds, labels):
            if is_positive.any():
                value, influence = Ranking(scores, is_positive).average_precision()
                total += value
                total[known] += len(labels) * influence
                num_scored += 1
        if not num_scored:
            raise ValueError(f"none of the {len(labels):,} images to score has a label, so nothing can be ranked")
        return total / num_scored

    def metrics(self, outcomes: Outcomes, labels: Array, num_classes: int) -> dict[str, Any]:
        """Recall is None for a label with no image, and precision is None for one that is never predicted."""
        counts = np.array(
            [
                [np.count_nonzero(mask) for mask in (is_predicted & is_positive, is_positive, is_predicted)]
                for _, is_predicted, is_positive in self.by_class(outcomes.predicted, labels)
            ]
        )
        true_positives, positives, predicted = counts.T
        return {
            "accuracy": float(outcomes.correct.mean()),
            "recall": ratios(true_positives, positives),
            "precision": ratios(true_positives, predicted),
        }

    def calibration_metrics(
        self,
        outcomes: Outcomes,
        labels: Array,
        conditions: Array | None,
        log_odds: Array | None = None,
        scale: float = 1.0,
    ) -> dict[str, Any]:
        """The calibration errors are means over the labels, and the reliability diagram pools them."""
        assert log_odds is not None
        by_label = [
            probability_bins(expit(scale * scores), is_positive)
            for _, scores, is_positive in self.by_class(log_odds, labels)
            if len(scores)
        ]
        squared_errors = [
            np.sum((bins[:, 1] - bins[:, 2]) ** 2 / np.maximum(bins[:, 0], 1)) / bins[:, 0].sum() for bins in by_label
        ]
        return {
            "ece": fmean(map(binned_ece, by_label)),
            "rms_calibration_error": fmean(squared_errors) ** 0.5,
            "nll": float(outcomes.nll.mean()),
            "brier": float(outcomes.brier.mean()),
            "reliability": np.sum(by_label, axis=0).tolist(),
        }

    def majority_metrics(self, labels: Array, train_class_counts: Array | None) -> dict[str, Any]:
        """The model that ignores the image predicts the labels that most of these images have, and ranks at random."""
        positives, known = self.class_counts(labels), np.count_nonzero(~np.isnan(labels), axis=0)
        chance = chance_average_precision(positives[positives > 0], known[positives > 0])
        return {
            "majority_accuracy": float(self.is_correct((2 * positives > known)[None], labels).mean()),
            "chance_mean_average_precision": float(chance.mean()),
        }
