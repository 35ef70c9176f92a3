"""The check command, and how it prints what it found."""

import hashlib
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from typer import Exit

from mixwell.cli.flags import Data, setting_flags
from mixwell.cli.output import print_line, print_table
from mixwell.config import LAYOUT_SETTINGS, SETTINGS
from mixwell.files import cache_folder, write_bytes
from mixwell.text import escape_line, join_words

if TYPE_CHECKING:
    from mixwell.data.findings import Findings

_MAX_LINES = 10
_MAX_LINE_LENGTH = 1000


class _Section(NamedTuple):
    """One kind of finding. If it `is_error`, any line makes the command fail."""

    title: str
    lines: Sequence[str]
    is_error: bool = True

    @property
    def heading(self) -> str:
        return f"{self.title}: {len(self.lines):,}" if self.lines else f"{self.title}: none"

    @property
    def is_long(self) -> bool:
        return len(self.lines) > _MAX_LINES or any(len(line) > _MAX_LINE_LENGTH for line in self.lines)


@setting_flags([*LAYOUT_SETTINGS.values(), SETTINGS["folds"], SETTINGS["keep_leaks"]])
def check(data: Data, **settings: Any) -> None:
    """Say how the data would be read and split, and report label conflicts, leaks, unreadable files and duplicates.

    The exit status is 1 if the data cannot be trained on, or has any of those other than duplicates.
    """
    from mixwell.experiments.check import check as check_data

    result = check_data(data, **settings)
    findings = result.findings
    print_line("\n".join(result.summary))
    _print_counts(findings)
    sections = [
        _Section("Label conflicts", findings.label_conflicts),
        _Section("Leaks between splits", findings.leaks),
        _Section("Unreadable files", findings.unreadable),
        _Section("Copies and near-duplicates within a split", findings.duplicates, is_error=False),
    ]
    _print_sections(sections, str(data))
    errors = [section.title.lower() for section in sections if section.is_error and section.lines]
    failures = [f"has {join_words(errors)}"] if errors else []
    if not result.is_trainable:
        failures.append("cannot be trained on, as the note above explains")
    if failures:
        print_line(f"Check failed: the data {', and '.join(failures)}.", "bold")
        raise Exit(1)


def _print_counts(findings: "Findings") -> None:
    splits, counts = list(findings.counts), findings.counts
    rows = [[name, *(f"{counts[split][name]:,}" for split in splits)] for name in counts[splits[0]]]
    totals = [f"{len(rows)} classes", *(f"{sum(counts[split].values()):,}" for split in splits)]
    print_table(["class", *(["images"] if splits == ["train"] else splits)], [*rows, totals])
    smallest, median, largest = (f"{width}×{height}" for height, width in findings.sizes)
    print_line(f"Sizes: {smallest} to {largest}, median {median}")


def _print_sections(sections: Sequence[_Section], data_name: str) -> None:
    """Print the findings, and shorten long lists once a file has them all. A pipe or a log still gets every error."""
    path = _save_sections(sections, data_name) if any(section.is_long for section in sections) else None
    for section in sections:
        is_shortened = path is not None and (sys.stdout.isatty() or not section.is_error)
        shown = section.lines[:_MAX_LINES] if is_shortened else section.lines
        print_line(section.heading, "bold" if shown else "")
        for line in shown:
            if is_shortened and len(line) > _MAX_LINE_LENGTH:
                line = f"{line[:_MAX_LINE_LENGTH]}…"
            print_line(f"  {escape_line(line)}")
        if len(shown) < len(section.lines):
            print_line(f"  and {len(section.lines) - len(shown):,} more")
    if path is not None:
        print_line(f"Full lists: {path}")


def _save_sections(sections: Sequence[_Section], data_name: str) -> Path | None:
    """Write every line to this data's file in the cache folder. Return None if that cannot be written."""
    lines = [f"Data: {data_name}"]
    for section in sections:
        lines += [section.heading, *(f"  {line}" for line in section.lines)]
    key = hashlib.sha256(ascii(Path(data_name).absolute()).encode()).hexdigest()[:12]
    path = cache_folder() / "checks" / f"{key}.txt"
    try:
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        write_bytes(path, "".join(f"{escape_line(line)}\n" for line in lines).encode())
    except OSError:
        return None
    return path
