"""What scoring a model found, and how it was found. docs/evaluation.md defines each score."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self, TypedDict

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
    balanced_accuracy: float


class Protocol(TypedDict, total=False):
    """Everything that a reader needs to judge a score. Users index it as a dict."""

    data: str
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


class ShiftedScores(Struct, frozen=True, kw_only=True):
    """Scores on real images from another camera, site or season."""

    images: int
    accuracy: float
    balanced_accuracy: float
    balanced_accuracy_interval: list[float]
    ece: float
    recall: list[float | None]
    notes: list[str]


class CleanScores(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The fields of `Scores` that are measured on clean images."""

    accuracy: float
    ece: float
    rms_calibration_error: float
    nll: float
    brier: float
    reliability: list[list[float]]
    protocol: Protocol

    balanced_accuracy: float | None = None
    balanced_ece: float | None = None
    balanced_reliability: list[list[float]] | None = None
    recall: list[float | None] | None = None
    precision: list[float | None] | None = None
    confusion: list[list[int]] | None = None
    selective_accuracy: list[float] | None = None
    majority_accuracy: float | None = None
    majority_balanced_accuracy: float | None = None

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

    def never_predicted(self, classes: Sequence[str]) -> list[str]:
        """Return the classes that have test images, but that the model never predicts."""
        rows = zip(classes, self.recall or (), self.precision or (), strict=True)
        return [name for name, recall, precision in rows if recall is not None and precision is None]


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

    shifted: dict[str, ShiftedScores] | None = None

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
    """For each clean image of a split: the predicted label, its calibrated confidence, and whether it is correct."""

    predicted: Array
    confidence: Array
    correct: Array


class ShiftedOutcomes(NamedTuple):
    """For each shifted image: its label, whether the prediction was correct, and from format 5 its cluster."""

    labels: Array
    correct: Array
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
    """

    scores: dict[str, Any]
    corruptions: CorruptionProtocol | None
    num_scored: Array
    num_correct: Array
    shifted: dict[str, ShiftedOutcomes] = field(default_factory=dict)

    @property
    def accuracy_per_image(self) -> Array:
        """The accuracy on each image's corrupted versions."""
        return self.num_correct.astype(float).sum(1) / self.num_scored.sum(1).mean()
