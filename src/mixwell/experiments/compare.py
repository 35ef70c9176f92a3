"""Train every method alike, score them on the same images, and write the verdict and the report."""

import functools
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import msgspec

from mixwell.config import Command, Options, merge, settings_of
from mixwell.data.open import dataset_name
from mixwell.devices import choose_device
from mixwell.distributed import Runtime, start_runtime
from mixwell.experiments.comparison_setup import comparison_setup
from mixwell.experiments.compatibility import check_compatible, check_kind, claim
from mixwell.experiments.estimate import measure_model, seconds_for_teacher, seconds_left
from mixwell.experiments.gallery import make_gallery, with_heat_maps
from mixwell.experiments.keywords import takes_settings
from mixwell.experiments.lineup import Lineup, make_lineup
from mixwell.experiments.members import requested_methods
from mixwell.experiments.method_images import check_not_scored
from mixwell.experiments.network_steps import announce_network_steps, disable_views_if_needed
from mixwell.experiments.prepare import announce_unused_options
from mixwell.experiments.request import read_request
from mixwell.experiments.robustness import Conditions, EvalSuite, make_suites, score_runs
from mixwell.experiments.run import train_run
from mixwell.experiments.screening import drop_losers
from mixwell.experiments.stored import plan_request
from mixwell.experiments.summary import read_scored_runs, summarise
from mixwell.experiments.teacher import default_teacher_run, ready_teacher
from mixwell.methods.spec import check_options
from mixwell.report.results import ResultsDict
from mixwell.report.write import write_report
from mixwell.rng import fork_global_rngs
from mixwell.runs import ComparisonDir, RunDir, RunKey
from mixwell.runs.records import Results
from mixwell.text import count_of, format_duration
from mixwell.training.callbacks import Callback, check_callbacks, start_callbacks
from mixwell.training.head_trainer import HeadTrainer
from mixwell.training.loggers import announce_loggers, with_loggers
from mixwell.training.spec import RunSpec


@takes_settings(settings_of(Command.COMPARE))
def compare(
    data: Any = None, *, progress: bool = True, callbacks: Sequence[Callback] = (), **settings: Any
) -> ResultsDict:
    """Train a model with each method and say which is best, as `mixwell compare` does.

    The same call again skips what is finished. One with other methods, models or seeds adds their runs to the folder.

    Args:
        data: A folder, a table, a name on the Hugging Face hub, a torch Dataset, or a dict of Datasets by split. By
            default, scikit-learn's digits.
        progress: Print progress to standard error.
        callbacks: `Callback` objects to call after each step and epoch of each run, such as `MLflow`.
        **settings: Any of the [settings](settings.md), such as `methods`, `models`, `seeds`, `epochs` and `out`.

    Returns:
        What it writes to `results.json` in the comparison's folder, as a dict that also prints briefly, shows a table
        in a notebook, and has `to_pandas()`.
    """
    check_callbacks(callbacks)
    request = read_request(settings, Command.COMPARE, data)
    options = Options.from_values(request)
    callbacks = with_loggers(callbacks, options.logger)
    default_folder = ComparisonDir.default_for(dataset_name(data), has_teacher=request.has_teacher)
    folder = ComparisonDir(Path(options.out)) if options.out else default_folder
    stored = check_kind(folder) if folder.has_work else None
    if stored:  # Its methods, models and seeds are not merged, because a command adds to them.
        request = merge(plan_request(stored).without("methods", "models", "seeds"), request)
    if "minutes" in request:  # One method's stored steps would not be equal time for the others.
        request = request.without("steps")
    methods, conditions = requested_methods(request, stored), Conditions.of(request)
    check_options(request.get("options", {}), methods)
    request, on_network = disable_views_if_needed(request, methods, callbacks) if stored is None else (request, [])

    with start_runtime(choose_device(options.device), options.workers, progress) as runtime, ExitStack() as stack:
        lineup = make_lineup(data, request, methods, folder, stored, runtime)
        announce_unused_options([run.method_spec for run in lineup.runs.values()], request, runtime.progress)
        announce_network_steps(on_network, next(iter(lineup.models.values())), request, runtime.progress)
        suites = make_suites(list(lineup.models.values()), conditions, runtime)
        for key, run in lineup.runs.items():
            check_not_scored(run, suites[key.model].shifted_sets)
        setup = comparison_setup(lineup, request, conditions, suites, stored)
        first_model, teacher_dir = next(iter(lineup.models.values())), RunDir(folder.teacher_path)
        teacher_run = default_teacher_run(first_model, teacher_dir, runtime)

        def start() -> None:
            check_compatible(folder, setup, options.same_code)
            lineup.check_run_dirs(options.same_code)
            stack.enter_context(claim(folder, setup, options.same_code))
            measured = [measure_model(model) for model in lineup.models.values()]
            folder.write_setup(msgspec.structs.replace(setup, models=measured))
            _announce_duration(lineup, suites, teacher_run, runtime)

        runtime.world.gather(None)  # Wait until no rank is still reading the folder.
        runtime.world.rank_zero(start)
        if not all(runtime.world.gather(folder.has_setup)):
            raise ValueError(f"some ranks cannot see {folder}: give --out a folder that all nodes share")
        started_callbacks = stack.enter_context(_start_on_every_rank(callbacks, folder, runtime))
        announce_loggers(callbacks, runtime.progress)
        if not runtime.world.rank_zero(lambda: all(lineup.run_dir(key).is_finished for key in lineup.runs)):
            ready_teacher(first_model, teacher_run, teacher_dir, runtime)
        if request.get("drop_losers", True):
            drop_losers(lineup, suites, runtime)
        runtime.on_rank_zero_alone(functools.partial(_encode_before_timed_runs, lineup))
        _train(lineup, runtime, callbacks, options.same_code)
        if runtime.world.rank != 0:  # Rank 0 reopens their tracker runs, to add the final scores.
            started_callbacks.close()
        _score(lineup, suites, runtime)
        results = ResultsDict.of(runtime.world.rank_zero(lambda: _finish(lineup)))
        if runtime.world.rank == 0:
            for callback in callbacks:
                callback.on_finish(results)
    return results


def _start_on_every_rank(callbacks: Sequence[Callback], folder: ComparisonDir, runtime: Runtime) -> ExitStack:
    """Rank 0 goes first, since two processes cannot create a tracker's store at once. Closing the result stops them."""
    stack = ExitStack()
    runtime.world.rank_zero(lambda: stack.enter_context(start_callbacks(callbacks, folder.path)))
    if runtime.world.rank != 0:
        stack.enter_context(start_callbacks(callbacks, folder.path))
    return stack


def _encode_before_timed_runs(lineup: Lineup, runtime: Runtime) -> None:
    """All runs on cached views share the clean images' features, so the first must not pay for them out of its time."""
    timed = [run for run in lineup.runs.values() if run.settings.views and run.settings.minutes]
    unfinished = {(run.model.name, run.seed): run for run in timed if not lineup.run_dir(run.key).is_finished}
    for run in unfinished.values():
        with fork_global_rngs(runtime.device):
            HeadTrainer(run, runtime).encode_clean_images(run)


def _train(lineup: Lineup, runtime: Runtime, callbacks: Sequence[Callback], same_code: bool) -> None:
    """Train each run on one rank, just as one process would, or on all ranks if they share runs."""
    world = runtime.world
    ranks = world.rank_zero(lambda: assign_runs(_costs(lineup), world.size))
    with world.barrier():
        for key, run in lineup.runs.items():
            if lineup.training_runtime.world.size > 1 or ranks[key] == world.rank:
                train_run(run, lineup.run_dir(key), lineup.training_runtime, callbacks=callbacks, same_code=same_code)


def _score(lineup: Lineup, suites: Mapping[str, EvalSuite], runtime: Runtime) -> None:
    world = runtime.world
    with world.barrier():
        for model in lineup.models.values():
            run_dirs = lineup.run_dirs_of(model)[world.rank :: world.size]
            score_runs(model, suites[model.name], run_dirs, runtime.single_process())


def _finish(lineup: Lineup) -> Results:
    """Add the new scores to each run's results. Then write the report from the folders alone."""
    folder, setup = lineup.folder, lineup.folder.read_setup()
    runs = read_scored_runs(folder, setup)
    for run in runs:
        run.run_dir.write_results(run.results)
    models = {lineup.run_dir(key): lineup.models[key.model] for key in lineup.members}
    trainable = {lineup.run_dir(key): run for key, run in lineup.runs.items()}
    results = summarise(folder, setup, runs)
    gallery, shown = make_gallery(models, trainable, folder.read_gallery()), results.runs[results.shown_index].key
    folder.write_gallery(with_heat_maps(gallery, lineup.models[shown.model], lineup.run_dir(shown), shown))
    write_report(folder, results)
    folder.write_results(results)
    return results


def assign_runs(costs: Mapping[RunKey, float], num_ranks: int) -> dict[RunKey, int]:
    """Give each run, the costliest first, to the rank that has the least to do."""
    loads, ranks = [0.0] * num_ranks, {}
    for key in sorted(costs, key=lambda key: -costs[key]):
        ranks[key] = loads.index(min(loads))
        loads[ranks[key]] += costs[key]
    return ranks


def _costs(lineup: Lineup) -> dict[RunKey, float]:
    costs = {key: 1.0 if run.settings.minutes else run.method.cost for key, run in lineup.runs.items()}
    return {key: 0.0 if lineup.run_dir(key).is_finished else cost for key, cost in costs.items()}


def _announce_duration(
    lineup: Lineup, suites: Mapping[str, EvalSuite], teacher_run: RunSpec | None, runtime: Runtime
) -> None:
    seconds = sum(seconds_left(lineup, model, suites[name], runtime) for name, model in lineup.models.items())
    unfinished = [run for key, run in lineup.runs.items() if not lineup.run_dir(key).is_finished]
    seconds += seconds_for_teacher(unfinished, teacher_run, RunDir(lineup.folder.teacher_path), runtime)
    if seconds:
        duration = format_duration(seconds / runtime.world.size)
        may_be_quicker = any(model.settings.views for model in lineup.models.values())  # Features may be cached.
        runtime.progress.log(
            f"The comparison in {lineup.folder} has {count_of(len(lineup.members), 'run')}, "
            f"and will take {'at most ' if may_be_quicker else ''}about {duration} to finish."
        )
