"""Results on standard output. Users' text is never read as markup or as control codes."""

import json
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from mixwell.progress import printable
from mixwell.report.tables import describe_corruptions, method_rows, percent, to_csv

if TYPE_CHECKING:
    from mixwell.data.findings import Findings
    from mixwell.models.predict import Prediction

_MOST_LISTED = 20


def _console() -> Console:
    return Console(markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else 10_000)


def say(text: str = "", style: str = "", *, wrap: bool = False) -> None:
    """A line. Only prose is wrapped, so that paths stay whole."""
    _console().print(Text(printable(text), style), soft_wrap=not wrap)


def _table(header: Sequence[str], rows: Iterable[Sequence[str]], *, left: int = 1) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for index, title in enumerate(header):
        table.add_column(title, justify="left" if index < left else "right", overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(cell).replace("\n", "\\n")) for cell in row))
    say()
    _console().print(table)
    say()


def comparison(results: dict[str, Any]) -> None:
    """The table, the verdict, and where the report is."""
    cells = [
        "{method}",
        "{clean} ({clean_interval})",
        "{corrupted} ({corrupted_interval})",
        "{ece}",
        "{corrupted_ece}",
        "{time}",
    ]
    _table(
        ["method", "clean %", "corrupted %", "ECE %", "corr. ECE %", "training"],
        ([cell.format(**row) for cell in cells] for row in method_rows(results["methods"])),
    )
    verdict, folder = results["verdict"], Path(results["folder"])
    for caution in verdict["cautions"]:
        say(f"Note: {caution}\n", wrap=True)
    say(verdict["headline"], "bold", wrap=True)
    say(verdict["detail"] + "\n", wrap=True)
    if verdict["run"]:
        say(f"Model:  {folder / verdict['run']}")
    say(f"Report: {folder / 'report.html'}")


def scores(found: dict[str, Any]) -> None:
    """One model's scores."""
    if errors := found.get("errors"):
        levels = sorted({level for row in errors.values() for level in row})
        _table(
            ["error % at severity", *levels, "mean"],
            (
                [name, *(percent(row.get(s)) for s in levels), percent(fmean(row.values()))]
                for name, row in errors.items()
            ),
        )
    prefixes = ["", "corrupted_"] if "corrupted_accuracy" in found else [""]
    rows = [[label, *(percent(found[p + key]) for p in prefixes)] for label, key in _PERCENTAGES]
    rows += [
        [label, *(f"{found[p + key]:.3f}" for p in prefixes)]
        for label, key in (("NLL", "nll"), ("Brier score", "brier"))
    ]
    if "temperature" in found:
        rows.append(
            [f"ECE % at temperature {found['temperature']:.2f}", *(percent(found[f"scaled_{p}ece"]) for p in prefixes)]
        )
    _table([f"{found['protocol']['images']:,} test images", "clean", "corrupted"][: len(prefixes) + 1], rows)
    protocol = found["protocol"]
    if "mean_corruption_error" in found:
        say(f"Mean corruption error: {percent(found['mean_corruption_error'])}%")
    if protocol.get("baseline") and errors:
        mce, relative = percent(found.get("mce")), percent(found.get("relative_mce"))
        say(f"Against {protocol['baseline']}: mCE {mce}, relative mCE {relative}")
        say("AlexNet's errors are those on ImageNet-C, so these mean something only for ImageNet.", wrap=True)
    if protocol.get("corruptions"):
        say(describe_corruptions(protocol["corruptions"]), wrap=True)
        if protocol["overlapping_operations"]:
            say(
                f"Trained with {', '.join(protocol['overlapping_operations'])}, which resemble the corruptions.",
                wrap=True,
            )


_PERCENTAGES = (("accuracy %", "accuracy"), ("ECE %", "ece"), ("RMS calibration error %", "rms_calibration_error"))


def predictions(found: "list[Prediction]", style: str) -> None:
    """As a table, CSV or JSON. The first two have a row for each class that is shown."""
    rows = [(p.path, label, probability) for p in found for label, probability in p.probabilities.items()]
    if style == "json":
        entries = [
            {
                "path": p.path,
                "label": p.label,
                "probability": max(p.probabilities.values()),
                "probabilities": p.probabilities,
            }
            for p in found
        ]
        print(json.dumps(entries, indent=1))
    elif style == "csv":
        print(to_csv(["path", "label", "probability"], ((printable(a), printable(b), p) for a, b, p in rows)), end="")
    else:
        _table(["file", "class", "probability"], ((path, label, f"{p:.1%}") for path, label, p in rows), left=2)


def findings(found: "Findings") -> None:
    """What `check` found."""
    splits = list(found.counts)
    rows = [[name, *(f"{found.counts[split][name]:,}" for split in splits)] for name in found.counts[splits[0]]]
    totals = [f"{len(rows)} classes", *(f"{sum(found.counts[split].values()):,}" for split in splits)]
    _table(["class", *(["images"] if splits == ["train"] else splits)], [*rows, totals])
    smallest, median, largest = (f"{width}×{height}" for height, width in found.sizes)
    say(f"Sizes: {smallest} to {largest}, median {median}")
    problems = {
        "Unreadable files": found.unreadable,
        "Duplicates within a split": [" = ".join(group) for group in found.duplicates],
        "Leaks between splits": [" = ".join(group) for group in found.leaks],
        "Pictures with two labels": [" = ".join(group) for group in found.disputed],
    }
    for title, lines in problems.items():
        say(f"{title}: {len(lines) or 'none'}", "bold" if lines else "")
        shown = lines if title == "Unreadable files" or not sys.stdout.isatty() else lines[:_MOST_LISTED]
        for line in shown:
            say(f"  {line}")
        if len(shown) < len(lines):
            say(f"  and {len(lines) - len(shown)} more; send the output to a file for all")
    for note in found.notes:
        say(f"Note: {note}")
