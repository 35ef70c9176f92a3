"""What makes a comparison unfair to some method, or too kind to it."""

from collections.abc import Callable, Sequence
from statistics import fmean

from mixwell.runs.records import RunResult
from mixwell.text import join_words
from mixwell.training.job import Job

Runs = Sequence[tuple[Job, RunResult]]

_OVERFITTING = 0.05  # Training accuracy this far above validation accuracy.


def cautions(runs: Runs) -> list[str]:
    """A sentence or two for each."""
    return [
        *_too_short(runs),
        *_unlike_machines(runs),
        *_like_the_test(runs),
        *_unequal_time(runs),
        *_single_norms(runs),
    ]


def _names(runs: Runs, test: Callable[[Job, RunResult], object]) -> list[str]:
    return list(dict.fromkeys(job.contender for job, result in runs if test(job, result)))


def _too_short(runs: Runs) -> list[str]:
    regularisers = _names(runs, lambda job, _: job.method.regulariser)
    models = {job.settings.model for job, _ in runs if job.method.regulariser}
    baselines = [result for job, result in runs if job.method.is_baseline and job.settings.model in models]
    if not (curves := [result.history for result in baselines if result.val_accuracy is not None]):
        return []
    train = fmean(curve[-1].train_accuracy for curve in curves)
    val = fmean(curve[-1].val_accuracy or 0 for curve in curves)
    improving = all((curve[-1].val_loss or 0) <= (curve[(len(curve) - 1) // 2].val_loss or 0) for curve in curves)
    if not (improving and train - val < _OVERFITTING and train < 0.995):
        return []
    return [
        f"These runs are too short to be fair to {join_words(regularisers)}, whose gain comes from holding back "
        f"overfitting. The baseline had not begun to overfit: its validation loss was still falling, at "
        f"{train:.1%} training and {val:.1%} validation accuracy. Train for longer before ruling them out."
    ]


def _unlike_machines(runs: Runs) -> list[str]:
    keys = ("device", "threads", "ranks", "precision")
    values = {key: sorted({str(result.protocol.get(key)) for _, result in runs}) for key in keys}
    return [
        f"The runs differ in {key} ({join_words(own)}), so their times cannot be compared."
        for key, own in values.items()
        if len(own) > 1
    ]


def _like_the_test(runs: Runs) -> list[str]:
    notes = {}
    for job, result in runs:
        tested = (result.protocol["corruptions"] or {})["averaged"]
        if alike := [name for name in tested if name in (result.protocol["resembles"] or ())]:
            notes[job.entry.name] = (
                f"{job.entry.name} trained with {join_words(list(job.method.resembles or ()))}, "
                f"so its scores on {join_words([name.replace('_', ' ') for name in alike])} flatter it."
            )
    unknown = _names(runs, lambda job, _: job.method.resembles is None)
    if not unknown:
        return list(notes.values())
    return [
        *notes.values(),
        f"mixwell cannot tell whether {join_words(unknown)} trained on anything like the test corruptions, which would "
        "flatter the corrupted scores. Say so with mw.Augmentation(..., resembles=[...]).",
    ]


def _single_norms(runs: Runs) -> list[str]:
    reasons = {job.contender: job.without_dual_norms for job, _ in runs}
    return [f"{name} trained without dual norms, since {why}." for name, why in reasons.items() if why]


def _unequal_time(runs: Runs) -> list[str]:
    if minutes := runs[0][0].settings.minutes:
        off = _names(runs, lambda _, result: abs(result.train_seconds / 60 / minutes - 1) > 0.1)
        return [f"Times were not equal: {join_words(off)} missed the budget by over a tenth."] if off else []
    cheap = _names(runs, lambda job, _: job.method.cost < 2 and not (job.method.is_baseline or job.method.regulariser))
    costly = _names(runs, lambda job, _: job.method.cost >= 2)
    if not cheap or not costly:
        return []
    return [
        f"Equal epochs are unfair to {join_words(cheap)}, whose steps cost far less than "
        f"those of {join_words(costly)}. "
        "Compare them with --minutes."
    ]
