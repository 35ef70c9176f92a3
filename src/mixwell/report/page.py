"""`report.html`: one file with no scripts and nothing to fetch."""

import base64
import io
from collections import defaultdict
from pathlib import PurePath
from statistics import fmean
from typing import Any

import jinja2

from mixwell.report import figures, tables
from mixwell.report.examples import Example

_FULL_COLOUR = 0.15  # The heat map is darkest at this gap in accuracy.
_WIDEST = 192


def _uri(kind: str, content: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def _picture(example: Example) -> dict[str, Any]:
    image, out = example.image.copy(), io.BytesIO()
    image.thumbnail((_WIDEST, _WIDEST))
    kind = "png" if image.width <= 64 else "jpeg"
    image.save(out, kind, quality=90)
    return {"uri": _uri(kind, out.getvalue()), "caption": example.caption, "small": kind == "png"}


def _heat_map(runs: figures.Runs) -> list[dict[str, Any]]:
    """Accuracy on each corruption, coloured by its gap to the plain run, or without one to the row's mean."""
    rows = []
    for name in next(iter(runs.values()))[0]["errors"]:
        accuracy = {m: 1 - fmean(e for run in own for e in run["errors"][name].values()) for m, own in runs.items()}
        reference = accuracy.get("none", fmean(accuracy.values()))
        cells = []
        for value in accuracy.values():
            hue, strength = (
                "0, 114, 178" if value > reference else "213, 94, 0",
                min(abs(value - reference) / _FULL_COLOUR, 1),
            )
            cells.append({"text": f"{100 * value:.0f}", "colour": f"rgba({hue}, {0.6 * strength:.2f})"})
        rows.append({"name": name.replace("_", " "), "cells": cells})
    return rows


def render(results: dict[str, Any], pictures: dict[str, list[Example]]) -> str:
    """The page for a comparison's results."""
    runs: figures.Runs = defaultdict(list)
    for run in results["runs"]:
        runs[run["method"]].append(run)
    charts = {
        "scatter": figures.clean_against_corrupted(results["methods"]),
        "severity": figures.by_severity(runs),
        "reliability": figures.reliability(runs, "reliability"),
        "corrupted_reliability": figures.reliability(runs, "corrupted_reliability"),
        "train": figures.learning_curves(runs, "train_accuracy", "training accuracy, %", 100),
    }
    if results["methods"][0]["val_accuracy"] is not None:
        charts["val"] = figures.learning_curves(runs, "val_accuracy", "validation accuracy, %", 100)
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("mixwell.report", "."), autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.filters["percent"] = tables.percent
    protocol = results["runs"][0]["protocol"]
    return environment.get_template("report.html").render(
        **results,
        title=PurePath(results["data"]["name"]).name or results["data"]["name"],
        rows=tables.method_rows(results["methods"]),
        colours={method: style["color"] for method, style in figures.styles(list(runs)).items()},
        charts={name: _uri("svg+xml", svg) for name, svg in charts.items()},
        heat_map=_heat_map(runs),
        pictures={method: [_picture(example) for example in own] for method, own in pictures.items()},
        protocol=protocol,
        corruptions=tables.describe_corruptions(protocol["corruptions"]),
    )
