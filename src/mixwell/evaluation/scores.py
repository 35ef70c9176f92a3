"""What an evaluation found, and how it was made."""

import dataclasses
import platform
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.metadata import version
from statistics import fmean
from typing import Any

from mixwell import __version__
from mixwell.evaluation.calibration import Calibration

Errors = Mapping[str, Mapping[str, float]]
"""The error for each corruption and severity: `errors["fog"]["3"]`."""


def versions() -> dict[str, str]:
    """The versions of what a score depends on."""
    packages = ("torch", "numpy", "numba", "pillow", "timm")
    return {"mixwell": __version__, "python": platform.python_version(), **{name: version(name) for name in packages}}


def _fields(scores: Calibration | None, prefix: str) -> dict[str, Any]:
    names = ("ece", "rms_calibration_error", "nll", "brier")
    return {} if scores is None else {prefix + name: getattr(scores, name) for name in names}


@dataclass(frozen=True, kw_only=True)
class Scores:
    """Fractions, but for NLL in nats. What was not measured is None.

    Names with `scaled_` are after temperature scaling and all others before it. `corrupted_` scores are over
    the 15 benchmark corruptions; `errors` may hold the held-out ones too. `mean_corruption_error` is a plain
    mean, while `mce` and `relative_mce` are ratios to the `baseline` that the protocol names.
    """

    accuracy: float
    ece: float
    rms_calibration_error: float
    nll: float
    brier: float
    reliability: list[list[float]]
    protocol: dict[str, Any]

    temperature: float | None = None
    scaled_ece: float | None = None
    scaled_rms_calibration_error: float | None = None
    scaled_nll: float | None = None
    scaled_brier: float | None = None

    errors: Errors | None = None
    corrupted_accuracy: float | None = None
    mean_corruption_error: float | None = None
    mce: float | None = None
    relative_mce: float | None = None
    corrupted_ece: float | None = None
    corrupted_rms_calibration_error: float | None = None
    corrupted_nll: float | None = None
    corrupted_brier: float | None = None
    corrupted_reliability: list[list[float]] | None = None
    scaled_corrupted_ece: float | None = None
    scaled_corrupted_rms_calibration_error: float | None = None
    scaled_corrupted_nll: float | None = None
    scaled_corrupted_brier: float | None = None

    @classmethod
    def build(
        cls, clean: Calibration, scaled: Calibration | None, temperature: float | None, protocol: dict[str, Any]
    ) -> "Scores":
        """The scores of clean images."""
        measured = _fields(clean, "") | _fields(scaled, "scaled_")
        return cls(
            accuracy=clean.accuracy, reliability=clean.bins, temperature=temperature, protocol=protocol, **measured
        )

    def to_dict(self) -> dict[str, Any]:
        """What was measured, ready for JSON."""
        return {key: value for key, value in dataclasses.asdict(self).items() if value is not None}


def corrupted_fields(errors: Errors, pooled: Calibration | None, scaled: Calibration | None) -> dict[str, Any]:
    """The fields of `Scores` that corrupted images give."""
    if pooled is None:
        return {"errors": errors}
    return {
        "errors": errors,
        "corrupted_accuracy": pooled.accuracy,
        "mean_corruption_error": 1 - pooled.accuracy,
        "corrupted_reliability": pooled.bins,
        **_fields(pooled, "corrupted_"),
        **_fields(scaled, "scaled_corrupted_"),
    }


@dataclass(frozen=True)
class Baseline:
    """A model to measure against: its clean error, and its mean error on each corruption."""

    name: str
    clean_error: float
    errors: Mapping[str, float]

    @classmethod
    def of(cls, name: str, accuracy: float, errors: Errors) -> "Baseline":
        """From a model's own scores."""
        return cls(name, 1 - accuracy, {corruption: fmean(row.values()) for corruption, row in errors.items()})

    def ratios(self, model: "Baseline", corruptions: list[str]) -> dict[str, float | None]:
        """mCE and relative mCE: means of ratios. Each is None where the baseline would divide by zero or less."""
        plain = [(model.errors[c], self.errors[c]) for c in corruptions]
        relative = [(ours - model.clean_error, theirs - self.clean_error) for ours, theirs in plain]
        return {
            key: fmean(a / b for a, b in pairs) if pairs and all(b > 1e-9 for _, b in pairs) else None
            for key, pairs in {"mce": plain, "relative_mce": relative}.items()
        }


ALEXNET = Baseline(
    "alexnet",
    0.435,
    {
        "gaussian_noise": 0.886428,
        "shot_noise": 0.894468,
        "impulse_noise": 0.922640,
        "defocus_blur": 0.819880,
        "glass_blur": 0.826268,
        "motion_blur": 0.785948,
        "zoom_blur": 0.798360,
        "snow": 0.866816,
        "frost": 0.826572,
        "fog": 0.819324,
        "brightness": 0.564592,
        "contrast": 0.853204,
        "elastic_transform": 0.646056,
        "pixelate": 0.717840,
        "jpeg_compression": 0.606500,
    },
)
"""AlexNet on ImageNet-C (Hendrycks and Dietterich 2019)."""
