"""Helpers for any `nn.Module`: eval mode for one block, and the wrappers of DDP and `torch.compile`."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel

F = TypeVar("F", bound=Callable[..., Any])


class SelfNormalising(nn.Module):
    """A model that takes floats in [0, 1] at its `input_size`, a height and a width, and normalises them itself."""

    input_size: tuple[int, int]


@contextmanager
def eval_mode(model: nn.Module) -> Iterator[None]:
    """Put a model in eval mode inside a `with` block.

    Each layer's mode is restored separately afterwards, since users freeze some layers by keeping them in eval mode.

    Args:
        model: the network.
    """
    modes = [(layer, layer.training) for layer in model.modules()]
    model.eval()
    try:
        yield
    finally:
        for layer, mode in modes:  # Parents first, and through train(), which some layers override.
            if layer.training != mode:
                layer.train(mode)


def device_of(model: nn.Module) -> torch.device:
    """Return the device of a model's first parameter or buffer, or the default device if it has neither."""
    return next(itertools.chain(model.parameters(), model.buffers()), torch.empty(0)).device


def unwrap_compiled(model: nn.Module) -> nn.Module:
    """Remove a `torch.compile` wrapper.

    Args:
        model: a module, compiled or not.

    Returns:
        The module inside the wrapper, or `model` itself if it has none.
    """
    return getattr(model, "_orig_mod", model)


def unwrap_ddp(model: nn.Module) -> nn.Module:
    """Remove a DDP wrapper.

    Args:
        model: a module, which may be wrapped in DDP and then compiled.

    Returns:
        The module inside the DDP wrapper, or `model` itself if it has none.
    """
    inner = unwrap_compiled(model)
    return inner.module if isinstance(inner, DistributedDataParallel) else model


def run_eagerly(function: F) -> F:
    """Make a function a graph break under `torch.compile`, so that it runs as plain Python.

    Args:
        function: the function that must not be traced.

    Returns:
        A wrapper of `function` while compiling, and otherwise `function` itself.
    """
    return torch.compiler.disable(function) if torch.compiler.is_compiling() else function
