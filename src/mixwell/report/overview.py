"""The report's first screen: which model, how good, how sure, what is wrong with the data, and one chart."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from mixwell.report.advice import describe_teacher, run_interval
from mixwell.report.classes import Scored, class_rows
from mixwell.report.tables import describe_operating_point
from mixwell.runs.records import MethodResult, Results, RunResult
from mixwell.task import TASKS
from mixwell.task.base import Terms
from mixwell.text import count_of, join_words

_MAX_CHART_ROWS = 5
_MAX_PROBLEMS = 3


class ChartRow(NamedTuple):
    """One row of the chart. A method has a score on corrupted images too, and a class does not."""

    name: str
    clean: Scored
    corrupted: Scored = Scored()
    is_main: bool = False


class Chart(NamedTuple):
    """Scores with their intervals, on an axis from `start` to 1."""

    title: str
    rows: list[ChartRow]
    start: float


class Overview(NamedTuple):
    """A short answer under each of a few headings, and the chart."""

    answers: dict[str, str]
    chart: Chart


def overview(results: Results, shown: RunResult, num_suspects: int) -> Overview:
    """Sum up a run, or a comparison by the run `shown`. `num_suspects` counts the suspected label errors."""
    terms = TASKS[results.data.task].terms
    row = next((row for row in results.methods if (row.method, row.model) == (shown.method, shown.model)), None)
    answers = {"Model": _describe_model(results, shown)}
    if row is None:
        score = Scored(shown.score, run_interval(results))
        answers["How good"] = _describe_run(results, shown, terms)
        answers["How sure"] = f"{_describe_interval(score)} It is from one seed."
        chart = _chart_of_classes(results, shown, score, terms)
    else:
        certainty = results.verdict.certainty if results.verdict else ""
        answers["How good"] = _describe_method(results, row, terms)
        answers["How sure"] = f"{_describe_interval(Scored(row.score, row.score_interval))} {certainty}"
        chart = _chart_of_methods(results, row, terms)
    if shown.only_operating_point:
        answers["Threshold"] = describe_operating_point(shown.only_operating_point)
    answers["The data"] = _describe_data(results, num_suspects)
    return Overview(answers, chart)


def _describe_model(results: Results, shown: RunResult) -> str:
    compared = results.compared_models.get(shown.model)
    settings = compared.settings if compared and compared.settings else results.settings
    start = "pretrained" if settings.pretrained else "from scratch"
    is_baseline = any(row.baseline and row.method == shown.method for row in results.methods)
    is_baseline = is_baseline or bool(results.traits and results.traits.is_baseline)
    sentence = f"{shown.model} ({start}), trained with {'no method' if is_baseline else shown.method}."
    if results.verdict is None and results.traits and results.traits.short_run_options:
        return f"{sentence} For so short a run, that means {join_words(results.traits.short_run_methods)}."
    return sentence


def _describe_run(results: Results, run: RunResult, terms: Terms) -> str:
    sentence = (
        f"{terms.score.capitalize()} is {run.score:.1%} on {run.protocol['images']:,} {results.scored_images}, against "
        f"{run.trivial_score:.1%} for {terms.trivial_model}."
    )
    auroc = "" if run.auroc is None else f"AUROC is {run.auroc:.1%}."
    return " ".join(filter(None, [sentence, auroc, describe_teacher(run)]))


def _describe_method(results: Results, row: MethodResult, terms: Terms) -> str:
    sentence = (
        f"{terms.score.capitalize()} is {row.score:.1%} on {results.runs[0].protocol['images']:,} "
        f"{results.scored_images}, and {row.corrupted_score:.1%} when they are corrupted."
    )
    baseline = next((other for other in results.methods if other.baseline), row)
    if baseline is row:
        return sentence
    return f"{sentence} The baseline has {baseline.score:.1%} and {baseline.corrupted_score:.1%}."


def _describe_interval(score: Scored) -> str:
    low, high = score.interval or (0, 1)
    return f"The 95% interval of that score is {low:.1%} to {high:.1%}."


def _describe_data(results: Results, num_suspects: int) -> str:
    data = results.data
    problems = list(data.problems or ())
    if num_suspects:
        problems.insert(min(len(problems), 1), count_of(num_suspects, "suspected label error"))
    notes = f" See {count_of(len(data.notes), 'note')} below." if data.notes else ""
    if problems:
        return f"It has {join_words(problems[:_MAX_PROBLEMS])}.{notes}"
    if data.problems is None:
        return f"This folder does not sum up its problems.{notes}"
    return f"No conflicting labels, leaks or near-duplicates were found.{notes}"


def _chart_of_classes(results: Results, run: RunResult, score: Scored, terms: Terms) -> Chart:
    classes = results.data.classes
    weakest = class_rows(run, classes, max_rows=_MAX_CHART_ROWS)
    rows = [ChartRow(row.name, row.score) for row in weakest if row.score.value is not None]
    which = f"each {terms.one_class}" if len(weakest) == len(classes) else f"the {len(rows)} weakest {terms.classes}"
    mean = ChartRow(f"all {terms.classes}", score, is_main=True)
    return _chart(f"{terms.by_class.capitalize()} of {which}", [mean, *rows])


def _chart_of_methods(results: Results, selected: MethodResult, terms: Terms) -> Chart:
    """Show the selected method, the baseline, and the best of the others on the validation images."""
    by_priority = sorted(
        results.methods, key=lambda row: (row is not selected, not row.baseline, -(row.val_score or 0))
    )
    kept = sorted(by_priority[:_MAX_CHART_ROWS], key=lambda row: (row is not selected, -(row.val_score or 0)))
    rows = [
        ChartRow(
            name=f"{row.name} (baseline)" if row.baseline else row.name,
            clean=Scored(row.score, row.score_interval),
            corrupted=Scored(row.corrupted_score, row.corrupted_score_interval),
            is_main=row is selected,
        )
        for row in kept
    ]
    some = f" of {len(kept)} of the {len(results.methods)} methods" if len(kept) < len(results.methods) else ""
    return _chart(terms.score.capitalize() + some, rows)


def _chart(title: str, rows: Sequence[ChartRow]) -> Chart:
    scores = [score for row in rows for score in (row.clean, row.corrupted) if score.value is not None]
    lowest = min(min(score.interval or [score.value or 0]) for score in scores)
    return Chart(title, list(rows), min(math.floor(10 * lowest), 9) / 10)
