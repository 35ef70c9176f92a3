"""mCE and relative mCE: a model's errors as ratios to a baseline's."""

from collections.abc import Mapping
from dataclasses import dataclass
from statistics import fmean
from typing import TypeVar

import msgspec

from mixwell.runs.scores import Scores

S = TypeVar("S", bound=Scores)


@dataclass(frozen=True)
class Baseline:
    """A model to measure against: its clean error, and its mean error on each corruption."""

    clean_error: float
    errors: Mapping[str, float]

    @classmethod
    def of(cls, scores: Scores) -> "Baseline":
        """From a model's own scores."""
        return cls(1 - scores.accuracy, {name: fmean(row.values()) for name, row in (scores.errors or {}).items()})

    def ratios(self, model: "Baseline", corruptions: list[str]) -> dict[str, float | None]:
        """mCE and relative mCE: means of ratios. Each is None where the baseline would divide by zero or less."""
        plain = [(model.errors[c], self.errors[c]) for c in corruptions]
        relative = [(ours - model.clean_error, theirs - self.clean_error) for ours, theirs in plain]
        return {
            key: fmean(a / b for a, b in pairs) if pairs and all(b > 1e-9 for _, b in pairs) else None
            for key, pairs in {"mce": plain, "relative_mce": relative}.items()
        }


def against(scores: S, baseline: Baseline, name: str) -> S:
    """`scores` with their ratios to the baseline, over the corruptions that the means cover and the baseline has."""
    source, ratios = scores.protocol.get("corruptions") or {}, {}
    if baseline is not ALEXNET or all(
        len(row) == 5 for row in (scores.errors or {}).values()
    ):  # Its errors are means over all five.
        shared = [corruption for corruption in source.get("averaged", ()) if corruption in baseline.errors]
        ratios = baseline.ratios(Baseline.of(scores), shared)
    return msgspec.structs.replace(scores, protocol=scores.protocol | {"baseline": name}, **ratios)


ALEXNET = Baseline(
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
