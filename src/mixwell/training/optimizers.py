"""The optimisers, and the schedule of their learning rate."""

import math

import torch
from torch import Tensor, nn

from mixwell.results.settings import Settings


def lr_factor(progress: float, settings: Settings) -> float:
    """The learning rate, as a fraction of its peak, at `progress` in [0, 1]."""
    warmup = settings.warmup or 0.0
    if progress < warmup:
        return progress / warmup
    if settings.schedule == "step":
        return settings.gamma ** sum(progress >= milestone for milestone in settings.milestones)
    decayed = (progress - warmup) / (1 - warmup)
    return 1 - decayed if settings.schedule == "linear" else (1 + math.cos(math.pi * decayed)) / 2


def make_optimizer(
    network: nn.Module, head: nn.Module, settings: Settings, decays_norms: bool
) -> torch.optim.Optimizer:
    """SGD applies weight decay to every parameter, as most of the papers do. AdamW leaves biases and norms alone."""
    new, sgd = set(head.parameters()), settings.optimizer == "sgd"
    groups: dict[tuple[bool, bool], list[Tensor]] = {}
    for parameter in (own for own in network.parameters() if own.requires_grad):
        groups.setdefault((parameter in new, (sgd and decays_norms) or parameter.ndim > 1), []).append(parameter)
    described = [
        {
            "params": parameters,
            "peak": (settings.lr or 0) * ((settings.head_lr_scale or 1) if is_head else 1),
            "weight_decay": settings.weight_decay if decays else 0,
        }
        for (is_head, decays), parameters in groups.items()
    ]
    if sgd:
        return torch.optim.SGD(
            described, momentum=settings.momentum, nesterov=settings.nesterov and settings.momentum > 0
        )
    return torch.optim.AdamW(described, betas=(settings.momentum, 0.999))
