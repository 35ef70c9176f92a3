"""Score models. `train`, `compare` and `evaluate` all go through here.

Each batch is loaded and corrupted once, given to every model, and dropped. A few numbers are kept for each
prediction, so memory does not grow with images × classes.
"""

import platform
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from importlib.metadata import version
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from mixwell import __version__
from mixwell.checks import Array
from mixwell.data.batches import EvalLoader
from mixwell.distributed import Runtime
from mixwell.evaluation import metrics
from mixwell.evaluation.calibration import TemperatureFit
from mixwell.evaluation.metrics import CorruptedIndex, ModelOutcomes
from mixwell.evaluation.predictor import LogitFunction, map_batches
from mixwell.evaluation.suites import CorruptedBatch, CorruptionSuite, Shard
from mixwell.runs.scores import EQUAL_PRIORS, Predictions, Protocol, Robustness, Scores, ShiftedOutcomes
from mixwell.threads import thread_count

_GPU_BATCH_FACTOR = 8

_CorruptedResult = tuple[CorruptedIndex, list[ModelOutcomes]]
"""What each of some corrupted images is, and each model's outcomes on those images."""


class OutOfFold(NamedTuple):
    """The predictors that each left out one fold, and the fold of each image that they are to classify."""

    predictors: Sequence[LogitFunction]
    folds: Array

    def __call__(self, inputs: Tensor, rows: Array) -> Tensor:
        """Return the logits for the images at these positions, each from the predictor that never saw it."""
        folds = self.folds[rows]
        by_fold = [self.predictors[fold](inputs[folds == fold]) for fold in np.unique(folds)]
        return torch.cat(by_fold)[np.argsort(np.argsort(folds, kind="stable"))]


@dataclass(frozen=True)
class EvalModel:
    """A model to score.

    Attributes:
        predictor: Gives its logits.
        num_classes: The number of logits.
        temperature: Its fitted temperature, if it has one.
        protocol: What is known of its training. It becomes part of its scores' protocol.
        logit_offsets: What is added to the predictor's logits, if anything.
        decision_offsets: What is added to them for the decision alone, if anything.
        encoder: If given, the predictor takes its features in place of images. Models that share it share its passes.
        out_of_fold: If given, it stands in for the predictor.
    """

    predictor: LogitFunction
    num_classes: int
    temperature: float | None = None
    protocol: Protocol = field(default_factory=Protocol)
    logit_offsets: Sequence[float] | None = None
    decision_offsets: Sequence[float] | None = None
    encoder: Callable[[Tensor], Tensor] | None = None
    out_of_fold: OutOfFold | None = None

    def encode(self, images: Tensor) -> Tensor:
        """Return what the predictor takes for these images."""
        return images if self.encoder is None else self.encoder(images)

    def logits(self, inputs: Tensor, rows: Array) -> Tensor:
        """Return the logits, without offsets, for the encoded images at these positions in their split."""
        return self.predictor(inputs) if self.out_of_fold is None else self.out_of_fold(inputs, rows)

    def outcomes(self, inputs: Tensor, rows: Array, labels: Tensor) -> ModelOutcomes:
        """Predict an encoded batch, and return the outcomes before and after temperature scaling."""
        logits, task = self.logits(inputs, rows), self.predictor.task
        if self.logit_offsets is not None:
            logits = logits + logits.new_tensor(self.logit_offsets)
        scaled = task.outcomes(logits, labels, self.temperature, self.decision_offsets) if self.temperature else None
        return ModelOutcomes(task.outcomes(logits, labels, 1.0, self.decision_offsets), scaled)


def _outcomes(models: Sequence[EvalModel], images: Tensor, rows: Array, labels: Tensor) -> list[ModelOutcomes]:
    """Return each model's outcomes on one batch, which passes through each encoder once."""
    by_encoder = {model.encoder: model for model in models}
    inputs = {encoder: model.encode(images) for encoder, model in by_encoder.items()}
    return [model.outcomes(inputs[model.encoder], rows, labels) for model in models]


class ShiftedImages(NamedTuple):
    """Real images from another camera, site or season, and notes on how they were read."""

    loader: EvalLoader
    notes: list[str]


def tune_temperature(model: EvalModel, validation: EvalLoader, priors: str | None, runtime: Runtime) -> float:
    """Fit the temperature that calibrates a model under the class priors that it assumes."""
    task, labels = model.predictor.task, validation.images.labels
    weights = task.balanced_weights(labels) if priors == EQUAL_PRIORS else np.ones(len(labels))

    def fit_batch(index: int, images: Tensor, batch_labels: Tensor) -> TemperatureFit:
        rows = validation.rows(index)
        return TemperatureFit.of(task, model.logits(model.encode(images), rows), batch_labels, weights[rows])

    return TemperatureFit.merge(map_batches(validation, fit_batch, runtime)).shrunk()


def predict_clean(models: Sequence[EvalModel], loader: EvalLoader, runtime: Runtime) -> list[ModelOutcomes]:
    """Return each model's outcomes on every image."""
    loader = loader.with_batch_size(_batch_size(loader, runtime))
    batches = map_batches(
        loader, lambda index, images, labels: _outcomes(models, images, loader.rows(index), labels), runtime
    )
    return [ModelOutcomes.concatenate(model_batches) for model_batches in zip(*batches, strict=True)]


def score_clean(
    model: EvalModel, loader: EvalLoader, runtime: Runtime, protocol: Protocol, train_class_counts: Array | None = None
) -> tuple[Scores, Predictions]:
    """Score a model on clean images. `protocol` describes them, and `train_class_counts` gives the majority class."""
    task, labels = model.predictor.task, loader.images.labels
    [outcomes] = predict_clean([model], loader, runtime)
    scores = Scores(
        **metrics.clean_scores(task, outcomes, labels, model.num_classes),
        **task.majority_metrics(labels, train_class_counts),
        temperature=model.temperature,
        protocol=model.protocol | protocol | Protocol(images=len(labels), versions=_versions()),
    )
    predicted = outcomes.unscaled.predicted
    return scores, Predictions(predicted, outcomes.calibrated.confidence, task.is_correct(predicted, labels))


def score_robustness(
    models: Sequence[EvalModel],
    suite: CorruptionSuite | None,
    shifted: Mapping[str, ShiftedImages],
    runtime: Runtime,
    progress_label: str,
) -> list[Robustness]:
    """Score every model on the very same corrupted and shifted images."""
    shifted_outcomes = {name: predict_clean(models, images.loader, runtime) for name, images in shifted.items()}
    corrupted = None if suite is None else _predict_corrupted(models, suite, runtime, progress_label)
    results = []
    for position, model in enumerate(models):
        task, scores = model.predictor.task, {}
        num_scored = num_correct = np.zeros((0, 0), np.uint8)
        if suite is not None and corrupted is not None:
            index, outcomes = corrupted[0], corrupted[1][position]
            resembles = model.protocol.get("resembles") or []
            scores = metrics.corrupted_scores(task, outcomes, index, suite, model.num_classes, resembles)
            num_scored, num_correct = metrics.count_by_corruption(outcomes, index, suite)
        per_image = {}
        for name, images in shifted.items():
            unscaled, image_set = shifted_outcomes[name][position].unscaled, images.loader.images
            shifted_scores = metrics.shifted_scores(task, unscaled, image_set, model.num_classes, images.notes)
            scores.setdefault("shifted", {})[name] = shifted_scores
            per_image[name] = ShiftedOutcomes(image_set.labels, unscaled.correct.astype(np.float32), image_set.clusters)
        protocol = None if suite is None else suite.protocol
        results.append(Robustness(scores, protocol, num_scored, num_correct, per_image))
    return results


def _predict_corrupted(
    models: Sequence[EvalModel], suite: CorruptionSuite, runtime: Runtime, progress_label: str
) -> _CorruptedResult:
    is_cpu_busy = runtime.device.type == "cpu" and not runtime.workers
    threads = 0 if is_cpu_busy else thread_count(runtime.workers)
    results: list[_CorruptedResult] = []

    def predict_shard(shard: Shard, advance: Callable[[float], None]) -> None:
        def corrupt_and_predict(index: int, images: Tensor, labels: Tensor) -> list[_CorruptedResult]:
            batch_results = []
            for batch in _rebatch(shard.corrupt(index, images, labels, threads), _batch_size(shard.loader, runtime)):
                outcomes = [
                    each.astype(np.float32) for each in _outcomes(models, batch.images, batch.rows, batch.labels)
                ]
                batch_results.append((CorruptedIndex(batch.conditions, batch.rows, batch.labels.numpy()), outcomes))
                advance(len(batch.rows))
            return batch_results

        for batch_results in map_batches(shard.loader, corrupt_and_predict, runtime):
            results.extend(batch_results)

    with runtime.progress.bar(progress_label, suite.num_images / runtime.world.size) as advance:
        for shard in suite.shards():
            predict_shard(shard, advance)

    indices, outcomes = zip(*results, strict=True)
    index = CorruptedIndex(*(np.concatenate(column) for column in zip(*indices, strict=True)))
    return index, [ModelOutcomes.concatenate(model_batches) for model_batches in zip(*outcomes, strict=True)]


def _rebatch(batches: Iterable[CorruptedBatch], min_size: int) -> Iterator[CorruptedBatch]:
    """Join small batches. A condition may apply to only a few images of a batch, and a model is slow on so few."""
    pending: list[CorruptedBatch] = []
    for batch in batches:
        pending.append(batch)
        if sum(len(waiting.rows) for waiting in pending) >= min_size:
            yield CorruptedBatch.concatenate(pending)
            pending = []
    if pending:
        yield CorruptedBatch.concatenate(pending)


def _batch_size(loader: EvalLoader, runtime: Runtime) -> int:
    """A CPU is fastest on batches that fit its cache. A GPU needs larger ones."""
    return loader.batch_size if runtime.device.type == "cpu" else loader.batch_size * _GPU_BATCH_FACTOR


def _versions() -> dict[str, str]:
    packages = ("torch", "numpy", "numba", "pillow", "timm")
    return {"mixwell": __version__, "python": platform.python_version(), **{name: version(name) for name in packages}}
