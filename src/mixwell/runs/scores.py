"""What scoring a model found, and how it was found."""

from typing import Any, TypedDict

import msgspec
from msgspec import Struct

EQUAL_PRIORS, TRAINING_PRIORS = "equal", "training data"

Errors = dict[str, dict[str, float]]
"""The error for each corruption and severity: `errors["fog"]["3"]`."""


class Corruptions(TypedDict, total=False):
    """Which corrupted images were scored. `partial` says that some of the benchmark's 15 × 5 sets are missing."""

    source: str  # "generated" or "released".
    folder: str
    table: int
    images: int
    per_image: int  # Under how many of the conditions each image was scored.
    seed: int
    names: list[str]
    averaged: list[str]  # The names that the means cover.
    severities: list[int]
    partial: bool
    missing: list[str]


class Protocol(TypedDict, total=False):
    """All that a reader needs to judge a score. Users index it as a dict."""

    data: str
    split: str
    images: int
    notes: list[str]
    competing_classes: int
    priors: str  # What the probabilities assume: "equal" classes, or the shares in the "training data".
    overlapping_operations: list[str] | None
    resembles: list[str] | None  # The corruptions that those operations are like. None where that is not known.
    corruptions: Corruptions | None
    val_corruptions: Corruptions | None
    baseline: str | None
    device: str
    threads: int
    ranks: int
    precision: str
    dual_norms: bool  # Only for a method that asks for them.
    versions: dict[str, str]


class Shifted(Struct, frozen=True, kw_only=True):
    """Scores on real pictures from another camera, site or season."""

    images: int
    accuracy: float
    balanced_accuracy: float
    balanced_accuracy_interval: list[float]
    ece: float
    recall: list[float | None]
    notes: list[str]


class Scores(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Fractions, but for NLL in nats. What was not measured is None. docs/evaluation.md defines each.

    Names with `scaled_` are after temperature scaling and all others before it. Names with `balanced_` weigh every
    class alike. `mean_corruption_error` is a plain mean, while `mce` and `relative_mce` are ratios to the `baseline`
    that the protocol names.
    """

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

    shifted: dict[str, Shifted] | None = None

    def to_dict(self) -> dict[str, Any]:
        """What was measured, ready for JSON."""
        return msgspec.to_builtins(self)
