"""Score the runs of a comparison on the very same images, and keep what was found with each run."""

import dataclasses
import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import torch

from mixwell.checks import Array
from mixwell.distributed import World
from mixwell.evaluation.conditions import Corrupter, corrupters
from mixwell.evaluation.corruptions import BENCHMARK, HELD_OUT, SEVERITIES
from mixwell.evaluation.scoring import Scored, ShiftedImages, TestSet, score
from mixwell.evaluation.suites import Samples, default_samples, generated
from mixwell.runs import store
from mixwell.runs.records import Results, RunResult
from mixwell.runs.scores import Scores
from mixwell.training.job import Job
from mixwell.training.run import held_out, record, subject_of, test_set

_SEED = 0


class ScoredRun(NamedTuple):
    """A run, its `result`, and its scores image by image on each split that is held out."""

    job: Job
    folder: Path
    result: RunResult
    splits: dict[str, Scored]
    shifted_labels: dict[str, Array]


@dataclass(frozen=True)
class Exam:
    """The test and validation images of one model's runs, and a `key` that differs whenever those do."""

    splits: dict[str, TestSet]
    key: str

    @classmethod
    def of(
        cls, job: Job, chosen: Mapping[str, Corrupter] | None, samples: Samples, shifted: Mapping[str, ShiftedImages]
    ) -> "Exam":
        """Test images get the benchmark's 15 corruptions, and validation images all 19. Or both get those `chosen`.

        Validation images have the budget of the four held-out corruptions, whose mean is the one that is reported.
        """
        splits = {split: test_set(job, split) for split in held_out(job)}
        test = splits["test"].clean
        suite = generated(test, chosen or corrupters(BENCHMARK), SEVERITIES, samples, _SEED)
        splits["test"] = dataclasses.replace(splits["test"], suite=suite, shifted=shifted)
        if "val" in splits:
            every, budget = chosen or corrupters([*BENCHMARK, *HELD_OUT]), samples
            if not chosen and samples != "all":
                budget = -(-(samples or default_samples(min(test.shape[1:]))) * len(HELD_OUT) // len(every))
            suite = generated(splits["val"].clean, every, SEVERITIES, budget, _SEED, None if chosen else HELD_OUT)
            splits["val"] = dataclasses.replace(splits["val"], suite=suite)

        key = hashlib.sha256(ascii([job.summary.fingerprint, job.preprocessing]).encode())
        key.update(ascii([own.suite and own.suite.protocol for own in splits.values()]).encode())
        for name, own in shifted.items():
            key.update(ascii([name, own.batches.images.digests, own.batches.images.labels.tolist()]).encode())
        for corrupter in (chosen or {}).values():  # A user's callable is known by what it does.
            for severity in SEVERITIES:
                key.update(corrupter(test[0][0], severity, torch.Generator().manual_seed(0)).numpy().tobytes())
        return cls(splits, key.hexdigest())

    @property
    def passes(self) -> int:
        """The images that each model is shown."""
        sets = self.splits.values()
        corrupted = sum(own.suite.passes for own in sets if own.suite)
        shifted = sum(len(images.batches.images) for own in sets for images in own.shifted.values())
        return corrupted + shifted + sum(len(own.clean.images) for own in sets)

    def file(self, folder: Path) -> Path | None:
        """Where the scores of these very weights on these very images are kept. None before there are weights."""
        if not (folder / store.RESULTS).exists():
            return None
        with (folder / store.WEIGHTS).open("rb") as weights:
            key = hashlib.file_digest(weights, lambda: hashlib.sha256(self.key.encode()))
        return folder / f"scores-{key.hexdigest()[:12]}.safetensors"


def _result(folder: Path) -> RunResult:
    return store.read(folder / store.RESULTS, Results).runs[0]


def score_runs(exam: Exam, runs: Mapping[Path, Job]) -> None:
    """Finished runs of one model, on this rank alone. Those that were scored before on the same images are skipped."""
    files = {folder: file for folder in runs if (file := exam.file(folder)) and not file.exists()}
    if not files:
        return
    subjects = [subject_of(runs[folder], folder, _result(folder)) for folder in files]
    runtime = dataclasses.replace(next(iter(runs.values())).runtime, world=World())
    each = {split: score(subjects, own, runtime, f"Scoring on {split} images") for split, own in exam.splits.items()}
    for index, file in enumerate(files.values()):
        found = {split: scored[index] for split, scored in each.items()}
        if "val" in found:
            found["test"].scores.protocol["val_corruptions"] = found["val"].scores.protocol["corruptions"]
        _write(file, found)


def read_scored(exam: Exam, runs: Mapping[Path, Job]) -> list[ScoredRun]:
    """What `score_runs` stored. Each run's results gain it."""
    labels, scored = {name: own.batches.images.labels for name, own in exam.splits["test"].shifted.items()}, []
    for folder, job in runs.items():
        found = _read(exam.file(folder) or folder)
        scored.append(
            ScoredRun(job, folder, record(job, folder, _result(folder).history, found).runs[0], found, labels)
        )
    return scored


_ARRAYS = ("predicted", "confidence", "right", "tried")


def _write(file: Path, splits: dict[str, Scored]) -> None:
    arrays = {f"{split}/{name}": getattr(own, name) for split, own in splits.items() for name in _ARRAYS}
    arrays |= {f"shifted/{index}": right for index, right in enumerate(splits["test"].shifted.values())}
    tensors = {name: torch.tensor(array) for name, array in arrays.items()}
    store.write_tensors(file, tensors, {split: own.scores for split, own in splits.items()})


def _read(file: Path) -> dict[str, Scored]:
    arrays = {name: tensor.numpy() for name, tensor in store.read_tensors(file).items()}
    return {
        split: Scored(
            scores,
            **{name: arrays[f"{split}/{name}"] for name in _ARRAYS},
            shifted={name: arrays[f"shifted/{index}"] for index, name in enumerate(scores.shifted or ())},
        )
        for split, scores in store.read_notes(file, dict[str, Scores]).items()
    }
