"""Labels in, float32 target rows out."""

import numpy as np
import torch
from torch import Tensor

IGNORE_INDEX = -100
_INDEX_TYPES = (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)


def check_labels(labels: Tensor, count: int) -> None:
    """There is one label, or one row, for each of `count` images."""
    if not isinstance(labels, Tensor):
        raise TypeError(f"labels must be a torch.Tensor, got {type(labels).__name__}")
    if labels.ndim == 0 or len(labels) != count:
        raise ValueError(f"labels must have one entry for each of {count} images, got shape {tuple(labels.shape)}")


def are_indices(labels: Tensor, num_classes: int | None) -> bool:
    """Whether labels are class indices: `(N,)`, or a column of integers where there are several classes."""
    is_column = labels.shape[1:] == (1,) and labels.dtype in _INDEX_TYPES
    return labels.ndim == 1 or (is_column and (num_classes or 1) > 1)


def to_targets(labels: Tensor, num_classes: int | None, *, label_smoothing: float = 0.0) -> Tensor:
    """Class indices `(N,)`, or soft or multi-hot rows `(N, K)`, as float32 rows.

    The index -100 gives a row of zeros, which adds nothing to cross-entropy. Rows are never renormalised;
    smoothing spreads a share of each row's own sum over all classes.
    """
    if are_indices(labels, num_classes):
        targets = _one_hot(labels.flatten(), num_classes)
    elif labels.ndim == 2:
        targets = _rows(labels, num_classes)
    else:
        raise ValueError(f"labels must be (N,) class indices or (N, K) rows, got shape {tuple(labels.shape)}")
    return smoothed(targets, label_smoothing, None)


def smoothed(targets: Tensor, label_smoothing: float, priors: Tensor | None) -> Tensor:
    """With a share of each row spread over the classes: evenly, or by their `priors`."""
    return targets * (1 - label_smoothing) + _spread(targets, priors) * label_smoothing if label_smoothing else targets


def _spread(targets: Tensor, priors: Tensor | None) -> Tensor:
    """What label smoothing moves each row towards. It is the same for a row that was smoothed already."""
    if priors is None:
        return targets.mean(1, keepdim=True).expand_as(targets)
    return targets.sum(1, keepdim=True) * priors


def unsmoothed(targets: Tensor, label_smoothing: float, priors: Tensor | None) -> Tensor:
    """The rows as they were before smoothing."""
    return (targets - label_smoothing * _spread(targets, priors)) / ((1 - label_smoothing) or 1)


def _one_hot(labels: Tensor, num_classes: int | None) -> Tensor:
    if labels.dtype not in _INDEX_TYPES:
        raise TypeError(
            f"class indices must be integers, got {labels.dtype}. For quantities, use Mixup(regression=True)"
        )
    if num_classes is None:
        raise ValueError("num_classes is needed to turn class indices into target rows")
    indices = labels.cpu().numpy().astype(np.int64)
    known = (indices >= 0) & (indices < num_classes)
    if not known.all() and (bad := indices[~known & (indices != IGNORE_INDEX)]).size:
        raise ValueError(
            f"labels must be from 0 to {num_classes - 1} with num_classes={num_classes}, "
            f"or {IGNORE_INDEX} to be ignored, got {bad[0]}"
        )
    if not labels.is_cpu:
        return (labels[:, None] == torch.arange(num_classes, device=labels.device)).float()
    rows = np.zeros((len(indices), num_classes), np.float32)
    rows[known, indices[known]] = 1
    return torch.from_numpy(rows)


def _rows(labels: Tensor, num_classes: int | None) -> Tensor:
    if num_classes is not None and labels.shape[1] != num_classes:
        raise ValueError(f"label rows must have num_classes={num_classes} columns, got {tuple(labels.shape)}")
    if num_classes is None and labels.shape[1] == 1 and labels.dtype in _INDEX_TYPES:
        raise ValueError("integer labels of shape (N, 1) are ambiguous: pass num_classes")
    rows = labels.float()
    if not ((rows >= 0) & (rows <= 1 + 1e-5)).all():
        raise ValueError(
            f"label rows must lie in [0, 1], got values from {rows.min():g} to {rows.max():g}. "
            "For quantities, use Mixup(regression=True)"
        )
    return rows
