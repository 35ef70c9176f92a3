"""The numbers as rows of text, for the terminal and the page alike, and as CSV."""

import csv
import io
from collections.abc import Iterable, Sequence
from typing import Any

from mixwell.progress import duration


def percent(value: float | None) -> str:
    """A fraction in per cent, or a dash for what was not measured."""
    return "–" if value is None else f"{100 * value:.1f}"


def span(interval: Sequence[float]) -> str:
    """An interval of fractions, in per cent."""
    return f"{percent(interval[0])}–{percent(interval[1])}"


def method_rows(methods: list[dict[str, Any]]) -> list[dict[str, str]]:
    """The headline table."""
    return [
        {
            "method": row["method"],
            "clean": percent(row["accuracy"]),
            "clean_interval": span(row["accuracy_interval"]),
            "corrupted": percent(row["corrupted_accuracy"]),
            "corrupted_interval": span(row["corrupted_accuracy_interval"]),
            "ece": percent(row["ece"]),
            "corrupted_ece": percent(row["corrupted_ece"]),
            "time": duration(row["train_seconds"]),
        }
        for row in methods
    ]


def describe_corruptions(protocol: dict[str, Any]) -> str:
    """Where the corrupted images came from, in a sentence."""
    kinds, levels = len(protocol["names"]), len(protocol["severities"])
    sets = f"{protocol['images']:,} images × {kinds} corruptions × {levels} severities"
    if protocol["source"] == "released":
        text = f"{sets}, read from {protocol['folder']} (sample seed {protocol['seed']})."
    else:
        text = (
            f"{sets}, generated with the {protocol['table']} px constants and seed {protocol['seed']}. "
            "They are not a released benchmark's files."
        )
    return text + (
        f" Partial: {len(protocol['missing'])} of the 15 are missing or incomplete." if protocol["partial"] else ""
    )


def to_csv(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    """Text that a spreadsheet would run as a formula gets an apostrophe in front."""

    def cell(value: Any) -> Any:
        return f"'{value}" if isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r")) else value

    out = io.StringIO()
    csv.writer(out, lineterminator="\n").writerows([cell(value) for value in row] for row in (header, *rows))
    return out.getvalue()


def runs_csv(runs: list[dict[str, Any]]) -> str:
    """A row for each run, with every single number of its entry and its error on each corrupted set."""
    flat = [
        {key: value for key, value in run.items() if not isinstance(value, dict | list)}
        | {f"error_{name}_{level}": error for name, row in run["errors"].items() for level, error in row.items()}
        for run in runs
    ]
    header = list(dict.fromkeys(key for row in flat for key in row))
    return to_csv(header, ([row.get(key) for key in header] for row in flat))
