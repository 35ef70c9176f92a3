"""The figures that the terminal, the page and the exported tables all show."""

from collections.abc import Sequence
from typing import NamedTuple

from mixwell.evaluation.corruptions import BENCHMARK
from mixwell.runs.records import MethodResult, Results
from mixwell.runs.scores import CorruptionProtocol, OperatingPointScores, Scores
from mixwell.text import count_of, format_duration, format_interval, format_percent, join_words, quote_classes

MIN_IMAGES_FOR_RMS_ERROR = 500
"""Its bins hold 100 images each. In fewer than five, errors of opposite sign cancel, and it comes out too low."""


class CalibrationRow(NamedTuple):
    """The calibration scores on one kind of image. `scaled_ece` is the ECE after temperature scaling."""

    ece: float | None
    scaled_ece: float | None
    rms_error: float | None
    nll: float | None
    brier: float | None


def supports_rms_error(run: Scores, *, corrupted: bool) -> bool:
    """Return whether a run was scored on enough images for its RMS calibration error to be shown."""
    num_images: float = run.protocol["images"]
    protocol = run.protocol.get("corruptions")
    if corrupted and protocol:  # The error is a mean over the conditions, so each of them needs that many.
        num_conditions = len(protocol["names"]) * len(protocol["severities"])
        num_images = protocol["images"] * min(protocol["per_image"] / num_conditions, 1)
    return num_images >= MIN_IMAGES_FOR_RMS_ERROR


def clean_calibration(scores: Scores | MethodResult, run: Scores) -> CalibrationRow:
    """Return the calibration on clean images. `run` is one that was scored in the same way.

    If its probabilities assume equal priors, ECE weighs every class equally.
    """
    balanced = run.has_equal_priors
    return CalibrationRow(
        ece=scores.balanced_ece if balanced else scores.ece,
        scaled_ece=scores.scaled_balanced_ece if balanced else scores.scaled_ece,
        rms_error=scores.rms_calibration_error if supports_rms_error(run, corrupted=False) else None,
        nll=scores.nll,
        brier=scores.brier,
    )


def corrupted_calibration(scores: Scores | MethodResult, run: Scores) -> CalibrationRow:
    """Return the same on corrupted images."""
    balanced = run.has_equal_priors
    return CalibrationRow(
        ece=scores.corrupted_balanced_ece if balanced else scores.corrupted_ece,
        scaled_ece=scores.scaled_corrupted_balanced_ece if balanced else scores.scaled_corrupted_ece,
        rms_error=scores.corrupted_rms_calibration_error if supports_rms_error(run, corrupted=True) else None,
        nll=scores.corrupted_nll,
        brier=scores.corrupted_brier,
    )


def describe_corruptions(protocol: CorruptionProtocol) -> str:
    """Say in a few sentences which corrupted images were scored, and where they came from."""
    names, num_severities = protocol["names"], len(protocol["severities"])
    num_conditions = len(names) * num_severities
    share = "all" if protocol["per_image"] >= num_conditions else f"{protocol['per_image']} of the"
    corruptions = ", ".join(names) if len(names) <= 4 else f"{len(names)} corruptions"
    sentences = [
        f"Each of {protocol['images']:,} images was scored under {share} {num_conditions} conditions "
        f"({corruptions} × {num_severities} severities)."
    ]
    if protocol["source"] == "released":
        sentences.append(f"The corrupted images were read from {protocol['folder']} (seed {protocol['seed']}).")
    else:
        sentences.append(
            f"The corrupted images were generated with the {protocol['table']} px constants and seed "
            f"{protocol['seed']}, and are not a released benchmark's files."
        )
    left_out = [name for name in names if name not in protocol["averaged"]]
    if left_out:
        sentences.append(f"The means leave out {', '.join(left_out)}.")
    if protocol["partial"]:
        num_complete = len(BENCHMARK) - len(protocol["missing"])
        sentences.append(
            f"Partial benchmark: {num_complete} of its {len(BENCHMARK)} corruptions are scored at every severity."
        )
    return " ".join(sentences)


def describe_operating_point(point: OperatingPointScores) -> str:
    """Say what a threshold was chosen for, and what it achieves on the scored images."""
    achieved = [
        f"{name} is {value:.1%} ({format_interval(interval)})"
        for name, value, interval in (
            ("recall", point.recall, point.recall_interval),
            ("specificity", point.specificity, point.specificity_interval),
            ("precision", point.precision, point.precision_interval),
        )
        if value is not None
    ]
    return (
        f"For a {point.metric} of {point.target:.1%}, “{point.label}” is predicted above {point.threshold:.3g}. On the "
        f"test images, its {join_words(achieved)}. {point.note}"
    ).strip()


def describe_unscored(scores: Scores, classes: Sequence[str]) -> str:
    """Name the classes that the means leave out, or return nothing if there are none."""
    unscored = scores.unscored(classes)
    return f"No scored image has {quote_classes(unscored)}, so the means leave that out." if unscored else ""


def describe_training(row: MethodResult) -> str:
    """Say what a method's training took. On cached views that is not a time, since methods share the cached work."""
    return format_duration(row.train_seconds) if row.views is None else describe_views(row.views)


def describe_views(count: float) -> str:
    """Give a mean number of cached views, as in "3 views" or "0.4 views"."""
    return "no views" if count == 0 else f"{count:g} view{'' if count == 1 else 's'}"


def describe_unlike_training(row: MethodResult) -> str:
    """Give the score on the corruptions that a method does not resemble, and the gain over the baseline on those."""
    gain = "" if row.unlike_training_gain is None else f" ({100 * row.unlike_training_gain:+.1f})"
    return format_percent(row.unlike_training_balanced_accuracy) + gain


def shows_unlike_training(results: Results) -> bool:
    """Return whether any method resembles some of the corruptions that are reported, but not all."""
    return any(
        row.unlike_training_accuracy is not None and row.balanced_accuracy is not None for row in results.methods
    )


def describe_seeds(results: Results) -> str:
    """Say how many seeds each method has, as in "3 seeds" or "1 to 3 seeds"."""
    counts = [row.seeds for row in results.methods] or [1]
    most = count_of(max(counts), "seed")
    return most if min(counts) == max(counts) else f"{min(counts)} to {most}"
