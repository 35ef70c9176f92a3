"""The report's charts, as SVG. Names are the user's text, so the legends are in the page and not in the charts."""

import io
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from mixwell.runs.records import Epoch, MethodResult, ModelResult, RunResult
from mixwell.runs.scores import Curves, OperatingPointScores
from mixwell.task.base import Terms
from mixwell.task.metrics import COVERAGES
from mixwell.task.ranking import CURVE_POINTS

_COLOURS = ["#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9", "#8c6d31", "#6a3d9a"]  # Okabe and Ito's.
_BASELINE_COLOUR = "#555555"
_GLYPHS = dict(zip("osD^vP<X>", "●■◆▲▼✚◀✖▶", strict=True))
_MIN_IMAGES_IN_BIN = 5
_FIRST_COVERAGE_SHOWN = 4  # Lower coverages rest on too few images.


class Series(NamedTuple):
    """One method's runs, and how they are drawn."""

    runs: Sequence[RunResult]
    colour: str
    marker: str

    @property
    def glyph(self) -> str:
        """The marker as text, for a legend."""
        return _GLYPHS[self.marker]

    @property
    def style(self) -> dict[str, Any]:
        """The arguments of `plot` for its points."""
        return {"color": self.colour, "marker": self.marker}

    @property
    def interval_style(self) -> dict[str, Any]:
        """The arguments of `plot` for its intervals."""
        return {"color": self.colour, "alpha": 0.35, "linewidth": 1.2}


def make_series(runs: Mapping[str, Sequence[RunResult]], baseline: str | None) -> dict[str, Series]:
    """Give each method a colour and a marker. The baseline is grey."""
    colours, markers = itertools.cycle(_COLOURS), itertools.cycle(_GLYPHS)
    return {
        name: Series(seeds, _BASELINE_COLOUR if name == baseline else next(colours), next(markers))
        for name, seeds in runs.items()
    }


def clean_against_corrupted(all_series: Sequence[Series], methods: Sequence[MethodResult], terms: Terms) -> bytes:
    """Plot a point for each method, with its 95% intervals."""
    axes = _axes(f"clean {terms.score}, %", f"corrupted {terms.score}, %")
    for series, row in zip(all_series, methods, strict=True):
        x, y = 100 * np.array([row.score, row.corrupted_score])
        axes.plot(100 * np.array(row.score_interval), [y, y], **series.interval_style)
        axes.plot([x, x], 100 * np.array(row.corrupted_score_interval), **series.interval_style)
        axes.plot(x, y, linestyle="", markersize=8, zorder=3, **series.style)
    return _to_svg(axes)


def accuracy_against_latency(
    all_series: Sequence[Series],
    methods: Sequence[MethodResult],
    models: Sequence[ModelResult],
    corrupted: bool,
    terms: Terms,
) -> bytes:
    """Plot clean or corrupted accuracy against the time to classify one image."""
    axes = _axes("latency for one image, ms", f"{'corrupted' if corrupted else 'clean'} {terms.score}, %")
    milliseconds = {model.model: 1000 * model.seconds_per_image for model in models}
    for series, row in zip(all_series, methods, strict=True):
        accuracy = row.corrupted_score if corrupted else row.score
        interval = row.corrupted_score_interval if corrupted else row.score_interval
        x = milliseconds[row.model]
        axes.plot([x, x], 100 * np.array(interval), **series.interval_style)
        axes.plot(x, 100 * (accuracy or 0), linestyle="", markersize=8, zorder=3, **series.style)
    axes.set_xlim(0, 1.15 * max(milliseconds.values()))
    return _to_svg(axes)


def score_by_severity(all_series: Sequence[Series], terms: Terms) -> bytes:
    """Plot a score from clean images to severity 5."""
    axes = _axes("severity", f"{terms.by_corruption}, %")
    for series in all_series:
        axes.plot(100 * np.mean([run.score_by_severity for run in series.runs], axis=0), markersize=4, **series.style)
    axes.set_xticks(range(6), ["clean", *"12345"])
    return _to_svg(axes)


def reliability_diagram(all_series: Sequence[Series], bins_of: Callable[[RunResult], Any], terms: Terms) -> bytes:
    """Plot accuracy against confidence, in the bins of ECE, with the seeds pooled."""
    axes = _axes(*(f"{label}, %" for label in terms.reliability_axes))
    axes.plot([0, 100], [0, 100], color="#aaaaaa", linestyle="--", linewidth=1)
    for series in all_series:
        bins = np.sum([bins_of(run) for run in series.runs], axis=0)
        count, confidence, correct = bins[bins[:, 0] >= _MIN_IMAGES_IN_BIN].T
        axes.plot(100 * confidence / count, 100 * correct / count, markersize=3.5, linewidth=1.2, **series.style)
    return _to_svg(axes)


def accuracy_against_coverage(
    all_series: Sequence[Series], curve_of: Callable[[RunResult], Any], terms: Terms
) -> bytes:
    """Plot the accuracy on the most confident predictions against the share of the images that they cover."""
    axes = _axes("coverage, % of images", f"{terms.accuracy} on those, %")
    shown = slice(_FIRST_COVERAGE_SHOWN, None)
    for series in all_series:
        accuracy = np.mean([curve_of(run) for run in series.runs], axis=0)
        axes.plot(
            100 * COVERAGES[shown], 100 * accuracy[shown], markersize=3.5, markevery=5, linewidth=1.2, **series.style
        )
    axes.set_ylim(top=min(axes.get_ylim()[1], 100.5))
    return _to_svg(axes)


def roc_curves(all_series: Sequence[Series], points: Sequence[OperatingPointScores]) -> bytes:
    """Plot recall against the false positive rate, averaged over the seeds, with a ring at each operating point."""
    axes = _axes("false positive rate (100 − specificity), %", "recall, %")
    axes.plot([0, 100], [0, 100], color="#aaaaaa", linestyle="--", linewidth=1)
    rings = [(1 - point.specificity, point.recall) for point in points if point.specificity is not None]
    return _plot_curves(axes, all_series, lambda curves: curves.roc, rings, "steps-post")


def precision_recall_curves(all_series: Sequence[Series], points: Sequence[OperatingPointScores]) -> bytes:
    """Plot precision against recall in the same way."""
    axes, rings = _axes("recall, %", "precision, %"), [(point.recall, point.precision) for point in points]
    return _plot_curves(axes, all_series, lambda curves: curves.precision_recall, rings, "steps-pre")


def _plot_curves(
    axes: Axes,
    all_series: Sequence[Series],
    curve_of: Callable[[Curves], list[float]],
    rings: Sequence[tuple[float | None, float | None]],
    drawstyle: str,
) -> bytes:
    for series in all_series:
        curves = [curve_of(run.curves) for run in series.runs if run.curves]
        if curves:
            style = {"markersize": 3.5, "markevery": 20, "linewidth": 1.2, "drawstyle": drawstyle, **series.style}
            axes.plot(100 * CURVE_POINTS, 100 * np.mean(curves, axis=0), **style)
    for x, y in rings:
        if x is not None and y is not None:
            axes.plot(100 * x, 100 * y, marker="o", markersize=11, fillstyle="none", color="#1c2128")
    axes.set(xlim=(-3, 103), ylim=(-3, 103))
    return _to_svg(axes)


def learning_curves(all_series: Sequence[Series], accuracy_of: Callable[[Epoch], Any], label: str) -> bytes:
    """Plot an accuracy against the epochs, averaged over the seeds."""
    axes = _axes("epoch", label)
    for series in all_series:
        curves = [[(epoch.epoch, accuracy_of(epoch)) for epoch in run.history] for run in series.runs]
        epochs, accuracy = np.mean(curves, axis=0).T
        axes.plot(epochs, 100 * accuracy, markersize=3.5, markevery=len(epochs) // 20 + 1, **series.style)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return _to_svg(axes)


def _axes(x_label: str, y_label: str) -> Axes:
    axes = Figure(figsize=(4.4, 3.2)).add_axes((0.15, 0.15, 0.82, 0.82))
    axes.set(xlabel=x_label, ylabel=y_label)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="#ececec")
    axes.set_axisbelow(True)
    return axes


def _to_svg(axes: Axes) -> bytes:
    figure, content = axes.get_figure(root=True), io.BytesIO()
    assert figure is not None
    with matplotlib.rc_context({"svg.hashsalt": "mixwell"}):
        figure.savefig(content, format="svg", metadata={"Date": None, "Creator": None})
    return content.getvalue()
