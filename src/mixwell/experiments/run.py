"""Bring one run to its end: train it, score it on clean images, and store it."""

from collections.abc import Sequence
from contextlib import ExitStack

import msgspec
import torch

from mixwell.distributed import Runtime
from mixwell.evaluation.evaluator import EvalModel, score_clean
from mixwell.evaluation.predictor import Predictor
from mixwell.experiments.calibrate import PRIORS_IN_PROTOCOL, calibrate
from mixwell.experiments.compatibility import claim
from mixwell.models.seen_images import write_seen_images
from mixwell.nn.dual_norm import single_norm
from mixwell.rng import fork_global_rngs
from mixwell.runs import RunDir
from mixwell.runs.data_records import SplitRecord
from mixwell.runs.records import ClassPriors, Epoch, Results, RunResult, fields_of
from mixwell.runs.scores import Predictions, Protocol, Scores
from mixwell.training.callbacks import Callback
from mixwell.training.learner import precision_of
from mixwell.training.spec import ModelSpec, RunSpec
from mixwell.training.trainer import Trainer

CleanResults = dict[str, tuple[Scores, Predictions]]
"""For each split that is held out."""


def train_run(
    run: RunSpec, run_dir: RunDir, runtime: Runtime, *, callbacks: Sequence[Callback] = (), same_code: bool = False
) -> Results:
    """Train, resume or skip the run in this folder. Only rank 0 touches the folder, and calls the callbacks."""
    world = runtime.world
    with fork_global_rngs(runtime.device), ExitStack() as stack:
        world.rank_zero(lambda: stack.enter_context(claim(run_dir, run.setup, same_code)))
        if world.rank_zero(lambda: run_dir.is_finished):
            runtime.progress.log(f"{run.label}: finished already.")
            return world.rank_zero(lambda: _update_finished_run(run, run_dir, runtime.single_process(), same_code))

        world.rank_zero(lambda: _write_setup(run, run_dir))
        trainer = Trainer(run, run_dir, runtime, callbacks if world.rank == 0 else ())
        network = single_norm(trainer.fit())
        world.rank_zero(lambda: run_dir.write_weights(network.state_dict()))

        predictor = run.model.predictor(run.model.with_cached_features(network), runtime)
        temperature, priors = calibrate(run.model, predictor, runtime)
        eval_model = _eval_model(run.model, predictor, _training_protocol(run, runtime), temperature, priors)
        clean = _score(run.model, eval_model, runtime)
        result = msgspec.structs.replace(_run_result(run, trainer.history, clean), class_priors=priors)
        world.rank_zero(lambda: _write_predictions(run, run_dir, clean))
        return world.rank_zero(lambda: _write_results(run, run_dir, result))


def restore_eval_model(model: ModelSpec, run_dir: RunDir, runtime: Runtime) -> EvalModel:
    """Load a finished run's model, with its calibration and its protocol."""
    [result] = run_dir.read_results().runs
    network = model.with_cached_features(model.restore_network(run_dir).to(runtime.device))
    predictor = model.predictor(network, runtime)
    return _eval_model(model, predictor, result.protocol, result.temperature, result.class_priors)


def _eval_model(
    model: ModelSpec, predictor: Predictor, protocol: Protocol, temperature: float | None, priors: ClassPriors | None
) -> EvalModel:
    return EvalModel(
        predictor,
        len(model.dataset.classes),
        temperature,
        protocol,
        logit_offsets=priors.logit_offsets if priors else None,
        decision_offsets=priors.decision_offsets(temperature) if priors else None,
    )


def _score(model: ModelSpec, eval_model: EvalModel, runtime: Runtime) -> CleanResults:
    protocol = Protocol(data=model.dataset.name)
    return {
        split: score_clean(eval_model, model.eval_loader(split), runtime, protocol, model.train_class_counts)
        for split in model.held_out_splits
    }


def _update_finished_run(run: RunSpec, run_dir: RunDir, runtime: Runtime, same_code: bool) -> Results:
    """Give a finished run the files and scores that an earlier release did not store. Its own scores stay."""
    stored = run_dir.read_results()
    [result] = stored.runs
    if not run_dir.is_complete:
        clean = _score(run.model, restore_eval_model(run.model, run_dir, runtime), runtime)
        _write_splits(run.model, run_dir)
        _write_predictions(run, run_dir, clean)
        result = msgspec.structs.replace(_run_result(run, result.history, clean), **fields_of(result))
    elif not same_code:  # With `same_code`, the folder learns the new fingerprints.
        run_dir.remove_checkpoint()
        return stored
    return _write_results(run, run_dir, result)


def _write_setup(run: RunSpec, run_dir: RunDir) -> None:
    run_dir.write_setup(run.setup)
    _write_splits(run.model, run_dir)


def _write_splits(model: ModelSpec, run_dir: RunDir) -> None:
    run_dir.write_splits(
        {
            split: SplitRecord(
                list(images.names), list(images.digests), images.clusters.tolist(), images.labels.tolist()
            )
            for split, images in model.dataset.splits.items()
        }
    )


def _write_predictions(run: RunSpec, run_dir: RunDir, clean: CleanResults) -> None:
    model = run.model
    write_seen_images(run_dir, run.seen)
    if "val" in clean:
        run_dir.write_validation_outcomes(clean["val"][1])
    task, classes, images = model.dataset.task, model.dataset.classes, model.dataset.splits["test"]
    _, predictions = clean["test"]
    run_dir.write_test_outcomes(predictions)
    if run_dir.is_finished and run_dir.has_predictions_table:  # The user may have added notes to it.
        return
    run_dir.write_predictions_table(
        predictions,
        names=images.names,
        labels=[task.format_label(label, classes) for label in images.labels],
        predicted=[task.format_label(label, classes) for label in predictions.predicted],
    )


def _write_results(run: RunSpec, run_dir: RunDir, result: RunResult) -> Results:
    setup = run.setup
    if run.settings.minutes:  # With its steps, a timed run can be repeated on any clock.
        steps = [epoch.steps for epoch in result.history]
        setup = msgspec.structs.replace(setup, settings=run.settings.replace(steps=steps))
    results = Results(**fields_of(setup), folder=str(run_dir), runs=[result])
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
    if run.method.needs_dual_norm:
        protocol["dual_norms"] = run.why_no_dual_norms is None
    return protocol
