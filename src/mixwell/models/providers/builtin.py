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
_MIN_IMAGES_FOR_LARGE_BATCHES = 2000
_FAST_WIDE_STEPS = 1300
"""They take as long as the default number of steps takes `fast`, so that either can be the default."""
_DECAY_EPOCHS = 2.2
_MAX_WEIGHT_DECAY = 0.1


def _muon_weight_decay(steps_per_epoch: float) -> float:
    """Return the decay that shrinks the weights by a factor of e in `_DECAY_EPOCHS` at the peak learning rate.

    A value that suits 50,000 images does next to nothing in the few steps of an epoch of 4,000.
    """
    weight_decay = 1 / (MUON["lr"] * _DECAY_EPOCHS * steps_per_epoch)
    return round(min(max(weight_decay, MUON["weight_decay"]), _MAX_WEIGHT_DECAY), 3)


class Builtin(Provider):
    """One of `NETWORKS`. They take the data's size, and train from scratch."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.instance_norms = () if name in _WITHOUT_RESIDUAL_BLOCKS else (DUBIN_LAYERS,)
        self.short_run_settings = {"max_shift": _FAST_MAX_SHIFTS[name]} if name in _FAST_MAX_SHIFTS else {}

    def defaults(self, request: Request, data: TrainingData) -> ModelDefaults:
        if request.get("pretrained"):
            raise ValueError(f"{self.name} has no pretrained weights: choose a timm model, such as resnet18")
        is_fast = self.name in _FAST_MAX_SHIFTS
        batch_size = 128 if data.num_images >= _MIN_IMAGES_FOR_LARGE_BATCHES else 32
        if request.get("optimizer", "muon" if is_fast else "sgd") == "muon":
            recipe = MUON | {"weight_decay": _muon_weight_decay(data.num_images / batch_size)}
        elif self.name in _WITHOUT_RESIDUAL_BLOCKS:
            recipe = SGD | {"lr": 0.2, "weight_decay": 2.5e-4}
        else:
            recipe = dict(SGD)
        recipe |= {"epochs": 10, "pretrained": False, "batch_size": batch_size}
        if is_fast:
            recipe |= {"alternate_flip": True, **self.short_run_settings}
        model_input = Input(min(max(data.side, 8), SMALL_IMAGE_MAX_SIDE))
        defaults = ModelDefaults(recipe, model_input, long_run_settings={"max_shift": 1 / 8})
        return defaults._replace(steps_from_scratch=_FAST_WIDE_STEPS) if self.name == "fast-wide" else defaults

    def build(self, config: NetworkConfig, *, load_weights: bool) -> nn.Module:
        return NETWORKS[self.name](len(config.classes))
