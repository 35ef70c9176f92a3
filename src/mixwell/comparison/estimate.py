"""How long a comparison will take, from a few timed steps."""

import time
from collections.abc import Mapping
from pathlib import Path

from mixwell.comparison.scoring import Exam
from mixwell.evaluation.predictor import Predictor
from mixwell.results import store
from mixwell.results.records import Epoch
from mixwell.rng import forked_torch
from mixwell.training.job import Job


def seconds_left(baseline: Job, runs: Mapping[Path, Job], exam: Exam) -> float:
    """Training and scoring for one model's runs, less what their folders hold already."""
    unscored = [folder for folder in runs if not ((file := exam.file(folder)) and file.exists())]
    if not unscored:
        return 0.0
    settings, device = baseline.settings, baseline.runtime.device
    with forked_torch(device):
        learner = baseline.learner(weights=False, alone=True)
        step = learner.seconds_per_step(*baseline.batches[0])
    predictor, images = Predictor(learner.network, settings.mean, settings.std, device), baseline.scoring("test")[0][0]
    predictor(images)
    start = time.perf_counter()
    predictor(images)
    per_image = (time.perf_counter() - start) / len(images)

    seconds, counts, intervals = len(unscored) * exam.passes * per_image, baseline.summary.counts, settings.intervals
    steps = sum(settings.steps) if settings.steps else intervals * baseline.batches.per_epoch
    scoring = per_image * (counts["test"] + (intervals + 2) * counts.get("val", 0))
    for folder, job in runs.items():
        if not (folder / store.RESULTS).exists():
            if settings.minutes:
                training = 60 * settings.minutes
            else:  # Users' own code may cost more than the passes that it declares.
                training = steps * (
                    job.seconds_per_step() if job.entry.text is None else job.paced(step * job.method.cost)
                )
            checkpoint = folder / store.CHECKPOINT
            done = len(store.read_notes(checkpoint, list[Epoch])) if checkpoint.exists() else 0
            seconds += (training + scoring) * (1 - done / intervals)
    return seconds
