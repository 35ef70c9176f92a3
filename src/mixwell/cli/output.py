"""Print results on standard output. The user's text is never read as markup or as control codes."""

import json
import sys
from collections.abc import Iterable, Sequence
from enum import StrEnum
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from mixwell.report.classes import class_rows
from mixwell.report.tables import (
    clean_calibration,
    corrupted_calibration,
    describe_corruptions,
    describe_training,
    describe_unlike_training,
    shows_unlike_training,
)
from mixwell.runs import ComparisonDir, RunDir
from mixwell.runs.records import Results
from mixwell.runs.scores import Errors, Scores
from mixwell.text import escape_control, escape_line, format_csv, format_interval, format_percent

if TYPE_CHECKING:
    from mixwell.models.predict import Prediction


class Format(StrEnum):
    """How predictions are printed."""

    TABLE = "table"
    CSV = "csv"
    JSON = "json"


def print_line(text: str = "", style: str = "") -> None:
    """Print a line without wrapping it, so that paths and commands stay whole."""
    _console().print(Text(escape_control(text), style), soft_wrap=True)


def _print_prose(text: str, style: str = "") -> None:
    _console().print(Text(escape_control(text), style))


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]], *, text_columns: int = 1) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for index, title in enumerate(header):
        table.add_column(
            Text(escape_control(title)), justify="left" if index < text_columns else "right", overflow="fold"
        )
    for row in rows:
        table.add_row(*(Text(escape_line(cell)) for cell in row))
    print_line()
    _console().print(table)
    print_line()


def _console() -> Console:
    return Console(markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else 10_000)


def _with_interval(value: float | None, interval: Sequence[float] | None) -> str:
    return f"{format_percent(value)} ({format_interval(interval)})"


def print_comparison(results: Results) -> None:
    """Print the table of methods, the verdict, and where the report is."""
    from mixwell.report.advice import describe_teacher, next_commands

    assert results.verdict is not None
    verdict, folder, first = results.verdict, ComparisonDir(Path(results.folder)), results.runs[0]
    shows_unlike = shows_unlike_training(results)
    rows = [
        [
            row.name,
            _with_interval(row.balanced_accuracy, row.balanced_accuracy_interval),
            _with_interval(row.corrupted_balanced_accuracy, row.corrupted_balanced_accuracy_interval),
            *([describe_unlike_training(row)] if shows_unlike else []),
            *(
                _with_interval(mean.balanced_accuracy, mean.balanced_accuracy_interval)
                for mean in (row.shifted or {}).values()
            ),
            format_percent(clean_calibration(row, first).ece),
            format_percent(corrupted_calibration(row, first).ece),
            describe_training(row),
        ]
        for row in results.methods
    ]
    rows.append(["majority class", *[format_percent(first.majority_balanced_accuracy)] * 2])
    shifted = [f"{name} %" for name in first.shifted or ()]
    unlike = ["unlike training % (gain)"] if shows_unlike else []
    header = ["balanced accuracy", "clean %", "corrupted %", *unlike, *shifted, "ECE %", "corr. ECE %", "training"]
    print_table(header, rows)
    for caution in verdict.cautions:
        _print_prose(f"Note: {caution}\n")
    _print_prose(verdict.headline, "bold")
    _print_prose(f"{verdict.detail} {describe_teacher(first)}".strip() + "\n")
    for purpose, command in next_commands(results):
        print_line(f"{purpose}: {command}")
    if verdict.run:
        print_line(f"Model:  {folder.path / verdict.run}")
    print_line(f"Report: {folder.report_path}")


def print_run(results: Results, *, with_scores: bool) -> None:
    """Print one run's scores, and where it is."""
    from mixwell.report.advice import describe_teacher, run_headline

    if with_scores:
        print_scores(results.runs[0], results.data.classes)
    folds = [f"{format_percent(run.balanced_accuracy)}%" for run in results.runs[1:]]
    if folds:
        _print_prose(f"Balanced accuracy on each fold: {', '.join(folds)}")
    if "test" not in results.data.counts:
        _print_prose("The data has no test split, so the scores are out-of-fold. The model is trained on every image.")
    _print_prose(run_headline(results).text, "bold")
    if describe_teacher(results.runs[0]):
        _print_prose(describe_teacher(results.runs[0]))
    print_line(f"Report: {RunDir(Path(results.folder)).report_path}")
    print_line(f"Run: {results.folder}")


def print_scores(scores: Scores, classes: Sequence[str]) -> None:
    """Print one model's scores."""
    if scores.errors:
        _print_errors(scores.errors)
    shown = class_rows(scores, classes, max_rows=10)
    rows = [[row.name, format_percent(row.recall), format_percent(row.precision)] for row in shown]
    print_table(["class" if len(shown) == len(classes) else "weakest classes", "recall %", "precision %"], rows)
    _print_overall_scores(scores)
    for name, shifted in (scores.shifted or {}).items():
        accuracy = (
            f"{format_percent(shifted.balanced_accuracy)}% ({format_interval(shifted.balanced_accuracy_interval)})"
        )
        _print_prose(
            " ".join([f"Shifted, {name}: balanced accuracy {accuracy} on {shifted.images:,} images.", *shifted.notes])
        )
    _print_corruption_notes(scores)


def _print_errors(errors: Errors) -> None:
    severities = sorted({severity for by_severity in errors.values() for severity in by_severity})
    rows = []
    for name, by_severity in errors.items():
        values = [*(by_severity.get(severity) for severity in severities), fmean(by_severity.values())]
        rows.append([name, *map(format_percent, values)])
    print_table(["error % at severity", *severities, "mean"], rows)


def _print_overall_scores(scores: Scores) -> None:
    balanced = scores.has_equal_priors
    columns = {"clean": (scores.accuracy, scores.balanced_accuracy, clean_calibration(scores, scores))}
    if scores.corrupted_accuracy is not None:
        calibration = corrupted_calibration(scores, scores)
        columns["corrupted"] = scores.corrupted_accuracy, scores.corrupted_balanced_accuracy, calibration
    accuracies, balanced_accuracies, calibrations = zip(*columns.values(), strict=True)
    rows = [
        ["accuracy %", *map(format_percent, [*accuracies, scores.majority_accuracy])],
        ["balanced accuracy %", *map(format_percent, [*balanced_accuracies, scores.majority_balanced_accuracy])],
        ["balanced ECE %" if balanced else "ECE %", *(format_percent(row.ece) for row in calibrations)],
        ["NLL", *(f"{row.nll:.3f}" for row in calibrations)],
        ["Brier score", *(f"{row.brier:.3f}" for row in calibrations)],
    ]
    if calibrations[0].rms_error is not None:
        rows.append(["RMS calibration error %", *(format_percent(row.rms_error) for row in calibrations)])
    if scores.temperature is not None and scores.scaled_ece is not None:
        label = f"ECE % at temperature {scores.temperature:.2f}"
        rows.append([label, *(format_percent(row.scaled_ece) for row in calibrations)])
    kind = "out-of-fold" if scores.protocol.get("split") == "out-of-fold" else "test"
    print_table([f"{scores.protocol['images']:,} {kind} images", *columns, "majority class"], rows)


def _print_corruption_notes(scores: Scores) -> None:
    protocol = scores.protocol
    if scores.mean_corruption_error is not None:
        print_line(f"Mean corruption error: {format_percent(scores.mean_corruption_error)}%")
    if protocol.get("baseline") == "alexnet" and scores.errors:
        print_line(
            f"Against alexnet: mCE {format_percent(scores.mce)}, relative mCE {format_percent(scores.relative_mce)}"
        )
        _print_prose("AlexNet's errors are those on ImageNet-C, so these figures mean something only for ImageNet.")
    corruptions = protocol.get("corruptions")
    if not corruptions:
        return
    _print_prose(describe_corruptions(corruptions))
    resembled = [name for name in corruptions["averaged"] if name in (protocol.get("resembles") or ())]
    if resembled:
        _print_prose(
            f"The model's training augmentation resembles {', '.join(resembled)}. Without those, its corrupted "
            f"accuracy is {format_percent(scores.unlike_training_accuracy)}%."
        )


def print_predictions(predictions: "list[Prediction]", output_format: Format, *, with_unsure: bool) -> None:
    """Print JSON with an entry for each file, or a table or CSV with a row for each class that is shown."""

    def row(prediction: "Prediction", label: str) -> dict[str, Any]:
        cells = {"path": prediction.path, "label": label, "probability": prediction.probabilities[label]}
        return cells | {"unsure": prediction.unsure} if with_unsure else cells

    if output_format is Format.JSON:
        entries = [row(item, str(item.label)) | {"probabilities": item.probabilities} for item in predictions]
        print(json.dumps(entries, indent=1))
        return
    rows = [row(prediction, label) for prediction in predictions for label in prediction.probabilities]
    if output_format is Format.CSV:
        header = ["path", "label", "probability", "unsure"] if with_unsure else ["path", "label", "probability"]
        print(format_csv(header, (list(cells.values()) for cells in rows)), end="")
        return
    header = ["file", "class", "probability", ""] if with_unsure else ["file", "class", "probability"]
    table = [
        [cells["path"], cells["label"], f"{cells['probability']:.1%}", "unsure" if cells.get("unsure") else ""]
        for cells in rows
    ]
    print_table(header, (cells[: len(header)] for cells in table), text_columns=2)
