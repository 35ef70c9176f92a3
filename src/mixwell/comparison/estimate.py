"""How long a comparison will take, from a few timed steps."""

import time
from pathlib import Path

import torch

from mixwell.comparison.scoring import make_suites, scores_file
from mixwell.evaluation.passes import Runner
from mixwell.evaluation.suites import Samples
from mixwell.results.store import CHECKPOINT, RESULTS, read_tensors
from mixwell.training.job import Job
from mixwell.training.learner import make_objective
from mixwell.transforms.augmax import AugMax

_SEARCH_STEP = 0.55  # Of a plain step: no weight gradients, and some images have stopped.


def _cost(job: Job) -> float:
    """One step of the job's method, in plain steps."""
    objective = make_objective(torch.nn.Identity(), job.settings, len(job.data.classes))
    search = sum(method.steps for method in objective.transforms if isinstance(method, AugMax))
    return (3 if objective.consistency else 2 if objective.adversarial else 1) + _SEARCH_STEP * search


def seconds_left(job: Job, runs: dict[Path, Job], samples: Samples) -> float:
    """Training and scoring for the runs, less what their folders hold already."""
    test, val = make_suites(job, samples)
    unscored = [folder for folder in runs if not scores_file(folder, test).exists()]
    if not unscored:
        return 0.0
    with job.forked_rng():
        learner = job.with_run("none", 0).learner(weights=False)
        step = learner.seconds_per_step(*job.batches[0])
    runner, images = (
        Runner(learner.network, job.settings.mean, job.settings.std, job.device),
        job.scoring("test")[0][0],
    )
    runner(images)
    start = time.perf_counter()
    runner(images)
    per_image = (time.perf_counter() - start) / len(images)

    counts, settings = job.summary["counts"], job.settings
    scored = 2 * counts["test"] + sum(len(suite.keys) * suite.details["images"] for suite in (test, val) if suite)
    seconds = len(unscored) * scored * per_image
    rounds = settings.rounds
    for folder, run in runs.items():
        if not (folder / RESULTS).exists():
            steps = sum(settings.steps) if settings.steps else rounds * job.batches.per_epoch
            whole = 60 * settings.minutes if settings.minutes else steps * job.paced(step * _cost(run))
            done = len(read_tensors(folder / CHECKPOINT)[1]) if (folder / CHECKPOINT).exists() else 0
            seconds += (whole + rounds * counts.get("val", 0) * per_image) * (1 - done / rounds)
    return seconds
