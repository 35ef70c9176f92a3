"""What scoring a model found, and how it was found. docs/evaluation.md defines each score."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any, NamedTuple, NotRequired, Self, TypedDict

import msgspec
from msgspec import Struct

from mixwell.checks import Array

EQUAL_PRIORS, TRAINING_PRIORS = "equal", "training data"

Errors = dict[str, dict[str, float]]
"""The error rate for each corruption and severity, as in `errors["fog"]["3"]`."""


class CorruptionProtocol(TypedDict, total=False):
    """Which corrupted images were scored."""

    source: str  # "generated" or "released".
    folder: str
    table: int  # The image size whose corruption constants were used.
    images: int
    per_image: int  # The number of conditions under which each image was scored.
    seed: int
    names: list[str]
    averaged: list[str]  # The corruptions that the means cover.
    severities: list[int]
    partial: bool  # Whether any of the benchmark's 15 corruptions is `missing` at some severity.
    missing: list[str]


class TeacherScores(TypedDict):
    """A teacher's scores on the clean test images of its student."""

    accuracy: float
    balanced_accuracy: NotRequired[float]
    mean_average_precision: NotRequired[float]


class Protocol(TypedDict, total=False):
    """Everything that a reader needs to judge a score. Users index it as a dict."""

    data: str
    task: str  # "multiclass", which is the default, or "multilabel".
    split: str
    images: int
    notes: list[str]
    competing_classes: int
    priors: str  # What the probabilities assume: `EQUAL_PRIORS` or `TRAINING_PRIORS`.
    overlapping_operations: list[str] | None  # Training operations that resemble test corruptions.
    resembles: list[str] | None  # The corruptions that they resemble, or None if that is unknown.
    corruptions: CorruptionProtocol | None
    val_corruptions: CorruptionProtocol | None
    baseline: str | None
    device: str
    threads: int
    ranks: int
    precision: str
    dual_norms: bool  # Present only for a method that asks for them.
    cached_views: float  # The mean number that each image got, if the run trained on them.
    teacher: TeacherScores  # Present if the run had a teacher that was tested on all of its test images.
    versions: dict[str, str]


class WithMainScore(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A record with the score that methods are compared on: balanced accuracy, or else mean average precision."""

    balanced_accuracy: float | None = None
    balanced_accuracy_interval: list[float] | None = None
    mean_average_precision: float | None = None
    mean_average_precision_interval: list[float] | None = None

    @property
    def score(self) -> float | None:
        """The main score."""
        return self.mean_average_precision if self.balanced_accuracy is None else self.balanced_accuracy

    @property
    def score_interval(self) -> list[float] | None:
        """Its 95% interval."""
        if self.balanced_accuracy is None:
            return self.mean_average_precision_interval
        return self.balanced_accuracy_interval


class ShiftedScores(WithMainScore, frozen=True, kw_only=True, omit_defaults=True):
    """Scores on real images from another camera, site or season."""

    images: int
    accuracy: float
    ece: float
    recall: list[float | None]
    notes: list[str]


class PerClass(Struct, frozen=True, kw_only=True):
    """The scores of each class against the rest, with 95% intervals. A score is None if the images cannot show it.

    `images` counts the images that have the class, and `ece` is after temperature scaling.
    """

    images: list[int]
    average_precision: list[float | None]
    average_precision_interval: list[list[float] | None]
    auroc: list[float | None]
    auroc_interval: list[list[float] | None]
    f1: list[float | None]
    f1_interval: list[list[float] | None]
    recall_interval: list[list[float] | None]
    ece: list[float | None]


class Curves(Struct, frozen=True, kw_only=True):
    """Recall at 101 false positive rates, and precision at 101 recalls: of one class, or else the mean of all."""

    class_index: int | None
    roc: list[float]
    precision_recall: list[float]


class OperatingPoint(Struct, frozen=True, kw_only=True):
    """A threshold that was chosen on validation images, for a `metric` of one class to reach a `target`.

    Attributes:
        threshold: The calibrated probability above which the class is predicted. Among three or more classes that
            exclude each other, it applies to the class's share of its own and its closest rival's probability.
        validation_value: What the metric was on the validation images.
        validation_images: How many of them that rests on.
        note: Why the target could not be met there, if it could not.
    """

    label: str
    class_index: int
    metric: str
    target: float
    threshold: float
    validation_value: float
    validation_images: int
    note: str = ""


class OperatingPointScores(OperatingPoint, frozen=True, kw_only=True):
    """What an operating point achieves on the scored images, with 95% intervals."""

    recall: float | None
    recall_interval: list[float] | None
    specificity: float | None
    specificity_interval: list[float] | None
    precision: float | None
    precision_interval: list[float] | None


class CleanScores(WithMainScore, frozen=True, kw_only=True, omit_defaults=True):
    """The fields of `Scores` that are measured on clean images."""

    accuracy: float
    ece: float
    rms_calibration_error: float
    nll: float
    brier: float
    reliability: list[list[float]]
    protocol: Protocol

    balanced_ece: float | None = None
    balanced_reliability: list[list[float]] | None = None
    recall: list[float | None] | None = None
    precision: list[float | None] | None = None
    confusion: list[list[int]] | None = None
    selective_accuracy: list[float] | None = None
    majority_accuracy: float | None = None
    majority_balanced_accuracy: float | None = None
    chance_mean_average_precision: float | None = None

    auroc: float | None = None
    auroc_interval: list[float] | None = None
    macro_f1: float | None = None
    macro_f1_interval: list[float] | None = None
    per_class: PerClass | None = None
    curves: Curves | None = None
    operating_points: list[OperatingPointScores] | None = None

    temperature: float | None = None
    scaled_ece: float | None = None
    scaled_balanced_ece: float | None = None
    scaled_rms_calibration_error: float | None = None
    scaled_nll: float | None = None
    scaled_brier: float | None = None

    @property
    def has_equal_priors(self) -> bool:
        """Whether the probabilities assume equally common classes, so that the balanced ECE is the one to read."""
        return self.protocol.get("priors") == EQUAL_PRIORS

    @property
    def trivial_score(self) -> float | None:
        """The main score of a model that ignores the image."""
        if self.majority_balanced_accuracy is None:
            return self.chance_mean_average_precision
        return self.majority_balanced_accuracy

    @property
    def only_operating_point(self) -> OperatingPointScores | None:
        """The operating point, if there is exactly one."""
        return self.operating_points[0] if self.operating_points and len(self.operating_points) == 1 else None

    @property
    def images_per_class(self) -> list[int] | None:
        """The number of scored images that have each class, if the scores record it."""
        if self.per_class:
            return self.per_class.images
        if self.confusion:
            return [sum(row) for row in self.confusion]
        return None

    def unscored(self, classes: Sequence[str]) -> list[str]:
        """Return the classes that no scored image has, and that the means over the classes leave out."""
        return [name for name, recall in zip(classes, self.recall or (), strict=False) if recall is None]

    def never_predicted(self, classes: Sequence[str]) -> list[str]:
        """Return the classes that have test images, but that the model never predicts.

        Among many classes with an image or two each, some go unpredicted by ordinary mistakes. A class is named only if
        a model with the same mean recall on every class would be expected to leave out less than one such class.
        """
        recalls = [recall for recall in self.recall or () if recall is not None]
        rows = enumerate(zip(self.recall or (), self.precision or (), strict=True))
        missing = [index for index, (recall, precision) in rows if recall is not None and precision is None]
        counts = self.images_per_class
        if missing and counts:
            # The chance that one image is missed, and that none of the other classes' mistakes falls on its class.
            error = 1 - fmean(recalls)
            chance = error * math.exp(-error)
            missing = [index for index in missing if len(recalls) * chance ** counts[index] < 1]
        return [classes[index] for index in missing]


class Scores(CleanScores, frozen=True, kw_only=True, omit_defaults=True):
    """A model's scores. All are fractions, except NLL, which is in nats. A score that was not measured is None.

    Names with `scaled_` are measured after temperature scaling, and all others before it. Names with `balanced_`
    weigh every class equally. `mean_corruption_error` is a plain mean, while `mce` and `relative_mce` are ratios to
    the `baseline` that the protocol names.
    """

    errors: Errors | None = None
    corrupted_accuracy: float | None = None
    mean_corruption_error: float | None = None
    mce: float | None = None
    relative_mce: float | None = None
    unlike_training_accuracy: float | None = None
    corrupted_balanced_accuracy: float | None = None
    corrupted_balanced_ece: float | None = None
    corrupted_balanced_reliability: list[list[float]] | None = None
    corrupted_recall: list[float | None] | None = None
    corrupted_precision: list[float | None] | None = None
    corrupted_confusion: list[list[int]] | None = None
    corrupted_selective_accuracy: list[float] | None = None
    corrupted_ece: float | None = None
    corrupted_rms_calibration_error: float | None = None
    corrupted_nll: float | None = None
    corrupted_brier: float | None = None
    corrupted_reliability: list[list[float]] | None = None
    scaled_corrupted_ece: float | None = None
    scaled_corrupted_balanced_ece: float | None = None
    scaled_corrupted_rms_calibration_error: float | None = None
    scaled_corrupted_nll: float | None = None
    scaled_corrupted_brier: float | None = None

    corrupted_mean_average_precision: float | None = None
    corrupted_mean_average_precision_interval: list[float] | None = None
    corrupted_auroc: float | None = None
    corrupted_auroc_interval: list[float] | None = None
    corrupted_macro_f1: float | None = None
    corrupted_macro_f1_interval: list[float] | None = None
    corrupted_per_class: PerClass | None = None
    mean_average_precision_by_corruption: dict[str, float] | None = None
    mean_average_precision_by_severity: dict[str, float] | None = None

    shifted: dict[str, ShiftedScores] | None = None

    @property
    def corrupted_score(self) -> float | None:
        """The main score on corrupted images."""
        if self.corrupted_balanced_accuracy is None:
            return self.corrupted_mean_average_precision
        return self.corrupted_balanced_accuracy

    @property
    def score_by_corruption(self) -> dict[str, float]:
        """The mean average precision under each corruption if that was measured, and otherwise the accuracy."""
        if self.mean_average_precision_by_corruption is not None:
            return self.mean_average_precision_by_corruption
        return {name: 1 - fmean(errors.values()) for name, errors in (self.errors or {}).items()}

    @property
    def score_by_severity(self) -> list[float]:
        """The same on clean images, and then at each severity."""
        if self.mean_average_precision_by_severity is not None:
            return [self.mean_average_precision or 0, *self.mean_average_precision_by_severity.values()]
        by_severity = zip(*(errors.values() for errors in (self.errors or {}).values()), strict=True)
        return [self.accuracy, *(1 - fmean(errors) for errors in by_severity)]

    def to_dict(self) -> dict[str, Any]:
        """Return the scores that were measured, as a dict that is ready for JSON."""
        return msgspec.to_builtins(self)

    def with_robustness(self, robustness: "Robustness") -> Self:
        """Return these clean scores together with those on corrupted and shifted images, in place of earlier ones."""
        fields = dict.fromkeys(ROBUSTNESS_FIELDS) | robustness.scores
        protocol = self.protocol.copy()
        if robustness.corruptions is not None:
            protocol["corruptions"] = robustness.corruptions
        return msgspec.convert(self.to_dict() | fields | {"protocol": protocol}, type(self))


ROBUSTNESS_FIELDS = [name for name in Scores.__struct_fields__ if name not in CleanScores.__struct_fields__]


class Predictions(NamedTuple):
    """For each clean image of a split: the predicted label, its calibrated confidence, and whether it is correct.

    Formats before 7 lack the `credit` of `Task.credit`, and the calibrated `(N, K)` `log_odds`.
    """

    predicted: Array
    confidence: Array
    correct: Array
    credit: Array | None = None
    log_odds: Array | None = None

    @property
    def score_per_image(self) -> Array:
        """What each image contributes to the main score."""
        return self.correct.astype(float) if self.credit is None else self.credit


class ShiftedOutcomes(NamedTuple):
    """For each shifted image: its label, what it contributes to the main score, and from format 5 its cluster."""

    labels: Array
    credit: Array
    clusters: Array | None = None


@dataclass(frozen=True)
class Robustness:
    """One model's results on the corrupted and shifted images of one split.

    Attributes:
        scores: Some of `ROBUSTNESS_FIELDS`, by name.
        corruptions: Which corrupted images were scored, if any were.
        num_scored: `(images, corruptions)`: at how many severities each image was scored under each corruption.
        num_correct: The same shape: how many of those predictions were correct.
        shifted: The outcomes on each set of shifted images.
        credit: What the corrupted versions of each image contribute to the main score. Earlier formats lack it.
    """

    scores: dict[str, Any]
    corruptions: CorruptionProtocol | None
    num_scored: Array
    num_correct: Array
    shifted: dict[str, ShiftedOutcomes] = field(default_factory=dict)
    credit: Array | None = None

    @property
    def accuracy_per_image(self) -> Array:
        """The accuracy on each image's corrupted versions."""
        return self.num_correct.astype(float).sum(1) / self.num_scored.sum(1).mean()

    @property
    def score_per_image(self) -> Array:
        """What the corrupted versions of each image contribute to the main score."""
        return self.accuracy_per_image if self.credit is None else self.credit
