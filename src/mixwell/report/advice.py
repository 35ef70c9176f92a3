"""What to say first about one run, and which command to run next."""

import os
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mixwell.evaluation.conditions import are_built_in
from mixwell.evaluation.statistics import Estimate
from mixwell.models.providers import is_import_path
from mixwell.runs import RunDir
from mixwell.runs.records import Results, Verdict, VerdictKind
from mixwell.task import TASKS
from mixwell.text import quote_classes


class Headline(NamedTuple):
    """The main result in a sentence, and some more sentences on it."""

    text: str
    detail: str


class NextCommand(NamedTuple):
    """A command that the user may want to run, and what it is for."""

    purpose: str
    command: str


def run_headline(results: Results) -> Headline:
    """Describe the result of a single run."""
    [run], classes = results.runs, results.data.classes
    if run.balanced_accuracy is None or run.majority_balanced_accuracy is None:
        return Headline(f"Accuracy: {run.accuracy:.1%}", "")
    run_dir = RunDir(Path(results.folder))
    weights = TASKS[results.data.task].balanced_weights(np.array(run_dir.read_splits()["test"].labels))
    lower_bound, upper_bound = Estimate.of(run_dir.read_test_outcomes().correct[None].astype(float), weights).interval()
    interval = f" (95% interval {100 * lower_bound:.1f} to {100 * upper_bound:.1f})"
    detail = (
        f"On {run.protocol['images']:,} test images, the balanced accuracy is {run.balanced_accuracy:.1%}{interval} "
        f"and the accuracy is {run.accuracy:.1%}. Always predicting the majority class scores "
        f"{run.majority_balanced_accuracy:.1%} and {run.majority_accuracy:.1%}."
    )
    if lower_bound <= run.majority_balanced_accuracy:
        return Headline("The model does not clearly beat always predicting the majority class.", detail)
    never_predicted = run.never_predicted(classes)
    if never_predicted:
        return Headline(f"The model never predicts {quote_classes(never_predicted)}.", detail)
    return Headline(f"Balanced accuracy: {run.balanced_accuracy:.1%}", detail)


def shorten_path(path: str) -> str:
    """Return a path as it would be typed here. A page gets passed on, so it never names folders above this one."""
    absolute = Path(os.path.abspath(path))  # noqa: PTH100 (links stay as the user wrote them)
    return str(absolute.relative_to(Path.cwd())) if absolute.is_relative_to(Path.cwd()) else absolute.name


def next_commands(results: Results, format_path: Callable[[str], str] = str) -> list[NextCommand]:
    """Suggest what to do with a run or a comparison."""
    folder, verdict = format_path(results.folder), results.verdict
    data = results.data.name
    if Path(data).is_absolute() or Path(data).exists():
        data = format_path(data)
    model_flag = _model_flag(results)
    predict = NextCommand("Classify new images", shlex.join(["mixwell", "predict", folder, "new-images/", *model_flag]))
    if verdict is None:
        evaluate = shlex.join(["mixwell", "evaluate", folder, data, *model_flag])
        return [predict, NextCommand("Score it on corrupted images", evaluate)]

    if verdict.kind in (VerdictKind.TRIVIAL, VerdictKind.MISSING_CLASSES):
        return []
    commands = [predict] if verdict.run else []
    if verdict.more_seeds and _needs_python(results):
        commands.append(NextCommand("Run more seeds", f"mw.compare(..., seeds={verdict.more_seeds}, same_code=True)"))
    elif verdict.more_seeds:
        words = ["mixwell", "compare", data, "--out", folder, "--seeds", str(verdict.more_seeds)]
        commands.append(NextCommand("Run more seeds", shlex.join([*words, *_finalists_flag(results, verdict)])))
    return commands


def _finalists_flag(results: Results, verdict: Verdict) -> list[str]:
    """Return the flag that leaves out the methods which are clearly behind, if there are any."""
    closest_gap = min(verdict.gaps, key=lambda gap: gap.gap)
    rivals = [gap.against for gap in verdict.gaps if gap is closest_gap or gap.interval[0] <= 0]
    finalists = dict.fromkeys(row.method for row in results.methods if row.name in (verdict.name, *rivals))
    if len(finalists) == len({row.method for row in results.methods}):
        return []
    return ["--methods", ",".join(finalists)]


def _model_flag(results: Results) -> list[str]:
    """Return the flag that names the user's own network again, if the run has one."""
    model = results.verdict.model if results.verdict else None
    is_custom = results.compared_models[model].source is None if model else results.has_custom_network
    if not is_custom:
        return []
    name = model or results.settings.model
    return ["--model", name if is_import_path(name) else "package.module:function"]


def _needs_python(results: Results) -> bool:
    """Return whether a comparison was given anything that a command line cannot name or a folder cannot remember."""
    has_python_method = any(definition.text is None for definition in results.definitions.values())
    has_python_model = any(model.source is None for model in results.compared_models.values())
    has_python_shifted = results.plan is not None and None in results.plan.shifted.values()
    has_python_corruption = results.plan is not None and not are_built_in(results.plan.corruptions or ())
    return (
        results.data.in_python or has_python_method or has_python_model or has_python_shifted or has_python_corruption
    )
