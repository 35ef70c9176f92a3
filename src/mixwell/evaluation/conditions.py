"""What may be done to test images: a corruption by name, or a user's own callable."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from mixwell import checks
from mixwell.evaluation.corruptions import NAMES, corrupt
from mixwell.transforms.callables import PerImage, callable_name

Corrupter = Callable[[Tensor, int, torch.Generator], Tensor]
"""`(uint8 images, severity, generator)` to uint8 images."""
Corruptions = Sequence[str | Callable[..., Any]] | Mapping[str, str | Callable[..., Any]]
"""Names and callables on one image, or a dict that names them."""


def corrupters(given: Corruptions) -> dict[str, Corrupter]:
    """By name, in the order given and each once."""
    if isinstance(given, str) or not isinstance(given, Sequence | Mapping):
        raise TypeError(f"corruptions must be a list, got {given!r}")
    pairs = (
        given.items()
        if isinstance(given, Mapping)
        else ((c if isinstance(c, str) else callable_name(c), c) for c in given)
    )
    found: dict[str, Any] = {}
    for name, own in pairs:
        if found.setdefault(name, own) != own or (name in NAMES and own != name):
            raise ValueError(f"two corruptions are called {name!r}: give a dict with another name for yours")
    return {name: _built_in(own) if isinstance(own, str) else _own(own) for name, own in found.items()}


def _built_in(name: str) -> Corrupter:
    checks.choice("corruption", name, NAMES)
    return lambda images, severity, generator: corrupt(images, name, severity=severity, generator=generator)


def _own(function: Callable[..., Any]) -> Corrupter:
    """A callable with a `severity` argument is given it. Any other is drawn afresh for each severity."""
    alone = PerImage(function)
    if inspect.isbuiltin(function) or "severity" not in inspect.signature(function).parameters:
        return lambda images, _, generator: alone.augment(images, generator)
    return lambda images, level, generator: PerImage(functools.partial(function, severity=level)).augment(
        images, generator
    )
