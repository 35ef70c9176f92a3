"""Our own networks for small images."""

from collections.abc import Sequence

from torch import nn

from mixwell.models.networks import DUBIN_LAYERS, NETWORKS
from mixwell.models.providers.base import MUON, SGD, Defaults, Provider
from mixwell.pixels import SMALL
from mixwell.runs.data_records import Input
from mixwell.runs.settings import Settings

_FAST = {"fast": 0.04, "fast-wide": 1 / 16, "fast-deep": 0.1}
"""Each one's `max_shift`. A larger network trains for more epochs, and overfits sooner."""
_PLAIN = (*_FAST, "small")  # They have no residual blocks.


class Own(Provider):
    """One of `NETWORKS`. They take the data's size, and train from scratch."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.instance_norms = () if name in _PLAIN else (DUBIN_LAYERS,)

    def defaults(self, settings: Settings, classes: Sequence[str], side: int, images: int) -> Defaults:
        if settings.pretrained:
            raise ValueError(f"{self.name} has no pretrained weights: choose a timm model, such as resnet18")
        if (settings.optimizer or ("muon" if self.name in _FAST else "sgd")) == "muon":
            recipe = dict(MUON)
        else:
            recipe = SGD | ({"lr": 0.2, "weight_decay": 2.5e-4} if self.name in _PLAIN else {})
        recipe |= {"epochs": 10, "pretrained": False, "batch_size": 128 if images >= 10_000 else 32}
        recipe |= {"alternate_flip": True, "max_shift": _FAST[self.name]} if self.name in _FAST else {}
        return Defaults(recipe, Input(min(max(side, 8), SMALL)))

    def build(self, settings: Settings, classes: Sequence[str], *, weights: bool) -> nn.Module:
        return NETWORKS[self.name](len(classes))
