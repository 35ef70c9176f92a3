"""Format numbers and users' text for messages, terminals and CSV files."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from typing import Any

_FORMULA_PREFIXES = ("=", "+", "-", "@")

# Controls other than newline, line separators, surrogates, and Unicode's default ignorable code points, which include
# the bidirectional controls.
_INVISIBLE = re.compile(
    r"[\x00-\t\x0b-\x1f\x7f-\x9f\xad\u034f\u061c\u115f\u1160\u17b4\u17b5\u180b-\u180f\u200b-\u200f\u2028-\u202e"
    r"\u2060-\u206f\u3164\ud800-\udfff\ufe00-\ufe0f\ufeff\uffa0\ufff0-\ufffb\U0001bca0-\U0001bca3"
    r"\U0001d173-\U0001d17a\U000e0000-\U000e0fff]"
)
_JOINING_SCRIPT = r"[\u0620-\u0dff\u0f00-\u109f\u1780-\u17ff\u1820-\u18af\ufb50-\ufdff\ufe70-\ufefc]"  # Arabic, Indic…
_EMOJI = r"[\xa9\xae\u203c\u2049\u2122-\u2bff\u3030\u303d\u3297\u3299\U0001f000-\U0001faff]"
_IDEOGRAPH = r"[\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff]"
# The invisible characters that are part of ordinary spelling, where they stand.
_SPELLING = re.compile(
    "|".join(
        [
            rf"(?<={_JOINING_SCRIPT})[\u200c\u200d]|[\u200c\u200d](?={_JOINING_SCRIPT})",  # Joiners, as in Persian.
            rf"(?<={_EMOJI})[\ufe0e\ufe0f]?\u200d(?={_EMOJI})",  # Emoji that are joined into one.
            rf"(?<={_EMOJI})[\ufe0e\ufe0f]|\ufe0f(?=\u20e3)",  # The coloured form of an emoji, and keycaps.
            r"(?<=\U0001f3f4)[\U000e0061-\U000e007a]{5}\U000e007f",  # The flags of England, Scotland and Wales.
            rf"(?<={_IDEOGRAPH})[\ufe00-\ufe02\U000e0100-\U000e01ef]",  # Variants of ideographs.
            r"(?<=[\u1820-\u18af])[\u180b-\u180f]",  # Variants of Mongolian letters.
        ]
    )
)
_SPELLING_OR_INVISIBLE = re.compile(f"(?P<spelling>{_SPELLING.pattern})|{_INVISIBLE.pattern}")


def escape_control(text: str) -> str:
    """Show invisible characters other than newline as Python's escapes, unless they are part of ordinary spelling.

    A name can then neither send commands to a terminal, nor reverse the text around it, nor pass for another name.
    """
    if not _INVISIBLE.search(text):
        return text
    return _SPELLING_OR_INVISIBLE.sub(lambda match: match["spelling"] or ascii(match[0])[1:-1], text)


def escape_line(text: str) -> str:
    """Escape as `escape_control` does, and also newlines, for text that must stay on one line."""
    return escape_control(text).replace("\n", "\\n")


def quote(name: str) -> str:
    """Quote a name as `repr` does, but keep the joiners of Persian words and emoji."""
    if _SPELLING.search(name) and _SPELLING.sub("", name).isprintable():
        return f"'{name}'"
    return repr(name)


def join_words(words: Sequence[str], conjunction: str = "and") -> str:
    """Join words as in "a, b and c"."""
    if len(words) < 2:
        return "".join(words)
    return f"{', '.join(words[:-1])} {conjunction} {words[-1]}"


def quote_some(names: Sequence[str], limit: int = 4, conjunction: str = "and") -> str:
    """Quote the first `limit` names and count the rest, as in "'a', 'b' and 3 more"."""
    words = [quote(name) for name in names[:limit]]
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


def format_size(num_bytes: int) -> str:
    """Return the size of a file, as in "2.7 MB" or "35 kB"."""
    return f"{num_bytes / 1e6:,.1f} MB" if num_bytes >= 1e6 else f"{max(num_bytes / 1e3, 1):.0f} kB"


def format_latency(seconds: float) -> str:
    """Return a short time with at least two digits, as in "0.84 ms", "3.1 ms" or "120 ms"."""
    milliseconds = 1000 * seconds
    return f"{milliseconds:,.0f} ms" if milliseconds >= 10 else f"{milliseconds:#.2g} ms"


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


def format_score(value: float | None, interval: Sequence[float] | None) -> str:
    """Format a fraction in per cent, with its interval in brackets if it has one."""
    return f"{format_percent(value)} ({format_interval(interval)})" if interval else format_percent(value)
