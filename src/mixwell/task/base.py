"""The interface through which the rest of mixwell handles labels."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from mixwell.checks import Array
from mixwell.runs.records import ClassPriors

_CELLS_PER_CHUNK = 1 << 20
_CLASSES_PER_CHUNK = 64


class Terms(NamedTuple):
    """What reports call things for one task.

    Attributes:
        score: The main score, on which methods are compared.
        score_definition: A sentence that defines it.
        by_class: The score of each class whose mean it is.
        accuracy: The share of the images whose prediction is entirely correct.
        by_corruption: The score that is given for each corruption and severity.
        trivial: A model that ignores the image, as the name of a row.
        trivial_model: The same in a sentence.
        one_class: What one of the model's outputs stands for.
        classes: Its plural.
        reliability_axes: The two axes of a reliability diagram.
    """

    score: str
    score_definition: str
    accuracy: str
    by_class: str
    by_corruption: str
    trivial: str
    trivial_model: str
    one_class: str
    classes: str
    reliability_axes: tuple[str, str]


class LabelledLogits(NamedTuple):
    """The `(N, K)` logits of some validation images, and their labels."""

    logits: Tensor
    labels: Tensor


class FittedCalibration(NamedTuple):
    """A run's temperature, which is None without validation images, and its priors, which earlier formats lack."""

    temperature: float | None
    priors: ClassPriors | None


class OneClass(NamedTuple):
    """One class against the rest: which images are `known` to have it or not, and for those, a value and the truth."""

    known: Array | slice
    values: Array
    is_positive: Array


class Outcomes(NamedTuple):
    """What the metrics need to know of each prediction, so that no logits are kept. Each array has a row per image.

    `correct` is 1 if the whole prediction is right, and otherwise 0. `confidence` is the probability that it is.
    """

    confidence: Array
    correct: Array
    nll: Array
    brier: Array
    predicted: Array

    def select(self, rows: Array | slice) -> "Outcomes":
        """Return the outcomes at these indices, or under this mask."""
        return Outcomes(*(array[rows] for array in self))

    def astype(self, dtype: Any) -> "Outcomes":
        """Return the outcomes with their numbers in another floating-point type."""
        confidence, correct, nll, brier = (array.astype(dtype) for array in self[:-1])
        return Outcomes(confidence, correct, nll, brier, self.predicted)


def chunks_of_rows(shape: Sequence[int]) -> Iterator[slice]:
    """Divide the rows of an `(N, K)` array, so that what is computed from a part takes little memory."""
    num_rows = max(_CELLS_PER_CHUNK // shape[1], 1)
    return (slice(start, start + num_rows) for start in range(0, shape[0], num_rows))


class Task(ABC):
    """A kind of label. `labels` is always an array or tensor with a row per image, in the form that `encode` gives.

    Predicted labels, as `decide` gives them, may be passed wherever labels are.

    Attributes:
        name: What a run folder stores.
        is_multi_label: Whether an image may have any number of the classes, each with its own sigmoid.
        score_field: The name of the main score in `Scores`.
        terms: What reports call things.
    """

    name: str
    is_multi_label: bool
    score_field: str
    terms: Terms

    # Labels

    @abstractmethod
    def encode(
        self, class_indices: Sequence[Sequence[int]], num_classes: int, unknown: Sequence[Sequence[int]] = ()
    ) -> Array:
        """Return the labels of images, given the indices of each one's classes and of those that are `unknown`."""

    @abstractmethod
    def class_indices(self, label: Any) -> list[int]:
        """Return the classes in one image's label."""

    def format_label(self, label: Any, classes: Sequence[str]) -> str:
        """Return one image's label as text, with bars between several classes."""
        return "|".join(classes[index] for index in self.class_indices(label))

    @abstractmethod
    def to_json(self, labels: Array) -> list[Any]:
        """Return an entry for each image, as a run folder stores and hashes it."""

    @abstractmethod
    def from_json(self, entries: Sequence[Any], num_classes: int) -> Array:
        """Undo `to_json`."""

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
    def describe_labels(self, labels: Array) -> str:
        """Return what a person should know about the kind of these labels, as a clause, or nothing."""

    @abstractmethod
    def indicators(self, labels: Array, classes: range) -> Array:
        """Return `(classes, N)` floats: 1 where an image has the class, 0 where not, and NaN where that is unknown."""

    def by_class(self, values: Array, labels: Array) -> Iterator[OneClass]:
        """Yield each column of `(N, K)` values with its truth, without the images for which that is unknown."""
        for start in range(0, values.shape[1], _CLASSES_PER_CHUNK):
            classes = range(start, min(start + _CLASSES_PER_CHUNK, values.shape[1]))
            columns = np.ascontiguousarray(values[:, classes.start : classes.stop].T)
            for column, truth in zip(columns, self.indicators(labels, classes), strict=True):
                is_unknown = np.isnan(truth)
                known = np.flatnonzero(~is_unknown) if is_unknown.any() else slice(None)
                yield OneClass(known, column[known], truth[known] == 1)

    # Stratification

    @abstractmethod
    def strata(self, labels: Array) -> Array:
        """Return a small integer for each image. Splits and samples keep the share of each value."""

    @abstractmethod
    def needs_balance(self, labels: Array) -> bool:
        """Return whether training on these labels should favour the rare classes by default."""

    @abstractmethod
    def balanced_weights(self, labels: Array) -> Array:
        """Return a weight for each image, with mean 1, under which the mean of `credit` is the main score."""

    @abstractmethod
    def leverage(self, labels: Array) -> Array:
        """Return how much each image can move the main score, with mean 1. Those of rare classes can the most."""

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

    # Probabilities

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
    def log_odds(self, logits: Tensor, temperature: float = 1.0) -> Tensor:
        """Return log(p / (1 - p)) for each of those. Unlike p, it still ranks images of which the model is certain."""

    @abstractmethod
    def check_priors(self) -> None:
        """Raise unless the user may say how common the classes are."""

    @abstractmethod
    def prior_offsets(self, assumed_shares: Array, wanted_shares: Array) -> Array:
        """Return what to add to calibrated logits that assume some shares of the classes, to assume others."""

    @abstractmethod
    def calibrate(
        self, validation: LabelledLogits | None, class_counts: Array, *, balance: bool, equal_priors: bool
    ) -> FittedCalibration:
        """Fit the probabilities and the decision rule of a network, given its training images' `class_counts`."""

    # Decision rule

    @abstractmethod
    def decide(self, logits: Tensor, offsets: Sequence[float] | None = None) -> Tensor:
        """Return the predicted labels. `offsets` favour some classes in the decision, and in no probability."""

    @abstractmethod
    def fit_decision_offsets(self, validation: LabelledLogits) -> list[float] | None:
        """Return the offsets for `decide` of a model whose training is unknown, or None if it needs none."""

    @abstractmethod
    def margins(self, log_odds: Array, weights: Array, index: int) -> Array:
        """Return a number for each image, such that the class `index` is predicted if it exceeds -log of its weight.

        `weights` are the decision weights, of which only the other classes' count here.
        """

    @abstractmethod
    def thresholds(self, weights: Sequence[float]) -> list[float] | None:
        """Return the probability above which each class is predicted, or None if that depends on the others."""

    @abstractmethod
    def describe_decision(self, weights: Sequence[float]) -> str:
        """Return a sentence on the rule with these decision weights, or nothing if it needs no explanation."""

    @abstractmethod
    def is_correct(self, predicted: Array, labels: Array) -> Array:
        """Return whether each predicted label is entirely correct."""

    @abstractmethod
    def agreement(self, first: Array, second: Array) -> float:
        """Return the share of two models' predictions that are the same."""

    @abstractmethod
    def expected_score(self, logits: Tensor, predicted: Tensor) -> float:
        """Return how good these predictions are expected to be, from 0 to 1, going by calibrated logits."""

    # Metrics

    @abstractmethod
    def outcomes(
        self, logits: Tensor, labels: Tensor, temperature: float = 1.0, decision_offsets: Sequence[float] | None = None
    ) -> Outcomes:
        """Reduce a batch of logits to what `metrics` needs. The confidence is that of the label that `decide` gives."""

    @abstractmethod
    def keeps_log_odds(self, num_images: int, num_classes: int, *, corrupted: bool) -> bool:
        """Return whether scoring should keep the `log_odds` of so many images, for the scores that rank them."""

    @abstractmethod
    def credit(self, correct: Array, log_odds: Array | None, labels: Array) -> Array:
        """Return what each image contributes to the main score. Intervals and the verdict average it."""

    @abstractmethod
    def metrics(self, outcomes: Outcomes, labels: Array, num_classes: int) -> dict[str, Any]:
        """Return the scores of the predicted labels, by their names in `Scores`."""

    @abstractmethod
    def calibration_metrics(
        self,
        outcomes: Outcomes,
        labels: Array,
        conditions: Array | None,
        log_odds: Array | None = None,
        scale: float = 1.0,
    ) -> dict[str, Any]:
        """Return the scores of the probabilities, by their names in `Scores`.

        For corrupted images, `conditions` holds the index of each image's corruption and severity. If `log_odds` were
        kept, then times `scale` they are at the temperature of the `outcomes`.
        """

    @abstractmethod
    def majority_metrics(self, labels: Array, train_class_counts: Array | None) -> dict[str, Any]:
        """Return the scores of a model that ignores the image, by their names in `Scores`."""
