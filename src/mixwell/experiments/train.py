"""Train one method, score it, and write its report."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from mixwell.config import Command, Options, Request, merge, settings_of
from mixwell.data.open import dataset_name
from mixwell.devices import choose_device
from mixwell.distributed import Runtime, start_runtime
from mixwell.experiments.compatibility import check_compatible
from mixwell.experiments.estimate import seconds_for_run, seconds_for_teacher
from mixwell.experiments.keywords import takes_settings
from mixwell.experiments.network_steps import announce_network_steps, disable_views_if_needed
from mixwell.experiments.prepare import (
    announce,
    announce_unused_options,
    default_method,
    prepare_model,
    prepare_run,
    requested_provider,
)
from mixwell.experiments.prepare_data import prepare_data
from mixwell.experiments.request import read_request
from mixwell.experiments.run import train_run
from mixwell.experiments.run_report import write_run_report
from mixwell.experiments.stored import find_stored_run
from mixwell.experiments.teacher import default_teacher_run, prepare_teaching, ready_teacher, requested_teacher
from mixwell.methods.registry import BEST_FOR_STUDENTS
from mixwell.methods.spec import check_options, parse_method
from mixwell.report.results import ResultsDict
from mixwell.runs import RunDir
from mixwell.text import format_duration
from mixwell.training.callbacks import Callback, check_callbacks, start_callbacks
from mixwell.training.loggers import announce_loggers, with_loggers
from mixwell.training.spec import RunSpec


@takes_settings(settings_of(Command.TRAIN))
def train(
    data: Any = None, *, progress: bool = True, callbacks: Sequence[Callback] = (), **settings: Any
) -> ResultsDict:
    """Train a model with one method, as `mixwell train` does. The same call again resumes from the last checkpoint.

    Args:
        data: A folder, a table, a name on the Hugging Face hub, a torch Dataset, or a dict of Datasets by split. By
            default, scikit-learn's digits.
        progress: Print progress to standard error.
        callbacks: `Callback` objects to call after each step and epoch, such as `MLflow`.
        **settings: Any of the [settings](settings.md), such as `method`, `model`, `epochs` and `out`.

    Returns:
        What it writes to `results.json` in the run's folder, as a dict that also prints briefly, shows a table in a
        notebook, and has `to_pandas()`.
    """
    check_callbacks(callbacks)
    request = read_request(settings, Command.TRAIN, data)
    options = Options.from_values(request)
    callbacks = with_loggers(callbacks, options.logger)
    with start_runtime(choose_device(options.device), options.workers, progress) as runtime, ExitStack() as stack:
        run_dir = runtime.world.rank_zero(lambda: _known_folder(data, request, options))
        run = _prepare(data, request, run_dir, callbacks, runtime)
        if run_dir is None:
            run_dir = RunDir.default_for(run.method_spec.name)
            if runtime.world.rank_zero(lambda: run_dir.has_work):
                run = _prepare(data, request, run_dir, callbacks, runtime)
        runtime.world.rank_zero(lambda: stack.enter_context(start_callbacks(callbacks, run_dir.path)))
        announce_loggers(callbacks, runtime.progress)
        teacher_dir = RunDir(run_dir.teacher_path)
        if not runtime.world.rank_zero(lambda: run_dir.is_finished):
            runtime.world.rank_zero(lambda: check_compatible(run_dir, run.setup, options.same_code))
            teacher_run = default_teacher_run(run.model, teacher_dir, runtime)
            runtime.world.rank_zero(lambda: _announce_duration(run, run_dir, teacher_run, runtime.single_process()))
            ready_teacher(run.model, teacher_run, teacher_dir, runtime)

        results = train_run(run, run_dir, runtime, callbacks=callbacks, same_code=options.same_code)
        runtime.world.rank_zero(lambda: write_run_report(run, run_dir, results))
        returned = ResultsDict.of(results)
        if runtime.world.rank == 0:
            for callback in callbacks:
                callback.on_finish(returned)
    return returned


def _known_folder(data: Any, request: Request, options: Options) -> RunDir | None:
    """Return the run's folder, or None if that is named after a default method, which depends on the data."""
    if options.out:
        return RunDir(Path(options.out))
    if request.has_teacher:
        method = parse_method(request.get("method", BEST_FOR_STUDENTS))
        return RunDir.default_for(method.name, has_teacher=True)
    run_dir = RunDir.default_for(parse_method(request.get_object("method")).name)
    if "method" in request:
        return run_dir
    stored = run_dir.read_setup() if run_dir.has_work else None
    is_default_run = stored is not None and stored.data.name == dataset_name(data) and not stored.settings.views
    return run_dir if is_default_run else None


def _prepare(
    data: Any, request: Request, run_dir: RunDir | None, callbacks: Sequence[Callback], runtime: Runtime
) -> RunSpec:
    stored = None if run_dir is None else runtime.world.rank_zero(lambda: find_stored_run(run_dir))
    with_stored = merge(stored.remembered, request) if stored else request
    method = parse_method(with_stored.get_object("method"))
    check_options(request.get("options", {}), [method])
    with_stored, on_network = disable_views_if_needed(with_stored, [method], callbacks)
    provider = requested_provider(with_stored)  # A misspelt name fails before any image is read.
    teacher = requested_teacher(with_stored)

    prepared = prepare_data(data, with_stored, [provider], stored, runtime, teacher)
    teaching = prepare_teaching(prepared, [with_stored], teacher, stored, runtime)
    model = prepare_model(prepared, with_stored, provider, stored, runtime, teaching=teaching)
    if "method" not in with_stored and stored is None:
        method = default_method(model)
    if run_dir is not None or not runtime.world.rank_zero(lambda: RunDir.default_for(method.name).has_work):
        announce_unused_options([method], request, runtime.progress)
        announce([model], stored, runtime)
        announce_network_steps(on_network, model, request, runtime.progress)
    return prepare_run(model, method, runtime.progress)


def _announce_duration(run: RunSpec, run_dir: RunDir, teacher_run: RunSpec | None, runtime: Runtime) -> None:
    """Say how long a run will take, if much of its work comes before its own progress bar."""
    name = run.method_spec.name
    if run.settings.views:
        duration = format_duration(seconds_for_run(run, run_dir, runtime))
        runtime.progress.log(f"Training with {name} will take at most about {duration}.")
    elif run.model.teaching:
        teacher_seconds = seconds_for_teacher([run], teacher_run, RunDir(run_dir.teacher_path), runtime)
        total = format_duration(teacher_seconds + seconds_for_run(run, run_dir, runtime))
        of_teacher = f", of which the teacher takes {format_duration(teacher_seconds)}" if teacher_seconds >= 1 else ""
        length = run.settings.describe_length()
        runtime.progress.log(f"Training the student with {name} for {length} will take about {total}{of_teacher}.")
