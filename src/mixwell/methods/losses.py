"""The consistency loss of AugMix and AugMax."""

import math

import torch
from torch import Tensor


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
