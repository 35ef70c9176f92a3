"""Format numbers and users' text for messages, terminals and CSV files."""

import csv
import io
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

_CONTROL_CATEGORIES = ("Cc", "Cs")
_FORMULA_PREFIXES = ("=", "+", "-", "@")


def escape_control(text: str) -> str:
    """Escape control characters other than newline, so that a file name cannot send commands to a terminal."""
    escaped = []
    for character in text:
        is_control = character != "\n" and unicodedata.category(character) in _CONTROL_CATEGORIES
        escaped.append(repr(character)[1:-1] if is_control else character)
    return "".join(escaped)


def join_words(words: Sequence[str], conjunction: str = "and") -> str:
    """Join words as in "a, b and c"."""
    if len(words) < 2:
        return "".join(words)
    return f"{', '.join(words[:-1])} {conjunction} {words[-1]}"


def quote_some(names: Sequence[str], limit: int = 4, conjunction: str = "and") -> str:
    """Quote the first `limit` names and count the rest, as in "'a', 'b' and 3 more"."""
    words = [repr(name) for name in names[:limit]]
    if len(names) > limit:
        words.append(f"{len(names) - limit:,} more")
    return join_words(words, conjunction)


def quote_classes(names: Sequence[str]) -> str:
    """Quote the first three class names for prose, as in "“a”, “b”, “c” or 2 more"."""
    words = [f"“{name}”" for name in names[:3]]
    if len(names) > 3:
        words.append(f"{len(names) - 3:,} more")
    return join_words(words, "or")


def count_of(count: int, noun: str) -> str:
    """Return a count with its noun, as in "1 image" or "1,200 images"."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def split_commas(text: str) -> list[str]:
    """Split a comma-separated list, dropping spaces and empty items."""
    return [item.strip() for item in text.split(",") if item.strip()]


def format_duration(seconds: float) -> str:
    """Format a duration as in "42 s", "3.5 min" or "1.2 h"."""
    if seconds < 90:
        return f"{seconds:.0f} s"
    if seconds < 5400:
        return f"{seconds / 60:.1f} min"
    return f"{seconds / 3600:.1f} h"


def format_percent(fraction: float | None) -> str:
    """Format a fraction in per cent, without the sign. A score that was not measured is a dash."""
    return "–" if fraction is None else f"{100 * fraction:.1f}"


def format_interval(interval: Sequence[float] | None) -> str:
    """Format an interval of fractions in per cent, as in "91.2–94.0"."""
    return f"{format_percent(interval[0])}–{format_percent(interval[1])}" if interval else "–"


def format_csv(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    """Format rows as CSV. Text that a spreadsheet would run as a formula gets an apostrophe in front."""
    output = io.StringIO()
    writer = csv.writer(output, lineterminator="\n")
    for row in (header, *rows):
        writer.writerow(_safe_cell(cell) if isinstance(cell, str) else cell for cell in row)
    return output.getvalue()


def _safe_cell(text: str) -> str:
    prefix = "'" if text.startswith(_FORMULA_PREFIXES) else ""
    return prefix + escape_control(text)
