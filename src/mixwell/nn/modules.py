"""Helpers for any `nn.Module`: eval mode for one block, and the wrappers of DDP and `torch.compile`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel

F = TypeVar("F", bound=Callable[..., Any])


@contextmanager
def eval_mode(model: nn.Module) -> Iterator[None]:
    """Put `model` in eval mode, and afterwards restore each layer's mode, since users freeze some layers that way."""
    modes = [(layer, layer.training) for layer in model.modules()]
    model.eval()
    try:
        yield
    finally:
        for layer, mode in modes:  # Parents first, and through train(), which some layers override.
            if layer.training != mode:
                layer.train(mode)


def unwrap_compiled(model: nn.Module) -> nn.Module:
    """Return the module inside a `torch.compile` wrapper. Any other model is returned as it is."""
    return getattr(model, "_orig_mod", model)


def unwrap_ddp(model: nn.Module) -> nn.Module:
    """Return the network inside a DDP wrapper, compiled or not. Any other model is returned as it is."""
    inner = unwrap_compiled(model)
    return inner.module if isinstance(inner, DistributedDataParallel) else model


def outside_graph(function: F) -> F:
    """Under `torch.compile`, make `function` a graph break, so that it runs on the host as plain Python."""
    return torch.compiler.disable(function) if torch.compiler.is_compiling() else function
