"""The training loop.

A run is a list of *rounds*: its epochs, or the ten tenths of a timed run. Each round covers an equal part of the
learning-rate schedule, and ends with validation and a checkpoint.
"""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from mixwell.data.batches import stream
from mixwell.evaluation.calibration import calibration
from mixwell.evaluation.passes import Runner
from mixwell.progress import duration
from mixwell.results.store import CHECKPOINT, read_tensors, write_tensors
from mixwell.training.job import Job
from mixwell.training.learner import Learner

History = list[dict[str, Any]]

_STEPS_BETWEEN_CHECKS = 50  # Looking at the loss waits for a GPU.


def fit(job: Job, folder: Path) -> tuple[Learner, History]:
    """Train to the end, from the folder's checkpoint if it has one."""
    settings, world, checkpoint = job.settings, job.world, folder / CHECKPOINT
    rounds = settings.rounds
    label = f"{settings.method}, seed {settings.seed}"
    saved = world.on_first(lambda: read_tensors(checkpoint) if checkpoint.exists() else None)
    learner, history = job.learner(weights=saved is None), []
    if saved is not None:
        learner.restore(saved[0])
        history = saved[1]
        job.progress.note(f"{label}: carrying on from {len(history)}/{rounds}.")
    del saved
    validation = job.scoring("val").hold(32 << 20) if "val" in job.data.splits else None
    runner = Runner(learner.network, settings.mean, settings.std, job.device)

    with job.progress.task(label, rounds, len(history)) as advance:
        for index in range(len(history), rounds):
            learner.objective.mixing = index < rounds - settings.mix_off_epochs
            entry = _round(job, learner, history, rounds, advance)
            learner.average_buffers()
            if not torch.stack([t.isfinite().all() for t in learner.network.state_dict().values()]).all():
                raise _diverged(job, history)
            if validation is not None:
                scores = calibration(*runner.logits(validation, job.workers, world))
                entry |= {"val_accuracy": scores.accuracy, "val_loss": scores.nll}
            history.append(entry)
            world.on_first(lambda: write_tensors(checkpoint, learner.state(), history))
            job.progress.note(
                f"{label}: {index + 1}/{rounds}, loss {entry['loss']:.3f}, train {entry['train_accuracy']:.1%}"
                + (f", val {entry['val_accuracy']:.1%}" if validation is not None else "")
                + f", {duration(entry['seconds'])}"
            )
    return learner, history


def _round(
    job: Job, learner: Learner, history: History, rounds: int, advance: Callable[[float], None]
) -> dict[str, Any]:
    first, count = sum(entry["steps"] for entry in history), _steps_in_round(job, history, rounds)
    totals, start = torch.zeros(2, device=job.device), time.perf_counter()
    for i, (images, labels) in enumerate(stream(job.batches, range(first, first + count), job.workers)):
        step = learner.step(images, labels, first + i, (len(history) + (i + 0.5) / count) / rounds)
        totals += torch.stack([step.loss.detach(), step.accuracy])
        if (count - 1 - i) % _STEPS_BETWEEN_CHECKS == 0 and not job.world.average(totals).isfinite().all():
            raise _diverged(job, history)
        advance(1 / count)
    loss, credit = (totals / count).tolist()
    smoothing = job.settings.label_smoothing  # It moves a share of each target to the wrong classes.
    accuracy = (credit - smoothing / len(job.data.classes)) / (1 - smoothing)
    return {
        "epoch": (first + count) / job.batches.per_epoch,
        "steps": count,
        "seconds": time.perf_counter() - start,
        "loss": loss,
        "train_accuracy": accuracy,
    }


def _steps_in_round(job: Job, history: History, rounds: int) -> int:
    """A timed run shares the time that is left among the rounds that are left, at its latest speed."""
    settings = job.settings
    if settings.steps:
        return settings.steps[len(history)]
    if settings.minutes is None:
        return job.batches.per_epoch
    seconds = (60 * settings.minutes - sum(entry["seconds"] for entry in history)) / (rounds - len(history))
    return job.world.on_first(
        lambda: max(
            1, round(seconds / (history[-1]["seconds"] / history[-1]["steps"] if history else job.seconds_per_step()))
        )
    )


def _diverged(job: Job, history: History) -> FloatingPointError:
    kept = f"The checkpoint of epoch {history[-1]['epoch']:.3g} is kept. " if history else ""
    return FloatingPointError(
        f"the loss of {job.settings.method} turned NaN or infinite. {kept}"
        f"Try a lower --lr than {job.settings.lr:g}, in another folder"
    )
