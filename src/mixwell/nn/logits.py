"""From whatever a model returns to `(N, K)` logits."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor


def read_logits(output: Any) -> Tensor:
    """A tensor, or the `logits` of an object or a mapping, as `(N, K)` in at least float32. `(N,)` is one column."""
    if not isinstance(output, Tensor):
        output = output.get("logits", output) if isinstance(output, Mapping) else getattr(output, "logits", output)
    if not isinstance(output, Tensor) or output.ndim not in (1, 2):
        got = tuple(output.shape) if isinstance(output, Tensor) else type(output).__name__
        raise TypeError(
            f"the model must return an (N, K) tensor of logits, or something with `logits`, got {got}: "
            "wrap it in a module that does"
        )
    logits = output[:, None] if output.ndim == 1 else output
    return logits.to(torch.promote_types(logits.dtype, torch.float32))


def expand_binary_logits(logits: Tensor) -> Tensor:
    """One logit z as (0, z), whose softmax is z's sigmoid. Any other logits stay as they are."""
    return torch.cat([torch.zeros_like(logits), logits], dim=1) if logits.shape[1] == 1 else logits


def is_softmax(outputs: Tensor) -> bool:
    """Whether every row is a distribution over two or more classes, which no batch of logits is by chance."""
    if outputs.shape[1] < 2 or not len(outputs):
        return False
    sums_to_one = (outputs.sum(1) - 1).abs() < 0.01  # Wide enough for bfloat16.
    return bool((outputs >= 0).all() and sums_to_one.all())
