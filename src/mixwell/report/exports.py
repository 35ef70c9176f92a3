"""A comparison's results as CSV, and its table of methods for a README or a paper."""

import re
from collections.abc import Sequence
from typing import Any

from mixwell.report.tables import (
    clean_calibration,
    corrupted_calibration,
    describe_seeds,
    describe_training,
    supports_rms_error,
)
from mixwell.runs.records import Results, RunResult
from mixwell.task import task_of
from mixwell.text import escape_line, format_csv, format_interval, format_percent

_HEADER = ["method", "clean", "95% interval", "corrupted", "95% interval", "ECE", "corrupted ECE", "training"]
_LATEX_ESCAPES = str.maketrans(
    {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "<": "$<$", ">": "$>$"}
    | {"|": "$|$", "–": "--", "[": "{[}", "*": "{*}"}
    | {character: f"\\{character}" for character in "&%$#_{}"}
)


def csv(results: Results) -> str:
    """Return a row for each run, with every single number of its result and its error under each condition."""
    rows = [_flatten(run) for run in results.runs]
    header = list(dict.fromkeys(column for row in rows for column in row))
    return format_csv(header, ([row.get(column) for column in header] for row in rows))


def _flatten(run: RunResult) -> dict[str, Any]:
    row: dict[str, Any] = {"method": run.method, "model": run.model, "seed": run.seed}
    row |= {name: value for name, value in run.to_dict().items() if not isinstance(value, dict | list)}
    for name in [name for name in row if name.endswith("rms_calibration_error")]:
        if not supports_rms_error(run, corrupted="corrupted" in name):
            row[name] = None
    for name, shifted in (run.shifted or {}).items():
        row[f"shifted_{name}_{task_of(run).score_field}"] = shifted.score
    for corruption, errors in (run.errors or {}).items():
        row |= {f"error_{corruption}_{severity}": error for severity, error in errors.items()}
    return row


def markdown(results: Results) -> str:
    """Return the table of methods as a pipe table."""
    rows = [[re.sub(r"([\\`*_|<>\[\]&$~])", r"\\\1", cell) for cell in row] for row in _method_rows(results)]
    lines = [_HEADER, ["---", *["--:"] * (len(_HEADER) - 1)], *rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines) + f"\n{_caption(results)}\n"


def latex(results: Results) -> str:
    """Return the table of methods for LaTeX. It needs the booktabs package."""
    lines = [
        r"\begin{table}",
        r"\centering",
        rf"\caption{{{_caption(results)}}}",
        rf"\begin{{tabular}}{{l{'r' * (len(_HEADER) - 1)}}}",
        r"\toprule",
        _latex_row(_HEADER),
        r"\midrule",
        *map(_latex_row, _method_rows(results)),
        r"\bottomrule",
        r"\end{tabular}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def _latex_row(cells: Sequence[str]) -> str:
    return " & ".join(cell.translate(_LATEX_ESCAPES) for cell in cells) + r" \\"


def _method_rows(results: Results) -> list[list[str]]:
    return [
        [
            escape_line(row.name),
            format_percent(row.score),
            format_interval(row.score_interval),
            format_percent(row.corrupted_score),
            format_interval(row.corrupted_score_interval),
            format_percent(clean_calibration(row, results.runs[0]).ece),
            format_percent(corrupted_calibration(row, results.runs[0]).ece),
            describe_training(row),
        ]
        for row in results.methods
    ]


def _caption(results: Results) -> str:
    images, score = results.runs[0].protocol["images"], task_of(results.runs[0]).terms.score
    return (
        f"{score.capitalize()} and ECE in per cent, on {images:,} {results.scored_images}, "
        f"with {describe_seeds(results)}."
    )
