"""What can honestly be said of the methods: which to use, how sure that is, and what would settle it."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from mixwell.checks import Array
from mixwell.evaluation.uncertainty import Design, Estimate, holm
from mixwell.runs.records import Gap, MethodResult, Verdict
from mixwell.runs.scores import Scores
from mixwell.text import join_words

SEEDS_FOR_A_WINNER = 3
_SIGNIFICANT = 0.05
_DETECTABLE = 2.8  # A gap of this many standard errors is significant four times in five.
_SMALLEST_GAP = 0.01  # Settling a smaller one is not worth more images.
_ALIKE = 1.2  # Costs within this factor count as the same.


class Contender(NamedTuple):
    """One method on one model. `validation` and `test` are `(seeds, images)`: the mean of clean and corrupted accuracy.

    `never_predicted` lists the classes of test images that its `best_run` never answers.
    """

    name: str
    row: MethodResult
    cost: float
    validation: Array | None
    test: Array
    best_run: str
    never_predicted: Sequence[str] = ()

    @property
    def prose(self) -> str:
        """Its name in a sentence, in which "none wins" would say the opposite of what it means."""
        return "the baseline" if self.name == "none" else self.name.removeprefix("none@")


class Trivial(NamedTuple):
    """The scores of always answering `label`, the commonest class in training."""

    label: str
    accuracy: float
    balanced_accuracy: float


def never_predicted(scores: Scores, classes: Sequence[str]) -> list[str]:
    """The classes of test images that a model never answers."""
    each = zip(classes, scores.recall or (), scores.precision or (), strict=True)
    return [name for name, recall, precision in each if recall is not None and precision is None]


def quoted(classes: Sequence[str]) -> str:
    """The first few, as alternatives."""
    return join_words([f"“{name}”" for name in classes[:3]] + [f"{len(classes) - 3} more"] * (len(classes) > 3), "or")


def judge(contenders: Sequence[Contender], designs: Mapping[str, Design], trivial: Trivial) -> Verdict:
    """Choose on validation images, then test that choice against every other method on test images."""
    if "val" not in designs:
        detail = "Choosing on test images would flatter the choice. Run again with a validation split."
        alarm = _alarm(contenders, None, trivial)
        headline = alarm[1] if alarm else "No method is recommended."
        return Verdict(kind="unchosen", method=None, headline=headline, detail=detail)
    best, tied = choose(contenders, designs["val"])
    others = [other for other in contenders if other is not best]
    estimates = [Estimate.of(best.test - other.test, *designs["test"]) for other in others]
    gaps = [
        Gap(against=other.name, gap=estimate.value, interval=estimate.interval(-1, 1), p_value=p)
        for other, estimate, p in zip(others, estimates, holm([own.p_value for own in estimates]), strict=True)
    ]
    kind, headline, advice = _standing(best, others, gaps)
    alarm = _alarm(contenders, best, trivial)
    sentences = [
        _scores(best, contenders, recommended=kind != "unsettled" and not alarm),
        _backbone(best, contenders),
        _tie(best, tied, len(designs["val"].weights)),
        advice,
    ]
    seeds = None
    if kind not in ("winner", "alone"):
        closest = min(zip(others, estimates, strict=True), key=lambda pair: pair[1].value)
        seeds, settling = _to_settle(*closest, best.row.seeds, len(designs["test"].weights))
        sentences.append(settling)
    if alarm:
        sentences.insert(0, _capital(alarm[2]))
        kind, headline = alarm[:2]
    return Verdict(
        kind=kind,
        method=best.row.method,
        model=best.row.model,
        name=best.name,
        headline=_capital(headline),
        detail=" ".join(filter(None, sentences)),
        gaps=gaps,
        tied=[other.name for other in tied],
        more_seeds=seeds,
        run=best.best_run,
    )


def choose(contenders: Sequence[Contender], design: Design) -> tuple[Contender, list[Contender]]:
    """The cheapest within one standard error of the best on validation images, and the others that are within it."""
    scores = {own.name: own.validation for own in contenders if own.validation is not None}
    ranked = sorted(contenders, key=lambda own: -Estimate.of(scores[own.name], *design).value)
    gaps = (Estimate.of(scores[ranked[0].name] - scores[own.name], *design) for own in ranked)
    tied = [own for own, gap in zip(ranked, gaps, strict=True) if gap.value <= gap.error]
    best = next(own for own in tied if own.cost <= _ALIKE * min(other.cost for other in tied))
    return best, [own for own in tied if own is not best]


def _few(names: Sequence[str]) -> str:
    return join_words(list(names) if len(names) <= 3 else [*names[:2], f"{len(names) - 2} other methods"])


def _capital(sentence: str) -> str:
    """Names keep their case."""
    return f"The {sentence[4:]}" if sentence.startswith("the ") else sentence


def _standing(best: Contender, others: Sequence[Contender], gaps: Sequence[Gap]) -> tuple[str, str, str]:
    """The verdict's kind, its headline, and a sentence on how sure it is."""
    seeds, chosen = best.row.seeds, best.prose
    close = [other.prose for other, gap in zip(others, gaps, strict=True) if gap.p_value >= _SIGNIFICANT]
    ranked = sorted(zip(others, gaps, strict=True), key=lambda pair: pair[1].gap)
    above = [other.prose for other, gap in ranked if gap.p_value < _SIGNIFICANT and gap.gap < 0]
    if not gaps:
        return "alone", f"Only {chosen} was trained.", "Name more --methods to compare it."
    if above:
        headline = f"{chosen} was chosen on validation images, but {_few(above)} did better on test."
        return "unsettled", headline, "No method is a clear choice."
    if seeds < SEEDS_FOR_A_WINNER and all(gap.gap > 0 for gap in gaps):
        noise = f"Its lead over {_few(close)} is within the noise. " if close else ""
        advice = f"{noise}{'One seed' if seeds == 1 else 'Two seeds'} cannot show that a lead will hold."
        return "ahead", f"{chosen} is ahead in this run.", advice
    if close:
        rivals = close if len(close) <= 3 else [f"{len(close)} other methods"]
        headline = f"{join_words([chosen, *rivals])} tie{' in this run' if seeds < SEEDS_FOR_A_WINNER else ''}."
        return "tie", headline, "The gaps between them on test images are within the noise."
    advice = f"Its lead over every other method holds across {seeds} seeds, allowing for the number of methods."
    return "winner", f"{chosen} wins.", advice


def _scores(best: Contender, contenders: Sequence[Contender], *, recommended: bool) -> str:
    row, start = best.row, f"Use {best.prose}: its" if recommended else f"For {best.prose},"
    text = (
        f"{start} balanced accuracy is {row.balanced_accuracy:.1%} on clean test images "
        f"and {row.corrupted_balanced_accuracy:.1%} on corrupted ones"
    )
    baseline = next((own for own in contenders if own.row.baseline), best)
    if baseline is not best:
        text += (
            f", against {baseline.row.balanced_accuracy:.1%} and {baseline.row.corrupted_balanced_accuracy:.1%} for "
            f"{baseline.prose}, at {row.train_seconds / baseline.row.train_seconds:.1f}× the training time"
        )
    return f"{text}."


def _backbone(best: Contender, contenders: Sequence[Contender]) -> str:
    """Whether another model, with no method, gains more than any method gains on the first."""
    first = [own for own in contenders if own.row.model == contenders[0].row.model]
    if (
        not best.row.baseline
        or best.row.model == first[0].row.model
        or len(first) < 2
        or best.test.mean() <= max(own.test.mean() for own in first)
    ):
        return ""
    return (
        f"The model matters more here than any method: with none, it is ahead of every method on {first[0].row.model}."
    )


def _tie(best: Contender, tied: Sequence[Contender], images: int) -> str:
    if not tied:
        return ""
    cheaper = any(other.cost > _ALIKE * best.cost for other in tied)
    why = "none of them is cheaper to train" if cheaper else "it scores highest there"
    return f"The {images:,} validation images cannot tell it from {_few([other.prose for other in tied])}, and {why}."


def _to_settle(rival: Contender, gap: Estimate, seeds: int, images: int) -> tuple[int | None, str]:
    """How many seeds to run next, and a sentence on the seeds and images that would settle the closest gap."""
    size = max(abs(gap.value), _SMALLEST_GAP)
    excess = (_DETECTABLE * gap.error / size) ** 2  # How many times too large the variance is.
    needs, more_seeds = [], max(seeds, SEEDS_FOR_A_WINNER)
    if excess * gap.from_images > 0.75:  # Seeds alone could hardly do it.
        needs.append(f"about {float(f'{images * max(excess, 1.5):.2g}'):,.0f} test images in place of {images:,}")
        more_seeds = max(more_seeds, math.ceil(seeds * excess * (1 - gap.from_images)))
    else:
        more_seeds = max(
            more_seeds, seeds + 1, math.ceil(seeds * excess * (1 - gap.from_images) / (1 - excess * gap.from_images))
        )
    needs[:0] = [f"--seeds {more_seeds}"] * (more_seeds > seeds)
    points = f"{100 * size:.1f} points" if size > _SMALLEST_GAP else "one point"
    return (
        more_seeds if more_seeds > seeds else None,
        f"To settle a gap of {points} to {rival.prose} would take {join_words(needs)}.",
    )


def _alarm(contenders: Sequence[Contender], best: Contender | None, trivial: Trivial) -> tuple[str, str, str] | None:
    """The kind, headline and first sentence of a verdict on models that should not be used as they are."""
    if not any((own.row.balanced_accuracy_interval or [0])[0] > trivial.balanced_accuracy for own in contenders):
        detail = (
            f"That answer scores {trivial.accuracy:.1%} accuracy and {trivial.balanced_accuracy:.1%} balanced "
            "accuracy. Train for longer, or add images, before you use any of them."
        )
        return "trivial", f"No model clearly beats always answering “{trivial.label}”.", detail
    if best and (missing := best.never_predicted):
        detail = "Its scores hide that. Train for longer, or add images of what it misses."
        return "missing classes", f"The best model, {best.prose}, never predicts {quoted(missing)}.", detail
    return None
