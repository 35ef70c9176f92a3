"""Warn of what makes a comparison unfair to a method, or too kind to it."""

from collections import Counter
from collections.abc import Iterable, Sequence
from statistics import fmean

from mixwell.experiments.scored_run import ScoredRun
from mixwell.runs.records import Epoch, LongerRun
from mixwell.text import count_of, format_duration, join_words
from mixwell.training.run_length import MIN_LONG_RUN_EPOCHS, longer_epochs

_OVERFITTING_GAP = 0.05  # Between the training and the validation accuracy.
_MAX_BUDGET_ERROR = 0.1
_COSTLY = 2  # In baseline steps.


def find_cautions(runs: Sequence[ScoredRun]) -> list[str]:
    """Return a sentence or two for each warning."""
    checks = (
        *(_no_test_split, _cached_views, _dropped, _short_of_views, _milder, _too_short, _different_machines),
        *(_resembles_the_test, _unequal_time, _unequal_seeds, _no_dual_norms),
    )
    return [caution for check in checks for caution in check(runs)]


def _names(runs: Iterable[ScoredRun]) -> str:
    return join_words(list(dict.fromkeys(run.name for run in runs)))


def _no_test_split(runs: Sequence[ScoredRun]) -> list[str]:
    if "test" in runs[0].results.data.counts:
        return []
    return [
        "The data has no test split, so every score is out-of-fold. The method was selected on those same images, "
        "which makes its scores and its lead a little optimistic. Pass --test-fraction to hold some images out."
    ]


def _cached_views(runs: Sequence[ScoredRun]) -> list[str]:
    cached = [run for run in runs if run.traits.views]
    if not cached:
        return []
    models = join_words(list(dict.fromkeys(run.result.model for run in cached)))
    views = count_of(max(run.traits.views or 0 for run in cached), "augmented view")
    sentences = [
        f"On {models}, the methods were compared on cached views, and not by fine-tuning: up to {views} of each image "
        "passed through the frozen backbone once, and only a head was trained on the features."
    ]
    notes = {run.result.method: run.traits.cached_views_note for run in cached if run.traits.cached_views_note}
    sentences += [f"On cached views, {method} {note}." for method, note in notes.items()]
    return [" ".join([*sentences, "Fine-tuning, with --no-freeze, may rank the methods differently."])]


def _dropped(runs: Sequence[ScoredRun]) -> list[str]:
    dropped = [run for run in runs if 0 < (run.traits.views or 0) < run.results.settings.views]
    if not dropped:
        return []
    return [
        f"{_names(dropped)} got one view only. When every method had one, each of these was clearly behind the best on "
        "the validation images. To give every method all its views, pass --no-drop-losers in another folder."
    ]


def _short_of_views(runs: Sequence[ScoredRun]) -> list[str]:
    short = [run for run in runs if run.result.protocol.get("cached_views", 0) < (run.traits.views or 0)]
    return (
        [f"The time ran out before all the views were made for {_names(short)}. Give more --minutes."] if short else []
    )


def _milder(runs: Sequence[ScoredRun]) -> list[str]:
    methods = list(dict.fromkeys(method for run in runs for method in run.traits.short_run_methods))
    if not methods:
        return []
    return [
        f"Runs of under {MIN_LONG_RUN_EPOCHS} epochs use milder settings than the papers do: {join_words(methods)}. "
        "To use the papers', pass --no-auto-strength in another folder."
    ]


def _too_short(runs: Sequence[ScoredRun]) -> list[str]:
    baselines, longer = _underfitted_baselines(runs), suggest_longer_run(runs)
    if longer is None:
        return []
    train_accuracy, val_accuracy = _final_accuracies(baselines)
    return [
        f"These runs are too short to be fair to {_names(_regularisers(runs))}, whose gain comes from reducing "
        f"overfitting. The baseline had not begun to overfit: its validation loss was still falling, at "
        f"{train_accuracy:.1%} training and {val_accuracy:.1%} validation accuracy. Before ruling them out, compare "
        f"them with --epochs {longer.epochs} in another folder. That takes about {format_duration(longer.seconds)}."
    ]


def suggest_longer_run(runs: Sequence[ScoredRun]) -> LongerRun | None:
    """Return a comparison of the baseline and the regularisers that is long enough, if this one was not."""
    baselines = _underfitted_baselines(runs)
    if not baselines:
        return None
    epochs = longer_epochs(baselines[0].result.history[-1].epoch, pretrained=baselines[0].results.settings.pretrained)
    one_seed = {run.name: run for run in (*baselines, *_regularisers(runs))}.values()
    seconds_per_epoch = sum(
        run.result.train_seconds / run.result.history[-1].epoch * (run.results.settings.folds or 1) for run in one_seed
    )
    methods = list(dict.fromkeys(run.result.method for run in one_seed))
    return LongerRun(methods=methods, epochs=epochs, seconds=epochs * seconds_per_epoch)


def _regularisers(runs: Sequence[ScoredRun]) -> list[ScoredRun]:
    return [run for run in runs if run.traits.regulariser and run.traits.views is None]


def _underfitted_baselines(runs: Sequence[ScoredRun]) -> list[ScoredRun]:
    """Return the baselines of the regularisers, unless they had begun to overfit."""
    if runs[0].results.teaching:  # A student's training accuracy is against soft targets, and shows no overfitting.
        return []
    models = {run.result.model for run in _regularisers(runs)}
    baselines = [run for run in runs if run.traits.is_baseline and run.result.model in models]
    baselines = [run for run in baselines if run.result.val_accuracy is not None]
    if not baselines:
        return []
    train_accuracy, val_accuracy = _final_accuracies(baselines)
    has_overfitted = train_accuracy - val_accuracy >= _OVERFITTING_GAP or train_accuracy >= 0.995
    if has_overfitted or not all(_is_val_loss_falling(run.result.history) for run in baselines):
        return []
    return baselines


def _final_accuracies(runs: Sequence[ScoredRun]) -> tuple[float, float]:
    """Return the mean training and validation accuracy in the last epoch."""
    last_epochs = [run.result.history[-1] for run in runs]
    return fmean(epoch.train_accuracy for epoch in last_epochs), fmean(epoch.val_accuracy or 0 for epoch in last_epochs)


def _is_val_loss_falling(history: Sequence[Epoch]) -> bool:
    halfway = history[(len(history) - 1) // 2]
    return (history[-1].val_loss or 0) <= (halfway.val_loss or 0)


def _different_machines(runs: Sequence[ScoredRun]) -> list[str]:
    cautions = []
    for key in ("device", "threads", "ranks", "precision"):
        values = sorted({str(run.result.protocol.get(key)) for run in runs})
        if len(values) > 1:
            cautions.append(f"The runs differ in {key} ({join_words(values)}), so their times cannot be compared.")
    return cautions


def _resembles_the_test(runs: Sequence[ScoredRun]) -> list[str]:
    by_method = {}
    for run in runs:
        protocol = run.result.protocol
        resembled = [
            name.replace("_", " ") for name in (protocol["corruptions"] or {})["averaged"] if run.resembles(name)
        ]
        if resembled:
            by_method[run.result.method] = (
                f"{run.result.method} trained with {join_words(protocol['overlapping_operations'] or [])}, "
                f"so its scores on {join_words(resembled)} are optimistic."
            )
    cautions = [" ".join(by_method.values())] if by_method else []
    unknown = [run for run in runs if run.result.protocol["resembles"] is None]
    if unknown:
        cautions.append(
            f"mixwell cannot tell whether {_names(unknown)} trained on anything like the test corruptions, which would "
            "make the corrupted scores optimistic. Say so with mw.Augmentation(..., resembles=[...])."
        )
    return cautions


def _unequal_time(runs: Sequence[ScoredRun]) -> list[str]:
    minutes = runs[0].results.settings.minutes
    if minutes:
        missed = [run for run in runs if abs(run.result.train_seconds / (60 * minutes) - 1) > _MAX_BUDGET_ERROR]
        return [f"Training times were not equal: {_names(missed)} missed the budget by over a tenth."] if missed else []
    runs = [run for run in runs if run.traits.views is None]  # Methods on cached views get equally many.
    costly = [run for run in runs if run.traits.cost >= _COSTLY]
    augmenting = [run for run in runs if not run.traits.is_baseline and not run.traits.regulariser]
    cheap = [run for run in augmenting if run.traits.cost < _COSTLY]
    if not cheap or not costly:
        return []
    return [
        f"Equal epochs are unfair to {_names(cheap)}, whose steps cost far less than those of {_names(costly)}. "
        "Compare them with --minutes."
    ]


def _unequal_seeds(runs: Sequence[ScoredRun]) -> list[str]:
    num_seeds = Counter(run.name for run in runs)
    if len(set(num_seeds.values())) == 1:
        return []
    counts = join_words([f"{count} for “{name}”" for name, count in num_seeds.items()])
    return [
        f"The methods have different numbers of seeds: {counts}. A gap between two such methods assumes that both vary "
        "equally from seed to seed. The interval of a method with one seed allows only for the sample of test images."
    ]


def _no_dual_norms(runs: Sequence[ScoredRun]) -> list[str]:
    reasons = {run.name: run.traits.why_no_dual_norms for run in runs}
    return [f"{name} trained without dual norms, because {reason}." for name, reason in reasons.items() if reason]
