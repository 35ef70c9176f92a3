"""Score the runs of a comparison on the very same corrupted and shifted images."""

import dataclasses
import functools
import hashlib
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from mixwell import checks
from mixwell.config import LayoutSettings, Request
from mixwell.data.batches import EvalLoader
from mixwell.data.dataset import ImageSet, concatenate
from mixwell.data.seen import SeenImages
from mixwell.data.split import hold_out
from mixwell.distributed import Runtime
from mixwell.evaluation.classes import ClassMap
from mixwell.evaluation.conditions import Corrupter, are_built_in, parse_corruptions
from mixwell.evaluation.corruptions import BENCHMARK, HELD_OUT, SEVERITIES
from mixwell.evaluation.datasets import EvalDataOpener, parse_shifted
from mixwell.evaluation.evaluator import ShiftedImages, score_robustness
from mixwell.evaluation.suites import CorruptionSuite, Samples, default_samples, generated_suite
from mixwell.experiments.run_models import restore_calibrated_models
from mixwell.runs import RunDir
from mixwell.runs.scores import Robustness
from mixwell.text import count_of
from mixwell.training.spec import ModelSpec

_SEED = 0
_MIN_SHIFTED_TO_SELECT = 4


@dataclass(frozen=True)
class Conditions:
    """What the user asked a comparison to score on. `corruptions` is None for the benchmark's."""

    corruptions: dict[str, Corrupter] | None
    shifted: dict[str, Any]
    samples: Samples

    @classmethod
    def of(cls, request: Request) -> "Conditions":
        """Read and check the settings."""
        given = request.get_object("corruptions")
        corruptions = None if given in (None, ["default"]) else parse_corruptions(given)
        if corruptions is not None:
            checks.integer("the number of corruptions", len(corruptions), 1)
        return cls(corruptions, parse_shifted(request.get_object("shifted")), request.get("samples"))


@dataclass(frozen=True)
class EvalSuite:
    """The corrupted and shifted images on which one model's runs are scored.

    Attributes:
        corrupted: The corrupted images of each split that is held out.
        shifted: Real images from elsewhere, by name: under "val" those that select, and under "test" the others.
        key: A hash that differs whenever the images do.
        holds_user_code: Whether a corruption is the user's own, whose changes the key may miss.
    """

    corrupted: dict[str, CorruptionSuite]
    shifted: dict[str, dict[str, ShiftedImages]]
    key: str
    holds_user_code: bool

    @property
    def shifted_sets(self) -> dict[str, ImageSet]:
        """Each set of shifted images as a whole."""
        return {
            name: concatenate([parts[name].loader.images for parts in self.shifted.values() if name in parts])
            for name in self.shifted.get("test", ())
        }

    @property
    def num_images(self) -> int:
        """The number of images that each run is scored on."""
        num_shifted = sum(map(len, self.shifted_sets.values()))
        return num_shifted + sum(suite.num_images for suite in self.corrupted.values())

    def is_needed_for(self, run_dir: RunDir) -> bool:
        """Return whether this run has yet to be scored. Scores under the user's own corruptions are never reused."""
        return self.holds_user_code or not run_dir.has_robustness(self.key)


def make_suites(models: Sequence[ModelSpec], conditions: Conditions, runtime: Runtime) -> dict[str, EvalSuite]:
    """Return each model's suite. They differ only in the size and the crop of the images."""
    shifted_sets = _open_shifted(models, conditions.shifted, runtime)
    parts = {name: _divide(images, notes, models) for name, (images, notes) in shifted_sets.items()}
    suites = {}
    for model in models:
        corrupted = {split: _corrupted_split(model, split, conditions) for split in model.scored_splits}
        shifted: dict[str, dict[str, ShiftedImages]] = defaultdict(dict)
        for name, by_split in parts.items():
            for split, (images, notes) in by_split.items():
                shifted[split][name] = ShiftedImages(EvalLoader(images, model.preprocessing), notes)
        key = _suite_key(model, corrupted, shifted, conditions)
        suites[model.name] = EvalSuite(corrupted, dict(shifted), key, not are_built_in(conditions.corruptions or {}))
    return suites


def score_runs(model: ModelSpec, suite: EvalSuite, run_dirs: Sequence[RunDir], runtime: Runtime) -> None:
    """Score those of one model's finished runs that need it, and store the results with each run."""
    run_dirs = [run_dir for run_dir in run_dirs if suite.is_needed_for(run_dir)]
    if not run_dirs:
        return
    run_models = [restore_calibrated_models(model, run_dir, runtime) for run_dir in run_dirs]
    by_run: list[dict[str, Robustness]] = [{} for _ in run_dirs]
    for split, corrupted in suite.corrupted.items():
        label, shifted = f"Scoring on {split} images", suite.shifted.get(split, {})
        on_corrupted = score_robustness([run.for_corrupted(split) for run in run_models], corrupted, {}, runtime, label)
        on_shifted = score_robustness([run.final for run in run_models], None, shifted, runtime, label)
        for results, first, second in zip(by_run, on_corrupted, on_shifted, strict=True):
            results[split] = dataclasses.replace(first, scores=first.scores | second.scores, shifted=second.shifted)
    for run_dir, results in zip(run_dirs, by_run, strict=True):
        run_dir.write_robustness(suite.key, results)


def _corrupted_split(model: ModelSpec, split: str, conditions: Conditions) -> CorruptionSuite:
    """By default, test images get the benchmark's 15 corruptions, and validation images those and the 4 held out.

    Validation images have only the budget of those four, whose mean is the one that is reported.
    """
    clean, samples = model.eval_loader(split), conditions.samples
    if conditions.corruptions is not None:
        return generated_suite(clean, conditions.corruptions, SEVERITIES, samples, _SEED)
    if split == "test":
        return generated_suite(clean, parse_corruptions(BENCHMARK), SEVERITIES, samples, _SEED)
    corrupters = parse_corruptions([*BENCHMARK, *HELD_OUT])
    if samples != "all":
        full_budget = samples or default_samples(min(model.preprocessing.shape))
        samples = math.ceil(full_budget * len(HELD_OUT) / len(corrupters))
        if model.is_out_of_fold(split):  # Each image has few conditions, so rounding down would lose much of it.
            num_images, num_conditions = len(clean.images), len(corrupters) * len(SEVERITIES)
            samples = math.ceil(math.ceil(samples * num_conditions / num_images) * num_images / num_conditions)
    return generated_suite(clean, corrupters, SEVERITIES, samples, _SEED, averaged=HELD_OUT)


def _divide(images: ImageSet, notes: list[str], models: Sequence[ModelSpec]) -> dict[str, tuple[ImageSet, list[str]]]:
    """Return the half of some shifted images that selects the method as "val", and the half to report as "test"."""
    is_like_test = SeenImages().including([models[0].scored_splits["test"]]).contains(images)
    is_selecting = hold_out(images, 0.5, _SEED) & ~np.isin(images.clusters, images.clusters[is_like_test])
    if is_selecting.sum() < _MIN_SHIFTED_TO_SELECT or any("val" not in model.scored_splits for model in models):
        return {"test": (images, notes)}
    note = f"Another {count_of(int(is_selecting.sum()), 'image')} of it served to select the method."
    return {
        "val": (images.subset(np.flatnonzero(is_selecting)), []),
        "test": (images.subset(np.flatnonzero(~is_selecting)), [*notes, note]),
    }


def _open_shifted(
    models: Sequence[ModelSpec], sources: Mapping[str, Any], runtime: Runtime
) -> dict[str, tuple[ImageSet, list[str]]]:
    """Leave out what any of the models has seen, so that all are scored on the same images."""
    if not sources:
        return {}
    first = models[0]
    opener = EvalDataOpener(
        runtime=runtime,
        skip_unreadable=first.settings.skip_unreadable,
        decode_options=first.preprocessing.decode_options,
        seen=functools.reduce(SeenImages.union, [model.seen for model in models]),
        new_groups=first.settings.new_groups,
        train_layout=LayoutSettings.from_values(first.settings.to_dict()),
        train_summary=first.data_summary,
    )
    opened = {}
    for name, source in sources.items():
        try:
            images, notes = opened[name] = opener.open_shifted(source, ClassMap.of(first.dataset.classes))
        except ValueError as error:  # The folder may remember data that the command does not mention.
            raise ValueError(
                f"the shifted data {name!r} cannot be used, so correct --shifted or pass --shifted none. {error}"
            ) from error
        runtime.progress.log(" ".join([f"Shifted: {name}, {len(images):,} images.", *notes]))
    return opened


def _suite_key(
    model: ModelSpec,
    corrupted: Mapping[str, CorruptionSuite],
    shifted: Mapping[str, Mapping[str, ShiftedImages]],
    conditions: Conditions,
) -> str:
    digest = hashlib.sha256(ascii([model.data_summary.fingerprint, model.preprocessing]).encode())
    digest.update(ascii([suite.protocol for suite in corrupted.values()]).encode())
    for parts in shifted.values():
        for name, (loader, _) in parts.items():
            labels, clusters = loader.images.task.to_json(loader.images.labels), loader.images.clusters.tolist()
            digest.update(ascii(["shifted", name, loader.images.digests, labels, clusters]).encode())
    if conditions.corruptions is not None:  # A dict may give any name to any corruption. This also tries each one.
        images, _ = model.eval_loader("test")[0]
        for corrupter in conditions.corruptions.values():
            for severity in SEVERITIES:
                digest.update(corrupter(images, severity, torch.Generator().manual_seed(0)).numpy().tobytes())
    return digest.hexdigest()
