"""The Jensen-Shannon consistency loss, and the adapter that applies a user's loss to soft targets."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy, binary_cross_entropy_with_logits, cross_entropy, one_hot

from mixwell.nn.logits import expand_binary_logits, log_probabilities, stack_distributions
from mixwell.nn.modules import run_eagerly
from mixwell.nn.targets import are_indices, expand_binary_targets, unsmoothed

Loss = Callable[[Tensor, Tensor], Tensor]
"""A function from `(logits, labels)` to a loss, where the labels are `(N, K)` soft targets or `(N,)` class indices."""
_PROBE_MARGINS = (5, 10, 20, 40, 80)
_PROBE_TOLERANCE = 1e-3
_CERTAINLY_ABSENT = -100.0  # As a logit.


def js_divergence(*logits: Tensor, multi_label: bool = False) -> Tensor:
    """Compute the Jensen-Shannon divergence between the predictions for two or more views.

    It is the mean over the views of KL(pᵢ ‖ M), with M the mean of the pᵢ. Gradients flow through every view. It is
    computed from log-probabilities, so it stays finite however confident the network is.

    Args:
        *logits: one `(N, K)` float tensor for each view, all of the same shape.
        multi_label: whether each logit goes through a sigmoid, in which case the divergences of the classes are
            averaged. A single logit is always treated this way.

    Returns:
        The divergence in nats, averaged over the batch: a scalar in at least float32, from 0 to the log of the number
        of views.
    """
    if not all(isinstance(view, Tensor) and view.is_floating_point() for view in logits):
        raise TypeError("js_divergence takes float tensors of logits, one argument for each view")
    if len(logits) < 2 or logits[0].ndim != 2 or len({view.shape for view in logits}) > 1:
        shapes = [tuple(view.shape) for view in logits]
        raise ValueError(f"js_divergence needs two or more (N, K) logits of one shape, got {shapes}")
    log_p = log_probabilities(stack_distributions(logits, multi_label))
    log_mean = log_p.logsumexp(0) - math.log(len(logits))
    return (log_p.exp() * (log_p - log_mean)).sum() / max(log_p.shape[:2].numel(), 1)


def hardest_logits(views: Sequence[Tensor], targets: Tensor, *, multi_label: bool = False) -> Tensor:
    """Pick, for each image, the view with the largest cross-entropy.

    Args:
        views: the `(N, K)` logits of each view.
        targets: the `(N, K)` soft targets that the views share.
        multi_label: whether each logit goes through a sigmoid. A single logit is always treated this way.

    Returns:
        `(N, K)` logits, through which gradients flow to the picked views.
    """
    stacked = torch.stack(list(views))
    with torch.no_grad():
        if multi_label or stacked.shape[2] == 1:
            losses = binary_cross_entropy_with_logits(stacked, targets.expand_as(stacked), reduction="none").nansum(2)
        else:
            losses = -(targets * stacked.log_softmax(2).clamp(min=-1e4)).sum(2)
    return stacked.take_along_dim(losses.argmax(0)[None, :, None], dim=0)[0]


def adjust_logits(logits: Tensor, priors: Tensor) -> Tensor:
    """Add the log of each class's prior to logits that treat all classes alike (Menon et al. 2021).

    Args:
        logits: `(N, K)` float logits, or a single logit for two classes.
        priors: the frequencies of the classes, which sum to 1.

    Returns:
        The logits for classes that are as common as that.
    """
    # A class with no images gets the largest prior. With log(0), no gradient would push its logit down.
    log_priors = torch.where(priors > 0, priors, priors.max()).log()
    return logits + (log_priors.diff() if logits.shape[1] == 1 else log_priors)


def is_binary_loss(loss: Loss) -> bool:
    """Return whether `loss` is torch's binary cross-entropy of logits."""
    return loss is binary_cross_entropy_with_logits or isinstance(loss, nn.BCEWithLogitsLoss)


def takes_probabilities(loss: Loss) -> bool:
    """Return whether `loss` is torch's binary cross-entropy of probabilities."""
    return loss is binary_cross_entropy or isinstance(loss, nn.BCELoss)


class Criterion:
    """Adapt a user's loss to soft targets, so that on unmixed labels it gives what the user's own loop would.

    A signature does not show whether a loss takes soft targets or class indices, applies a softmax, or smooths labels.
    So the first call that needs to know probes the loss with a small synthetic batch.

    Args:
        loss: a function from `(logits, labels)` to a loss.
        indices: whether the user's labels were class indices before they became soft targets.

    Attributes:
        multi_label: whether the labels were rows of independent targets. Those that are NaN add nothing to the loss.
        smoothing: the label smoothing that has been applied to the targets, in [0, 1].
        priors: `(K,)` class frequencies that sum to 1, or None. The loss sees the logits plus their log (logit
            adjustment, Menon et al. 2021). The network then need not learn that some classes are rare, and its own
            logits treat all classes alike.
    """

    def __init__(self, loss: Loss, *, indices: bool) -> None:
        self.loss, self.indices, self.smoothing = loss, indices, 0.0
        self.multi_label = False
        self.priors: Tensor | None = None
        self._takes_soft_targets = True if loss is cross_entropy else None
        self._applies_softmax = True if loss is cross_entropy else None
        self._smooths_labels = False if loss is cross_entropy else None

    @classmethod
    def of(cls, loss: Loss, labels: Tensor, classes: int) -> "Criterion":
        """Wrap a loss for use with one batch of labels.

        Args:
            loss: the user's loss, or a `Criterion`, which is returned as it is.
            labels: `(N,)` class indices or `(N, K)` soft targets.
            classes: the number of classes, K.

        Returns:
            A criterion without label smoothing or priors, unless `loss` was a criterion already.
        """
        if isinstance(loss, Criterion):
            return loss
        criterion = cls(loss, indices=are_indices(labels, classes))
        criterion.multi_label = is_binary_loss(loss) and not criterion.indices
        return criterion

    def __call__(self, logits: Tensor, targets: Tensor) -> Tensor:
        """Compute the loss.

        Args:
            logits: `(N, K)` float logits. A loss that applies a softmax gets a single logit z as (0, z).
            targets: `(N, K)` float32 soft targets in [0, 1].

        Returns:
            The loss, with the reduction of the wrapped function.
        """
        loss = self.loss
        if self.multi_label:
            logits, targets = self.mask_unknown(logits, targets), targets.nan_to_num()
        if self.smoothing:
            self._check_smooths_once(logits)
        if logits.shape[1] == 1:
            if self._applies_softmax is None:
                self._applies_softmax = bool(run_eagerly(applies_softmax)(loss, logits))
            if self._applies_softmax:  # The softmax of one logit is 1, whatever the logit is.
                logits, targets = expand_binary_logits(logits), expand_binary_targets(targets)
        if self.priors is not None:
            logits = adjust_logits(logits, self.priors)
        if self.indices and type(loss) is nn.CrossEntropyLoss and loss.weight is not None and loss.reduction == "mean":
            # torch divides by the sum of the labels' weights for class indices, but by N for soft targets.
            weight = (unsmoothed(targets, self.smoothing, self.priors) * loss.weight).sum().clamp(min=1e-12)
            total = cross_entropy(logits, targets, loss.weight, reduction="sum", label_smoothing=loss.label_smoothing)
            return total / weight
        if self._takes_soft_targets is None:
            self._takes_soft_targets = run_eagerly(self._probe_soft_targets)(logits)
        if self._takes_soft_targets:
            return loss(logits, targets)
        if not self.indices and targets.sum(1).max() > 1 + 1e-4:
            raise ValueError(
                "this loss takes class indices, which cannot represent multi-hot labels: "
                "use a loss that takes (N, K) targets, such as binary cross-entropy"
            )
        return expected_loss(loss, logits, targets)

    def mask_unknown(self, logits: Tensor, targets: Tensor) -> Tensor:
        """Make the logits of unknown labels a constant, so that no term of a loss has a gradient there.

        Args:
            logits: `(N, K)` float logits.
            targets: `(N, K)` float targets. With `multi_label`, they are NaN where a label is unknown.

        Returns:
            Logits that are certain of a target of 0 wherever it is unknown.
        """
        if not self.multi_label:
            return logits
        return logits.masked_fill(targets.isnan(), 0 if takes_probabilities(self.loss) else _CERTAINLY_ABSENT)

    def _check_smooths_once(self, example_logits: Tensor) -> None:
        """Raise if the loss would smooth the targets again."""
        if self._smooths_labels is None:
            self._smooths_labels = run_eagerly(_smooths_labels)(
                Criterion(self.loss, indices=self.indices), example_logits
            )
        if self._smooths_labels:
            raise ValueError(
                f"labels would be smoothed twice: by label_smoothing={self.smoothing:g}, and again by the loss. "
                "Remove label_smoothing from the objective and its mixers, or turn smoothing off in the loss."
            )

    @torch.no_grad()
    def _probe_soft_targets(self, example_logits: Tensor) -> bool:
        """Return whether the loss should be called with soft targets.

        Soft targets are cheaper, so they are used unless class indices work and give a different result.
        """
        num_classes, device = example_logits.shape[1], example_logits.device
        if num_classes == 1:
            return True
        # The batch size must differ from the number of classes, or indices would broadcast like a row of targets.
        batch_size = 7 if num_classes == 5 else 5
        logits = torch.arange(batch_size * num_classes, device=device).sin().view(batch_size, num_classes)
        logits = logits.to(example_logits.dtype).log_softmax(1)  # Valid as logits and as log-probabilities.
        labels = torch.arange(batch_size, device=device) ** 2 % num_classes
        targets = 0.75 * one_hot(labels, num_classes) + 0.25 * one_hot((labels + 1) % num_classes, num_classes)
        soft_loss = _try_loss(lambda: self.loss(logits, targets))
        if soft_loss is not None and not self.indices:
            return True
        index_loss = _try_loss(lambda: expected_loss(self.loss, logits, targets))
        if index_loss is None:
            return True
        if soft_loss is None:
            return False
        return soft_loss.shape == index_loss.shape and soft_loss.allclose(index_loss, rtol=1e-4)


@torch.no_grad()
def applies_softmax(loss: Loss, example_logits: Tensor) -> bool | None:
    """Find out whether a loss compares logits with each other, as a softmax does, or takes each by itself.

    Args:
        loss: a function from `(logits, labels)` to a loss.
        example_logits: any logits, which give the dtype and device of the probe.

    Returns:
        Whether adding a constant to two logits leaves the loss unchanged, or None if the loss rejects two logits.
    """
    criterion = Criterion(loss, indices=False)
    logits = torch.arange(10.0).sin().view(5, 2).to(example_logits)
    targets = one_hot(torch.arange(5) % 2).to(example_logits)
    value = _try_loss(lambda: criterion(logits, targets))
    shifted_value = _try_loss(lambda: criterion(logits + 1, targets))
    if value is None or shifted_value is None:
        return None
    return value.allclose(shifted_value, rtol=1e-4)


@torch.no_grad()
def _smooths_labels(criterion: Criterion, example_logits: Tensor) -> bool:
    """Return whether a loss smooths labels, which makes it rise in proportion to the margin of a correct prediction.

    An ordinary loss keeps falling as the margin grows, and a penalty on the squares of the logits rises faster.
    """
    num_classes = example_logits.shape[1]
    labels = torch.arange(7 if num_classes == 5 else 5) % max(num_classes, 2)
    targets = one_hot(labels, max(num_classes, 2))[:, -num_classes:].to(example_logits)
    signs = 2 * targets - 1 if num_classes == 1 else targets - 1  # Valid as logits and as log-probabilities.
    values = _try_loss(lambda: torch.stack([criterion(signs * margin, targets).mean() for margin in _PROBE_MARGINS]))
    if values is None:
        return False
    losses = values.tolist()
    *_, quarter, half, full = losses
    rises = full - min(losses) > _PROBE_TOLERANCE
    return rises and full - half < 2.2 * (half - quarter) + _PROBE_TOLERANCE


def _try_loss(call: Callable[[], Tensor]) -> Tensor | None:
    """Return the result of `call` as float32, or None if the loss rejects its arguments."""
    try:
        return call().float()
    except (RuntimeError, ValueError, TypeError, IndexError, AssertionError):
        return None


def expected_loss(loss: Loss, logits: Tensor, targets: Tensor) -> Tensor:
    """Apply a loss that takes class indices to soft targets: λ·loss(a) + (1 - λ)·loss(b) for a mix of two labels.

    Each sample's class weights are laid end to end from 0, largest first. Between two neighbouring boundaries
    every sample has a single class, so `loss` sees whole batches and keeps its own reduction. The weight of an ignored
    label adds nothing.

    Args:
        loss: a function from logits and `(N,)` int64 class indices to a loss.
        logits: `(N, K)` float logits.
        targets: `(N, K)` weights of the classes, whose rows need not sum to 1.

    Returns:
        The expected value of `loss` over class indices drawn from the targets.
    """
    weights, classes = targets.sort(dim=1, descending=True, stable=True)
    cumulative = weights.cpu().double().cumsum(1).round(decimals=6)  # On the CPU, because MPS has no float64.
    cumulative = cumulative.float().to(weights.device)
    boundaries = [0.0, *cumulative[cumulative > 0].unique().tolist()]
    total = logits[:0].sum()  # A zero that is attached to the graph.
    for start, stop in pairwise(boundaries):
        rank = (cumulative <= start).sum(1)
        rows = (rank < cumulative.shape[1]).nonzero()[:, 0]  # The samples that have a class in this interval.
        if len(rows) == len(logits):
            total = total + (stop - start) * loss(logits, classes[rows, rank])
        else:
            total = total + (stop - start) * len(rows) / len(logits) * loss(logits[rows], classes[rows, rank[rows]])
    return total
