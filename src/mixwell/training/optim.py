"""The optimizers, the schedule of their learning rate, and the moving average of the weights."""

import math
from collections import defaultdict
from typing import NamedTuple

import torch
from torch import Tensor, nn

from mixwell.config import Settings
from mixwell.training.muon import Muon, ParamGroup

_DEFAULT_EMA_DECAY = 0.999
_ADAMW_LR_BESIDE_MUON = 0.04  # As a fraction of Muon's learning rate.


class _ParameterKind(NamedTuple):
    uses_muon: bool
    is_head: bool
    decays: bool


def lr_factor(progress: float, settings: Settings) -> float:
    """Return the learning rate as a fraction of its peak, at `progress` in [0, 1]."""
    if progress < settings.warmup:
        return progress / settings.warmup
    if settings.schedule == "step":
        return settings.gamma ** sum(progress >= milestone for milestone in settings.milestones)
    decay_progress = (progress - settings.warmup) / (1 - settings.warmup)
    if settings.schedule == "linear":
        return 1 - decay_progress
    return (1 + math.cos(math.pi * decay_progress)) / 2


def set_learning_rate(optimizer: torch.optim.Optimizer, progress: float, settings: Settings) -> float:
    """Move every parameter group to this point of the schedule, and return the learning rate there."""
    factor = lr_factor(progress, settings)
    for group in optimizer.param_groups:
        group["lr"] = group["peak_lr"] * factor
    return settings.lr * factor


@torch.no_grad()
def update_ema(averaged: nn.Module, network: nn.Module, settings: Settings, step_index: int) -> None:
    """The decay warms up, so that the average covers about a tenth of the steps so far and forgets the start."""
    max_decay = _DEFAULT_EMA_DECAY if settings.ema is True else settings.ema
    decay = min(max_decay, step_index / (step_index + 9))
    for average, tensor in zip(averaged.state_dict().values(), network.state_dict().values(), strict=True):
        if average.is_floating_point():
            average.lerp_(tensor, 1 - decay)
        else:
            average.copy_(tensor)


def make_optimizer(
    network: nn.Module, head: nn.Module, settings: Settings, decays_norms: bool
) -> torch.optim.Optimizer:
    """Build the optimizer. Each parameter group holds its `peak_lr`, which the schedule scales.

    SGD applies weight decay to every parameter, as most of the papers do. The others leave biases and norms alone.
    Muon takes the weights of the convolutions and linear layers outside the head, and leaves the rest to AdamW.
    """
    head_parameters, muon_parameters = set(head.parameters()), set()
    if settings.optimizer == "muon":
        layers = [layer for layer in network.modules() if isinstance(layer, nn.Linear | nn.Conv2d)]
        muon_parameters = {layer.weight for layer in layers} - head_parameters
    decays_everything = settings.optimizer == "sgd" and decays_norms

    by_kind: dict[_ParameterKind, list[Tensor]] = defaultdict(list)
    for parameter in network.parameters():
        if parameter.requires_grad:
            decays = decays_everything or parameter.ndim > 1
            by_kind[_ParameterKind(parameter in muon_parameters, parameter in head_parameters, decays)].append(
                parameter
            )

    muon_groups: list[ParamGroup] = []
    other_groups: list[ParamGroup] = []
    for kind, parameters in by_kind.items():
        peak_lr = settings.lr * settings.head_lr_scale if kind.is_head else settings.lr
        if settings.optimizer == "muon" and not kind.uses_muon:
            peak_lr *= _ADAMW_LR_BESIDE_MUON
        group = {"params": parameters, "peak_lr": peak_lr, "weight_decay": settings.weight_decay if kind.decays else 0}
        (muon_groups if kind.uses_muon else other_groups).append(group)

    momentum = settings.momentum
    if settings.optimizer == "sgd":
        return torch.optim.SGD(other_groups, momentum=momentum, nesterov=settings.nesterov and momentum > 0)
    if settings.optimizer == "muon":
        return Muon(muon_groups, other_groups, momentum=momentum, nesterov=settings.nesterov)
    return torch.optim.AdamW(other_groups, betas=(momentum, 0.999))
