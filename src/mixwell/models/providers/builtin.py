"""mixwell's own networks for small images."""

from torch import nn

from mixwell.config import Request
from mixwell.models.networks import DUBIN_LAYERS, NETWORKS
from mixwell.models.providers.base import MUON, SGD, ModelDefaults, NetworkConfig, Provider, TrainingData
from mixwell.pixels import SMALL_IMAGE_MAX_SIDE
from mixwell.runs.data_records import Input

_FAST_MAX_SHIFTS = {"fast": 0.04, "fast-wide": 1 / 16, "fast-deep": 0.1}
"""A larger network trains for more epochs, and overfits sooner."""
_WITHOUT_RESIDUAL_BLOCKS = (*_FAST_MAX_SHIFTS, "small")


class Builtin(Provider):
    """One of `NETWORKS`. They take the data's size, and train from scratch."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.instance_norms = () if name in _WITHOUT_RESIDUAL_BLOCKS else (DUBIN_LAYERS,)

    def defaults(self, request: Request, data: TrainingData) -> ModelDefaults:
        if request.get("pretrained"):
            raise ValueError(f"{self.name} has no pretrained weights: choose a timm model, such as resnet18")
        is_fast = self.name in _FAST_MAX_SHIFTS
        if request.get("optimizer", "muon" if is_fast else "sgd") == "muon":
            recipe = dict(MUON)
        elif self.name in _WITHOUT_RESIDUAL_BLOCKS:
            recipe = SGD | {"lr": 0.2, "weight_decay": 2.5e-4}
        else:
            recipe = dict(SGD)
        recipe |= {"epochs": 10, "pretrained": False, "batch_size": 128 if data.num_images >= 10_000 else 32}
        if is_fast:
            recipe |= {"alternate_flip": True, "max_shift": _FAST_MAX_SHIFTS[self.name]}
        return ModelDefaults(recipe, Input(min(max(data.side, 8), SMALL_IMAGE_MAX_SIDE)))

    def build(self, config: NetworkConfig, *, load_weights: bool) -> nn.Module:
        return NETWORKS[self.name](len(config.classes))
