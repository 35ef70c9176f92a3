"""One model's scores as tables and sentences, for the terminal and for what `evaluate` returns."""

from collections.abc import Sequence
from statistics import fmean
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec

from mixwell.report.classes import class_rows
from mixwell.report.display import Block, Displayable, Line, Table, to_data_frame
from mixwell.report.tables import (
    clean_calibration,
    corrupted_calibration,
    describe_corruptions,
    describe_operating_point,
    describe_unscored,
)
from mixwell.runs.scores import Scores
from mixwell.task import task_of
from mixwell.text import format_interval, format_percent, format_score

if TYPE_CHECKING:
    import pandas

_MAX_ROWS = 10


class Evaluation(Displayable, Scores, frozen=True, kw_only=True, omit_defaults=True):
    """`Scores` that print briefly and show as tables in a notebook. `classes` names the entries of their lists."""

    classes: list[str]

    def to_pandas(self) -> "pandas.DataFrame":
        """Return a row for each class, with its scores and their 95% intervals. This needs pandas."""
        columns: dict[str, Any] = {"class": self.classes, "recall": self.recall, "precision": self.precision}
        columns |= {"corrupted_recall": self.corrupted_recall, "corrupted_precision": self.corrupted_precision}
        for prefix, per_class in ("", self.per_class), ("corrupted_", self.corrupted_per_class):
            if per_class is not None:
                columns |= {prefix + name: values for name, values in msgspec.structs.asdict(per_class).items()}
        measured = {name: values for name, values in columns.items() if values is not None}
        return to_data_frame(dict(zip(measured, row, strict=True)) for row in zip(*measured.values(), strict=True))

    def _blocks(self) -> list[Block]:
        return describe_scores(self, self.classes)


class _ScoreRow(NamedTuple):
    """One score of a model on clean images with its interval, on corrupted ones, and that of a trivial model."""

    name: str
    clean: float | None
    interval: list[float] | None
    corrupted: float | None
    trivial: float | None = None


def describe_scores(scores: Scores, classes: Sequence[str]) -> list[Block]:
    """Return the scores of the weakest classes and of the whole, and what a reader must know about them."""
    terms, shown = task_of(scores).terms, class_rows(scores, classes, _MAX_ROWS)
    rows = []
    for row in shown:
        values = row.clean.recall.value, row.clean.precision, row.clean.average_precision.value, row.clean.auroc.value
        rows.append([row.name, *map(format_percent, values)])
    heading = terms.one_class if len(shown) == len(classes) else f"weakest {terms.classes}"
    by_class = Table([heading, "recall %", "precision %", "average precision %", "AUROC %"], rows)

    sentences = [describe_unscored(scores, classes)]
    for name, shifted in (scores.shifted or {}).items():
        score = f"{format_percent(shifted.score)}% ({format_interval(shifted.score_interval)})"
        sentences.append(
            " ".join([f"Shifted, {name}: {terms.score} {score} on {shifted.images:,} images.", *shifted.notes])
        )
    sentences += _corruption_notes(scores)
    return [by_class, _overall_table(scores), *describe_operating_points(scores), *map(Line, filter(None, sentences))]


def describe_operating_points(scores: Scores) -> list[Line]:
    """Return a line for each of the first few."""
    return [Line(describe_operating_point(point)) for point in (scores.operating_points or [])[:_MAX_ROWS]]


def describe_errors(scores: Scores) -> list[Table]:
    """Return a table with a row for each corruption, if any was scored."""
    if scores.mean_average_precision_by_corruption is not None:
        rows = [[name, format_percent(value)] for name, value in scores.mean_average_precision_by_corruption.items()]
        return [Table(["corruption", "mean average precision %"], rows)]
    if not scores.errors:
        return []
    severities = sorted({severity for by_severity in scores.errors.values() for severity in by_severity})
    rows = []
    for name, by_severity in scores.errors.items():
        values = [*(by_severity.get(severity) for severity in severities), fmean(by_severity.values())]
        rows.append([name, *map(format_percent, values)])
    return [Table(["error % at severity", *severities, "mean"], rows)]


def _overall_table(scores: Scores) -> Table:
    columns, calibrations = ["clean"], [clean_calibration(scores, scores)]
    if scores.corrupted_accuracy is not None:
        columns.append("corrupted")
        calibrations.append(corrupted_calibration(scores, scores))
    rows = []
    for name, clean, interval, corrupted, trivial in _overall_scores(scores):
        cells = [format_score(clean, interval), format_percent(corrupted)]
        rows.append([f"{name} %", *cells[: len(columns)], "" if trivial is None else format_percent(trivial)])
    rows += [
        ["balanced ECE %" if scores.has_equal_priors else "ECE %", *(format_percent(row.ece) for row in calibrations)],
        ["NLL", *(f"{row.nll:.3f}" for row in calibrations)],
        ["Brier score", *(f"{row.brier:.3f}" for row in calibrations)],
    ]
    if calibrations[0].rms_error is not None:
        rows.append(["RMS calibration error %", *(format_percent(row.rms_error) for row in calibrations)])
    if scores.temperature is not None and scores.scaled_ece is not None:
        label = f"ECE % at temperature {scores.temperature:.2f}"
        rows.append([label, *(format_percent(row.scaled_ece) for row in calibrations)])
    kind = "out-of-fold" if scores.protocol.get("split") == "out-of-fold" else "test"
    return Table([f"{scores.protocol['images']:,} {kind} images", *columns, task_of(scores).terms.trivial], rows)


def _overall_scores(scores: Scores) -> list[_ScoreRow]:
    """Return the scores of a model's predictions and of its ranking, as far as they were measured."""
    rows = [
        _ScoreRow(
            task_of(scores).terms.accuracy, scores.accuracy, None, scores.corrupted_accuracy, scores.majority_accuracy
        ),
        _ScoreRow(
            "balanced accuracy",
            scores.balanced_accuracy,
            scores.balanced_accuracy_interval,
            scores.corrupted_balanced_accuracy,
            scores.majority_balanced_accuracy,
        ),
        _ScoreRow(
            "mean average precision",
            scores.mean_average_precision,
            scores.mean_average_precision_interval,
            scores.corrupted_mean_average_precision,
            scores.chance_mean_average_precision,
        ),
        _ScoreRow("AUROC", scores.auroc, scores.auroc_interval, scores.corrupted_auroc),
        _ScoreRow("macro F1", scores.macro_f1, scores.macro_f1_interval, scores.corrupted_macro_f1),
    ]
    return [row for row in rows if row.clean is not None]


def _corruption_notes(scores: Scores) -> list[str]:
    protocol, notes = scores.protocol, []
    if scores.mean_corruption_error is not None and scores.mean_average_precision_by_corruption is None:
        notes.append(f"Mean corruption error: {format_percent(scores.mean_corruption_error)}%")
    if protocol.get("baseline") == "alexnet" and scores.errors:
        notes += [
            f"Against alexnet: mCE {format_percent(scores.mce)}, relative mCE {format_percent(scores.relative_mce)}",
            "AlexNet's errors are those on ImageNet-C, so these figures mean something only for ImageNet.",
        ]
    corruptions = protocol.get("corruptions")
    if not corruptions:
        return notes
    notes.append(describe_corruptions(corruptions))
    resembled = [name for name in corruptions["averaged"] if name in (protocol.get("resembles") or ())]
    if resembled:
        notes.append(
            f"The model's training augmentation resembles {', '.join(resembled)}. Without those, its corrupted "
            f"{task_of(scores).terms.accuracy} is {format_percent(scores.unlike_training_accuracy)}%."
        )
    return notes
