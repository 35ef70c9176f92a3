"""The Jensen-Shannon consistency loss, and the adapter that applies a user's loss to soft targets."""

import math
from collections.abc import Callable
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, one_hot

from mixwell.nn.modules import outside_graph
from mixwell.nn.targets import are_indices, unsmoothed

Loss = Callable[[Tensor, Tensor], Tensor]
"""`(logits, labels)` to a loss, where the labels are target rows or class indices."""


def js_divergence(*logits: Tensor, multi_label: bool = False) -> Tensor:
    """The Jensen-Shannon divergence between two or more `(N, K)` views, in nats, averaged over the batch.

    It is the mean over the views of KL(pᵢ ‖ M), with M the mean of the pᵢ. Gradients flow through every view.
    It works from log-probabilities in at least float32, so they stay finite however sure the network is.
    With `multi_label`, or with one logit, each logit is a sigmoid's, and the classes' divergences are averaged.
    """
    if not all(isinstance(view, Tensor) and view.is_floating_point() for view in logits):
        raise TypeError("js_divergence takes float tensors of logits, one argument for each view")
    if len(logits) < 2 or logits[0].ndim != 2 or len({view.shape for view in logits}) > 1:
        shapes = [tuple(view.shape) for view in logits]
        raise ValueError(f"js_divergence needs two or more (N, K) logits of one shape, got {shapes}")
    stacked = torch.stack(logits)
    if multi_label or stacked.shape[2] == 1:
        stacked = torch.stack([stacked, torch.zeros_like(stacked)], dim=3).flatten(1, 2)
    log_p = stacked.to(torch.promote_types(stacked.dtype, torch.float32)).log_softmax(2)
    log_p = log_p.clamp(min=-1e4)  # A class masked with -inf has p = 0 either way, and now no inf - inf.
    log_mean = log_p.logsumexp(0) - math.log(len(logits))
    return (log_p.exp() * (log_p - log_mean)).sum() / max(stacked.shape[:2].numel(), 1)


class Criterion:
    """`loss` as a function of `(logits, target rows)` that gives what the user's own loop would, on unmixed labels.

    Which labels a loss takes cannot be read from its signature, so the first call tries it on a few made-up rows.
    `indices` says that the user's labels are class indices, and `smoothing` what was since spread over the rows.
    With `priors`, the loss sees the logits plus the log of the priors (Menon et al. 2021). The network then need not
    learn that some classes are rare, and its own logits treat all classes alike.
    """

    def __init__(self, loss: Loss, *, indices: bool) -> None:
        self.loss, self.indices, self.smoothing = loss, indices, 0.0
        self.priors: Tensor | None = None
        self._takes_rows = True if loss is cross_entropy else None

    @classmethod
    def of(cls, loss: Loss, labels: Tensor, classes: int) -> "Criterion":
        """For one call with these labels."""
        return loss if isinstance(loss, Criterion) else cls(loss, indices=are_indices(labels, classes))

    def __call__(self, logits: Tensor, targets: Tensor) -> Tensor:
        loss = self.loss
        if self.priors is not None:  # A class with no image counts as the commonest, or nothing would hold it down.
            logits = logits + torch.where(self.priors > 0, self.priors, self.priors.max()).log()
        if self.indices and type(loss) is nn.CrossEntropyLoss and loss.weight is not None and loss.reduction == "mean":
            # torch divides by the sum of the labels' weights for indices, but by their number for rows.
            weight = (unsmoothed(targets, self.smoothing, self.priors) * loss.weight).sum().clamp(min=1e-12)
            total = cross_entropy(logits, targets, loss.weight, reduction="sum", label_smoothing=loss.label_smoothing)
            return total / weight
        if self._takes_rows is None:
            self._takes_rows = outside_graph(self._try_rows)(logits)
        return loss(logits, targets) if self._takes_rows else expected_loss(loss, logits, targets)

    @torch.no_grad()
    def _try_rows(self, like: Tensor) -> bool:
        """Rows are the cheaper form, so they are used unless indices work and give another answer."""
        classes = like.shape[1]
        if classes == 1:
            return True
        count = 7 if classes == 5 else 5  # Never the number of classes, or indices would broadcast like a row.
        logits = torch.arange(count * classes, device=like.device).sin().view(count, classes).to(like.dtype)
        labels = torch.arange(count, device=like.device) ** 2 % classes
        rows = 0.75 * one_hot(labels, classes) + 0.25 * one_hot((labels + 1) % classes, classes)
        logits = logits.log_softmax(1)  # Valid as logits and as log-probabilities.
        by_rows = _attempt(lambda: self.loss(logits, rows))
        if by_rows is not None and not self.indices:
            return True
        by_indices = _attempt(lambda: expected_loss(self.loss, logits, rows))
        if by_indices is None:
            return True
        return by_rows is not None and by_rows.shape == by_indices.shape and by_rows.allclose(by_indices, rtol=1e-4)


def _attempt(call: Callable[[], Tensor]) -> Tensor | None:
    try:
        return call().float()
    except (RuntimeError, ValueError, TypeError, IndexError, AssertionError):
        return None


def expected_loss(loss: Loss, logits: Tensor, targets: Tensor) -> Tensor:
    """The mean of `loss` over class indices drawn from the rows: λ·loss(a) + (1 - λ)·loss(b) for a mix of two.

    Each row's classes are laid along [0, 1], heaviest first. Between two neighbouring ends every sample has one class,
    so `loss` sees whole batches and keeps its own reduction. The share of an ignored label adds nothing.
    """
    weights, classes = targets.sort(dim=1, descending=True, stable=True)
    ends = weights.double().cumsum(1).round(decimals=6)
    cuts = [0.0, *ends[ends > 0].unique().tolist()]
    if cuts[-1] > 1 + 1e-4:
        raise ValueError("this loss takes class indices, which cannot describe multi-hot labels")
    total = logits[:0].sum()
    for start, stop in pairwise(cuts):
        position = (ends <= start).sum(1)
        if len(rows := (position < ends.shape[1]).nonzero()[:, 0]) == len(logits):
            total = total + (stop - start) * loss(logits, classes[rows, position])
        else:
            total = total + (stop - start) * len(rows) / len(logits) * loss(logits[rows], classes[rows, position[rows]])
    return total
