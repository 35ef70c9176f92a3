"""Convert labels to `(N, K)` float32 soft targets, and apply label smoothing."""

import numpy as np
import torch
from torch import Tensor

from mixwell.checks import Array
from mixwell.compiled import compiled

IGNORE_INDEX = -100
_INDEX_DTYPES = (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)


def check_labels(labels: Tensor, count: int) -> None:
    """Raise unless `labels` is a tensor with one entry for each image.

    Args:
        labels: class indices or soft targets, with the batch as their first dimension.
        count: the number of images.
    """
    if not isinstance(labels, Tensor):
        raise TypeError(f"labels must be a torch.Tensor, got {type(labels).__name__}")
    if labels.ndim == 0 or labels.shape[0] != count:
        raise ValueError(f"labels must have one entry for each of {count} images, got shape {tuple(labels.shape)}")


def are_indices(labels: Tensor, num_classes: int | None) -> bool:
    """Tell class indices from soft targets.

    Args:
        labels: the labels of a batch.
        num_classes: the number of classes, or None if it is unknown.

    Returns:
        True for `(N,)` labels, and for `(N, 1)` integers when there are several classes.
    """
    is_column = labels.shape[1:] == (1,) and labels.dtype in _INDEX_DTYPES
    return labels.ndim == 1 or (is_column and (num_classes or 1) > 1)


def are_binary(labels: Tensor, num_classes: int | None) -> bool:
    """Tell whether labels are the targets of a single logit, which are 0, 1 or a probability for each image.

    Args:
        labels: the labels of a batch.
        num_classes: the number of classes, or None if it is unknown.

    Returns:
        True for `(N,)` or `(N, 1)` labels that are floats or bools with at most two classes, or integers with one.
    """
    if labels.shape[1:] not in ((), (1,)):
        return False
    if labels.dtype in _INDEX_DTYPES:
        return num_classes == 1
    return num_classes in (None, 1, 2)


def expand_binary_targets(targets: Tensor) -> Tensor:
    """Turn the target t of a single logit into the two targets (1 - t, t), to match `expand_binary_logits`.

    Args:
        targets: `(N, K)` float targets.

    Returns:
        `(N, 2)` targets if K is 1, and otherwise `targets` itself.
    """
    return torch.cat([1 - targets, targets], dim=1) if targets.shape[1] == 1 else targets


def to_targets(
    labels: Tensor, num_classes: int | None, *, label_smoothing: float = 0.0, multi_label: bool | None = None
) -> Tensor:
    """Convert labels to soft targets.

    Args:
        labels: `(N,)` integer class indices, or `(N, K)` soft or multi-hot targets in [0, 1], which are never
            renormalised. The index -100 gives a row of zeros, which adds nothing to cross-entropy.
        num_classes: the number of classes, K. It may be None if `labels` are not class indices.
        label_smoothing: how far the targets are smoothed, in [0, 1].
        multi_label: whether the columns of `(N, K)` labels are independent, in which case NaN marks an unknown one.
            By default they are smoothed as independent if some row cannot be a distribution over the classes.

    Returns:
        `(N, K)` float32 targets in [0, 1], on the device of `labels`.
    """
    if are_indices(labels, num_classes):
        targets = _one_hot(labels if labels.ndim == 1 else labels.flatten(), num_classes)
        return smoothed(targets, label_smoothing, None)
    if labels.ndim != 2:
        raise ValueError(f"labels must be (N,) class indices or (N, K) soft targets, got shape {tuple(labels.shape)}")
    targets = _check_soft_targets(labels, num_classes, allow_unknown=bool(multi_label))
    if not label_smoothing:
        return targets
    if multi_label is None:
        multi_label = _are_multi_hot(targets)
    check_not_smoothed(targets, label_smoothing, multi_label)
    return smoothed(targets, label_smoothing, None, multi_label)


def _are_multi_hot(targets: Tensor) -> bool:
    """Return whether some row sums to more than 1, or is all zeros."""
    sums = targets.sum(1)
    return bool(((sums > 1.01) | (sums == 0)).any())


def check_not_smoothed(targets: Tensor, label_smoothing: float, multi_label: bool = False) -> None:
    """Raise if the same smoothing has been applied already, which leaves `label_smoothing / K` as each row's minimum.

    Args:
        targets: `(N, K)` float soft targets.
        label_smoothing: the smoothing that is about to be applied, in [0, 1].
        multi_label: whether the columns are independent, so that each has two classes of its own.
    """
    if not label_smoothing or not targets.numel():
        return
    floors = [label_smoothing / max(targets.shape[1], 2)]
    if multi_label or targets.shape[1] == 1:
        targets = torch.cat([targets, 1 - targets], dim=1)
        floors.append(label_smoothing / 2)
    if any(((targets.amin(1) - floor).abs() < 1e-4 * floor).all() for floor in floors):
        raise ValueError(
            f"these labels have been smoothed by {label_smoothing:g} already, and would be smoothed twice. "
            "Set label_smoothing in one place only."
        )


def smoothed(targets: Tensor, label_smoothing: float, priors: Tensor | None, multi_label: bool = False) -> Tensor:
    """Apply label smoothing.

    Args:
        targets: `(N, K)` float soft targets. A single column is the second of two classes.
        label_smoothing: the fraction of each row's sum that is spread over the classes, in [0, 1].
        priors: `(K,)` class frequencies that sum to 1 and weight the spread, or None to spread evenly.
        multi_label: whether the columns are independent. Each target then moves that fraction of the way to 0.5.

    Returns:
        `(N, K)` targets. Without smoothing, it is `targets` itself.
    """
    if not label_smoothing:
        return targets
    return targets * (1 - label_smoothing) + _smoothing_prior(targets, priors, multi_label) * label_smoothing


def _smoothing_prior(targets: Tensor, priors: Tensor | None, multi_label: bool) -> Tensor:
    """Return the rows that smoothing moves the targets towards. They are the same before and after smoothing."""
    if multi_label:
        return torch.full_like(targets, 0.5)
    if targets.shape[1] == 1:
        return _smoothing_prior(expand_binary_targets(targets), priors, multi_label)[:, 1:]
    if priors is None:
        return targets.mean(1, keepdim=True).expand_as(targets)
    return targets.sum(1, keepdim=True) * priors


def unsmoothed(targets: Tensor, label_smoothing: float, priors: Tensor | None, multi_label: bool = False) -> Tensor:
    """Undo `smoothed`.

    Args:
        targets: `(N, K)` float targets after smoothing.
        label_smoothing: the smoothing that was applied, in [0, 1]. At 1 the labels are lost, and the result is zero.
        priors: the `(K,)` class frequencies that were used, or None.
        multi_label: whether the columns were smoothed as independent.

    Returns:
        The `(N, K)` targets as they were before smoothing.
    """
    return (targets - label_smoothing * _smoothing_prior(targets, priors, multi_label)) / ((1 - label_smoothing) or 1)


def _one_hot(labels: Tensor, num_classes: int | None) -> Tensor:
    """Return `(N,)` class indices as float32 one-hot rows, with a row of zeros for `IGNORE_INDEX`."""
    if labels.dtype not in _INDEX_DTYPES:
        raise TypeError(
            f"class indices must be integers, got {labels.dtype}. For a single logit, pass labels of shape (N, 1). "
            "For regression targets, use Mixup(regression=True)"
        )
    if num_classes is None:
        raise ValueError("num_classes is needed to turn class indices into one-hot targets")
    indices = (labels if labels.is_cpu else labels.cpu()).numpy().astype(np.int64)
    targets, first_invalid = _one_hot_rows(indices, num_classes if labels.is_cpu else 0, num_classes)
    if first_invalid >= 0:
        raise ValueError(
            f"labels must be from 0 to {num_classes - 1} with num_classes={num_classes}, "
            f"or {IGNORE_INDEX} to be ignored, got {indices[first_invalid]}"
        )
    if not labels.is_cpu:
        return (labels[:, None] == torch.arange(num_classes, device=labels.device)).float()
    return torch.from_numpy(targets)


@compiled
def _one_hot_rows(indices: Array, columns: int, num_classes: int) -> tuple[Array, int]:
    """Return the first `columns` of the one-hot rows, and the position of the first invalid index or -1."""
    targets = np.zeros((len(indices), columns), np.float32)
    for n in range(len(indices)):
        if indices[n] != IGNORE_INDEX and not 0 <= indices[n] < num_classes:
            return targets, n
        if 0 <= indices[n] < columns:
            targets[n, indices[n]] = 1
    return targets, -1


def _check_soft_targets(labels: Tensor, num_classes: int | None, allow_unknown: bool) -> Tensor:
    """Return `(N, K)` soft or multi-hot labels as float32, after checking their shape and range."""
    if num_classes is not None and labels.shape[1] != num_classes:
        raise ValueError(f"2-D labels must have num_classes={num_classes} columns, got shape {tuple(labels.shape)}")
    if num_classes is None and labels.shape[1] == 1 and labels.dtype in _INDEX_DTYPES:
        raise ValueError(
            "integer labels of shape (N, 1) are ambiguous, since they could be class indices or binary targets: "
            "pass num_classes"
        )
    targets = labels.float()
    known = targets.nan_to_num() if allow_unknown else targets
    if not ((known >= 0) & (known <= 1 + 1e-5)).all():
        raise ValueError(
            f"soft labels must lie in [0, 1], got values from {known.min():g} to {known.max():g}. With "
            "multi_label=True, NaN marks an unknown label. For regression targets, use Mixup(regression=True)"
        )
    return targets
