"""Measure what a copy of a model, such as one in int8, loses against the original."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from mixwell.checks import Array
from mixwell.task import Task

MIN_VALIDATION_IMAGES = 1000
"""With fewer, the changes in the predictions that cancel by chance hide a loss of one point."""
MAX_DISAGREEMENT_PER_LOSS = 10
"""An underconfident model makes every change look cheap, so the share that changes is limited too."""


class Fidelity(NamedTuple):
    """How a copy's predictions differ from the original's.

    Attributes:
        num_images: The number of images that both classified.
        agreement: The share of their predictions that are the same.
        expected_loss: The accuracy that the changed predictions cost, going by the original's own probabilities. A
            change between two classes that were about equally likely costs almost nothing.
        num_validation: How many of the images are labelled validation images.
        score_name: What the main score is called.
        scores: That score on those, of the original and of the copy, or None if there are none.
        is_measured: Whether they are enough to show a loss of one point.
        proven_loss: The loss on them less two standard errors, by which even a few images show a large loss.
    """

    num_images: int
    agreement: float
    expected_loss: float
    num_validation: int
    score_name: str
    scores: tuple[float, float] | None
    is_measured: bool
    proven_loss: float

    @property
    def loss(self) -> float:
        """The accuracy that is lost: as measured on validation images if they are enough, or else as expected."""
        if self.scores and self.is_measured:
            return self.scores[0] - self.scores[1]
        return max(self.expected_loss, self.proven_loss, (1 - self.agreement) / MAX_DISAGREEMENT_PER_LOSS)

    def describe(self) -> str:
        """Say all that in a few sentences."""
        sentences = []
        if self.scores:
            original, copy = self.scores
            sentences.append(
                f"On {self.num_validation:,} validation images, its {self.score_name} is {copy:.1%}, and the float "
                f"model's is {original:.1%}."
            )
        agreement = f"agrees with the float model on {self.agreement:.1%} of {self.num_images:,} images"
        if self.is_measured:
            return " ".join([*sentences, f"It {agreement}."])
        reason = "Those are too few to show a small loss" if self.scores else "There are no validation images"
        estimate = f"which suggests a loss of {100 * self.loss:.1f} points"
        return " ".join([*sentences, f"{reason}, so it was judged by agreement. It {agreement}, {estimate}."])


def measure_fidelity(
    original: Tensor,
    copy: Tensor,
    labels: Array,
    task: Task,
    temperature: float,
    decision_offsets: Sequence[float] | None,
) -> Fidelity:
    """Compare two models' predictions.

    Args:
        original: The original's `(N, K)` logits.
        copy: The copy's logits for the same images.
        labels: The labels of the first images, which are the validation images. There may be none.
        task: The kind of label.
        temperature: What calibrates the original's logits.
        decision_offsets: What the decision rule of both adds to the logits.
    """
    copy = copy.nan_to_num()
    predicted = [task.decide(logits, decision_offsets) for logits in (original, copy)]
    # With the offsets, the probabilities are those for which the rule takes the most probable.
    calibrated = (original.double() + torch.tensor(decision_offsets or 0.0)) / temperature
    expected = [task.expected_score(calibrated, prediction) for prediction in predicted]

    scores, is_measured, proven_loss = None, False, 0.0
    if task.class_counts(labels).any():
        weights, leverage, credits = task.balanced_weights(labels), task.leverage(labels), []
        for logits, prediction in zip((original, copy), predicted, strict=True):
            correct = task.is_correct(prediction[: len(labels)].numpy(), labels).astype(float)
            credits.append(task.credit(correct, task.log_odds(logits[: len(labels)]).numpy(), labels))
        scores = float(np.average(credits[0], weights=weights)), float(np.average(credits[1], weights=weights))
        measured_loss = scores[0] - scores[1]
        deviations = credits[0] - credits[1] - measured_loss
        proven_loss = measured_loss - 2 * float(np.linalg.norm(weights * deviations) / weights.sum())
        effective_images = leverage.sum() ** 2 / (leverage @ leverage)  # A rare class's few images weigh heavily.
        is_measured = bool(round(effective_images) >= MIN_VALIDATION_IMAGES)
    return Fidelity(
        num_images=len(original),
        agreement=task.agreement(predicted[0].numpy(), predicted[1].numpy()),
        expected_loss=expected[0] - expected[1],
        num_validation=len(labels),
        score_name=task.terms.score,
        scores=scores,
        is_measured=is_measured,
        proven_loss=proven_loss,
    )
