"""The report's charts, as SVG. They hold the names of methods, and never a user's text."""

import io
import itertools
from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

Runs = dict[str, list[dict[str, Any]]]
"""The entries of each method's runs."""

_COLOURS = (
    "#0072b2",
    "#e69f00",
    "#009e73",
    "#d55e00",
    "#cc79a7",
    "#56b4e9",
    "#8c6d31",
    "#6a3d9a",
)  # Okabe and Ito's first.
_MARKERS = "osD^vP<X>"
_FEWEST_IN_A_BIN = 5


def styles(methods: Sequence[str]) -> dict[str, dict[str, Any]]:
    """A colour and a marker for each method. The plain run is grey."""
    colours, markers = itertools.cycle(_COLOURS), itertools.cycle(_MARKERS)
    return {m: {"color": "#555555" if m == "none" else next(colours), "marker": next(markers)} for m in methods}


def _axes(x: str, y: str) -> Axes:
    axes = Figure(figsize=(4.4, 3.7), layout="constrained").subplots()
    axes.set(xlabel=x, ylabel=y)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="#ececec")
    axes.set_axisbelow(True)
    return axes


def _svg(axes: Axes) -> bytes:
    figure, out = axes.get_figure(root=True), io.BytesIO()
    assert figure is not None
    longest = max(map(len, axes.get_legend_handles_labels()[1]))
    figure.legend(loc="outside lower center", ncols=3 if longest < 15 else 2, frameon=False, fontsize=9)
    with matplotlib.rc_context({"svg.hashsalt": "mixwell"}):
        figure.savefig(out, format="svg", metadata={"Date": None, "Creator": None})
    return out.getvalue()


def clean_against_corrupted(methods: list[dict[str, Any]]) -> bytes:
    """One point for each method, with its 95% intervals."""
    axes, style = (_axes("clean accuracy, %", "corrupted accuracy, %"), styles([row["method"] for row in methods]))
    for row in methods:
        x, y, own = 100 * row["accuracy"], 100 * row["corrupted_accuracy"], style[row["method"]]
        axes.plot(100 * np.array(row["accuracy_interval"]), [y, y], color=own["color"], alpha=0.45, linewidth=1.2)
        axes.plot(
            [x, x], 100 * np.array(row["corrupted_accuracy_interval"]), color=own["color"], alpha=0.45, linewidth=1.2
        )
        axes.plot(x, y, linestyle="", markersize=8, label=row["method"], zorder=3, **own)
    return _svg(axes)


def by_severity(runs: Runs) -> bytes:
    """Accuracy from clean images to severity 5."""
    axes = _axes("severity", "accuracy, %")
    for (method, own), style in zip(runs.items(), styles(list(runs)).values(), strict=True):
        errors = np.mean([list(row.values()) for run in own for row in run["errors"].values()], axis=0)
        clean = np.mean([run["accuracy"] for run in own])
        axes.plot(100 * np.array([clean, *(1 - errors)]), label=method, markersize=4, **style)
    axes.set_xticks(range(6), ["clean", *"12345"])
    return _svg(axes)


def reliability(runs: Runs, key: str) -> bytes:
    """Accuracy against confidence, in the bins of ECE, with the seeds pooled."""
    axes = _axes("confidence, %", "accuracy, %")
    axes.plot([0, 100], [0, 100], color="#aaaaaa", linestyle="--", linewidth=1)
    for (method, own), style in zip(runs.items(), styles(list(runs)).values(), strict=True):
        bins = np.sum([run[key] for run in own], axis=0)
        count, confidence, right = bins[bins[:, 0] >= _FEWEST_IN_A_BIN].T
        axes.plot(100 * confidence / count, 100 * right / count, label=method, markersize=3.5, linewidth=1.2, **style)
    return _svg(axes)


def learning_curves(runs: Runs, key: str, label: str, scale: float = 1) -> bytes:
    """One entry of the history against epochs, averaged over the seeds."""
    axes = _axes("epoch", label)
    for (method, own), style in zip(runs.items(), styles(list(runs)).values(), strict=True):
        epochs, values = np.mean([[(part["epoch"], part[key]) for part in run["history"]] for run in own], axis=0).T
        axes.plot(epochs, scale * values, label=method, markersize=3.5, markevery=len(epochs) // 20 + 1, **style)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return _svg(axes)
