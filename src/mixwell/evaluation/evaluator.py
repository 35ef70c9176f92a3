"""Score models. `train`, `compare` and `evaluate` all go through here.

Each batch is loaded and corrupted once, given to every model, and dropped. A few numbers are kept for each
prediction, and its logits only where the task ranks the images by them.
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
from mixwell.evaluation.metrics import CorruptedIndex, ModelOutcomes
from mixwell.evaluation.predictor import LogitFunction, map_batches, share_of_batches
from mixwell.evaluation.row_buffer import RowBuffer
from mixwell.evaluation.suites import CorruptedBatch, CorruptionSuite
from mixwell.runs.scores import OperatingPoint, Predictions, Protocol, Robustness, Scores, ShiftedOutcomes
from mixwell.task.base import LabelledLogits
from mixwell.threads import thread_count

_GPU_BATCH_FACTOR = 8
_LOGITS_IN_ONE_PASS = 1 << 28  # Models that would together keep more take turns.


class _CorruptedResult(NamedTuple):
    """What each of some corrupted images is, and each model's outcomes on those images."""

    images: CorruptedIndex
    outcomes: list[ModelOutcomes]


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
        operating_points: Those that the decision offsets were chosen for.
        encoder: If given, the predictor takes its features in place of images. Models that share it share its passes.
        out_of_fold: If given, it stands in for the predictor.
    """

    predictor: LogitFunction
    num_classes: int
    temperature: float | None = None
    protocol: Protocol = field(default_factory=Protocol)
    logit_offsets: Sequence[float] | None = None
    decision_offsets: Sequence[float] | None = None
    operating_points: Sequence[OperatingPoint] = ()
    encoder: Callable[[Tensor], Tensor] | None = None
    out_of_fold: OutOfFold | None = None

    def encode(self, images: Tensor) -> Tensor:
        """Return what the predictor takes for these images."""
        return images if self.encoder is None else self.encoder(images)

    def logits(self, inputs: Tensor, rows: Array) -> Tensor:
        """Return the logits, without offsets, for the encoded images at these positions in their split."""
        return self.predictor(inputs) if self.out_of_fold is None else self.out_of_fold(inputs, rows)

    def outcomes(self, inputs: Tensor, rows: Array, labels: Tensor, keep_log_odds: bool) -> ModelOutcomes:
        """Predict an encoded batch, and return the outcomes before and after temperature scaling."""
        logits, task, scaled = self.logits(inputs, rows), self.predictor.task, None
        if self.logit_offsets is not None:
            logits = logits + logits.new_tensor(self.logit_offsets)
        unscaled = task.outcomes(logits, labels, 1.0, self.decision_offsets)
        if self.temperature:
            scaled = task.outcomes(logits, labels, self.temperature, self.decision_offsets)
            scaled = scaled._replace(predicted=np.empty((len(logits), 0)))
        log_odds = task.log_odds(logits, self.temperature or 1).float().numpy() if keep_log_odds else None
        return ModelOutcomes(unscaled, scaled, log_odds, self.temperature)


def _outcomes(
    models: Sequence[EvalModel], images: Tensor, rows: Array, labels: Tensor, keep_log_odds: bool
) -> list[ModelOutcomes]:
    """Return each model's outcomes on one batch, which passes through each encoder once."""
    by_encoder = {model.encoder: model for model in models}
    inputs = {encoder: model.encode(images) for encoder, model in by_encoder.items()}
    return [model.outcomes(inputs[model.encoder], rows, labels, keep_log_odds) for model in models]


class ShiftedImages(NamedTuple):
    """Real images from another camera, site or season, and notes on how they were read."""

    loader: EvalLoader
    notes: list[str]


def predict_logits(model: EvalModel, loader: EvalLoader, runtime: Runtime) -> LabelledLogits:
    """Return a model's logits for every image, without its offsets."""
    batches = map_batches(
        loader, lambda index, images, _: model.logits(model.encode(images), loader.rows(index)), runtime
    )
    return LabelledLogits(torch.cat(batches), torch.from_numpy(loader.images.labels))


def predict_clean(
    models: Sequence[EvalModel], loader: EvalLoader, runtime: Runtime, *, for_ranking: bool = False
) -> list[ModelOutcomes]:
    """Return each model's outcomes on every image. `for_ranking` keeps their log-odds too, as far as the task does."""
    loader, task = loader.with_batch_size(_batch_size(loader, runtime)), loader.images.task
    keep = for_ranking and task.keeps_log_odds(len(loader.images), models[0].num_classes, corrupted=False)
    results = RowBuffer[list[ModelOutcomes]](len(loader.images))
    for index, (images, labels) in share_of_batches(loader, runtime):
        results.add(index, len(images), _outcomes(models, images, loader.rows(index), labels, keep))
    return results.gather(runtime.world)


def score_clean(
    model: EvalModel, loader: EvalLoader, runtime: Runtime, protocol: Protocol, train_class_counts: Array | None = None
) -> tuple[Scores, Predictions]:
    """Score a model on clean images. `protocol` describes them, and `train_class_counts` gives the majority class."""
    task, labels = model.predictor.task, loader.images.labels
    [outcomes] = predict_clean([model], loader, runtime, for_ranking=True)
    credit = outcomes.credit(task, labels)
    scores = Scores(
        **metrics.clean_scores(task, outcomes, credit, loader.images, model.num_classes, model.operating_points),
        **task.majority_metrics(labels, train_class_counts),
        temperature=model.temperature,
        protocol=model.protocol | protocol | Protocol(task=task.name, images=len(labels), versions=_versions()),
    )
    predicted, correct = outcomes.unscaled.predicted, outcomes.unscaled.correct.astype(bool)
    return scores, Predictions(predicted, outcomes.calibrated.confidence, correct, credit, outcomes.log_odds)


def score_robustness(
    models: Sequence[EvalModel],
    suite: CorruptionSuite | None,
    shifted: Mapping[str, ShiftedImages],
    runtime: Runtime,
    progress_label: str,
) -> list[Robustness]:
    """Score every model on the very same corrupted and shifted images."""
    results = [Robustness({}, None, np.zeros((0, 0), np.uint8), np.zeros((0, 0), np.uint8)) for _ in models]
    if suite is not None:
        results = list(_score_corrupted(models, suite, runtime, progress_label))
    for name, (loader, notes) in shifted.items():
        images, all_outcomes = loader.images, predict_clean(models, loader, runtime, for_ranking=True)
        for result, model, outcomes in zip(results, models, all_outcomes, strict=True):
            credit = outcomes.credit(images.task, images.labels)
            scores = metrics.shifted_scores(images.task, outcomes, credit, images, model.num_classes, notes)
            result.scores.setdefault("shifted", {})[name] = scores
            result.shifted[name] = ShiftedOutcomes(images.labels, credit, images.clusters)
    return results


def _score_corrupted(
    models: Sequence[EvalModel], suite: CorruptionSuite, runtime: Runtime, progress_label: str
) -> Iterator[Robustness]:
    task, num_classes = models[0].predictor.task, models[0].num_classes
    keep_log_odds = task.keeps_log_odds(suite.num_images, num_classes, corrupted=True)
    at_once = max(_LOGITS_IN_ONE_PASS // (suite.num_images * num_classes), 1) if keep_log_odds else len(models)
    for start in range(0, len(models), at_once):
        group = models[start : start + at_once]
        index, all_outcomes = _predict_corrupted(group, suite, runtime, progress_label, keep_log_odds)
        for model, outcomes in zip(group, all_outcomes, strict=True):
            resembles = model.protocol.get("resembles") or []
            scores = metrics.corrupted_scores(task, outcomes, index, suite, num_classes, resembles)
            credit = metrics.credit_by_clean_image(task, outcomes, index, suite)
            yield Robustness(
                scores, suite.protocol, *metrics.count_by_corruption(outcomes, index, suite), credit=credit
            )


def _predict_corrupted(
    models: Sequence[EvalModel], suite: CorruptionSuite, runtime: Runtime, progress_label: str, keep_log_odds: bool
) -> _CorruptedResult:
    is_cpu_busy = runtime.device.type == "cpu" and not runtime.workers
    threads = 0 if is_cpu_busy else thread_count(runtime.workers)
    results, first_position = RowBuffer[_CorruptedResult](suite.num_images), 0
    with runtime.progress.bar(progress_label, suite.num_images / runtime.world.size) as advance:
        for shard in suite.shards():
            for index, (images, labels) in share_of_batches(shard.loader, runtime):
                for batch in _rebatch(
                    shard.corrupt(index, images, labels, threads), _batch_size(shard.loader, runtime)
                ):
                    outcomes = _outcomes(models, batch.images, batch.rows, batch.labels, keep_log_odds)
                    result = _CorruptedResult(
                        CorruptedIndex(batch.conditions, batch.rows, batch.labels.numpy()),
                        [each.astype(np.float32) for each in outcomes],
                    )
                    results.add(first_position + index, len(batch.rows), result)
                    advance(len(batch.rows))
            first_position += len(shard.loader)
    return results.gather(runtime.world)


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
