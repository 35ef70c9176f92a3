"""Render `report.html`: one file, with no scripts and nothing to fetch."""

import base64
import functools
from collections.abc import Mapping, Sequence
from pathlib import PurePath
from statistics import fmean
from typing import NamedTuple

import jinja2

from mixwell.report import advice, classes, figures, tables
from mixwell.report.mistakes import ShownImage
from mixwell.report.overview import overview
from mixwell.runs.records import ModelFile, Results, RunResult, Thumbnail
from mixwell.task import TASKS
from mixwell.task.base import Terms
from mixwell.task.operating_points import describe_rule
from mixwell.text import escape_control, format_duration, format_interval, format_latency, format_percent, format_size

RunsByName = Mapping[str, Sequence[RunResult]]
"""The seeds' runs of each method and model."""

_DARKEST_GAP = 0.15  # The heat map is darkest at this gap in accuracy.
_BLUE, _ORANGE = "0, 114, 178", "213, 94, 0"


class Images(NamedTuple):
    """What each method does to some images, one run's most confident predictions, and suspected label errors."""

    examples: Mapping[str, Sequence[Thumbnail]]
    mistakes: Sequence[ShownImage]
    successes: Sequence[ShownImage]
    suspects: Sequence[ShownImage]


class _HeatCell(NamedTuple):
    accuracy: float
    colour: str
    resembles_training: bool


def render(
    results: Results, runs: RunsByName, shown: RunResult, images: Images, model_files: Sequence[ModelFile]
) -> str:
    """Return the page for a comparison or for one run. The classes, mistakes and files are those of the run `shown`."""
    rows, verdict = {row.name: row for row in results.methods}, results.verdict
    baseline = next((row.name for row in results.methods if row.baseline), None)
    series = figures.make_series(runs, baseline)
    task = TASKS[results.data.task]
    charts = _charts(results, list(series.values()), shown, task.terms)
    corruptions = shown.protocol.get("corruptions") if verdict else None
    settings_by_model = {name: model.settings for name, model in results.compared_models.items() if model.settings}
    settings_by_model = settings_by_model or {results.settings.model: results.settings}
    lengths = {settings.describe_length() for settings in settings_by_model.values()}
    return _template().render(
        title=PurePath(results.data.name).name or results.data.name,
        headline=advice.Headline(verdict.headline, verdict.detail) if verdict else advice.run_headline(results),
        overview=overview(results, shown, len(images.suspects)),
        terms=task.terms,
        adjusts_logits=not task.is_multi_label,
        decision=describe_rule(shown.class_priors, task),
        unscored=tables.describe_unscored(shown, results.data.classes),
        commands=advice.next_commands(results, advice.shorten_path),
        settings=results.settings,
        settings_by_model=settings_by_model,
        common_length=lengths.pop() if len(lengths) == 1 else None,
        data=results.data,
        understood={heading: _without_parent(text, results) for heading, text in results.data.understood.items()},
        notes=[_without_parent(note, results) for note in results.data.notes],
        definitions=results.definitions,
        verdict=verdict,
        models=results.models,
        model_files=model_files,
        teaching=results.teaching,
        teacher_scores=advice.describe_teacher(shown),
        licenses={model.model: model.weights_license for model in results.models}
        or {results.settings.model: results.weights_license},
        rows=rows,
        scored_images=results.scored_images,
        fold_runs=[run for run in results.runs[1:] if run.fold is not None],
        describe_training=tables.describe_training,
        describe_unlike_training=tables.describe_unlike_training if tables.shows_unlike_training(results) else None,
        baseline=baseline,
        series=series,
        seeds=sorted({run.seed for run in results.runs}),
        seed_counts=tables.describe_seeds(results),
        shown=shown,
        shown_name=next(name for name, seeds in runs.items() if any(run is shown for run in seeds)),
        clean_calibration=functools.partial(tables.clean_calibration, run=shown),
        corrupted_calibration=functools.partial(tables.corrupted_calibration, run=shown),
        charts={name: _data_uri("svg+xml", svg) for name, svg in charts.items()},
        heat_map=_heat_map(runs, baseline) if verdict else {},
        class_rows=classes.class_rows(shown, results.data.classes),
        confusions=classes.largest_confusions(shown, results.data.classes),
        images=images,
        corruptions=corruptions and tables.describe_corruptions(corruptions),
    )


@functools.cache
def _template() -> jinja2.Template:
    loader = jinja2.PackageLoader("mixwell.report")
    environment = jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, finalize=_escape_control
    )
    environment.filters |= {"percent": format_percent, "interval": format_interval, "duration": format_duration}
    environment.filters |= {"size": format_size, "latency": format_latency}
    environment.globals["data_uri"] = _data_uri
    return environment.get_template("page.html")


def _escape_control(value: object) -> object:
    """Make the control characters in users' text visible. Markup stays markup."""
    return type(value)(escape_control(value)) if isinstance(value, str) else value


def _data_uri(image_format: str, content: bytes) -> str:
    return f"data:image/{image_format};base64,{base64.b64encode(content).decode()}"


def _without_parent(text: str, results: Results) -> str:
    """A page gets passed on, so it does not name the folders above the data."""
    path = PurePath(results.data.name)
    return text.replace(f"{path.parent}/", "") if len(path.parts) > 1 else text


def _charts(results: Results, series: list[figures.Series], shown: RunResult, terms: Terms) -> dict[str, bytes]:
    balanced = shown.has_equal_priors
    charts = {
        "train": figures.learning_curves(series, lambda epoch: epoch.train_accuracy, f"training {terms.accuracy}, %"),
        "reliability": figures.reliability_diagram(
            series, lambda run: run.balanced_reliability if balanced else run.reliability, terms
        ),
        "coverage": figures.accuracy_against_coverage(series, lambda run: run.selective_accuracy, terms),
    }
    if shown.curves is not None:
        points = [point for point in shown.operating_points or () if point.class_index == shown.curves.class_index]
        charts["roc"] = figures.roc_curves(series, points)
        charts["precision_recall"] = figures.precision_recall_curves(series, points)
    if results.runs[0].val_accuracy is not None:
        label = f"validation {terms.accuracy}, %"
        charts["val"] = figures.learning_curves(series, lambda epoch: epoch.val_accuracy, label)
    if results.methods:
        charts["corrupted_reliability"] = figures.reliability_diagram(
            series, lambda run: run.corrupted_balanced_reliability if balanced else run.corrupted_reliability, terms
        )
        charts["corrupted_coverage"] = figures.accuracy_against_coverage(
            series, lambda run: run.corrupted_selective_accuracy, terms
        )
        charts["scatter"] = figures.clean_against_corrupted(series, results.methods, terms)
        charts["severity"] = figures.score_by_severity(series, terms)
    if len(results.models) > 1:
        for name, corrupted in ("latency", False), ("corrupted_latency", True):
            charts[name] = figures.accuracy_against_latency(series, results.methods, results.models, corrupted, terms)
    return charts


def _heat_map(runs: RunsByName, baseline: str | None) -> dict[str, list[_HeatCell]]:
    """Return each method's accuracy on each corruption, coloured by its gap to the baseline, or else to the mean."""
    rows = {}
    for corruption in next(iter(runs.values()))[0].errors or ():
        accuracies = {name: fmean(run.score_by_corruption[corruption] for run in seeds) for name, seeds in runs.items()}
        reference = accuracies[baseline] if baseline else fmean(accuracies.values())
        cells = []
        for name, accuracy in accuracies.items():
            opacity = 0.6 * min(abs(accuracy - reference) / _DARKEST_GAP, 1)
            colour = f"rgba({_BLUE if accuracy > reference else _ORANGE}, {opacity:.2f})"
            cells.append(_HeatCell(accuracy, colour, corruption in (runs[name][0].protocol.get("resembles") or ())))
        rows[corruption.replace("_", " ")] = cells
    return rows
