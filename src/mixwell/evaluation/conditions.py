"""What may be done to test images: a built-in corruption, or the user's own callable."""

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
"""Maps `(uint8 images, severity, generator)` to uint8 images."""
Corruptions = Sequence[str | Callable[..., Any]] | Mapping[str, str | Callable[..., Any]]
"""Names of corruptions and callables on one image, or a dict that names them."""


def parse_corruptions(corruptions: Corruptions) -> dict[str, Corrupter]:
    """Return a function for each corruption, by name, in the order given. A repeated one counts once."""
    if isinstance(corruptions, str) or not isinstance(corruptions, Sequence | Mapping):
        raise TypeError(f"corruptions must be a list, got {corruptions!r}")
    if isinstance(corruptions, Mapping):
        named = list(corruptions.items())
    else:
        named = [(given if isinstance(given, str) else callable_name(given), given) for given in corruptions]
    by_name: dict[str, Any] = {}
    for name, given in named:
        shadows_built_in = name in NAMES and given != name
        if by_name.setdefault(name, given) != given or shadows_built_in:
            raise ValueError(f"two corruptions are called {name!r}: give a dict with another name for yours")
    return {name: _built_in(given) if isinstance(given, str) else _custom(given) for name, given in by_name.items()}


def are_built_in(names: Sequence[str] | Mapping[str, Any]) -> bool:
    """Return whether none of these corruptions is the user's own."""
    return all(name in NAMES for name in names)


def _built_in(name: str) -> Corrupter:
    checks.choice("corruption", name, NAMES)
    return lambda images, severity, generator: corrupt(images, name, severity=severity, generator=generator)


def _custom(function: Callable[..., Any]) -> Corrupter:
    """A callable with a `severity` argument is given the severity. Any other is drawn afresh for each severity."""
    without_severity = PerImage(function)
    takes_severity = not inspect.isbuiltin(function) and "severity" in inspect.signature(function).parameters

    def apply(images: Tensor, severity: int, generator: torch.Generator) -> Tensor:
        transform = PerImage(functools.partial(function, severity=severity)) if takes_severity else without_severity
        return transform.augment(images, generator)

    return apply
