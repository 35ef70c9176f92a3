"""The check command, and how it prints what it found."""

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from typer import Exit

from mixwell.cli.flags import Data, setting_flags
from mixwell.cli.output import print_line, print_table
from mixwell.config import LAYOUT_SETTINGS

if TYPE_CHECKING:
    from mixwell.data.findings import Findings

_MAX_LINES_ON_A_TERMINAL = 20


@setting_flags(LAYOUT_SETTINGS.values())
def check(data: Data, **settings: Any) -> None:
    """Say how the data would be read and split, and report unreadable files, duplicates and leaks.

    The exit status is 1 if any image is unreadable, is in two splits, or has two labels.
    """
    from mixwell.experiments.check import check as check_data

    summary, findings = check_data(data, **settings)
    _print_findings(summary, findings)
    raise Exit(1 if findings.unreadable or findings.leaks or findings.label_conflicts else 0)


def _print_findings(summary: list[str], findings: "Findings") -> None:
    """Print what `check` found."""
    print_line("\n".join(summary))
    splits, counts = list(findings.counts), findings.counts
    rows = [[name, *(f"{counts[split][name]:,}" for split in splits)] for name in counts[splits[0]]]
    totals = [f"{len(rows)} classes", *(f"{sum(counts[split].values()):,}" for split in splits)]
    print_table(["class", *(["images"] if splits == ["train"] else splits)], [*rows, totals])
    smallest, median, largest = (f"{width}×{height}" for height, width in findings.sizes)
    print_line(f"Sizes: {smallest} to {largest}, median {median}")
    limit = _MAX_LINES_ON_A_TERMINAL if sys.stdout.isatty() else None
    _print_problems("Unreadable files", findings.unreadable, limit=None)
    _print_problems("Copies and near-duplicates within a split", findings.duplicates, limit)
    _print_problems("Leaks between splits", findings.leaks, limit)
    _print_problems("Images with two labels", findings.label_conflicts, limit)


def _print_problems(title: str, lines: Sequence[str], limit: int | None) -> None:
    print_line(f"{title}: {len(lines) or 'none'}", "bold" if lines else "")
    for line in lines[:limit]:
        print_line(f"  {line}")
    if limit is not None and len(lines) > limit:
        print_line(f"  and {len(lines) - limit} more; send the output to a file to see them all")
