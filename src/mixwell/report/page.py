"""`report.html`: one file with no scripts and nothing to fetch."""

import base64
import io
from collections.abc import Mapping, Sequence
from pathlib import PurePath
from statistics import fmean
from typing import Any, NamedTuple

import jinja2

from mixwell.report import advice, classes, figures, tables
from mixwell.report.examples import Example
from mixwell.report.mistakes import Mistake
from mixwell.runs.records import Results, RunResult
from mixwell.runs.scores import EQUAL_PRIORS
from mixwell.text import format_duration

Runs = dict[str, list[RunResult]]
"""Each method's runs."""

_FULL_COLOUR = 0.15  # The heat map is darkest at this gap in accuracy.
_WIDEST = 160


class Pictures(NamedTuple):
    """What each method does to some training images; one run's surest mistakes; and labels that every run disputes."""

    examples: Mapping[str, Sequence[Example]]
    mistakes: Sequence[Mistake]
    suspects: Sequence[Mistake]


def _uri(kind: str, content: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def _picture_uri(example: Example) -> str:
    image, out = example.image.copy(), io.BytesIO()
    image.thumbnail((_WIDEST, _WIDEST))
    kind = "png" if max(image.size) <= 64 else "jpeg"
    image.save(out, kind, quality=85)
    return _uri(kind, out.getvalue())


def _heat_map(runs: Runs, baseline: str | None) -> list[dict[str, Any]]:
    """Accuracy on each corruption, coloured by its gap to the baseline, or without one to the row's mean."""
    rows = []
    for name in next(iter(runs.values()))[0].errors or ():
        errors = {method: [e for run in own for e in (run.errors or {})[name].values()] for method, own in runs.items()}
        accuracy = {method: 1 - fmean(own) for method, own in errors.items()}
        reference = accuracy[baseline] if baseline else fmean(accuracy.values())
        cells = [
            {
                "text": f"{100 * value:.0f}",
                "colour": f"rgba({'0, 114, 178' if value > reference else '213, 94, 0'}, "
                f"{0.6 * min(abs(value - reference) / _FULL_COLOUR, 1):.2f})",
                "trained_on": name in (runs[method][0].protocol.get("resembles") or ()),
            }
            for method, value in accuracy.items()
        ]
        rows.append({"name": name.replace("_", " "), "cells": cells})
    return rows


def _charts(results: Results, every: list[figures.Series], balanced: str) -> dict[str, bytes]:
    charts = {"train": figures.learning_curves(every, "train_accuracy", "training accuracy, %")}
    if results.runs[0].val_accuracy is not None:
        charts["val"] = figures.learning_curves(every, "val_accuracy", "validation accuracy, %")
    for prefix in ("", "corrupted_") if results.methods else ("",):
        charts[f"{prefix}reliability"] = figures.reliability(every, f"{prefix}{balanced}reliability")
        charts[f"{prefix}selective"] = figures.selective(every, f"{prefix}selective_accuracy")
    if results.methods:
        charts["scatter"] = figures.clean_against_corrupted(every, results.methods)
        charts["severity"] = figures.by_severity(every)
    if len(results.models) > 1:
        charts["time"] = figures.against_time(every, results.methods, results.models)
    return charts


def render(results: Results, runs: Runs, shown: RunResult, pictures: Pictures) -> str:
    """The page for a comparison or for one run. Classes and mistakes are those of the run `shown`."""
    rows = dict(zip(runs, results.methods, strict=False))
    baseline = next((name for name, row in rows.items() if row.baseline), None)
    series, verdict = figures.series(runs, baseline), results.verdict
    balanced = "balanced_" * (shown.protocol.get("priors") == EQUAL_PRIORS)
    headline, detail = (
        (verdict.headline, verdict.detail) if verdict else advice.run_headline(shown, results.data.classes)
    )
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("mixwell.report"), autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.filters |= {
        "percent": tables.percent,
        "span": tables.span,
        "duration": format_duration,
        "uri": _picture_uri,
    }
    above = f"{PurePath(results.data.name).parent}/" * (len(PurePath(results.data.name).parts) > 1) or "\0"
    corruptions = shown.protocol.get("corruptions") if verdict else None
    return environment.get_template("page.html").render(
        title=PurePath(results.data.name).name or results.data.name,
        headline=headline,
        detail=detail,
        commands=advice.next_commands(results, advice.nearby),
        settings=results.settings,
        data=results.data,
        notes=[note.replace(above, "") for note in results.data.notes],
        definitions=results.definitions,
        verdict=verdict,
        models=results.models,
        rows=rows,
        baseline=baseline,
        series=series,
        seeds=sorted({run.seed for run in results.runs}),
        shown=shown,
        shown_name=next(name for name, own in runs.items() if any(run is shown for run in own)),
        balanced=balanced,
        charts={name: _uri("svg+xml", svg) for name, svg in _charts(results, list(series.values()), balanced).items()},
        heat_map=_heat_map(runs, baseline) if verdict else [],
        class_rows=classes.class_rows(shown, results.data.classes),
        confused=classes.most_confused(shown, results.data.classes),
        pictures=pictures,
        corruptions=corruptions and tables.describe_corruptions(corruptions),
    )
