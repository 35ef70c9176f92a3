"""A comparison's table for a README or a paper."""

import re

from mixwell.report.tables import percent, span
from mixwell.runs.records import Results
from mixwell.text import format_duration

_HEADER = ["method", "clean", "95% interval", "corrupted", "95% interval", "ECE", "corrupted ECE", "training"]
_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "<": "$<$", ">": "$>$"}
_LATEX |= {"|": "$|$", "–": "--", "[": "{[}", "*": "{*}"} | {character: f"\\{character}" for character in "&%$#_{}"}


def _rows(results: Results) -> list[list[str]]:
    balanced = "balanced_" * bool(results.settings.balance)
    return [
        [
            row.name,
            percent(row.balanced_accuracy),
            span(row.balanced_accuracy_interval),
            percent(row.corrupted_balanced_accuracy),
            span(row.corrupted_balanced_accuracy_interval),
            *(percent(getattr(row, f"{prefix}{balanced}ece")) for prefix in ("", "corrupted_")),
            format_duration(row.train_seconds),
        ]
        for row in results.methods
    ]


def _caption(results: Results) -> str:
    seeds, images = results.methods[0].seeds, results.data.counts["test"]
    return f"Balanced accuracy and ECE in per cent, on {images:,} test images, with {seeds} seed{'s' * (seeds > 1)}."


def markdown(results: Results) -> str:
    """A pipe table."""
    rows = [[re.sub(r"([\\`*_|<>\[\]&$~])", r"\\\1", cell) for cell in row] for row in _rows(results)]
    lines = [_HEADER, ["---", *["--:"] * (len(_HEADER) - 1)], *rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines) + f"\n{_caption(results)}\n"


def latex(results: Results) -> str:
    """A table that needs the booktabs package."""
    header, *rows = (
        " & ".join(cell.translate(str.maketrans(_LATEX)) for cell in row) + r" \\" for row in (_HEADER, *_rows(results))
    )
    lines = [
        r"\begin{table}",
        r"\centering",
        rf"\caption{{{_caption(results)}}}",
        rf"\begin{{tabular}}{{l{'r' * (len(_HEADER) - 1)}}}",
    ]
    return "\n".join(
        [*lines, r"\toprule", header, r"\midrule", *rows, r"\bottomrule", r"\end{tabular}", r"\end{table}", ""]
    )
