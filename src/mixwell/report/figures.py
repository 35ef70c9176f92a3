"""The report's charts, as SVG. Names are users' text, so the legends are in the page and not in here."""

import io
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from mixwell.evaluation.tally import COVERAGES
from mixwell.runs.records import MethodResult, ModelResult, RunResult

_COLOURS = "#0072b2 #e69f00 #009e73 #d55e00 #cc79a7 #56b4e9 #8c6d31 #6a3d9a"  # Okabe and Ito's first.
_MARKERS = dict(zip("osD^vP<X>", "●■◆▲▼✚◀✖▶", strict=True))
_FEWEST_IN_A_BIN = 5


class Series(NamedTuple):
    """One method's runs, and how it is drawn."""

    runs: Sequence[RunResult]
    colour: str
    marker: str

    @property
    def glyph(self) -> str:
        """Its marker as text."""
        return _MARKERS[self.marker]

    @property
    def style(self) -> dict[str, Any]:
        """For `plot`."""
        return {"color": self.colour, "marker": self.marker}


def series(runs: Mapping[str, Sequence[RunResult]], baseline: str | None) -> dict[str, Series]:
    """A colour and a marker for each method. The baseline is grey."""
    colours, markers = itertools.cycle(_COLOURS.split()), itertools.cycle(_MARKERS)
    return {
        name: Series(own, "#555555" if name == baseline else next(colours), next(markers)) for name, own in runs.items()
    }


def _axes(x: str, y: str) -> Axes:
    axes = Figure(figsize=(4.4, 3.2)).add_axes((0.15, 0.15, 0.82, 0.82))
    axes.set(xlabel=x, ylabel=y)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="#ececec")
    axes.set_axisbelow(True)
    return axes


def _svg(axes: Axes) -> bytes:
    figure, out = axes.get_figure(root=True), io.BytesIO()
    assert figure is not None
    with matplotlib.rc_context({"svg.hashsalt": "mixwell"}):
        figure.savefig(out, format="svg", metadata={"Date": None, "Creator": None})
    return out.getvalue()


def _each(every: Sequence[Series], key: str) -> Iterator[tuple[Any, dict[str, Any]]]:
    """One field of each method's runs, with the seeds along the first axis."""
    return ((np.array([getattr(run, key) for run in own.runs]), own.style) for own in every)


def clean_against_corrupted(every: Sequence[Series], methods: Sequence[MethodResult]) -> bytes:
    """One point for each method, with its 95% intervals."""
    axes = _axes("clean balanced accuracy, %", "corrupted balanced accuracy, %")
    for own, row in zip(every, methods, strict=True):
        x, y = 100 * np.array([row.balanced_accuracy, row.corrupted_balanced_accuracy])
        faint: dict[str, Any] = {"color": own.colour, "alpha": 0.35, "linewidth": 1.2}
        axes.plot(100 * np.array(row.balanced_accuracy_interval), [y, y], **faint)
        axes.plot([x, x], 100 * np.array(row.corrupted_balanced_accuracy_interval), **faint)
        axes.plot(x, y, linestyle="", markersize=8, zorder=3, **own.style)
    return _svg(axes)


def against_time(every: Sequence[Series], methods: Sequence[MethodResult], models: Sequence[ModelResult]) -> bytes:
    """Robustness against the time to classify one image."""
    axes = _axes("time for one image, ms", "corrupted balanced accuracy, %")
    times = {own.model: own.seconds_per_image for own in models}
    for own, row in zip(every, methods, strict=True):
        x = 1000 * times[row.model]
        axes.plot(
            [x, x],
            100 * np.array(row.corrupted_balanced_accuracy_interval),
            color=own.colour,
            alpha=0.35,
            linewidth=1.2,
        )
        axes.plot(x, 100 * (row.corrupted_balanced_accuracy or 0), linestyle="", markersize=8, zorder=3, **own.style)
    axes.set_xlim(0, 1150 * max(times.values()))
    return _svg(axes)


def by_severity(every: Sequence[Series]) -> bytes:
    """Accuracy from clean images to severity 5."""
    axes = _axes("severity", "accuracy, %")
    for own in every:
        errors = np.mean([list(row.values()) for run in own.runs for row in (run.errors or {}).values()], axis=0)
        clean = np.mean([run.accuracy for run in own.runs])
        axes.plot(100 * np.array([clean, *(1 - errors)]), markersize=4, **own.style)
    axes.set_xticks(range(6), ["clean", *"12345"])
    return _svg(axes)


def reliability(every: Sequence[Series], key: str) -> bytes:
    """Accuracy against confidence, in the bins of ECE, with the seeds pooled."""
    axes = _axes("confidence, %", "accuracy, %")
    axes.plot([0, 100], [0, 100], color="#aaaaaa", linestyle="--", linewidth=1)
    for tables, style in _each(every, key):
        bins = tables.sum(0)
        count, confidence, right = bins[bins[:, 0] >= _FEWEST_IN_A_BIN].T
        axes.plot(100 * confidence / count, 100 * right / count, markersize=3.5, linewidth=1.2, **style)
    return _svg(axes)


def selective(every: Sequence[Series], key: str) -> bytes:
    """Accuracy against the share of images answered, surest first."""
    axes = _axes("images answered, %", "accuracy on those, %")
    for curves, style in _each(every, key):  # The first tenth rests on too few images to show.
        axes.plot(100 * COVERAGES[4:], 100 * curves.mean(0)[4:], markersize=3.5, markevery=5, linewidth=1.2, **style)
    axes.set_ylim(top=min(axes.get_ylim()[1], 100.5))
    return _svg(axes)


def learning_curves(every: Sequence[Series], key: str, label: str) -> bytes:
    """One accuracy of the history against epochs, averaged over the seeds."""
    axes = _axes("epoch", label)
    for own in every:
        epochs, values = np.mean([[(e.epoch, getattr(e, key)) for e in run.history] for run in own.runs], axis=0).T
        axes.plot(epochs, 100 * values, markersize=3.5, markevery=len(epochs) // 20 + 1, **own.style)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return _svg(axes)
