"""The training loop.

Each checkpoint interval, which is an epoch or a tenth of a timed run, covers an equal part of the schedule.
"""

import time
from collections import deque
from collections.abc import Callable
from pathlib import Path

import msgspec
import torch

from mixwell.data.loader import stream
from mixwell.evaluation.predictor import Predictor
from mixwell.evaluation.scoring import Subject, TestSet, score
from mixwell.runs import store
from mixwell.runs.records import Epoch
from mixwell.text import format_duration
from mixwell.training.callbacks import Run
from mixwell.training.job import Job
from mixwell.training.learner import Learner

_STEPS_BETWEEN_CHECKS = 50  # Looking at the loss waits for a GPU.


def fit(job: Job, folder: Path) -> tuple[Learner, list[Epoch]]:
    """Train to the end, from the folder's checkpoint if it has one."""
    settings, runtime, checkpoint = job.settings, job.runtime, folder / store.CHECKPOINT
    learner, history = _resume(job, checkpoint)
    validation = TestSet(job.scoring("val").hold(32 << 20)) if "val" in job.data.splits else None
    subject = Subject(
        Predictor(job.remembering(learner.scored), settings.mean, settings.std, runtime.device), len(job.data.classes)
    )

    def run(steps: int) -> Run:
        return Run(folder, job.entry.name, settings.seed, learner.network, steps, learner.lr)

    if settings.minutes and job.batches.is_cached:  # Or a comparison's first run would pay for filling the cache.
        deque(stream(job.batches, range(job.batches.steps_per_epoch), runtime.workers), maxlen=0)

    with runtime.progress.bar(job.label, settings.intervals, len(history)) as advance:
        for index in range(len(history), settings.intervals):
            learner.objective.mixing = index < settings.intervals - settings.mix_off_epochs
            epoch = _train_interval(job, learner, history, advance, run)
            learner.average_buffers()
            if not torch.stack([t.isfinite().all() for t in learner.network.state_dict().values()]).all():
                raise _diverged(job, history)
            if validation is not None:
                scores = score([subject], validation, runtime)[0].scores
                epoch = msgspec.structs.replace(epoch, val_accuracy=scores.accuracy, val_loss=scores.nll)
            history.append(epoch)
            runtime.world.rank_zero(lambda: store.write_tensors(checkpoint, learner.state(), history))
            runtime.progress.log(f"{job.label}: {index + 1}/{settings.intervals}, {_described(epoch)}")
            for callback in job.callbacks:
                callback.on_epoch(run(sum(own.steps for own in history)), epoch)
    return learner, history


def _described(epoch: Epoch) -> str:
    val = "" if epoch.val_accuracy is None else f", val {epoch.val_accuracy:.1%}"
    return f"loss {epoch.loss:.3f}, train {epoch.train_accuracy:.1%}{val}, {format_duration(epoch.seconds)}"


def _resume(job: Job, checkpoint: Path) -> tuple[Learner, list[Epoch]]:
    def read() -> tuple[dict[str, torch.Tensor], list[Epoch]] | None:
        return (
            (store.read_tensors(checkpoint), store.read_notes(checkpoint, list[Epoch])) if checkpoint.exists() else None
        )

    saved = job.runtime.world.rank_zero(read)
    if saved is None:
        return job.learner(), []
    job.runtime.progress.log(f"{job.label}: resuming from {len(saved[1])}/{job.settings.intervals}.")
    return job.learner(state=saved[0]), saved[1]


def _train_interval(
    job: Job, learner: Learner, history: list[Epoch], advance: Callable[[float], None], run: Callable[[int], Run]
) -> Epoch:
    runtime, first, count = job.runtime, sum(epoch.steps for epoch in history), _steps_in_interval(job, history)
    totals, start = torch.zeros(2, device=runtime.device), time.perf_counter()
    for i, (images, labels) in enumerate(stream(job.batches, range(first, first + count), runtime.workers)):
        step = learner.step(images, labels, first + i, (len(history) + (i + 0.5) / count) / job.settings.intervals)
        totals += torch.stack([step.loss.detach(), learner.objective.unsmoothed_accuracy(step)])
        if (count - 1 - i) % _STEPS_BETWEEN_CHECKS == 0 and not runtime.world.average(totals).isfinite().all():
            raise _diverged(job, history)
        for callback in job.callbacks:
            callback.on_step(run(first + i + 1), step)
        advance(1 / count)
    loss, accuracy = (totals / count).tolist()
    passes, seconds = (first + count) / job.batches.steps_per_epoch, time.perf_counter() - start
    return Epoch(epoch=passes, steps=count, seconds=seconds, loss=loss, train_accuracy=accuracy)


def _steps_in_interval(job: Job, history: list[Epoch]) -> int:
    """A timed run shares the time that is left among the intervals that are left, at its latest speed."""
    settings = job.settings
    if settings.steps:
        return settings.steps[len(history)]
    if settings.minutes is None:
        return job.batches.steps_per_epoch
    seconds = (60 * settings.minutes - sum(epoch.seconds for epoch in history)) / (settings.intervals - len(history))
    return job.runtime.world.rank_zero(
        lambda: max(
            1, round(seconds / (history[-1].seconds / history[-1].steps if history else job.seconds_per_step()))
        )
    )


def _diverged(job: Job, history: list[Epoch]) -> FloatingPointError:
    kept = f"The checkpoint of epoch {history[-1].epoch:.3g} is kept. " if history else ""
    return FloatingPointError(
        f"the loss of {job.settings.method} turned NaN or infinite. {kept}"
        f"Try a lower --lr than {job.settings.lr:g}, in another folder"
    )
