"""What to say first about one run, and which command to run next."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import msgspec

from mixwell.config import SETTINGS, DataSettings, LayoutSettings
from mixwell.evaluation.conditions import are_built_in
from mixwell.evaluation.statistics import Estimate, Sampling
from mixwell.files import shell_command
from mixwell.methods.spec import parse_methods
from mixwell.models.providers import DEFAULT_COMPARED_MODEL, is_import_path
from mixwell.runs import RunDir
from mixwell.runs.records import LongerRun, MethodResult, Results, RunResult, Verdict, VerdictKind
from mixwell.runs.scores import WithMainScore
from mixwell.task import TASKS, task_of
from mixwell.text import format_duration, quote_classes

MAX_SUGGESTED_SEEDS = 10
"""A gap that so many seeds cannot show is too small to be worth the training."""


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
    run, terms = results.runs[0], TASKS[results.data.task].terms
    if run.score is None or run.trivial_score is None:
        return Headline(f"Accuracy: {run.accuracy:.1%}", "")
    lower_bound, upper_bound = run_interval(results)
    detail = (
        f"On {run.protocol['images']:,} {results.scored_images}, the {terms.score} is {run.score:.1%} (95% interval "
        f"{100 * lower_bound:.1f} to {100 * upper_bound:.1f}) and the {terms.accuracy} is {run.accuracy:.1%}. "
        f"{terms.trivial_model.capitalize()} scores {run.trivial_score:.1%}."
    )
    point = run.only_operating_point
    ranks_well = run.auroc_interval is not None and run.auroc_interval[0] > 0.5
    if point and ranks_well and point.recall is not None and point.specificity is not None:
        return Headline(f"“{point.label}”: {point.recall:.1%} recall at {point.specificity:.1%} specificity", detail)
    if lower_bound <= run.trivial_score:
        return Headline(f"The model does not clearly beat {terms.trivial_model}.", detail)
    never_predicted = run.never_predicted(results.data.classes)
    if never_predicted:
        return Headline(f"The model never predicts {quote_classes(never_predicted)}.", detail)
    return Headline(f"{terms.score.capitalize()}: {run.score:.1%}", detail)


def run_interval(results: Results) -> list[float]:
    """Return the 95% interval of a single run's main score. Formats before 7 store only what it is computed from."""
    if results.runs[0].score_interval is not None:
        return results.runs[0].score_interval
    run_dir = RunDir(Path(results.folder))
    sampling = Sampling.of_split(results.data, run_dir.read_splits_as_used()["test"])
    return Estimate.of(run_dir.read_test_outcomes().score_per_image[None], *sampling).interval()


def describe_teacher(run: RunResult) -> str:
    """Give a teacher's score beside its student's, or return nothing if it is not known."""
    teacher = run.protocol.get("teacher")
    if teacher is None:
        return ""
    score = msgspec.convert(teacher, WithMainScore).score
    return f"On the same test images, the teacher's {task_of(run).terms.score} is {score:.1%}."


def shorten_path(path: str) -> str:
    """Return a path as it would be typed here. A page gets passed on, so it never names folders above this one."""
    absolute = Path(os.path.abspath(path))  # noqa: PTH100 (links stay as the user wrote them)
    return str(absolute.relative_to(Path.cwd())) if absolute.is_relative_to(Path.cwd()) else absolute.name


def next_commands(results: Results, format_path: Callable[[str], str] = str) -> list[NextCommand]:
    """Suggest what to do with a run or a comparison. What was given as a Python object gets a line of Python."""
    folder, verdict = _path_argument(results.folder, format_path), results.verdict
    data = results.data.name
    if Path(data).is_absolute() or Path(data).exists():
        data = _path_argument(data, format_path)
    if verdict is None and "test" not in results.data.counts:  # The model has been trained on every image.
        return [_predict(results, folder)]
    if verdict is None:
        return [_predict(results, folder), _evaluate(results, folder, data), *_export_student(results, folder)]
    longer = [] if verdict.longer_run is None else [_train_longer(results, folder, data, verdict.longer_run)]
    if verdict.kind in (VerdictKind.TRIVIAL, VerdictKind.MISSING_CLASSES) or verdict.run is None:
        return [_check(results, data), *longer]
    commands = [_predict(results, folder), *_export_student(results, folder), *longer]
    if verdict.model == DEFAULT_COMPARED_MODEL and verdict.method and not results.teaching:
        commands += _train_larger(results, verdict.method, data)
    if verdict.more_seeds:
        seeds, finalists = min(verdict.more_seeds, MAX_SUGGESTED_SEEDS), _finalists(results, verdict)
        if any(row.seeds < seeds for row in finalists):
            commands.append(_more_seeds(results, folder, data, seeds, finalists))
    return commands


def _path_argument(path: str, format_path: Callable[[str], str]) -> str:
    """A path that has lost its parents must not look complete, and no path may look like a flag."""
    formatted = format_path(path)
    if Path(formatted).resolve() != Path(path).resolve():
        return f"path/to/{formatted}"
    return f"./{formatted}" if formatted.startswith("-") else formatted


def _check(results: Results, data: str) -> NextCommand:
    purpose, layout = "Look for problems in the data", LayoutSettings.from_values(results.settings.to_dict())
    if results.data.in_python:
        return NextCommand(purpose, "mw.check(data)")
    return NextCommand(purpose, shell_command(["mixwell", "check", data, *layout.to_flags()]))


def _predict(results: Results, folder: str) -> NextCommand:
    purpose, network = "Classify new images", _custom_network(results)
    if network is not None and not is_import_path(network):
        return NextCommand(purpose, f"mw.predict({folder!r}, 'new-images/', model=model)")
    model_flag = [] if network is None else ["--model", network]
    return NextCommand(purpose, shell_command(["mixwell", "predict", folder, "new-images/", *model_flag]))


def _evaluate(results: Results, folder: str, data: str) -> NextCommand:
    purpose, network = "Score it on corrupted images", _custom_network(results)
    if results.data.in_python or (network is not None and not is_import_path(network)):
        model = "" if network is None else f", model={repr(network) if is_import_path(network) else 'model'}"
        skip = ", skip_unreadable=True" if results.data.skipped else ""
        dataset = "data" if results.data.in_python else repr(data)
        return NextCommand(purpose, f"mw.evaluate(mw.load({folder!r}{model}), {dataset}{skip})")
    arguments = ["mixwell", "evaluate", folder, data]
    if network is not None:
        arguments += ["--model", network]
    if results.data.skipped:
        arguments.append("--skip-unreadable")
    return NextCommand(purpose, shell_command(arguments))


def _export_student(results: Results, folder: str) -> list[NextCommand]:
    """A student is trained to be shipped."""
    if results.teaching is None or results.data.in_python or _custom_network(results) is not None:
        return []
    return [NextCommand("Export it in int8", shell_command(["mixwell", "export", folder, "--int8"]))]


def _train_larger(results: Results, method: str, data: str) -> list[NextCommand]:
    """Suggest the selected method on the default model of `train`, with the same split, if flags can say all that."""
    settings = results.settings
    if results.data.in_python or method in results.definitions or settings.options:
        return []
    arguments = ["mixwell", "train", data, "--method", method]
    arguments += LayoutSettings.from_values(settings.to_dict()).to_flags()
    for name, default in DataSettings().to_dict().items():
        value = getattr(settings, name)
        if name not in LayoutSettings().to_dict() and value != default:
            arguments += [SETTINGS[name].flag] if value is True else [SETTINGS[name].flag, str(value)]
    for operating_point in settings.operating_point:
        arguments += ["--operating-point", operating_point]
    return [NextCommand("Train it on the larger pair of backbones", shell_command(arguments))]


def _train_longer(results: Results, folder: str, data: str, longer: LongerRun) -> NextCommand:
    """Suggest the same comparison in another folder, with more epochs and only the methods that need them."""
    purpose = f"Train long enough for the regularisers, in about {format_duration(longer.seconds)}"
    out = f"{folder}-{longer.epochs}-epochs"
    has_custom_model = any(model.source is None for model in results.compared_models.values())
    if has_custom_model or _has_python_data(results) or not results.definitions.keys().isdisjoint(longer.methods):
        return NextCommand(purpose, f"mw.compare(..., methods={longer.methods!r}, epochs={longer.epochs}, out={out!r})")
    arguments = ["mixwell", "compare", data, "--config", f"{folder}/settings.json", "--epochs", str(longer.epochs)]
    arguments += ["--methods", ",".join(longer.methods), "--seeds", "1", "--out", out]
    return NextCommand(purpose, shell_command(arguments))


def _more_seeds(results: Results, folder: str, data: str, seeds: int, finalists: list[MethodResult]) -> NextCommand:
    custom_models = [name for name, model in results.compared_models.items() if model.source is None]
    has_python_method = any(definition.text is None for definition in results.definitions.values())
    has_own_code = has_python_method or bool(custom_models)
    purpose = "Run more seeds, if your code has not changed" if has_own_code else "Run more seeds"
    if has_python_method or not all(map(is_import_path, custom_models)) or _has_python_data(results):
        same_code = ", same_code=True" if has_own_code else ""
        return NextCommand(purpose, f"mw.compare(..., seeds={seeds}{same_code})")

    arguments = ["mixwell", "compare", data, "--out", folder, "--seeds", str(seeds), *_methods_flag(results, finalists)]
    if custom_models and results.plan is not None and results.plan.models:
        arguments += ["--models", ",".join(results.plan.models), "--same-code"]
    elif custom_models:
        arguments += ["--model", results.first_model, "--same-code"]
    return NextCommand(purpose, shell_command(arguments))


def _finalists(results: Results, verdict: Verdict) -> list[MethodResult]:
    """Return the selected method, its closest rival, and any other that is not clearly behind."""
    closest_gap = min(verdict.gaps, key=lambda gap: gap.gap)
    rivals = [gap.against for gap in verdict.gaps if gap is closest_gap or gap.interval[0] <= 0]
    return [row for row in results.methods if row.name in (verdict.name, *rivals)]


def _methods_flag(results: Results, finalists: list[MethodResult]) -> list[str]:
    """Return the flag that leaves out the other methods, if there are any, and if it would be read as it is meant."""
    names = list(dict.fromkeys(row.method for row in finalists))
    if len(names) == len({row.method for row in results.methods}):
        return []
    texts = {name: definition.text for name, definition in results.definitions.items()}
    try:
        is_understood = [method.name for method in parse_methods(",".join(names), texts)] == names
    except ValueError:  # The user may have chosen a name with a comma or a bracket.
        is_understood = False
    return ["--methods", ",".join(names)] if is_understood else []


def _custom_network(results: Results) -> str | None:
    """Return the name of the run's or the recommended network, if it is the user's own."""
    if results.verdict is None or results.verdict.model is None:
        return results.settings.model if results.has_custom_network else None
    model = results.compared_models[results.verdict.model]
    if model.source is not None:
        return None
    return model.settings.model if model.settings else results.verdict.model


def _has_python_data(results: Results) -> bool:
    """Return whether a comparison was given images or test conditions that a command line cannot name."""
    has_python_shifted = results.plan is not None and None in results.plan.shifted.values()
    has_python_corruption = results.plan is not None and not are_built_in(results.plan.corruptions or ())
    return results.data.in_python or has_python_shifted or has_python_corruption
