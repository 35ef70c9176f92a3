"""How long a comparison will take, and a model to classify one image, from a few timed calls."""

import statistics
import time
from collections.abc import Mapping
from pathlib import Path

from mixwell.comparison.scoring import Exam
from mixwell.evaluation.predictor import Predictor
from mixwell.rng import fork_global_rngs
from mixwell.runs import store
from mixwell.runs.records import Epoch, ModelResult
from mixwell.training.job import Job


def measure_model(job: Job) -> ModelResult:
    """The time is the median for a batch of one, with loading left out."""
    with fork_global_rngs(device := job.runtime.device):
        network = job.network(weights=False).to(device)
    predictor, image = Predictor(network, job.settings.mean, job.settings.std, device), job.scoring("test")[0][0][:1]
    times: list[float] = []
    while len(times) < 4 or (len(times) < 30 and sum(times) < 0.5):
        start = time.perf_counter()
        predictor(image)
        times.append(time.perf_counter() - start)
    parameters = sum(parameter.numel() for parameter in network.parameters())
    return ModelResult(
        model=job.model, start=job.settings.start, parameters=parameters, seconds_per_image=statistics.median(times[1:])
    )


def seconds_left(baseline: Job, runs: Mapping[Path, Job], exam: Exam) -> float:
    """Training and scoring for one model's runs, less what their folders hold already."""
    unscored = [folder for folder in runs if not ((file := exam.file(folder)) and file.exists())]
    if not unscored:
        return 0.0
    settings, device = baseline.settings, baseline.runtime.device
    with fork_global_rngs(device):
        learner = baseline.uncompiled.learner(weights=False, alone=True)
        step = learner.seconds_per_step(*baseline.batches[0])
    predictor, images = Predictor(learner.network, settings.mean, settings.std, device), baseline.scoring("test")[0][0]
    predictor(images)
    start = time.perf_counter()
    predictor(images)
    per_image = (time.perf_counter() - start) / len(images)

    counts, intervals = baseline.summary.counts, settings.intervals
    if settings.trainable_blocks == 0:  # A frozen backbone sees each scored image once, for all runs and epochs.
        seconds, scoring = exam.passes * per_image, 0.0
    else:
        seconds = len(unscored) * exam.passes * per_image
        scoring = per_image * (counts["test"] + (intervals + 2) * counts.get("val", 0))
    steps = sum(settings.steps) if settings.steps else intervals * baseline.batches.steps_per_epoch
    for folder, job in runs.items():
        if not (folder / store.RESULTS).exists():
            if settings.minutes:
                training = 60 * settings.minutes
            elif settings.inputs_repeat and job.method.is_baseline:
                training = counts["train"] * (1 + bool(settings.flip)) * per_image + steps * job.paced(0)
            else:  # Users' own code may cost more than the passes that it declares.
                training = steps * (
                    job.seconds_per_step() if job.entry.text is None else job.paced(step * job.method.cost)
                )
            checkpoint = folder / store.CHECKPOINT
            done = len(store.read_notes(checkpoint, list[Epoch])) if checkpoint.exists() else 0
            seconds += (training + scoring) * (1 - done / intervals)
    return seconds
