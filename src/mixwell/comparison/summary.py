"""From scored runs to a table of methods and a verdict."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import msgspec
import numpy as np

from mixwell.checks import Array
from mixwell.comparison.cautions import cautions
from mixwell.comparison.scoring import ScoredRun
from mixwell.comparison.verdict import Contender, Trivial, judge, never_predicted
from mixwell.evaluation.baselines import Baseline, against
from mixwell.evaluation.calibration import class_weights
from mixwell.evaluation.uncertainty import Design, Estimate
from mixwell.runs.records import MethodResult, RunResult, ShiftedMean, Verdict


class Summary(NamedTuple):
    """The parts of a comparison's results."""

    runs: list[RunResult]
    methods: list[MethodResult]
    verdict: Verdict


def summarise(runs: Sequence[ScoredRun], folder: Path, *, chosen_conditions: bool) -> Summary:
    """Unless the user has chosen the conditions, a method gains nothing in the choice from those that it trains on."""
    runs = [_against_the_baseline(run, runs) for run in runs]
    groups: dict[str, list[ScoredRun]] = defaultdict(list)
    for run in runs:
        groups[run.job.contender].append(run)
    others, timed = [] if chosen_conditions else list(groups.values()), len({run.job.model for run in runs}) > 1
    contenders = [_contender(own, folder, others, timed) for own in groups.values()]
    job, first = runs[0].job, runs[0].result
    designs = {split: Design.of(job.data.splits[split]) for split in runs[0].splits}
    trivial = Trivial(
        job.data.classes[job.class_counts.argmax()], first.majority_accuracy or 0, first.majority_balanced_accuracy or 0
    )
    verdict = msgspec.structs.replace(
        judge(contenders, designs, trivial), cautions=cautions([(r.job, r.result) for r in runs])
    )
    return Summary([run.result for run in runs], [contender.row for contender in contenders], verdict)


def _against_the_baseline(run: ScoredRun, runs: Sequence[ScoredRun]) -> ScoredRun:
    """Each run's mCE is against the baseline of its own model and seed."""
    key = run.job.model, run.result.seed
    for other in runs:
        if other.job.method.is_baseline and (other.job.model, other.result.seed) == key:
            return run._replace(result=against(run.result, Baseline.of(other.result), other.job.contender))
    return run


def _right(runs: list[ScoredRun], split: str) -> Array:
    return np.stack([run.splits[split].right for run in runs])


def _fairly_right(runs: list[ScoredRun], others: Sequence[list[ScoredRun]]) -> Array:
    """On validation images. Under a corruption that it resembles, it does no better than its model's baseline; or,
    without one, than the weakest method that does not resemble it.
    """
    right, names = _right(runs, "val"), (runs[0].splits["val"].scores.protocol["corruptions"] or {})["names"]
    for k, name in enumerate(names):
        peers = [own for own in others if own[0].job.model == runs[0].job.model and not _resembles(own, name)]
        if _resembles(runs, name):
            peers = [own for own in peers if own[0].job.method.is_baseline] or peers
            right[..., k] = min((_right(own, "val")[..., k] for own in (runs, *peers)), key=np.sum)
    return right


def _resembles(runs: list[ScoredRun], corruption: str) -> bool:
    return corruption in (runs[0].result.protocol["resembles"] or ())


def _per_image(runs: list[ScoredRun], split: str, right: Array) -> tuple[Array, Array]:
    """`(seeds, images)`: whether each clean image was right, and the share of its corrupted versions that were."""
    scored, labels = [run.splits[split] for run in runs], runs[0].job.data.splits[split].labels
    return np.stack([own.predicted == labels for own in scored]).astype(float), right.sum(2) / scored[0].tried.sum(
        1
    ).mean()


def _contender(runs: list[ScoredRun], folder: Path, others: Sequence[list[ScoredRun]], timed: bool) -> Contender:
    """Among several models its cost is `timed`. With one, the method's own figure is free of the clock's noise."""
    job, results = runs[0].job, [run.result for run in runs]
    design = Design.of(job.data.splits["test"])
    clean, corrupted = _per_image(runs, "test", _right(runs, "test"))
    fields: dict[str, Any] = {
        "name": job.contender,
        "method": job.entry.name,
        "seeds": len(runs),
        "baseline": job.method.is_baseline,
    }
    for key in set(MethodResult.__struct_fields__) & set(RunResult.__struct_fields__) - {*fields, "shifted"}:
        values = [getattr(result, key) for result in results]
        fields[key] = None if None in values else values[0] if isinstance(values[0], str) else fmean(values)
    for prefix, scores in ("", clean), ("corrupted_", corrupted):
        fields[f"{prefix}accuracy_interval"] = Estimate.of(scores, None, design.clusters).interval()
        fields[f"{prefix}balanced_accuracy_interval"] = Estimate.of(scores, *design).interval()
    for name in results[0].shifted or ():
        right = np.stack([run.splits["test"].shifted[name] for run in runs])
        estimate = Estimate.of(right.astype(float), class_weights(runs[0].shifted_labels[name]))
        fields.setdefault("shifted", {})[name] = ShiftedMean(float(right.mean()), estimate.value, estimate.interval())

    validation, best = None, runs[0]
    if "val" in runs[0].splits:
        validation = np.mean(_per_image(runs, "val", _fairly_right(runs, others)), axis=0)
        by_seed = validation @ class_weights(job.data.splits["val"].labels) / validation.shape[1]
        fields["val_score"], best = float(by_seed.mean()), runs[int(by_seed.argmax())]
    return Contender(
        name=job.contender,
        row=MethodResult(**fields, folder=best.folder.parent.name),
        cost=fields["train_seconds"] if timed else 1.0 if job.settings.minutes else job.method.cost,
        validation=validation,
        test=(clean + corrupted) / 2,
        best_run=best.folder.relative_to(folder).as_posix(),
        never_predicted=never_predicted(best.result, job.data.classes),
    )
