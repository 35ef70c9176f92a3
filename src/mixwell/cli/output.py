"""Print results on standard output. The user's text is never read as markup or as control codes."""

import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import fmean

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from mixwell.report.classes import class_rows
from mixwell.report.tables import (
    clean_calibration,
    corrupted_calibration,
    describe_corruptions,
    describe_operating_point,
    describe_training,
    describe_unlike_training,
    describe_unscored,
    overall_scores,
    shows_unlike_training,
)
from mixwell.runs import ComparisonDir, RunDir
from mixwell.runs.records import Results
from mixwell.runs.scores import Scores
from mixwell.task import task_of
from mixwell.text import escape_control, escape_line, format_interval, format_percent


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
    terms = task_of(first).terms
    shows_unlike = shows_unlike_training(results)
    rows = [
        [
            row.name,
            _with_interval(row.score, row.score_interval),
            _with_interval(row.corrupted_score, row.corrupted_score_interval),
            *([describe_unlike_training(row)] if shows_unlike else []),
            *(_with_interval(mean.score, mean.score_interval) for mean in (row.shifted or {}).values()),
            format_percent(clean_calibration(row, first).ece),
            format_percent(corrupted_calibration(row, first).ece),
            describe_training(row),
        ]
        for row in results.methods
    ]
    rows.append([terms.trivial, *[format_percent(first.trivial_score)] * 2])
    shifted = [f"{name} %" for name in first.shifted or ()]
    unlike = ["unlike training % (gain)"] if shows_unlike else []
    header = [terms.score, "clean %", "corrupted %", *unlike, *shifted, "ECE %", "corr. ECE %", "training"]
    print_table(header, rows)
    for caution in verdict.cautions:
        _print_prose(f"Note: {caution}\n")
    _print_prose(verdict.headline, "bold")
    _print_prose(f"{verdict.detail} {describe_teacher(first)}".strip() + "\n")
    _print_operating_points(results.runs[results.shown_index])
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
    folds = [f"{format_percent(run.score)}%" for run in results.runs[1:]]
    if folds:
        _print_prose(f"{task_of(results.runs[0]).terms.score.capitalize()} on each fold: {', '.join(folds)}")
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
        _print_errors(scores)
    terms, shown = task_of(scores).terms, class_rows(scores, classes, max_rows=10)
    rows = []
    for row in shown:
        values = row.clean.recall.value, row.clean.precision, row.clean.average_precision.value, row.clean.auroc.value
        rows.append([row.name, *map(format_percent, values)])
    heading = terms.one_class if len(shown) == len(classes) else f"weakest {terms.classes}"
    print_table([heading, "recall %", "precision %", "average precision %", "AUROC %"], rows)
    _print_overall_scores(scores)
    if describe_unscored(scores, classes):
        _print_prose(describe_unscored(scores, classes))
    _print_operating_points(scores)
    for name, shifted in (scores.shifted or {}).items():
        accuracy = f"{format_percent(shifted.score)}% ({format_interval(shifted.score_interval)})"
        _print_prose(
            " ".join([f"Shifted, {name}: {terms.score} {accuracy} on {shifted.images:,} images.", *shifted.notes])
        )
    _print_corruption_notes(scores)


def _print_operating_points(scores: Scores) -> None:
    for point in (scores.operating_points or [])[:10]:
        _print_prose(describe_operating_point(point))


def _print_errors(scores: Scores) -> None:
    errors, by_corruption = scores.errors or {}, scores.mean_average_precision_by_corruption
    if by_corruption is not None:
        print_table(
            ["corruption", "mean average precision %"],
            ([name, format_percent(value)] for name, value in by_corruption.items()),
        )
        return
    severities = sorted({severity for by_severity in errors.values() for severity in by_severity})
    rows = []
    for name, by_severity in errors.items():
        values = [*(by_severity.get(severity) for severity in severities), fmean(by_severity.values())]
        rows.append([name, *map(format_percent, values)])
    print_table(["error % at severity", *severities, "mean"], rows)


def _print_overall_scores(scores: Scores) -> None:
    balanced, terms = scores.has_equal_priors, task_of(scores).terms
    columns, calibrations = ["clean"], [clean_calibration(scores, scores)]
    if scores.corrupted_accuracy is not None:
        columns.append("corrupted")
        calibrations.append(corrupted_calibration(scores, scores))
    rows = []
    for name, clean, interval, corrupted, trivial in overall_scores(scores):
        cells = [_with_interval(clean, interval) if interval else format_percent(clean), format_percent(corrupted)]
        rows.append([f"{name} %", *cells[: len(columns)], "" if trivial is None else format_percent(trivial)])
    rows += [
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
    print_table([f"{scores.protocol['images']:,} {kind} images", *columns, terms.trivial], rows)


def _print_corruption_notes(scores: Scores) -> None:
    protocol = scores.protocol
    if scores.mean_corruption_error is not None and scores.mean_average_precision_by_corruption is None:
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
            f"{task_of(scores).terms.accuracy} is {format_percent(scores.unlike_training_accuracy)}%."
        )
