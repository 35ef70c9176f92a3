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
        agreement: The share of those on which they predict the same.
        expected_loss: The accuracy that the changed predictions cost, going by the original's own probabilities. A
            change between two classes that were about equally likely costs almost nothing.
        num_validation: How many of the images are labelled validation images.
        accuracies: The balanced accuracy on those, of the original and of the copy, or None if there are none.
        is_measured: Whether they are enough to show a loss of one point.
        proven_loss: The loss on them less two standard errors, by which even a few images show a large loss.
    """

    num_images: int
    agreement: float
    expected_loss: float
    num_validation: int
    accuracies: tuple[float, float] | None
    is_measured: bool
    proven_loss: float

    @property
    def loss(self) -> float:
        """The accuracy that is lost: as measured on validation images if they are enough, or else as expected."""
        if self.accuracies and self.is_measured:
            return self.accuracies[0] - self.accuracies[1]
        return max(self.expected_loss, self.proven_loss, (1 - self.agreement) / MAX_DISAGREEMENT_PER_LOSS)

    def describe(self) -> str:
        """Say all that in a few sentences."""
        sentences = []
        if self.accuracies:
            original, copy = self.accuracies
            sentences.append(
                f"On {self.num_validation:,} validation images, its balanced accuracy is {copy:.1%}, and the float "
                f"model's is {original:.1%}."
            )
        agreement = f"agrees with the float model on {self.agreement:.1%} of {self.num_images:,} images"
        if self.is_measured:
            return " ".join([*sentences, f"It {agreement}."])
        reason = "Those are too few to show a small loss" if self.accuracies else "There are no validation images"
        estimate = f"which suggests a loss of {100 * self.loss:.1f} points of accuracy"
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
    if decision_offsets is not None:  # The probabilities are then those for which the rule takes the most probable.
        original, copy = (logits + torch.tensor(decision_offsets) for logits in (original, copy))
    predicted = [task.decide(logits.nan_to_num()) for logits in (original, copy)]
    # A prediction's expected accuracy is the likelihood that the original gives it.
    expected = [task.nll(original.double() / temperature, prediction).neg().exp().mean() for prediction in predicted]

    accuracies, is_measured, proven_loss = None, False, 0.0
    if len(labels):
        weights = task.balanced_weights(labels)
        correct = [task.is_correct(prediction[: len(labels)].numpy(), labels) for prediction in predicted]
        accuracies = float(np.average(correct[0], weights=weights)), float(np.average(correct[1], weights=weights))
        measured_loss = accuracies[0] - accuracies[1]
        deviations = correct[0].astype(float) - correct[1] - measured_loss
        proven_loss = measured_loss - 2 * float(np.linalg.norm(weights * deviations) / weights.sum())
        effective_images = weights.sum() ** 2 / (weights @ weights)  # A rare class's few images weigh heavily.
        is_measured = bool(round(effective_images) >= MIN_VALIDATION_IMAGES)
    return Fidelity(
        num_images=len(original),
        agreement=float(task.is_correct(predicted[0].numpy(), predicted[1].numpy()).mean()),
        expected_loss=float(expected[0] - expected[1]),
        num_validation=len(labels),
        accuracies=accuracies,
        is_measured=is_measured,
        proven_loss=proven_loss,
    )
