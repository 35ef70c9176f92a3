"""What the trainer asks of a model, wherever it comes from."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import nn

from mixwell.data.seen import SeenImages
from mixwell.runs.data_records import Input
from mixwell.runs.records import Architecture
from mixwell.runs.settings import Settings

SGD = {"optimizer": "sgd", "lr": 0.1, "weight_decay": 5e-4, "head_lr_scale": 1.0, "schedule": "linear", "warmup": 0.2}
SGD |= {"momentum": 0.9}
ADAMW = SGD | {"optimizer": "adamw", "lr": 1e-3, "weight_decay": 0.05, "schedule": "cosine", "warmup": 0.1}
MUON = SGD | {"optimizer": "muon", "lr": 0.25, "weight_decay": 0.005, "head_lr_scale": 0.3, "warmup": 0.03}
MUON |= {"momentum": 0.7}
FINE_TUNING = ADAMW | {"epochs": 5, "head_lr_scale": 10.0}


class Defaults(NamedTuple):
    """What suits a model. Settings without `mean` and `std` take the data's own.

    The sides of a rectangular input are multiples of `multiple`. `head_lr` is for a frozen backbone.
    """

    settings: Mapping[str, Any]
    input: Input
    multiple: int = 1
    head_lr: float = 2e-3


class Provider:
    """Turns a name or an object into a network, its input, its default recipe and the way to rebuild it."""

    name: str
    """What the settings store."""
    instance_norms: Sequence[str] = ()
    """The norm layers that become DuBIN under a method that needs dual norms."""
    channels_last = True
    """Whether its layers take that order. A `view` in users' code does not."""
    seen = SeenImages()
    """The pictures that its first weights were trained or tuned on, as far as they are known."""
    earlier_input: Input | None = None
    """How those pictures were read."""

    def defaults(self, settings: Settings, classes: Sequence[str], side: int, images: int) -> Defaults:
        """For `images` training images whose shorter side is typically `side`."""
        raise NotImplementedError

    def build(self, settings: Settings, classes: Sequence[str], *, weights: bool) -> nn.Module:
        """A new network, drawn from the global generator. Without `weights`, its values do not matter."""
        raise NotImplementedError

    def head(self, network: nn.Module, classes: int) -> nn.Module:
        """The layers that give the logits. By default, the last one with as many outputs."""
        layers = [layer for layer in network.modules() if isinstance(layer, nn.Linear | nn.Conv2d)]
        fitting = [layer for layer in layers if len(layer.weight) in (classes, 1 if classes == 2 else classes)]
        return (fitting or layers)[-1] if layers else nn.Identity()

    def architecture(self, settings: Settings, classes: Sequence[str]) -> Architecture | None:
        """What a run stores to rebuild and to recognise the network. None if `name` is enough."""
        return None

    def notes(self, settings: Settings, classes: Sequence[str]) -> list[str]:
        """What the user should know of how the network was made."""
        return []

    @property
    def bare(self) -> "Provider":
        """The one that makes the layers, whatever weights they then start from."""
        return self


def fine_tuning(network: nn.Module) -> dict[str, Any]:
    """BatchNorm networks learn too slowly at the learning rate that transformers and ConvNeXts can bear."""
    kinds = {kind for layer in network.modules() for kind in (nn.BatchNorm2d, nn.LayerNorm) if isinstance(layer, kind)}
    return FINE_TUNING | {"lr": 6e-4 if kinds == {nn.BatchNorm2d} else 5e-5}


def reset(head: nn.Module) -> None:
    """A library keeps the old head if the number of classes happens to be the same."""
    for layer in head.modules():
        if isinstance(layer, nn.Linear | nn.Conv2d):
            layer.reset_parameters()


def signature(tensors: Mapping[str, torch.Tensor]) -> list[float]:
    """A few numbers that tell weights apart, and that rounding on another machine hardly moves."""
    values = [tensor.detach().cpu().double().flatten() for tensor in tensors.values()]
    waves = ((own * torch.arange(len(own)).mul(step).sin()).sum().item() for step in (1.0, 2.0) for own in values)
    return [sum(own.abs().sum().item() for own in values), *torch.tensor(list(waves)).view(2, -1).sum(1).tolist()]


def cannot_fetch(name: str, repositories: Sequence[str], error: BaseException | None) -> ValueError:
    """Which types a failed download raises depends on the hub's HTTP client, so callers catch them all."""
    commands = " and ".join(f"`hf download {own}`" for own in repositories)
    return ValueError(
        f"the weights of {name} could not be fetched from the Hugging Face hub ({type(error).__name__}). Check the "
        f"name and the connection; or run {commands} where there is one, and copy the cache (HF_HOME) here; "
        "or train from scratch with --no-pretrained"
    )
