"""Results on standard output. Users' text is never read as markup or as control codes."""

import json
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from mixwell.report.classes import class_rows
from mixwell.report.tables import describe_corruptions, percent, span
from mixwell.runs.predictions import to_csv
from mixwell.runs.records import Results
from mixwell.runs.scores import EQUAL_PRIORS, Scores
from mixwell.runs.store import REPORT
from mixwell.text import escape_control, format_duration

if TYPE_CHECKING:
    from mixwell.data.findings import Findings
    from mixwell.models.predict import Prediction

_MOST_LISTED = 20


def _console() -> Console:
    return Console(markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else 10_000)


def say(text: str = "", style: str = "", *, wrap: bool = False) -> None:
    """A line. Only prose is wrapped, so that paths stay whole."""
    _console().print(Text(escape_control(text), style), soft_wrap=not wrap)


def _table(header: Sequence[str], rows: Iterable[Sequence[str]], *, left: int = 1) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for index, title in enumerate(header):
        table.add_column(Text(escape_control(title)), justify="left" if index < left else "right", overflow="fold")
    for row in rows:
        table.add_row(*(Text(escape_control(cell).replace("\n", "\\n")) for cell in row))
    say()
    _console().print(table)
    say()


def comparison(results: Results) -> None:
    """The table, the verdict, and where the report is."""
    from mixwell.report.advice import next_commands

    assert results.verdict is not None
    verdict, folder, first = results.verdict, Path(results.folder), results.runs[0]
    balanced = "balanced_" * (first.protocol.get("priors") == EQUAL_PRIORS)
    rows = [
        [
            row.name,
            f"{percent(row.balanced_accuracy)} ({span(row.balanced_accuracy_interval)})",
            f"{percent(row.corrupted_balanced_accuracy)} ({span(row.corrupted_balanced_accuracy_interval)})",
            *(
                f"{percent(s.balanced_accuracy)} ({span(s.balanced_accuracy_interval)})"
                for s in (row.shifted or {}).values()
            ),
            *(percent(getattr(row, f"{prefix}{balanced}ece")) for prefix in ("", "corrupted_")),
            format_duration(row.train_seconds),
        ]
        for row in results.methods
    ]
    rows.append(["commonest class", *[percent(first.majority_balanced_accuracy)] * 2])
    shifted = [f"{name} %" for name in first.shifted or ()]
    _table(["balanced accuracy", "clean %", "corrupted %", *shifted, "ECE %", "corr. ECE %", "training"], rows)
    for caution in verdict.cautions:
        say(f"Note: {caution}\n", wrap=True)
    say(verdict.headline, "bold", wrap=True)
    say(verdict.detail + "\n", wrap=True)
    for purpose, command in next_commands(results):
        say(f"{purpose}: {command}")
    if verdict.run:
        say(f"Model:  {folder / verdict.run}")
    say(f"Report: {folder / REPORT}")


def run(results: Results, *, with_scores: bool) -> None:
    """One run's scores, and where it is."""
    from mixwell.report.advice import run_headline

    if with_scores:
        scores(results.runs[0], results.data.classes)
    say(run_headline(results.runs[0], results.data.classes)[0], "bold", wrap=True)
    say(f"Report: {Path(results.folder, REPORT)}")
    say(f"Run: {results.folder}")


def scores(found: Scores, classes: Sequence[str]) -> None:
    """One model's scores."""
    protocol, prefixes = found.protocol, [""] if found.corrupted_accuracy is None else ["", "corrupted_"]
    if errors := found.errors:
        levels = sorted({level for row in errors.values() for level in row})
        rows = [
            [name, *(percent(row.get(s)) for s in levels), percent(fmean(row.values()))] for name, row in errors.items()
        ]
        _table(["error % at severity", *levels, "mean"], rows)
    each = class_rows(found, classes, most=10)
    rows = [[own.name, percent(own.recall), percent(own.precision)] for own in each]
    _table(["class" if len(each) == len(classes) else "weakest classes", "recall %", "precision %"], rows)

    ece = "balanced_ece" if protocol.get("priors") == EQUAL_PRIORS else "ece"
    keys = {
        "accuracy %": "accuracy",
        "balanced accuracy %": "balanced_accuracy",
        f"{'balanced ' * (ece != 'ece')}ECE %": ece,
    }
    keys["RMS calibration error %"] = "rms_calibration_error"
    rows = [[label, *(percent(getattr(found, p + key)) for p in prefixes)] for label, key in keys.items()]
    rows[0] += [percent(found.majority_accuracy)]
    rows[1] += [percent(found.majority_balanced_accuracy)]
    rows += [
        [label, *(f"{getattr(found, p + key):.3f}" for p in prefixes)]
        for label, key in (("NLL", "nll"), ("Brier score", "brier"))
    ]
    if found.temperature is not None:
        scaled = (percent(getattr(found, f"scaled_{p}{ece}")) for p in prefixes)
        rows.append([f"ECE % at temperature {found.temperature:.2f}", *scaled])
    _table([f"{protocol['images']:,} test images", *["clean", "corrupted"][: len(prefixes)], "commonest class"], rows)

    for name, own in (found.shifted or {}).items():
        balanced = f"{percent(own.balanced_accuracy)}% ({span(own.balanced_accuracy_interval)})"
        say(
            " ".join([f"Shifted, {name}: balanced accuracy {balanced} on {own.images:,} pictures.", *own.notes]),
            wrap=True,
        )
    if found.mean_corruption_error is not None:
        say(f"Mean corruption error: {percent(found.mean_corruption_error)}%")
    if protocol.get("baseline") == "alexnet" and errors:
        say(f"Against alexnet: mCE {percent(found.mce)}, relative mCE {percent(found.relative_mce)}")
        say("AlexNet's errors are those on ImageNet-C, so these mean something only for ImageNet.", wrap=True)
    if corruptions := protocol.get("corruptions"):
        say(describe_corruptions(corruptions), wrap=True)
        if alike := [name for name in corruptions["averaged"] if name in (protocol.get("resembles") or ())]:
            without = percent(found.unlike_training_accuracy)
            say(
                f"It trained on something like {', '.join(alike)}. Without those, corrupted accuracy is {without}%.",
                wrap=True,
            )


def predictions(found: "list[Prediction]", style: str, *, with_unsure: bool) -> None:
    """As a table, CSV or JSON. The first two have a row for each class that is shown."""
    header = ["path", "label", "probability", *["unsure"] * with_unsure]
    rows = [[p.path, label, share, p.unsure][: len(header)] for p in found for label, share in p.probabilities.items()]
    if style == "json":
        entries = [
            dict(zip(header, (p.path, p.label, max(p.probabilities.values()), p.unsure), strict=False))
            | {"probabilities": p.probabilities}
            for p in found
        ]
        print(json.dumps(entries, indent=1))
    elif style == "csv":
        print(to_csv(header, rows), end="")
    else:
        cells = (
            [str(path), str(label), f"{share:.1%}", *("unsure" if own else "" for own in rest)]
            for path, label, share, *rest in rows
        )
        _table(["file", "class", "probability", *[""] * with_unsure], cells, left=2)


def findings(understood: list[str], found: "Findings") -> None:
    """What `check` found."""
    say("\n".join(understood))
    splits = list(found.counts)
    rows = [[name, *(f"{found.counts[split][name]:,}" for split in splits)] for name in found.counts[splits[0]]]
    totals = [f"{len(rows)} classes", *(f"{sum(found.counts[split].values()):,}" for split in splits)]
    _table(["class", *(["images"] if splits == ["train"] else splits)], [*rows, totals])
    smallest, median, largest = (f"{width}×{height}" for height, width in found.sizes)
    say(f"Sizes: {smallest} to {largest}, median {median}")
    problems = {
        "Unreadable files": found.unreadable,
        "Copies and near-duplicates within a split": found.duplicates,
        "Leaks between splits": found.leaks,
        "Pictures with two labels": found.disputed,
    }
    for title, lines in problems.items():
        say(f"{title}: {len(lines) or 'none'}", "bold" if lines else "")
        shown = lines if title == "Unreadable files" or not sys.stdout.isatty() else lines[:_MOST_LISTED]
        for line in shown:
            say(f"  {line}")
        if len(shown) < len(lines):
            say(f"  and {len(lines) - len(shown)} more; send the output to a file for all")
