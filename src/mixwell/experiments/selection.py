"""Select a method, on all the evidence that is not test."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from mixwell.checks import Array
from mixwell.evaluation.statistics import Estimate, Sampling
from mixwell.methods.registry import BASELINE
from mixwell.runs.records import MethodResult
from mixwell.text import join_words

_SAME_COST_FACTOR = 1.2
_MAX_GAP_OF_A_TIE = 0.005
"""However noisy the validation score is, no more of it than this is given up for a cheaper method."""


class Candidate(NamedTuple):
    """One method on one model.

    Attributes:
        row: Its means over the seeds.
        cost: Its counted training cost, in any unit that the candidates share.
        validation: `(seeds, images)`: what each validation image contributes to the mean of its clean and corrupted
            scores.
        test: The same on the test images.
        best_run: The folder of its best seed, within the comparison's.
        never_predicted: The classes of test images that this run never predicts.
        shifted_validation: `(seeds, images)`: the same for its score on the shifted images that select the method.
        shifted_test: The same on the shifted images that are reported.
    """

    row: MethodResult
    cost: float
    validation: Array | None
    test: Array
    best_run: str
    never_predicted: Sequence[str] = ()
    shifted_validation: Array | None = None
    shifted_test: Array | None = None

    @property
    def in_prose(self) -> str:
        """Its name in a sentence, where "none wins" would say the opposite of what it means."""
        return "the baseline" if self.row.name == BASELINE else self.row.name.removeprefix(f"{BASELINE}@")


class Shift(NamedTuple):
    """The user's sets of shifted images: their names, the images that select the method, and those reported."""

    names: Sequence[str]
    validation: Sampling
    test: Sampling


class Evidence(NamedTuple):
    """The images that the candidates were scored on. `test_images` and `score` are what to call things."""

    test: Sampling
    validation: Sampling | None
    test_images: str = "test images"
    shift: Shift | None = None
    score: str = "balanced accuracy"


class Selection(NamedTuple):
    """The selected candidate, those that the validation images cannot tell from it, and the reason in words."""

    best: Candidate
    tied: list[Candidate]
    reason: str


def select(candidates: Sequence[Candidate], validation: Sampling, shift: Shift | None = None) -> Selection:
    """Keep the candidates that tie with the best on the user's shift, and of those take the best on validation.

    A cheaper one is preferred if it is within one standard error of that, and within half a point.
    """
    sentences = []
    if shift is not None:
        candidates = [
            candidate
            for candidate, _ in _level_with_best(candidates, lambda each: each.shifted_validation, shift.validation)
        ]
        images = (
            f"the {len(shift.validation.weights):,} images of {join_words(shift.names)} that were set aside for that"
        )
        if len(candidates) == 1:
            return Selection(candidates[0], [], f"It was selected as the best on {images}.")
        sentences.append(f"It was selected among {len(candidates)} methods that tie on {images}.")

    level = _level_with_best(candidates, lambda each: each.validation, validation)
    close = [candidate for candidate, gap in level if gap <= _MAX_GAP_OF_A_TIE]
    lowest_cost = min(candidate.cost for candidate in close)
    best = next(candidate for candidate in close if candidate.cost <= _SAME_COST_FACTOR * lowest_cost)
    tied = [candidate for candidate, _ in level if candidate is not best]
    images = f"the {len(validation.weights):,} validation images"
    if tied:
        reason = "it scores highest there" if best is close[0] else "it is as good and costs less to train"
        others = some_of([other.in_prose for other in tied])
        sentences.append(f"It ties with {others} on {images}, and was selected because {reason}.")
    elif sentences:
        sentences.append(f"Of those, it scores highest on {images}.")
    elif len(candidates) > 1:
        sentences.append(f"It was selected as the best on {images}.")
    return Selection(best, tied, " ".join(sentences))


def _level_with_best(
    candidates: Sequence[Candidate], scores_of: Callable[[Candidate], Array | None], sampling: Sampling
) -> list[tuple[Candidate, float]]:
    """Return the candidates within one standard error of the best, the best first, each with its gap."""
    pairs = [(candidate, scores_of(candidate)) for candidate in candidates]
    scored = [(candidate, scores) for candidate, scores in pairs if scores is not None]
    scored.sort(key=lambda pair: -Estimate.of(pair[1], *sampling).value)
    _, top_scores = scored[0]
    gaps = [(candidate, Estimate.of_difference(top_scores, scores, sampling)) for candidate, scores in scored]
    return [(candidate, gap.value) for candidate, gap in gaps if gap.value <= gap.standard_error]


def some_of(names: Sequence[str]) -> str:
    """Join up to three names of methods, or else name two and count the others."""
    return join_words(names if len(names) <= 3 else [*names[:2], f"{len(names) - 2} other methods"])
