"""Score the runs of a comparison on the very same corrupted images, and keep the scores with each run."""

from pathlib import Path
from typing import Any, NamedTuple

import torch

from mixwell.checks import Array
from mixwell.evaluation import suites
from mixwell.evaluation.corruptions import BENCHMARK, HELD_OUT, SEVERITIES
from mixwell.evaluation.passes import Runner
from mixwell.evaluation.robustness import outcomes, tally
from mixwell.files import read_json, write_json
from mixwell.models.classifier import load
from mixwell.results.store import RESULTS, read_tensors, write_tensors
from mixwell.training.job import Job

CORRUPTION_SEED = 0


class ScoredRun(NamedTuple):
    """A run's entry in the results, and for each test image whether it was right: clean, and corrupted."""

    entry: dict[str, Any]
    clean: Array
    corrupted: Array


def make_suites(job: Job, samples: suites.Samples) -> tuple[suites.Suite, suites.Suite | None]:
    """The 15 corruptions of test images, to report; the 4 held-out ones of validation images, to choose by."""
    test = suites.generated(job.scoring("test"), BENCHMARK, SEVERITIES, samples, CORRUPTION_SEED)
    if "val" not in job.data.splits:
        return test, None
    return test, suites.generated(job.scoring("val"), HELD_OUT, SEVERITIES, samples, CORRUPTION_SEED)


def scores_file(folder: Path, test: suites.Suite) -> Path:
    """Each sample size has a file of its own, so that a larger one loses nothing."""
    return folder / f"scores-{test.details['images']}.safetensors"


def score_runs(job: Job, folders: list[Path], samples: suites.Samples) -> list[ScoredRun]:
    """Runs that were scored before are read back: their images came from the same seed."""
    test, val = make_suites(job, samples)
    if pending := [folder for folder in folders if not scores_file(folder, test).exists()]:
        _measure(job, pending, test, val)
    runs = []
    for folder in folders:
        tensors, measured = read_tensors(scores_file(folder, test))
        results = read_json(folder / RESULTS)
        entry = results["runs"][0]
        entry["protocol"] |= measured.pop("protocol")
        entry |= measured
        write_json(folder / RESULTS, results)
        runs.append(ScoredRun(entry, tensors["clean"].double().numpy(), tensors["corrupted"].numpy()))
    return runs


def _measure(job: Job, folders: list[Path], test: suites.Suite, val: suites.Suite | None) -> None:
    loaded = [load(folder).to(job.device) for folder in folders]
    models = [
        (Runner(m.network, job.settings.mean, job.settings.std, job.device), m.result.get("temperature"))
        for m in loaded
    ]
    clean = outcomes(models, job.scoring("test"), job.workers, job.world)
    shared = job.workers, job.world, job.progress
    corrupted = tally(models, test, *shared, label="Scoring on corrupted test images")
    held_out = val and tally(models, val, *shared, headline=HELD_OUT, label="Scoring on corrupted validation images")
    for index, folder in enumerate(folders):
        measured = corrupted[index].fields()
        measured["protocol"] = {"corruptions": test.protocol, "val_corruptions": val and val.details}
        if held_out:
            measured["val_corrupted_accuracy"] = held_out[index].fields()["corrupted_accuracy"]
        right = {"clean": clean[index][0].correct.astype(bool), "corrupted": corrupted[index].per_image}
        write_tensors(scores_file(folder, test), {key: torch.from_numpy(v) for key, v in right.items()}, measured)
