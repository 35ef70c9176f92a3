"""Bring one run to its end: train it, score it on clean images, and store it."""

import functools
from collections.abc import Callable, Sequence
from contextlib import ExitStack

import msgspec
import torch

from mixwell.distributed import Runtime
from mixwell.evaluation.evaluator import score_clean
from mixwell.experiments.calibrate import PRIORS_IN_PROTOCOL, calibrate
from mixwell.experiments.compatibility import claim
from mixwell.experiments.run_models import RunModels, restore_calibrated_models, restore_models
from mixwell.models.seen_images import write_seen_images
from mixwell.report.tables import describe_views
from mixwell.rng import fork_global_rngs
from mixwell.runs import RunDir
from mixwell.runs.data_records import SplitRecord
from mixwell.runs.records import Epoch, Results, RunResult, fields_of
from mixwell.runs.scores import Predictions, Protocol, Scores
from mixwell.text import format_duration
from mixwell.training.callbacks import Callback
from mixwell.training.head_trainer import HeadTrainer
from mixwell.training.spec import ModelSpec, RunSpec, precision_of
from mixwell.training.trained import TrainedModel
from mixwell.training.trainer import Trainer

CleanResults = dict[str, tuple[Scores, Predictions]]
"""For each split that is scored."""
_Fit = Callable[[RunSpec, RunDir, Sequence[Callback], Sequence[list[Epoch]]], TrainedModel]
"""Trains a run or one of its folds in a folder, given the callbacks and the histories of the run's folds."""


def train_run(
    run: RunSpec, run_dir: RunDir, runtime: Runtime, *, callbacks: Sequence[Callback] = (), same_code: bool = False
) -> Results:
    """Train, resume or skip the run in this folder. Only rank 0 touches the folder, and calls the callbacks."""
    if run.settings.views:  # The ranks have no gradients to share.
        return runtime.on_rank_zero_alone(
            lambda alone: _train(run, run_dir, _head_fit(run, alone), alone, callbacks, same_code)
        )
    callbacks = callbacks if runtime.world.rank == 0 else ()
    return _train(run, run_dir, _network_fit(runtime), runtime, callbacks, same_code)


def _network_fit(runtime: Runtime) -> _Fit:
    return lambda run, run_dir, callbacks, histories: Trainer(run, run_dir, runtime, callbacks).fit(histories)


def _head_fit(whole_run: RunSpec, runtime: Runtime) -> _Fit:
    trainer = functools.cache(lambda: HeadTrainer(whole_run, runtime))  # A finished run needs no backbone.
    return lambda run, run_dir, callbacks, histories: trainer().fit(run, run_dir.path, callbacks, histories)


def _train(
    run: RunSpec, run_dir: RunDir, fit: _Fit, runtime: Runtime, callbacks: Sequence[Callback], same_code: bool
) -> Results:
    """Train the run's folds, if it has any, each as a run of its own. Then train it on all its training images."""
    world = runtime.world
    with fork_global_rngs(runtime.device), ExitStack() as stack:
        world.rank_zero(lambda: stack.enter_context(claim(run_dir, run.setup, same_code)))
        if world.rank_zero(lambda: run_dir.is_finished):
            runtime.progress.log(f"{run.label}: finished already.")
            return world.rank_zero(lambda: _update_finished_run(run, run_dir, runtime.single_process(), same_code))

        world.rank_zero(lambda: _write_setup(run, run_dir))
        fold_callbacks = callbacks if run.settings.folds else ()  # They hear only of folds that the user asked for.
        folds = [
            _train(run.for_fold(fold, runtime), run_dir.fold_dir(fold), fit, runtime, fold_callbacks, same_code).runs[0]
            for fold in range(run.model.num_folds)
        ]
        trained = fit(run, run_dir, callbacks, [fold.history for fold in folds])
        world.rank_zero(lambda: run_dir.write_weights(trained.weights))

        protocol = _training_protocol(run, runtime)
        if trained.cached_views is not None:
            protocol["cached_views"] = trained.cached_views
        if folds:  # Only rank 0 can read their weights.
            result, clean = runtime.on_rank_zero_alone(
                lambda alone: _evaluate(run, restore_models(run.model, run_dir, alone), trained, protocol, alone)
            )
        else:
            result, clean = _evaluate(run, RunModels.of(run.model, trained.eval_model), trained, protocol, runtime)
        world.rank_zero(lambda: _write_predictions(run, run_dir, clean))
        if run.settings.views and run.fold is None:
            runtime.progress.log(_describe_head(run, result))
        return world.rank_zero(
            lambda: _write_results(run, run_dir, [result, *folds] if run.settings.folds else [result])
        )


def _evaluate(
    run: RunSpec, models: RunModels, trained: TrainedModel, protocol: Protocol, runtime: Runtime
) -> tuple[RunResult, CleanResults]:
    calibration = calibrate(run.model, models.by_split.get("val"), runtime)
    clean = _score(run.model, models.calibrated(run.model, calibration, protocol), runtime)
    result = _run_result(run, trained.history, clean)
    return msgspec.structs.replace(result, temperature=calibration.temperature, class_priors=calibration.priors), clean


def _score(model: ModelSpec, models: RunModels, runtime: Runtime) -> CleanResults:
    results = {}
    for split, eval_model in models.by_split.items():
        protocol = Protocol(data=model.dataset.name)
        if model.fold is not None or model.is_out_of_fold(split):
            protocol["split"] = "out-of-fold"
        results[split] = score_clean(eval_model, model.eval_loader(split), runtime, protocol, model.train_class_counts)
    return results


def _describe_head(run: RunSpec, result: RunResult) -> str:
    clauses = [describe_views(result.protocol["cached_views"])]
    if result.val_accuracy is not None:
        clauses.append(f"{'out-of-fold' if run.settings.cross_validate else 'val'} {result.val_accuracy:.1%}")
    return f"{run.label}: {', '.join(clauses)}, {format_duration(result.train_seconds)}"


def _update_finished_run(run: RunSpec, run_dir: RunDir, runtime: Runtime, same_code: bool) -> Results:
    """Give a finished run the files and scores that an earlier release did not store. Its own scores stay."""
    stored = run_dir.read_results()
    result, *folds = stored.runs
    if not run_dir.is_complete or "task" not in result.protocol:
        clean = _score(run.model, restore_calibrated_models(run.model, run_dir, runtime), runtime)
        _write_splits(run.model, run_dir)
        _write_predictions(run, run_dir, clean)
        result = msgspec.structs.replace(_run_result(run, result.history, clean), **fields_of(result))
        result.protocol["task"] = run.model.dataset.task.name
    elif not same_code:  # With `same_code`, the folder learns the new fingerprints.
        run_dir.remove_checkpoint()
        return stored
    return _write_results(run, run_dir, [result, *folds])


def _write_setup(run: RunSpec, run_dir: RunDir) -> None:
    run_dir.write_setup(run.setup)
    _write_splits(run.model, run_dir)


def _write_splits(model: ModelSpec, run_dir: RunDir) -> None:
    run_dir.write_splits(
        {
            split: SplitRecord(
                names=list(images.names),
                digests=list(images.digests),
                clusters=images.clusters.tolist(),
                labels=images.task.to_json(images.labels),
                folds=images.folds.tolist() if len(images.folds) else None,
            )
            for split, images in model.dataset.splits.items()
        }
    )


def _write_predictions(run: RunSpec, run_dir: RunDir, clean: CleanResults) -> None:
    model = run.model
    write_seen_images(run_dir, run.seen)
    if "val" in clean:
        run_dir.write_validation_outcomes(clean["val"][1])
    task, classes, images = model.dataset.task, model.dataset.classes, model.scored_splits["test"]
    _, predictions = clean["test"]
    run_dir.write_test_outcomes(predictions)
    if run_dir.is_finished and run_dir.has_predictions_table:  # The user may have added notes to it.
        return
    run_dir.write_predictions_table(
        predictions,
        names=images.names,
        labels=[task.format_label(label, classes) for label in images.labels],
        predicted=[task.format_label(label, classes) for label in predictions.predicted],
        indices=["|".join(map(str, task.class_indices(label))) for label in predictions.predicted],
    )


def _write_results(run: RunSpec, run_dir: RunDir, runs: list[RunResult]) -> Results:
    setup = run.setup
    if run.settings.minutes:  # With its steps, a timed run can be repeated on any clock.
        steps = [epoch.steps for epoch in runs[0].history]
        setup = msgspec.structs.replace(setup, settings=run.settings.replace(steps=steps))
    results = Results(**fields_of(setup), folder=str(run_dir), runs=runs)
    run_dir.write_setup(setup)
    run_dir.write_results(results)
    run_dir.remove_checkpoint()
    return results


def _run_result(run: RunSpec, history: list[Epoch], clean: CleanResults) -> RunResult:
    test_scores, _ = clean["test"]
    return RunResult(
        **fields_of(test_scores),
        **msgspec.structs.asdict(run.key),
        val_accuracy=clean["val"][0].accuracy if "val" in clean else None,
        train_seconds=sum(epoch.seconds for epoch in history),
        steps=sum(epoch.steps for epoch in history),
        history=history,
    )


def _training_protocol(run: RunSpec, runtime: Runtime) -> Protocol:
    device, resembles = runtime.device, run.method.resembles
    corruptions = [name for names in (resembles or {}).values() for name in names]
    protocol = Protocol(
        overlapping_operations=list(resembles or ()),
        resembles=None if resembles is None else list(dict.fromkeys(corruptions)),
        priors=PRIORS_IN_PROTOCOL[run.settings.priors],
        device=torch.cuda.get_device_name(device) if device.type == "cuda" else device.type,
        threads=torch.get_num_threads(),
        ranks=runtime.world.size,
        precision=precision_of(run.settings, device),
    )
    if run.model.teaching and run.model.teaching.scores and run.fold is None:
        protocol["teacher"] = run.model.teaching.scores
    if run.needs_dual_norm:
        protocol["dual_norms"] = run.why_no_dual_norms is None
    return protocol
