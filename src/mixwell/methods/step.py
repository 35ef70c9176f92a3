"""What one call of `Objective` returns."""

from typing import NamedTuple

import torch
from torch import Tensor

from mixwell.nn.losses import Criterion, takes_probabilities


class Step(NamedTuple):
    """The result of one call of `Objective`.

    Attributes:
        loss: the scalar loss to backpropagate.
        logits: the `(N, K)` logits of the first view, in at least float32.
        targets: the `(N, K)` float32 targets of the first view, after label smoothing and mixing. With a teacher, its
            probabilities stand in for missing labels. Otherwise an unknown label stays NaN.
        terms: the detached, unweighted terms of the loss by name: "classification", and others such as "hard" and
            "consistency" where the method has them. With a teacher there is also "distillation".
    """

    loss: Tensor
    logits: Tensor
    targets: Tensor
    terms: dict[str, Tensor]

    @property
    def accuracy(self) -> Tensor:
        """The mean target weight of the predicted class, as a scalar in [0, 1].

        For example, predicting A scores 0.7 against the mixed target 0.7 A + 0.3 B. With independent
        labels, an image counts as right only as far as every known label is.
        """
        if self.logits.shape[1] == 1:
            return torch.where(self.logits > 0, self.targets, 1 - self.targets).mean()
        return self.targets.gather(1, self.logits.argmax(1, keepdim=True)).clamp(max=1).mean()


class MultiLabelStep(Step):
    """The step of a model whose logits each have their own sigmoid."""

    @property
    def accuracy(self) -> Tensor:
        agreement = torch.where(self.logits > 0, self.targets, 1 - self.targets)
        return agreement.nan_to_num(1).amin(1).mean()


class SigmoidStep(Step):
    """The step of a model that ends in a sigmoid, whose `logits` are therefore probabilities."""

    @property
    def accuracy(self) -> Tensor:
        step_type = MultiLabelStep if self.logits.shape[1] > 1 else Step
        return step_type(self.loss, self.logits - 0.5, self.targets, self.terms).accuracy


def make_step(loss: Tensor, logits: Tensor, targets: Tensor, terms: dict[str, Tensor], criterion: Criterion) -> Step:
    """Return the kind of step whose accuracy suits the loss."""
    step_type: type[Step] = Step
    if takes_probabilities(criterion.loss):
        step_type = SigmoidStep
    elif criterion.multi_label:
        step_type = MultiLabelStep
    return step_type(loss, logits, targets, {name: term.detach() for name, term in terms.items()})
