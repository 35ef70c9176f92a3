"""Extract `(N, K)` logits from whatever a model returns."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

_RESHAPING_NODES = ("View", "UnsafeView", "Reshape", "Squeeze", "Unsqueeze", "Select", "Slice", "ToCopy")


def read_logits(output: Any) -> Tensor:
    """Extract the logits from a model's output.

    Args:
        output: an `(N, K)` or `(N,)` tensor, or an object or a mapping that holds one as `logits`.

    Returns:
        `(N, K)` logits in at least float32. An `(N,)` tensor becomes `(N, 1)`.
    """
    if not isinstance(output, Tensor):
        output = output.get("logits", output) if isinstance(output, Mapping) else getattr(output, "logits", output)
    if not isinstance(output, Tensor) or output.ndim not in (1, 2):
        got = tuple(output.shape) if isinstance(output, Tensor) else type(output).__name__
        raise TypeError(
            f"the model must return an (N, K) tensor of logits, or an object or a mapping with `logits`, got {got}: "
            "wrap the model in a module that returns its logits"
        )
    logits = output[:, None] if output.ndim == 1 else output
    return logits.to(torch.promote_types(logits.dtype, torch.float32))


def expand_binary_logits(logits: Tensor) -> Tensor:
    """Turn a single binary logit z into the two logits (0, z), whose softmax gives the sigmoid of z.

    Args:
        logits: `(N, K)` float logits.

    Returns:
        `(N, 2)` logits of the same dtype if K is 1, and otherwise `logits` itself.
    """
    return torch.cat([torch.zeros_like(logits), logits], dim=1) if logits.shape[1] == 1 else logits


def log_probabilities(logits: Tensor, temperature: float = 1.0) -> Tensor:
    """Compute finite log-probabilities, for a divergence.

    Args:
        logits: `(..., K)` float logits. A class that is masked with -inf keeps p = 0, but gives no inf - inf.
        temperature: what the logits are divided by.

    Returns:
        The log-softmax over the classes, in at least float32.
    """
    logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
    return (logits / temperature).log_softmax(-1).clamp(min=-1e4)


def stack_distributions(logits: Sequence[Tensor], multi_label: bool) -> Tensor:
    """Stack several predictions for the same images, so that each row holds the logits of one softmax.

    Args:
        logits: V tensors of `(N, K)` logits.
        multi_label: whether each logit goes through a sigmoid. A single logit is always treated this way.

    Returns:
        `(V, N, K)` logits; or for sigmoids `(V, N·K, 2)`, in which each logit z has become (z, 0).
    """
    stacked = torch.stack(list(logits))
    if multi_label or stacked.shape[2] == 1:
        return torch.stack([stacked, torch.zeros_like(stacked)], dim=3).flatten(1, 2)
    return stacked


def ends_in_sigmoid(outputs: Tensor) -> bool:
    """Detect a model that ends in a sigmoid. Its values could be small logits, so this reads autograd's graph.

    Args:
        outputs: the model's outputs, computed with gradients on.

    Returns:
        Whether the last operation that changed their values is a sigmoid.
    """
    node = outputs.grad_fn
    while node is not None and node.name().startswith(_RESHAPING_NODES):
        node = node.next_functions[0][0]
    return node is not None and node.name().startswith("Sigmoid")


def is_softmax(outputs: Tensor) -> bool:
    """Detect a model that returns probabilities instead of logits.

    Args:
        outputs: the model's `(N, K)` float outputs.

    Returns:
        Whether every row is a distribution over two or more classes, which logits practically never are.
    """
    if outputs.shape[1] < 2 or not len(outputs):
        return False
    sums_to_one = (outputs.sum(1) - 1).abs() < 0.01  # The tolerance allows for bfloat16 rounding.
    return bool((outputs >= 0).all() and sums_to_one.all())
