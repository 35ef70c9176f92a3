"""The loss of knowledge distillation (Hinton et al. 2015)."""

import torch
from torch import Tensor
from torch.nn.functional import kl_div

from mixwell import checks
from mixwell.nn.logits import log_probabilities, stack_distributions


def distillation_loss(
    logits: Tensor, teacher_logits: Tensor, *, temperature: float = 1.0, multi_label: bool = False
) -> Tensor:
    """Compute T² · KL(teacher ‖ student), with both sets of logits divided by the temperature T.

    The divergence is summed over the classes and averaged over the batch. The factor T² keeps the size of the gradient
    about the same at any temperature. No gradient reaches the teacher.

    Args:
        logits: the student's `(N, K)` float logits.
        teacher_logits: the teacher's `(N, K)` float logits, for the same images and the same order of classes.
        temperature: T, above 0. A higher one shows the student more of how the teacher ranks the unlikely classes.
        multi_label: whether each logit goes through a sigmoid, in which case the divergences of the classes are
            averaged. A single logit is always treated this way.

    Returns:
        A scalar in at least float32, which is 0 if the logits are equal.
    """
    check_temperature(temperature)
    if logits.ndim != 2 or logits.shape != teacher_logits.shape:
        raise ValueError(
            f"the student and the teacher must both give (N, K) logits of one shape, got {tuple(logits.shape)} and "
            f"{tuple(teacher_logits.shape)}"
        )
    both = stack_distributions([logits, teacher_logits.detach()], multi_label)
    student, teacher = log_probabilities(both, temperature)
    return temperature**2 * kl_div(student, teacher, reduction="batchmean", log_target=True)


def soft_target_loss(logits: Tensor, targets: Tensor, *, temperature: float) -> Tensor:
    """Compute the same loss from a teacher's probabilities, which may have been mixed.

    Args:
        logits: the student's `(N, K)` float logits.
        targets: the teacher's `(N, K)` probabilities at the temperature.
        temperature: T, above 0.

    Returns:
        T² · KL(targets ‖ softmax(logits / T)), averaged over the batch.
    """
    return temperature**2 * kl_div(log_probabilities(logits, temperature), targets, reduction="batchmean")


def independent_target_loss(logits: Tensor, targets: Tensor, *, temperature: float) -> Tensor:
    """Compute the same where each logit has its own sigmoid.

    Args:
        logits: the student's `(N, K)` logits.
        targets: the `(N, K)` probabilities of the labels at the same temperature.
        temperature: what the student's logits are divided by.

    Returns:
        The mean over the images and the labels of `soft_target_loss` for a label's presence and its absence.
    """
    two_class_targets = torch.stack([targets.flatten(), 1 - targets.flatten()], dim=1).clamp(min=0)
    return soft_target_loss(stack_distributions([logits], True)[0], two_class_targets, temperature=temperature)


def check_temperature(temperature: float) -> float:
    """Return the temperature as a float. Raise unless it is a number above 0."""
    if checks.number("temperature", temperature) <= 0:
        raise ValueError(f"temperature must be above 0, got {temperature!r}")
    return float(temperature)
