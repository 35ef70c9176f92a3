"""From the folders of a comparison's runs to its table of methods and its verdict. It needs no data and no model."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import msgspec
import numpy as np

from mixwell.checks import Array
from mixwell.evaluation.mce import ErrorRates, with_mce
from mixwell.evaluation.statistics import Estimate, Sampling
from mixwell.experiments.cautions import find_cautions
from mixwell.experiments.scored_run import ScoredRun, read_scored_run
from mixwell.experiments.verdict import Candidate, MajorityClass, judge
from mixwell.runs import ComparisonDir
from mixwell.runs.records import MethodResult, Results, RunResult, Setup, ShiftedMean, fields_of
from mixwell.task import TASKS, Task

_AVERAGED_FIELDS = set(MethodResult.__struct_fields__) & set(RunResult.__struct_fields__) - {
    "method",
    "model",
    "shifted",
}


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
    task, splits = TASKS[setup.data.task], runs[0].run_dir.read_splits()
    samplings = {split: Sampling.of_split(task, splits[split]) for split in runs[0].robustness}
    comparison = _Comparison(folder, setup, task, samplings, by_candidate)

    candidates = [_candidate(comparison, seeds) for seeds in by_candidate.values()]
    majority = MajorityClass(
        setup.data.classes[task.class_counts(np.array(splits["train"].labels)).argmax()],
        runs[0].result.majority_accuracy or 0,
        runs[0].result.majority_balanced_accuracy or 0,
    )
    verdict = msgspec.structs.replace(judge(candidates, samplings, majority), cautions=find_cautions(runs))
    return Results(
        **fields_of(setup),
        folder=str(folder),
        runs=[run.result for run in runs],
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
    clean, corrupted = _accuracy_per_image(runs, "test", _num_correct(runs, "test"))
    means: dict[str, Any] = {name: _mean_over_seeds(runs, name) for name in _AVERAGED_FIELDS}

    validation, val_score, best = None, None, first
    if "val" in comparison.samplings:
        validation = np.mean(_accuracy_per_image(runs, "val", _capped_correct(comparison, runs)), axis=0)
        by_seed = validation @ comparison.samplings["val"].weights / validation.shape[1]
        val_score, best = float(by_seed.mean()), runs[int(by_seed.argmax())]

    best_run = best.run_dir.path.relative_to(comparison.folder.path)
    row = MethodResult(
        **means,
        name=first.name,
        method=first.result.method,
        model=first.result.model,
        folder=best_run.parent.name,
        seeds=len(runs),
        baseline=first.traits.is_baseline,
        val_score=val_score,
        accuracy_interval=Estimate.of(clean, None, sampling.clusters).interval(),
        corrupted_accuracy_interval=Estimate.of(corrupted, None, sampling.clusters).interval(),
        balanced_accuracy_interval=Estimate.of(clean, *sampling).interval(),
        corrupted_balanced_accuracy_interval=Estimate.of(corrupted, *sampling).interval(),
        shifted=_shifted_means(comparison.task, runs) or None,
    )
    return Candidate(
        row=row,
        cost=_cost(comparison.setup, first, row),
        validation=validation,
        test=(clean + corrupted) / 2,
        best_run=best_run.as_posix(),
        never_predicted=best.result.never_predicted(comparison.setup.data.classes),
    )


def _mean_over_seeds(runs: Sequence[ScoredRun], name: str) -> float | None:
    values = [getattr(run.result, name) for run in runs]
    return None if None in values else fmean(values)


def _cost(setup: Setup, run: ScoredRun, row: MethodResult) -> float:
    """Return the training time if there are several models, and else the declared cost, which is free of noise."""
    if len(setup.compared_models) > 1:
        return row.train_seconds
    return 1.0 if run.results.settings.minutes else run.traits.cost


def _shifted_means(task: Task, runs: Sequence[ScoredRun]) -> dict[str, ShiftedMean]:
    means = {}
    for name, (labels, _, clusters) in runs[0].robustness["test"].shifted.items():
        correct = np.stack([run.robustness["test"].shifted[name].correct for run in runs]).astype(float)
        balanced = Estimate.of(correct, task.balanced_weights(labels), clusters)
        means[name] = ShiftedMean(float(correct.mean()), balanced.value, balanced.interval())
    return means


def _num_correct(runs: Sequence[ScoredRun], split: str) -> Array:
    """Return the correct predictions as `(seeds, images, corruptions)`."""
    return np.stack([run.robustness[split].num_correct for run in runs]).astype(float)


def _accuracy_per_image(runs: Sequence[ScoredRun], split: str, num_correct: Array) -> tuple[Array, Array]:
    """Return two `(seeds, images)` arrays: the accuracy on each clean image, and on its corrupted versions."""
    versions_per_image = runs[0].robustness[split].num_scored.sum(1).mean()
    return np.stack([run.correct[split] for run in runs]).astype(float), num_correct.sum(2) / versions_per_image


def _capped_correct(comparison: _Comparison, runs: list[ScoredRun]) -> Array:
    """Return `_num_correct` on the validation split, where training on a corruption must not win the selection.

    Under a corruption that it resembles, a method does no better than its model's baseline, or without one than the
    weakest method that does not resemble it. Corruptions that the user chose count in full.
    """
    num_correct, plan = _num_correct(runs, "val"), comparison.setup.plan
    if plan is not None and plan.corruptions is not None:
        return num_correct
    same_model = [seeds for seeds in comparison.by_candidate.values() if seeds[0].result.model == runs[0].result.model]
    for index, name in enumerate((runs[0].robustness["val"].corruptions or {})["names"]):
        if not runs[0].resembles(name):
            continue
        peers = [seeds for seeds in same_model if not seeds[0].resembles(name)]
        baselines = [seeds for seeds in peers if seeds[0].traits.is_baseline]
        weakest = min((_num_correct(seeds, "val")[..., index] for seeds in [runs, *(baselines or peers)]), key=np.mean)
        num_correct[..., index] = weakest if len(weakest) == len(runs) else weakest.mean(0)
    return num_correct
