"""mCE and relative mCE: a model's errors under corruption as ratios to a baseline model's."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import TypeVar

import msgspec

from mixwell.evaluation.corruptions import SEVERITIES
from mixwell.runs.scores import Scores

S = TypeVar("S", bound=Scores)


@dataclass(frozen=True)
class ErrorRates:
    """A model's error rate on clean images, and on each corruption averaged over the severities."""

    clean: float
    corrupted: Mapping[str, float]

    @classmethod
    def of(cls, scores: Scores) -> "ErrorRates":
        """Take the error rates from a model's scores."""
        return cls(1 - scores.accuracy, {name: fmean(row.values()) for name, row in (scores.errors or {}).items()})


def with_mce(scores: S, baseline: ErrorRates, baseline_name: str) -> S:
    """Return `scores` with mCE and relative mCE, over the corruptions that the means cover and the baseline has."""
    averaged = (scores.protocol.get("corruptions") or {}).get("averaged", [])
    names = [name for name in averaged if name in baseline.corrupted]
    has_all_severities = all(len(row) == len(SEVERITIES) for row in (scores.errors or {}).values())
    if baseline is ALEXNET and not has_all_severities:  # AlexNet's published errors are means over all five.
        names = []
    model = ErrorRates.of(scores)
    model_errors = [model.corrupted[name] for name in names]
    baseline_errors = [baseline.corrupted[name] for name in names]
    return msgspec.structs.replace(
        scores,
        protocol=scores.protocol | {"baseline": baseline_name},
        mce=_mean_ratio(model_errors, baseline_errors),
        relative_mce=_mean_ratio(
            [error - model.clean for error in model_errors], [error - baseline.clean for error in baseline_errors]
        ),
    )


def _mean_ratio(numerators: Sequence[float], denominators: Sequence[float]) -> float | None:
    if not denominators or min(denominators) <= 1e-9:
        return None
    return fmean(numerator / denominator for numerator, denominator in zip(numerators, denominators, strict=True))


ALEXNET = ErrorRates(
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
