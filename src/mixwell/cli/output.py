"""Print results on standard output. The user's text is never read as markup or as control codes."""

import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

from rich.console import Console
from rich.text import Text

from mixwell.report.display import Line, Table, to_grid
from mixwell.report.scores import describe_errors, describe_operating_points, describe_scores
from mixwell.report.tables import (
    clean_calibration,
    corrupted_calibration,
    describe_training,
    describe_unlike_training,
    shows_unlike_training,
)
from mixwell.runs import ComparisonDir, RunDir
from mixwell.runs.records import Results
from mixwell.runs.scores import Scores
from mixwell.task import task_of
from mixwell.text import escape_control, format_percent, format_score


def print_line(text: str = "", style: str = "") -> None:
    """Print a line without wrapping it, so that paths and commands stay whole."""
    _console().print(Text(escape_control(text), style), soft_wrap=True)


def _print_prose(text: str, style: str = "") -> None:
    _console().print(Text(escape_control(text), style))


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]], *, text_columns: int = 1) -> None:
    print_line()
    _console().print(to_grid(Table(header, list(rows)), text_columns))
    print_line()


def _console() -> Console:
    return Console(markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else 10_000)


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
            format_score(row.score, row.score_interval),
            format_score(row.corrupted_score, row.corrupted_score_interval),
            *([describe_unlike_training(row)] if shows_unlike else []),
            *(format_score(mean.score, mean.score_interval) for mean in (row.shifted or {}).values()),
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
    for line in describe_operating_points(results.runs[results.shown_index]):
        _print_prose(line.text)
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
    for block in [*describe_errors(scores), *describe_scores(scores, classes)]:
        if isinstance(block, Line):
            _print_prose(block.text)
        else:
            print_table(block.header, block.rows)
