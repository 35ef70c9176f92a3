"""Rules that leave a network's output as it is, and make activation × gradient a measure of evidence.

A layer norm ignores the scale of its input, so plain activation × gradient sums to zero before one, and the gradient
through attention weights is mostly noise. Here both the norm's deviation and the attention weights count as constants,
as in the conservative propagation of Ali et al. (2022).
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

_ATTENTIONS = (functional.scaled_dot_product_attention, functional.multi_head_attention_forward)
_SOFTMAXES = (functional.softmax, torch.softmax, Tensor.softmax)


def call_with_rules(function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Call one of torch's functions under the rules, and with gradients even inside a network's own `no_grad`."""
    args = [_usable_by_autograd(value) for value in args]
    kwargs = {name: _usable_by_autograd(value) for name, value in kwargs.items()}
    if function is functional.layer_norm:
        function = _layer_norm
    elif function in _ATTENTIONS:
        args[:2] = [tensor.detach() for tensor in args[:2]]
        kwargs |= {name: kwargs[name].detach() for name in ("query", "key") if name in kwargs}

    if any(_is_activation(value) for value in args):
        with torch.enable_grad():
            output = function(*args, **kwargs)
    else:
        output = function(*args, **kwargs)

    if function in _SOFTMAXES and output.ndim > 2:  # With two dimensions it is over the classes, and not attention.
        return output.detach()
    return output


def _usable_by_autograd(value: Any) -> Any:
    """Copy a tensor that was made under `inference_mode`, since autograd refuses to save one."""
    if isinstance(value, Tensor) and value.is_inference():
        return value.detach().clone()
    return value


def _is_activation(value: Any) -> bool:
    """Return whether a value is a tensor that autograd has followed, or a list that holds one, as `cat` takes."""
    if isinstance(value, list | tuple):
        return any(_is_activation(item) for item in value)
    return isinstance(value, Tensor) and value.grad_fn is not None


def _layer_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Compute torch's `layer_norm`, with no gradient through the deviation."""
    dims = tuple(range(-len(normalized_shape), 0))
    centred = input - input.mean(dims, keepdim=True)
    variance = centred.detach().float().square().mean(dims, keepdim=True)
    output = centred * (variance + eps).rsqrt().to(input.dtype)
    if weight is not None:
        output = output * weight
    return output if bias is None else output + bias
