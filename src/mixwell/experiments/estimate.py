"""Estimate how long a run or a comparison will take, and measure what a model costs to use."""

import time
from collections.abc import Mapping, Sequence

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from mixwell.data.batches import EvalLoader
from mixwell.devices import autocast
from mixwell.distributed import Runtime
from mixwell.evaluation.predictor import Predictor
from mixwell.experiments.lineup import Lineup
from mixwell.experiments.robustness import EvalSuite
from mixwell.methods.spec import BASELINE_SPEC
from mixwell.models.latency import measure_network
from mixwell.rng import fork_global_rngs
from mixwell.runs import RunDir
from mixwell.runs.records import ModelResult
from mixwell.training.cached_views import views_of
from mixwell.training.spec import ModelSpec, RunSpec, precision_of
from mixwell.training.teaching import teacher_predictor
from mixwell.training.timing import add_loading_time, compute_seconds_per_step, seconds_per_step

_SECONDS_PER_HEAD_STEP = 0.01  # Roughly, on one core. Heads are a small part of the whole.


def measure_model(model: ModelSpec) -> ModelResult:
    """Count a model's parameters, bytes and operations, and measure its latency."""
    network = _untrained_predictor(model, Runtime()).model.eval()
    image = torch.zeros(1, *model.network_config.input_shape)
    with torch.no_grad(), FlopCounterMode(display=False) as counter, sdpa_kernel(SDPBackend.MATH):
        network(image)  # Fused attention would not be counted.
    return ModelResult(
        model=model.name,
        start=model.settings.describe_initialisation(),
        parameters=sum(parameter.numel() for parameter in network.parameters()),
        seconds_per_image=measure_network(network, image),
        flops=counter.get_total_flops(),
        size_bytes=sum(tensor.nbytes for tensor in network.state_dict().values()),
        weights_license=model.setup.weights_license,
    )


def seconds_left(lineup: Lineup, model: ModelSpec, suite: EvalSuite, runtime: Runtime) -> float:
    """Estimate the time to train and score one model's runs, less what their folders hold already."""
    num_unscored = sum(suite.is_needed_for(run_dir) for run_dir in lineup.run_dirs_of(model))
    if not num_unscored:
        return 0.0
    runs = {lineup.run_dir(key): run for key, run in lineup.runs.items() if run.model is model}
    unfinished = {run_dir: run for run_dir, run in runs.items() if not run_dir.is_finished}
    if model.settings.views:
        is_scored = num_unscored < len(lineup.run_dirs_of(model))  # Then those images' features are cached.
        num_untimed = len(model.train_loader.images) if model.settings.minutes else 0
        num_more = 0 if is_scored else suite.num_images + num_untimed
        return seconds_on_cached_views(model, list(unfinished.values()), num_more, runtime)
    is_frozen = model.settings.trainable_blocks == 0  # Then the backbone sees each scored image once, for all runs.
    return _seconds_on_network(model, unfinished, suite.num_images * (1 if is_frozen else num_unscored), runtime)


def seconds_for_run(run: RunSpec, run_dir: RunDir, runtime: Runtime) -> float:
    """Estimate the time to finish one run, with its scores on clean images."""
    if run_dir.is_finished:
        return 0.0
    if run.settings.views:
        return seconds_on_cached_views(run.model, [run], 0, runtime)
    return _seconds_on_network(run.model, {run_dir: run}, 0, runtime)


def seconds_for_teacher(
    students: Sequence[RunSpec], default_run: RunSpec | None, teacher_dir: RunDir, runtime: Runtime
) -> float:
    """Estimate what the teacher adds to these unfinished runs: its passes, and the training of the default one."""
    teaching = students[0].model.teaching if students else None
    if teaching is None:
        return 0.0
    first = students[0]
    precision = precision_of(first.settings, runtime.device)
    if first.settings.same_views:  # A timed run has its teacher's passes within its minutes.
        untimed = [run for run in students if not run.settings.minutes]
        num_passes = sum(_num_steps(run) * run.settings.batch_size * run.method.cost for run in untimed)
    else:
        num_passes = len(teaching.missing_logits(first.train_loader.images, precision, runtime.device))
    if teaching.teacher is not None:
        if not num_passes:
            return 0.0
        loader = EvalLoader(first.train_loader.images, teaching.teacher.preprocessing)
        predictor = teacher_predictor(teaching.teacher, runtime.device)
        return num_passes * _time_predictor(predictor, loader, runtime, precision)
    assert default_run is not None
    seconds_per_pass = _inference_seconds_per_image(default_run.model, runtime, precision)
    return seconds_for_run(default_run, teacher_dir, runtime) + num_passes * seconds_per_pass


def _seconds_on_network(
    model: ModelSpec, unfinished: Mapping[RunDir, RunSpec], num_more: int, runtime: Runtime
) -> float:
    """Estimate the time to finish runs that are trained step by step, and to classify so many more images."""
    settings, counts = model.settings, {split: len(images) for split, images in model.scored_splits.items()}
    baseline_step_seconds = compute_seconds_per_step(RunSpec.of(model, BASELINE_SPEC), runtime)
    seconds_per_image = _inference_seconds_per_image(model, runtime)

    seconds = num_more * seconds_per_image
    if settings.trainable_blocks == 0:  # A frozen backbone sees each scored image once, for all runs and epochs.
        seconds += (counts["test"] + counts.get("val", 0)) * seconds_per_image
        clean_seconds = 0.0
    else:  # The validation split is scored after each interval, for the temperature, and at the end.
        clean_seconds = (counts["test"] + (settings.intervals + 2) * counts.get("val", 0)) * seconds_per_image

    for run_dir, run in unfinished.items():
        training_seconds = _training_seconds(run, baseline_step_seconds, seconds_per_image, runtime)
        share_left = 1 - len(run_dir.read_checkpoint_history()) / settings.intervals
        folds_left = sum(not run_dir.fold_dir(fold).is_finished for fold in range(model.num_folds))
        share_of_fold = 1 if settings.minutes else 1 - 1 / max(model.num_folds, 1)
        seconds += share_left * (training_seconds + clean_seconds) + folds_left * share_of_fold * training_seconds
    return seconds


def seconds_on_cached_views(model: ModelSpec, runs: Sequence[RunSpec], num_more: int, runtime: Runtime) -> float:
    """Estimate the time to train these runs and to encode so many more images, if no features are cached yet."""
    settings, loader = model.settings, model.train_loader
    num_heads = len(runs) * (1 + model.num_folds)
    num_passes = num_more + sum(len(images) for split, images in model.dataset.splits.items() if split != "train")
    if settings.minutes:
        training_seconds = num_heads * 60 * settings.minutes
    else:
        views = {(repr(run.view_makers[view.maker]), view.draw, run.seed) for run in runs for view in views_of(run)}
        num_passes += (1 + len(views)) * len(loader.images) if runs else 0
        num_steps = sum(settings.steps) if settings.steps else settings.intervals * loader.steps_per_epoch
        training_seconds = num_heads * num_steps * _SECONDS_PER_HEAD_STEP
    precision = precision_of(settings, runtime.device)
    return training_seconds + num_passes * _inference_seconds_per_image(model, runtime, precision)


def _num_steps(run: RunSpec) -> int:
    settings = run.settings
    return sum(settings.steps) if settings.steps else settings.intervals * run.train_loader.steps_per_epoch


def _training_seconds(run: RunSpec, baseline_step_seconds: float, seconds_per_image: float, runtime: Runtime) -> float:
    settings, loader = run.settings, run.train_loader
    if settings.minutes:
        return 60 * settings.minutes
    num_steps = _num_steps(run)
    if run.caches_features:
        num_inputs = len(loader.images) * (2 if settings.flip else 1)
        return num_inputs * seconds_per_image + num_steps * add_loading_time(0, run, runtime)
    if run.method_spec.text is None:  # The user's own code may cost more than it declares.
        return num_steps * seconds_per_step(run, runtime)
    return num_steps * add_loading_time(baseline_step_seconds * run.method.cost, run, runtime)


def _inference_seconds_per_image(model: ModelSpec, runtime: Runtime, precision: str = "fp32") -> float:
    return _time_predictor(_untrained_predictor(model, runtime), model.eval_loader("test"), runtime, precision)


def _time_predictor(predictor: Predictor, loader: EvalLoader, runtime: Runtime, precision: str) -> float:
    images, _ = loader[0]
    images = images[: predictor.batch_size]
    with autocast(runtime.device, precision):
        predictor(images)
        start = time.perf_counter()
        predictor(images)
    return (time.perf_counter() - start) / len(images)


def _untrained_predictor(model: ModelSpec, runtime: Runtime) -> Predictor:
    with fork_global_rngs(runtime.device):
        network = RunSpec.of(model, BASELINE_SPEC).build_network(load_weights=False)
    return model.predictor(network.to(runtime.device), runtime)
