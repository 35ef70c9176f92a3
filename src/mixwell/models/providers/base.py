"""What the trainer asks of a model, wherever it comes from."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from torch import nn

from mixwell.results.settings import Settings

SGD = {"optimizer": "sgd", "lr": 0.1, "weight_decay": 5e-4, "head_lr_scale": 1.0, "schedule": "linear", "warmup": 0.2}
ADAMW = {
    "optimizer": "adamw",
    "lr": 1e-3,
    "weight_decay": 0.05,
    "head_lr_scale": 1.0,
    "schedule": "cosine",
    "warmup": 0.1,
}
FINE_TUNING = ADAMW | {"epochs": 5, "head_lr_scale": 10.0}


class Defaults(NamedTuple):
    """What suits a model: settings, and the `side`, central `crop` and `interpolation` of its input.

    Settings without `mean` and `std` take the data's own.
    """

    settings: Mapping[str, Any]
    side: int
    crop: float = 1.0
    interpolation: str = "bicubic"
    squash: bool = False  # It was trained on whole pictures, whatever their shape.
    multiple: int = 1  # What the sides of a rectangular input are multiples of.


class Provider:
    """Turns a name or an object into a network, its input and its default recipe. `name` is what settings store."""

    name: str
    instance_norms: Sequence[str] = ()
    """The norm layers that become DuBIN under a method that needs dual norms."""

    def defaults(self, settings: Settings, side: int, images: int) -> Defaults:
        """For `images` training images whose shorter side is typically `side`."""
        raise NotImplementedError

    def build(self, settings: Settings, classes: int, *, weights: bool) -> nn.Module:
        """A new network with a new head. Without `weights`, its values do not matter."""
        raise NotImplementedError

    def head(self, network: nn.Module) -> nn.Module:
        """The layers that give the logits."""
        raise NotImplementedError


def fine_tuning(network: nn.Module) -> dict[str, Any]:
    """BatchNorm networks learn too slowly at the learning rate that transformers and ConvNeXts can bear."""
    kinds = {kind for layer in network.modules() for kind in (nn.BatchNorm2d, nn.LayerNorm) if isinstance(layer, kind)}
    return FINE_TUNING | {"lr": 6e-4 if kinds == {nn.BatchNorm2d} else 5e-5}
