"""The optimisers, and the schedule of their learning rate."""

import math

import torch
from torch import Tensor, nn

from mixwell.runs.settings import Settings
from mixwell.training.muon import Group, Muon

_BESIDE_MUON = 0.04  # AdamW's learning rate, as a fraction of Muon's.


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
    """SGD applies weight decay to every parameter, as most of the papers do. The others leave biases and norms alone.

    Muon takes the weights of convolutions and linear layers, but for the head's.
    """
    new, sgd, momentum = set(head.parameters()), settings.optimizer == "sgd", settings.momentum or 0
    layers = (layer for layer in network.modules() if isinstance(layer, nn.Linear | nn.Conv2d))
    hidden = {layer.weight for layer in layers} - new if settings.optimizer == "muon" else set()
    groups: dict[tuple[bool, bool, bool], list[Tensor]] = {}
    for parameter in (own for own in network.parameters() if own.requires_grad):
        decays = (sgd and decays_norms) or parameter.ndim > 1
        groups.setdefault((parameter in hidden, parameter in new, decays), []).append(parameter)
    matrices: list[Group] = []
    others: list[Group] = []
    for (is_hidden, is_head, decays), parameters in groups.items():
        peak = (settings.lr or 0) * ((settings.head_lr_scale or 1) if is_head else 1)
        peak *= _BESIDE_MUON if settings.optimizer == "muon" and not is_hidden else 1
        group = {"params": parameters, "peak": peak, "weight_decay": settings.weight_decay if decays else 0}
        (matrices if is_hidden else others).append(group)
    if sgd:
        return torch.optim.SGD(others, momentum=momentum, nesterov=settings.nesterov and momentum > 0)
    if settings.optimizer == "muon":
        return Muon(matrices, others, momentum=momentum, nesterov=settings.nesterov)
    return torch.optim.AdamW(others, betas=(momentum, 0.999))
