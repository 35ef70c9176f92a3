"""The methods by name. A new method is one file in `augment` and one row here."""

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

from torch import nn

from mixwell import checks
from mixwell.transforms.augmax import AugMax
from mixwell.transforms.augmix import AugMix
from mixwell.transforms.cutmix import CutMix
from mixwell.transforms.cutout import Cutout
from mixwell.transforms.mixer import Mixer
from mixwell.transforms.mixup import Mixup
from mixwell.transforms.oneof import OneOf
from mixwell.transforms.randaugment import RandAugment, TrivialAugment
from mixwell.transforms.resizemix import ResizeMix


class Method(NamedTuple):
    """A transform, and the settings of `Objective` that go with it."""

    make: Callable[..., nn.Module]
    loss_options: Mapping[str, Any] = {}


METHODS = {
    "mixup": Method(Mixup),
    "cutout": Method(Cutout),
    "cutmix": Method(CutMix),
    "augmix": Method(AugMix),
    "augmax": Method(AugMax),
    "augmix-nojs": Method(AugMix, {"consistency": 0.0}),
    "robust": Method(partial(AugMix, width=1, depth=(2, 4)), {"consistency": 0.0}),
    "augmax-released": Method(partial(AugMax, stop="batch"), {"hard_weight": 0.0}),
    "randaugment": Method(RandAugment),
    "trivialaugment": Method(TrivialAugment),
    "resizemix": Method(ResizeMix),
}

_LOSS_OPTIONS = {AugMix: ["consistency"], AugMax: ["consistency", "hard_weight"]}
_OBJECTIVES_OWN = {"num_classes", "label_smoothing", "regression", "mask_fill", "mean", "std"}


def split_name(name: str) -> list[str]:
    """The methods in a name such as "trivialaugment+cutmix". There are none in "none"."""
    parts = [checks.choice("method", part.strip().lower(), ["none", *METHODS]) for part in name.split("+")]
    if len(set(parts)) < len(parts):
        raise ValueError(f"the method {name!r} names one part twice")
    return [part for part in parts if part != "none"]


def canonical_name(name: str) -> str:
    """The one spelling of a name that settings and folders use."""
    return "+".join(split_name(name)) or "none"


def option_names(name: str) -> list[str]:
    """What can be set for one method: its transform's arguments and its loss's."""
    make = METHODS[name].make
    arguments = [key for key in inspect.signature(make).parameters if key not in _OBJECTIVES_OWN]
    return arguments + _LOSS_OPTIONS.get(getattr(make, "func", make), [])  # type: ignore[arg-type]


def build(name: str, options: Mapping[str, Mapping[str, Any]]) -> tuple[list[nn.Module], dict[str, Any]]:
    """The transforms in `name` and their loss options, given `options` for each method by name.

    Several mixers in one name take turns at random, as Mixup and CutMix do in the standard recipes.
    """
    for method in options:
        checks.choice("method in options", method, METHODS)
    transforms = []
    loss_options: dict[str, Any] = {}
    for part in split_name(name):
        make, defaults = METHODS[part]
        given = {checks.choice(f"{part} option", k, option_names(part)): v for k, v in options.get(part, {}).items()}
        loss_options |= {**defaults, **{key: given.pop(key) for key in _LOSS_OPTIONS[AugMax] if key in given}}
        transforms.append(make(**given))
    if len(mixers := [t for t in transforms if isinstance(t, Mixer)]) > 1:
        transforms = [*(t for t in transforms if not isinstance(t, Mixer)), OneOf(mixers)]
    return transforms, loss_options
