"""Switches on a network that last for one block: eval mode, and which branch of its dual norms runs."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn


class DualNorm(nn.Module):
    """DuBN: the `main` norm, and an `aux` copy of it for AugMax's images. See `dual_norm`."""

    def __init__(self, norm: nn.Module) -> None:
        super().__init__()
        self.main, self.aux = norm, copy.deepcopy(norm)
        self.training, self.use_aux = norm.training, False
        self.has_switched = False

    def forward(self, x: Tensor) -> Tensor:
        self.has_switched |= self.use_aux
        if self.has_switched and not torch.compiler.is_compiling() and torch._C._current_graph_task_id() != -1:
            raise ValueError(
                "a dual norm is running inside a backward pass, where it cannot tell which branch the forward pass "
                "took. Turn gradient checkpointing off, or train without dual_norm"
            )
        return self.aux(x) if self.use_aux else self.main(x)


@contextmanager
def auxiliary(model: nn.Module) -> Iterator[None]:
    """Send the passes inside through the auxiliary branch of every dual norm in `model`."""
    before = [(layer, layer.use_aux) for layer in model.modules() if isinstance(layer, DualNorm)]
    for layer, _ in before:
        layer.use_aux = True
    try:
        yield
    finally:
        for layer, used in before:
            layer.use_aux = used


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Eval mode, and then each layer's own mode again: users freeze some layers that way."""
    modes = [(layer, layer.training) for layer in model.modules()]
    model.eval()
    try:
        yield
    finally:
        for layer, mode in modes:  # Parents first, and through train(), which some layers override.
            if layer.training != mode:
                layer.train(mode)
