"""Views are what a method costs on a frozen backbone, so one that is clearly losing with one view gets no more."""

import dataclasses
import functools
import math
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import msgspec

from mixwell.checks import Array
from mixwell.distributed import Runtime
from mixwell.evaluation.evaluator import EvalModel, predict_clean, score_robustness
from mixwell.evaluation.statistics import Estimate, Sampling
from mixwell.experiments.lineup import Lineup
from mixwell.experiments.robustness import EvalSuite
from mixwell.experiments.run_models import out_of_fold_model
from mixwell.rng import fork_global_rngs
from mixwell.text import join_words
from mixwell.training.head_trainer import HeadTrainer
from mixwell.training.spec import RunSpec

_CLEAR_GAP = 2.0  # In standard errors.


def drop_losers(lineup: Lineup, suites: Mapping[str, EvalSuite], runtime: Runtime) -> None:
    """Try the methods that have not started with one cached view, and record which of them get no more."""
    for name, model in lineup.models.items():
        if model.settings.views:
            lineup.drop(name, runtime.on_rank_zero_alone(functools.partial(_screen_model, lineup, name, suites[name])))

    def record() -> None:
        setup = lineup.folder.read_setup()
        assert setup.plan is not None
        lineup.folder.write_setup(msgspec.structs.replace(setup, plan=setup.plan.replace(dropped=lineup.dropped)))

    if lineup.dropped:
        runtime.world.rank_zero(record)


def _screen_model(lineup: Lineup, model: str, suite: EvalSuite, runtime: Runtime) -> list[str]:
    """Methods that are added to a finished comparison meet only its baseline and the method that it selected."""
    runs: dict[str, RunSpec] = {}
    for key, run in lineup.runs.items():
        if key.model == model:
            runs.setdefault(key.method, run)
    started = {key.method for key in lineup.members if key.model == model and lineup.run_dir(key).has_work}
    new_methods = runs.keys() - started - set(lineup.dropped.get(model, ()))
    if not new_methods:
        return []
    verdict = lineup.folder.read_results().verdict if lineup.folder.is_finished else None
    if verdict is not None:
        kept = {*new_methods, verdict.method}
        runs = {name: run for name, run in runs.items() if name in kept or run.method.is_baseline}
    return _find_losers(list(runs.values()), new_methods, suite, runtime)


def _find_losers(
    runs: Sequence[RunSpec], new_methods: Collection[str], suite: EvalSuite, runtime: Runtime
) -> list[str]:
    """Return those of the `new_methods` that are clearly losing with one view. `runs` has each method of one model.

    Nothing is dropped from a timed comparison, which gives every method equal time, or under a real shift, on which
    a method that loses under corruptions may well win.
    """
    model = runs[0].model
    methods = [run for run in runs if not run.method.is_baseline]
    droppable = [
        run.method_spec.name
        for run in methods
        if run.method_spec.name in new_methods and run.num_views > 1 and not run.method.needs_several_views
    ]
    has_fixed_epochs = model.settings.epochs is not None
    if not droppable or len(methods) < 2 or not has_fixed_epochs or suite.shifted or "val" not in suite.corrupted:
        return []

    runtime.progress.log("Trying each method with one view of each image.")
    with fork_global_rngs(runtime.device):
        eval_models = [_with_one_view(run, runtime) for run in runs]
    clean = predict_clean(eval_models, model.eval_loader("val"), runtime, for_ranking=True)
    corrupted = score_robustness(eval_models, suite.corrupted["val"], {}, runtime, "Scoring on validation images")
    images = model.scored_splits["val"]
    scores = {
        run.method_spec.name: (outcomes.credit(images.task, images.labels) + robustness.score_per_image)[None] / 2
        for run, outcomes, robustness in zip(runs, clean, corrupted, strict=True)
    }
    sampling = Sampling.of(images.task, images.labels, images.clusters)
    baseline = next((run.method_spec.name for run in runs if run.method.is_baseline), None)
    losers = [name for name in clear_losers(scores, baseline, sampling) if name in droppable]
    if losers:
        runtime.progress.log(f"Clearly behind, and given no more views: {join_words(losers)}.")
    return losers


def clear_losers(scores: Mapping[str, Array], baseline: str | None, sampling: Sampling) -> list[str]:
    """Return the methods that are clearly behind the best, and not clearly ahead of the baseline if there is one."""

    def is_clearly_ahead(first: str, second: str) -> bool:
        gap = Estimate.of_difference(scores[first], scores[second], sampling)
        return gap.value > _CLEAR_GAP * gap.standard_error

    best = max(scores, key=lambda name: Estimate.of(scores[name], *sampling).value)
    behind = [name for name in scores if is_clearly_ahead(best, name)]
    return [name for name in behind if baseline is None or not is_clearly_ahead(name, baseline)]


def _with_one_view(run: RunSpec, runtime: Runtime) -> EvalModel:
    """Train heads for half the epochs, without storing them, and return what classifies the validation images."""
    settings = run.model.settings.replace(epochs=math.ceil(run.settings.intervals / 2), mix_off_epochs=0)
    run = dataclasses.replace(run, model=dataclasses.replace(run.model, settings=settings), is_dropped=True)
    trainer = HeadTrainer(run, runtime)
    if not run.model.num_folds:
        return dataclasses.replace(trainer.fit(run, Path()).eval_model, encoder=trainer.encoders.fast)
    folds = [trainer.fit(run.for_fold(fold, runtime), Path()).eval_model for fold in range(run.model.num_folds)]
    return out_of_fold_model(run.model, folds)
