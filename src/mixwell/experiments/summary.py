"""From the folders of a comparison's runs to its table of methods and its verdict. It needs no data and no model."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import msgspec
import numpy as np

from mixwell.checks import Array
from mixwell.evaluation.mce import ErrorRates, with_mce
from mixwell.evaluation.metrics import main_score_fields
from mixwell.evaluation.statistics import Estimate, Sampling
from mixwell.experiments.cautions import find_cautions, suggest_longer_run
from mixwell.experiments.scored_run import ScoredRun, read_scored_run
from mixwell.experiments.selection import Candidate, Evidence, Shift
from mixwell.experiments.verdict import TrivialModel, judge
from mixwell.runs import ComparisonDir
from mixwell.runs.records import MethodResult, Results, RunResult, Setup, ShiftedMean, fields_of
from mixwell.runs.scores import ShiftedOutcomes
from mixwell.task import TASKS, Task

_AVERAGED_FIELDS = [
    name
    for name in MethodResult.__struct_fields__
    if name in RunResult.__struct_fields__ and name not in ("method", "model", "shifted") and "interval" not in name
]
_PASSES_WITH_GRADIENTS = 3  # A backward pass costs about two forward passes.


@dataclass(frozen=True)
class _Comparison:
    """What all candidates share. A candidate is one method on one model, and `by_candidate` holds its seeds' runs."""

    folder: ComparisonDir
    setup: Setup
    task: Task
    samplings: dict[str, Sampling]
    by_candidate: dict[str, list[ScoredRun]]


def read_scored_runs(folder: ComparisonDir, setup: Setup) -> list[ScoredRun]:
    """Read every member of a comparison."""
    return [read_scored_run(folder, setup, key) for key in setup.members]


def summarise(folder: ComparisonDir, setup: Setup, runs: Sequence[ScoredRun]) -> Results:
    """Average each method over its seeds, and select the best."""
    runs = [_with_mce(run, runs) for run in runs]
    by_candidate = defaultdict(list)
    for run in runs:
        by_candidate[run.name].append(run)
    task, all_splits = TASKS[setup.data.task], [run.run_dir.read_splits_as_used() for run in runs]
    splits = all_splits[0]
    samplings = {"test": Sampling.of_split(setup.data, splits["test"])}
    if all("val" in run.robustness for run in runs):
        # The val split is the end of a cross-validated run's validation images, so all runs share the shortest list.
        shared = min((used["val"] for used in all_splits), key=lambda record: len(record.digests))
        samplings["val"] = Sampling.of_split(setup.data, shared)
    comparison = _Comparison(folder, setup, task, samplings, by_candidate)

    candidates = [_candidate(comparison, seeds) for seeds in by_candidate.values()]
    trivial = TrivialModel(task.terms.trivial_model, runs[0].result.trivial_score or 0)
    evidence = Evidence(
        samplings["test"], samplings.get("val"), setup.scored_images, _shift(task, runs[0]), task.terms.score
    )
    verdict = msgspec.structs.replace(
        judge(candidates, evidence, trivial), cautions=find_cautions(runs), longer_run=suggest_longer_run(runs)
    )
    return Results(
        **fields_of(setup),
        folder=str(folder),
        runs=[*(run.result for run in runs), *(fold for run in runs for fold in run.fold_results())],
        methods=[candidate.row for candidate in candidates],
        verdict=verdict,
    )


def _with_mce(run: ScoredRun, runs: Sequence[ScoredRun]) -> ScoredRun:
    """A run's mCE is against the baseline of its own model, with the same seed if there is such a run."""
    baselines = [other for other in runs if other.traits.is_baseline and other.result.model == run.result.model]
    if not baselines:
        return run
    baseline = next((other for other in baselines if other.result.seed == run.result.seed), baselines[0])
    return run.with_result(with_mce(run.result, ErrorRates.of(baseline.result), baseline.name))


def _candidate(comparison: _Comparison, runs: list[ScoredRun]) -> Candidate:
    first, sampling = runs[0], comparison.samplings["test"]
    clean, corrupted = _score_per_image(runs, "test")
    clean_accuracy, corrupted_accuracy = _accuracy_per_image(runs, "test")
    means: dict[str, Any] = {name: _mean_over_seeds(runs, name) for name in _AVERAGED_FIELDS}
    means[f"{comparison.task.score_field}_interval"] = Estimate.of(clean, *sampling).interval()
    means[f"corrupted_{comparison.task.score_field}_interval"] = Estimate.of(corrupted, *sampling).interval()

    validation, val_score, best = None, None, first
    if "val" in comparison.samplings:
        weights = comparison.samplings["val"].weights
        validation = np.mean(_score_per_image(runs, "val"), axis=0)[:, -len(weights) :]
        by_seed = np.average(validation, 1, weights)
        val_score, best = float(by_seed.mean()), runs[int(by_seed.argmax())]
    shifted_validation = shifted_test = shifted_val_score = None
    shift = _shift(comparison.task, first)
    if shift is not None:
        shifted_validation, shifted_test = (_shifted_credit(runs, split, shift.names) for split in ("val", "test"))
        shifted_val_score = Estimate.of(shifted_validation, *shift.validation).value
    unlike_training, gain = _unlike_training(comparison, runs)

    best_run = best.run_dir.path.relative_to(comparison.folder.path)
    row = MethodResult(
        **means,
        name=first.name,
        method=first.result.method,
        model=first.result.model,
        folder=best_run.parent.name,
        seeds=len(runs),
        baseline=first.traits.is_baseline,
        views=None if first.traits.views is None else min(run.result.protocol["cached_views"] for run in runs),
        val_score=val_score,
        shifted_val_score=shifted_val_score,
        unlike_training_balanced_accuracy=unlike_training,
        unlike_training_gain=gain,
        accuracy_interval=Estimate.of(clean_accuracy, None, sampling.clusters).interval(),
        corrupted_accuracy_interval=Estimate.of(corrupted_accuracy, None, sampling.clusters).interval(),
        shifted=_shifted_means(comparison.task, runs) or None,
    )
    return Candidate(
        row=row,
        cost=_cost(comparison.setup, first),
        validation=validation,
        test=(clean + corrupted) / 2,
        best_run=best_run.as_posix(),
        shifted_validation=shifted_validation,
        shifted_test=shifted_test,
        never_predicted=best.result.never_predicted(comparison.setup.data.classes),
    )


def _mean_over_seeds(runs: Sequence[ScoredRun], name: str) -> float | None:
    values = [getattr(run.result, name) for run in runs]
    return None if None in values else fmean(values)


def _cost(setup: Setup, run: ScoredRun) -> float:
    """Count what a run costs to train, as forward passes of one image times the model's size. No clock is read."""
    settings, traits = run.results.settings, run.traits
    sizes = {model.model: model.flops for model in setup.models}
    if not all(sizes.values()):
        sizes = {model.model: model.parameters for model in setup.models}
    if settings.minutes:  # Every run has the same time.
        passes = 1.0
    elif traits.views is not None:
        passes = 1 + traits.views
    elif settings.inputs_repeat and traits.is_baseline:
        passes = 1
    else:
        passes_per_step = 1 if settings.trainable_blocks == 0 else _PASSES_WITH_GRADIENTS
        passes = run.result.history[-1].epoch * traits.cost * passes_per_step
    return passes * (sizes.get(run.result.model) or 1)


def _unlike_training(comparison: _Comparison, runs: list[ScoredRun]) -> tuple[float | None, float | None]:
    """Return the balanced accuracy under the corruptions that a method does not resemble, and its gain there."""
    first = runs[0]
    protocol = first.robustness["test"].corruptions or {}
    is_unlike = np.array([name in protocol["averaged"] and not first.resembles(name) for name in protocol["names"]])
    is_known = first.result.protocol["resembles"] is not None and first.result.balanced_accuracy is not None
    if first.traits.is_baseline or not is_known or not is_unlike.any():
        return None, None

    def accuracy(seeds: list[ScoredRun]) -> float:
        weights, results = comparison.samplings["test"].weights, [run.robustness["test"] for run in seeds]
        num_correct = fmean(weights @ result.num_correct[:, is_unlike].astype(float).sum(1) for result in results)
        return float(num_correct / (weights @ results[0].num_scored[:, is_unlike].sum(1)))

    for seeds in comparison.by_candidate.values():
        if seeds[0].traits.is_baseline and seeds[0].result.model == first.result.model:
            return accuracy(runs), accuracy(runs) - accuracy(seeds)
    return accuracy(runs), None


def _shift(task: Task, run: ScoredRun) -> Shift | None:
    """Return the shifted sets that have images to select on, or None if there are none."""
    names = list(run.robustness["val"].shifted) if "val" in run.robustness else []
    if not names:
        return None
    validation, test = (
        _pooled_sampling(task, (run.robustness[split].shifted[name] for name in names)) for split in ("val", "test")
    )
    return Shift(names, validation, test)


def _pooled_sampling(task: Task, sets: Iterable[ShiftedOutcomes]) -> Sampling:
    """Weigh several sets equally, and the classes within each."""
    weights, leverage, clusters, num_images = [], [], [], 0
    for labels, _, set_clusters in sets:
        weights.append(task.balanced_weights(labels) / len(labels))
        leverage.append(task.leverage(labels) / len(labels))
        if set_clusters is None:
            cluster_ids = np.arange(len(labels))
        else:
            _, cluster_ids = np.unique(set_clusters, return_inverse=True)
        clusters.append(num_images + cluster_ids)  # The offset keeps the sets' clusters apart.
        num_images += len(labels)
    scale = num_images / len(weights)
    return Sampling(np.concatenate(weights) * scale, np.concatenate(clusters), np.concatenate(leverage) * scale)


def _shifted_credit(runs: Sequence[ScoredRun], split: str, names: Sequence[str]) -> Array:
    """Return `(seeds, images)`: what each image of these sets, one after another, contributes to the main score."""
    by_seed = [[run.robustness[split].shifted[name].credit for name in names] for run in runs]
    return np.stack([np.concatenate(sets) for sets in by_seed]).astype(float)


def _shifted_means(task: Task, runs: Sequence[ScoredRun]) -> dict[str, ShiftedMean]:
    means = {}
    for name, (labels, _, clusters) in runs[0].robustness["test"].shifted.items():
        estimate = Estimate.of(_shifted_credit(runs, "test", [name]), *Sampling.of(task, labels, clusters))
        accuracy = fmean((run.result.shifted or {})[name].accuracy for run in runs)
        means[name] = ShiftedMean(accuracy=accuracy, **main_score_fields(task, estimate))
    return means


def _accuracy_per_image(runs: Sequence[ScoredRun], split: str) -> tuple[Array, Array]:
    """Return two `(seeds, images)` arrays: the accuracy on each clean image, and on its corrupted versions."""
    clean = np.stack([run.clean[split].correct for run in runs]).astype(float)
    return clean, np.stack([run.robustness[split].accuracy_per_image for run in runs])


def _score_per_image(runs: Sequence[ScoredRun], split: str) -> tuple[Array, Array]:
    """Return the same for what each image contributes to the main score."""
    clean = np.stack([run.clean[split].score_per_image for run in runs])
    return clean, np.stack([run.robustness[split].score_per_image for run in runs])
