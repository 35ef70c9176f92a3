"""Say which method to use, how sure that is, and what would settle it."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from mixwell.evaluation.statistics import Estimate, holm
from mixwell.experiments.selection import Candidate, Evidence, select, some_of
from mixwell.report.advice import MAX_SUGGESTED_SEEDS
from mixwell.runs.records import Gap, Verdict, VerdictKind
from mixwell.text import join_words, quote_classes

SEEDS_FOR_A_WINNER = 3
_ALPHA = 0.05
_STANDARD_ERRORS_FOR_POWER = 2.8  # A true gap of this many standard errors is significant four times in five.
_MIN_GAP_TO_SETTLE = 0.01


class TrivialModel(NamedTuple):
    """A model that ignores the image, in words, and its main score."""

    name: str
    score: float


class _Finding(NamedTuple):
    kind: VerdictKind
    headline: str
    explanation: str


def judge(candidates: Sequence[Candidate], evidence: Evidence, trivial: TrivialModel) -> Verdict:
    """Select a candidate, and then test its lead over each of the others on images that had no part in that."""
    if evidence.validation is None:
        failure = _failure(candidates, None, trivial)
        return Verdict(
            kind=VerdictKind.NO_VALIDATION,
            method=None,
            headline=failure.headline if failure else "No method is recommended.",
            detail="Selecting a method on the test images would bias its score. Run again with a validation split.",
        )
    best, tied, reason = select(candidates, evidence.validation, evidence.shift)
    others = [candidate for candidate in candidates if candidate is not best]
    leads = [_lead(best, other, evidence) for other in others]
    images = (
        evidence.test_images if evidence.shift is None else f"reported images of {join_words(evidence.shift.names)}"
    )
    gaps = [
        Gap(against=other.row.name, gap=lead.value, interval=lead.interval(-1, 1), p_value=p_value)
        for other, lead, p_value in zip(others, leads, holm([lead.p_value for lead in leads]), strict=True)
    ]
    standing, failure = _standing(best, others, gaps, images), _failure(candidates, best, trivial)

    sentences = [
        failure.explanation if failure else "",
        _describe_scores(
            best, candidates, evidence, recommended=standing.kind != VerdictKind.UNSETTLED and not failure
        ),
        _describe_shift(best, candidates),
        _describe_model_effect(best, candidates),
        reason,
        standing.explanation,
    ]
    more_seeds = None
    if standing.kind not in (VerdictKind.WINNER, VerdictKind.ALONE) and not failure:
        rival, lead = min(zip(others, leads, strict=True), key=lambda pair: pair[1].value)
        num_images = len((evidence.test if evidence.shift is None else evidence.shift.test).weights)
        more_seeds, sentence = _what_would_settle(rival, lead, best.row.seeds, num_images, images)
        sentences.append(sentence)
    finding = failure or standing
    return Verdict(
        kind=finding.kind,
        method=best.row.method,
        model=best.row.model,
        name=best.row.name,
        headline=_capitalise(finding.headline),
        detail=" ".join(sentence for sentence in sentences if sentence),
        gaps=gaps,
        tied=[candidate.row.name for candidate in tied],
        more_seeds=more_seeds,
        run=best.best_run,
        certainty=finding.explanation,
        selection=f"{reason} Its lead was then measured on the {images}.".strip(),
    )


def _lead(best: Candidate, other: Candidate, evidence: Evidence) -> Estimate:
    """Measure it on the kind of image that selected the method."""
    if evidence.shift is None or best.shifted_test is None or other.shifted_test is None:
        return Estimate.of_difference(best.test, other.test, evidence.test)
    return Estimate.of_difference(best.shifted_test, other.shifted_test, evidence.shift.test)


def _standing(best: Candidate, others: Sequence[Candidate], gaps: Sequence[Gap], images: str) -> _Finding:
    """Say how the selected candidate stands on the `images` that the gaps were measured on."""
    num_seeds, name = best.row.seeds, best.in_prose
    if not others:
        return _Finding(VerdictKind.ALONE, f"Only {name} was trained.", "Name more --methods to compare it.")
    pairs = list(zip(others, gaps, strict=True))
    close = [other.in_prose for other, gap in pairs if gap.p_value >= _ALPHA]
    pairs.sort(key=lambda pair: pair[1].gap)
    better = [other.in_prose for other, gap in pairs if gap.p_value < _ALPHA and gap.gap < 0]
    if better:
        headline = f"{name} was selected, but {some_of(better)} did better on the {images}."
        return _Finding(VerdictKind.UNSETTLED, headline, "No method is a clear choice.")
    if num_seeds < SEEDS_FOR_A_WINNER and all(gap.gap > 0 for gap in gaps):
        noise = f"Its lead over {some_of(close)} is within the noise. " if close else ""
        seeds = "One seed" if num_seeds == 1 else "Two seeds"
        return _Finding(
            VerdictKind.AHEAD, f"{name} is ahead in this run.", f"{noise}{seeds} cannot show that a lead will hold."
        )
    if close:
        rivals = close if len(close) <= 3 else [f"{len(close)} other methods"]
        headline = f"{join_words([name, *rivals])} tie{' in this run' if num_seeds < SEEDS_FOR_A_WINNER else ''}."
        explanation = f"On the {images}, its gap to {some_of(close)} is within the noise."
        return _Finding(VerdictKind.TIE, headline, explanation)
    explanation = "Its lead over every other method is significant, allowing for the seeds and the number of methods."
    return _Finding(VerdictKind.WINNER, f"{name} wins.", explanation)


def _failure(candidates: Sequence[Candidate], best: Candidate | None, trivial: TrivialModel) -> _Finding | None:
    """Say why the models should not be used as they are, if there is a reason."""
    lower_bounds = [(candidate.row.score_interval or [0])[0] for candidate in candidates]
    if max(lower_bounds) <= trivial.score:
        return _Finding(
            VerdictKind.TRIVIAL,
            f"No model clearly beats {trivial.name}.",
            f"That scores {trivial.score:.1%}. Train for longer, or add images, before you use any of these models.",
        )
    if best is not None and best.never_predicted:
        return _Finding(
            VerdictKind.MISSING_CLASSES,
            f"The best model, {best.in_prose}, never predicts {quote_classes(best.never_predicted)}.",
            "The overall scores hide the classes that it never predicts. Train for longer, or add images of those.",
        )
    return None


def _describe_scores(best: Candidate, candidates: Sequence[Candidate], evidence: Evidence, *, recommended: bool) -> str:
    row = best.row
    subject = f"Use {best.in_prose}: its" if recommended else f"For {best.in_prose},"
    sentence = (
        f"{subject} {evidence.score} is {row.score:.1%} on clean {evidence.test_images} "
        f"and {row.corrupted_score:.1%} on corrupted ones"
    )
    baseline = next((candidate for candidate in candidates if candidate.row.baseline), best)
    if baseline is not best:
        sentence += (
            f", against {baseline.row.score:.1%} and {baseline.row.corrupted_score:.1%} for "
            f"{baseline.in_prose}, at {best.cost / baseline.cost:,.1f}× the training cost"
        )
    return f"{sentence}."


def _describe_shift(best: Candidate, candidates: Sequence[Candidate]) -> str:
    baseline = next((candidate for candidate in candidates if candidate.row.baseline), best)
    clauses = []
    for name, scores in (best.row.shifted or {}).items():
        clauses.append(f"{scores.score:.1%} on {name}")
        if baseline is not best and baseline.row.shifted:
            clauses[-1] += f", against {baseline.row.shifted[name].score:.1%}"
    return f"It scores {'; '.join(clauses)}." if clauses else ""


def _describe_model_effect(best: Candidate, candidates: Sequence[Candidate]) -> str:
    """Say so if another model with no method beats every method on the first model."""
    first_model = candidates[0].row.model
    on_first_model = [candidate for candidate in candidates if candidate.row.model == first_model]
    if not best.row.baseline or best.row.model == first_model or len(on_first_model) < 2:
        return ""
    if best.test.mean() <= max(candidate.test.mean() for candidate in on_first_model):
        return ""
    return f"The model matters more here than the method: with no method, it is ahead of every method on {first_model}."


def _what_would_settle(
    rival: Candidate, lead: Estimate, num_seeds: int, num_images: int, images: str
) -> tuple[int | None, str]:
    """Return how many seeds to run next, and a sentence on the seeds and images that would settle the closest gap."""
    gap = max(abs(lead.value), _MIN_GAP_TO_SETTLE)
    # The variance from each source, as a multiple of the total that would let the gap be detected.
    excess = (_STANDARD_ERRORS_FOR_POWER * lead.standard_error / gap) ** 2
    from_images, from_seeds = excess * lead.image_share, excess * (1 - lead.image_share)
    needs = []
    if from_images > 0.75:  # More seeds alone could hardly do it.
        seeds_needed = math.ceil(num_seeds * from_seeds)
        images_needed = float(f"{num_images * max(excess, 1.5):.2g}")
        needs.append(f"about {images_needed:,.0f} {images} in place of {num_images:,}")
    else:
        seeds_needed = max(num_seeds + 1, math.ceil(num_seeds * from_seeds / (1 - from_images)))
    seeds_needed = max(seeds_needed, SEEDS_FOR_A_WINNER)
    if seeds_needed > num_seeds:
        needs.insert(0, f"--seeds {seeds_needed}" if seeds_needed <= MAX_SUGGESTED_SEEDS else f"{seeds_needed} seeds")
    points = f"{100 * gap:.1f} points" if gap > _MIN_GAP_TO_SETTLE else "one point"
    sentence = f"To confirm a gap of {points} to {rival.in_prose}, you would need {join_words(needs)}."
    return seeds_needed if seeds_needed > num_seeds else None, sentence


def _capitalise(sentence: str) -> str:
    """Only "the baseline" gets a capital. Names keep their case."""
    return f"The {sentence.removeprefix('the ')}" if sentence.startswith("the ") else sentence
