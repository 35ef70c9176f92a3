"""The interface through which the rest of mixwell handles labels."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from mixwell.checks import Array


class Outcomes(NamedTuple):
    """What the metrics need to know of each prediction, so that no logits are kept. Each array has a row per image.

    `correct` is the credit that a prediction earns, from 0 to 1. Error rates, intervals and the verdict average it.
    """

    confidence: Array
    correct: Array
    nll: Array
    brier: Array
    predicted: Array

    @classmethod
    def concatenate(cls, batches: Sequence["Outcomes"]) -> "Outcomes":
        """Join the outcomes of several batches."""
        return cls(*(np.concatenate(arrays) for arrays in zip(*batches, strict=True)))

    def select(self, rows: Array) -> "Outcomes":
        """Return the outcomes at these indices, or under this mask."""
        return Outcomes(*(array[rows] for array in self))

    def astype(self, dtype: Any) -> "Outcomes":
        """Return the outcomes in another floating-point type."""
        return Outcomes(*(array.astype(dtype) for array in self))


class Task(ABC):
    """A kind of label. `labels` is always an array or tensor with a row per image, in the form that `encode` gives."""

    name: str

    # Labels

    @abstractmethod
    def accepts(self, classes_per_image: Collection[int]) -> bool:
        """Return whether this task can describe images with these numbers of classes."""

    @abstractmethod
    def encode(self, class_indices: Sequence[Sequence[int]], num_classes: int) -> Array:
        """Return the labels of images, given the indices of each one's classes."""

    @abstractmethod
    def append_missing(self, labels: Array, count: int) -> Array:
        """Return the labels, and then those of `count` unlabelled images, which add nothing to the loss."""

    @abstractmethod
    def remap(self, labels: Array, new_indices: Array, num_classes: int) -> Array:
        """Return the labels after class `k` has become class `new_indices[k]`, one of `num_classes`."""

    @abstractmethod
    def class_counts(self, labels: Array, num_classes: int = 0) -> Array:
        """Return the number of images in each class, with at least `num_classes` entries."""

    @abstractmethod
    def check_labels(self, labels: Array, num_outputs: int) -> None:
        """Raise unless these labels suit a model with so many logits."""

    @abstractmethod
    def format_label(self, label: Any, classes: Sequence[str]) -> str:
        """Return one image's label, or its predicted label, as text."""

    # Stratification

    @abstractmethod
    def strata(self, labels: Array) -> Array:
        """Return a small integer for each image. Splits and samples keep the share of each value."""

    @abstractmethod
    def balanced_weights(self, labels: Array) -> Array:
        """Return a weight for each image, with mean 1, under which every class counts equally."""

    # Loss

    @abstractmethod
    def loss_arguments(self, class_counts: Array | None) -> dict[str, Any]:
        """Return the keyword arguments of `Objective` that set the loss.

        `class_counts` are those of one epoch if the loss should correct for class imbalance, and otherwise None.
        """

    @abstractmethod
    def distillation_arguments(self, class_counts: Array | None, temperature: float) -> dict[str, Any]:
        """Return the same for labels that are a teacher's `probabilities` at this temperature."""

    @abstractmethod
    def nll(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Return the negative log-likelihood of each image's label."""

    # Decision rule

    @abstractmethod
    def expand_logits(self, logits: Tensor) -> Tensor:
        """Return `(N, K)` logits, given those of a network, which may have fewer."""

    @abstractmethod
    def to_logits(self, outputs: Tensor, ends_in_sigmoid: bool = False) -> Tensor:
        """Return `(N, K)` logits for the outputs of any model, which may be probabilities."""

    @abstractmethod
    def probabilities(self, logits: Tensor, temperature: float = 1.0) -> Tensor:
        """Return the `(N, K)` probabilities of the classes."""

    @abstractmethod
    def decide(self, logits: Tensor, offsets: Sequence[float] | None = None) -> Tensor:
        """Return the predicted labels. `offsets` favour some classes in the decision, and in no probability."""

    @abstractmethod
    def is_correct(self, predicted: Array, labels: Array) -> Array:
        """Return whether each predicted label is correct."""

    # Metrics

    @abstractmethod
    def outcomes(
        self, logits: Tensor, labels: Tensor, temperature: float = 1.0, decision_offsets: Sequence[float] | None = None
    ) -> Outcomes:
        """Reduce a batch of logits to what `metrics` needs. The confidence is that of the label that `decide` gives."""

    @abstractmethod
    def metrics(self, outcomes: Outcomes, labels: Array, num_classes: int) -> dict[str, Any]:
        """Return the scores of the predicted labels, by their names in `Scores`."""

    @abstractmethod
    def calibration_metrics(self, outcomes: Outcomes, labels: Array, conditions: Array | None) -> dict[str, Any]:
        """Return the scores of the probabilities, by their names in `Scores`.

        For corrupted images, `conditions` holds the index of each image's corruption and severity.
        """

    @abstractmethod
    def majority_metrics(self, labels: Array, train_class_counts: Array | None) -> dict[str, Any]:
        """Return the scores of a model that ignores the image, by their names in `Scores`."""
