"""Choose a network and its defaults for the data, and build it."""

from typing import Any

import numpy as np
import torch
from torch import nn

from mixwell import checks
from mixwell.data.index import Data
from mixwell.data.preprocessing import Preprocessing
from mixwell.data.scan import SMALL
from mixwell.methods.norms import dual_norm
from mixwell.models.networks import DUBIN_LAYERS, NETWORKS
from mixwell.training.settings import Settings

PHOTO_MODEL = "resnet18.a1_in1k"

_FROM_SCRATCH = {
    "epochs": 10,
    "optimizer": "sgd",
    "lr": 0.1,
    "weight_decay": 5e-4,
    "head_lr_scale": 1.0,
    "schedule": "linear",
    "warmup": 0.2,
}
_SMALL = _FROM_SCRATCH | {"lr": 0.2, "weight_decay": 2.5e-4}
_TIMM_FROM_SCRATCH = {
    "epochs": 30,
    "optimizer": "adamw",
    "lr": 1e-3,
    "weight_decay": 0.05,
    "head_lr_scale": 1.0,
    "schedule": "cosine",
    "warmup": 0.1,
}
_FINE_TUNING = _TIMM_FROM_SCRATCH | {"epochs": 5, "head_lr_scale": 10.0}


def timm_config(name: str) -> Any:
    """timm's record of a model's weights and input."""
    import timm

    if not timm.is_model(name):
        hint = checks.hint(name, [*NETWORKS, *timm.list_models()])
        raise ValueError(f"unknown model {name!r}.{hint} Choose from {', '.join(NETWORKS)}, or any timm name")
    try:
        return timm.get_pretrained_cfg(name) or timm.models.PretrainedCfg()
    except RuntimeError as error:
        tags = timm.list_pretrained(name.split(".")[0] + ".*")
        raise ValueError(f"timm has no weights called {name!r}. Choose from: {', '.join(tags)}") from error


def _check_size(name: str, size: int) -> None:
    """Not every timm model takes every size."""
    try:
        with torch.random.fork_rng([]), torch.no_grad():
            build(Settings(model=name, image_size=size), 2, weights=False).eval()(torch.zeros(1, 3, size, size))
    except (RuntimeError, AssertionError) as error:
        raise ValueError(f"{name} cannot take images of {size} px: {error}") from error


def _fine_tuning_rate(name: str) -> float:
    """BatchNorm networks learn too slowly at the rate that transformers and ConvNeXts can bear."""
    with torch.random.fork_rng([]):
        layers = list(create_timm(name, pretrained=False).modules())
    convolutional = any(isinstance(layer, nn.BatchNorm2d) for layer in layers)
    return 6e-4 if convolutional and not any(isinstance(layer, nn.LayerNorm) for layer in layers) else 5e-5


def resolve(settings: Settings, data: Data, ranks: int = 1) -> tuple[Settings, Preprocessing]:
    """Settings with every open choice made for this data, and how images become the network's input."""
    train = data.splits["train"]
    side = int(np.median(np.min(train.sizes, axis=1)))
    model = settings.model or ("small" if side <= SMALL else PHOTO_MODEL)
    chosen: dict[str, Any]
    if model in NETWORKS:
        if settings.pretrained:
            raise ValueError(f"{model} has no pretrained weights: choose a timm model, such as {PHOTO_MODEL}")
        preprocessing = Preprocessing(settings.image_size or min(max(side, 8), SMALL))
        sample = train.sample(1000, seed=0)
        pixels = np.stack([sample.read(i, preprocessing).numpy() for i in range(len(sample))]) / 255
        statistics = pixels.mean((0, 2, 3)), np.maximum(pixels.std((0, 2, 3)), 0.01)
        mean, std = np.round(statistics, 3).tolist()
        chosen = {**(_SMALL if model == "small" else _FROM_SCRATCH), "pretrained": False}
        batch_size = 128 if len(train) >= 10_000 else 32
    else:
        config = timm_config(model)
        if settings.pretrained and not config.has_weights:
            raise ValueError(f"timm has no pretrained weights for {model}")
        pretrained = bool(config.has_weights) and settings.pretrained is not False
        model = f"{model.split('.')[0]}.{config.tag}" if config.tag else model
        size = settings.image_size or config.input_size[1]
        if size != config.input_size[1]:
            _check_size(model, size)
        # Small images are whole pictures already. The central crop is for photographs.
        preprocessing = Preprocessing(
            size, 1.0 if min(side, size) <= SMALL else min(config.crop_pct, 1.0), config.interpolation
        )
        mean, std, batch_size = list(config.mean), list(config.std), 32
        chosen = _FINE_TUNING | {"lr": _fine_tuning_rate(model)} if pretrained else dict(_TIMM_FROM_SCRATCH)
        chosen["pretrained"] = pretrained
    chosen |= {"image_size": preprocessing.size, "mean": mean, "std": std, "flip": True} | data.defaults
    if settings.minutes or settings.steps:
        del chosen["epochs"]
    if settings.optimizer not in (None, chosen["optimizer"]):  # A rate for one is far off for the other.
        chosen |= (
            {"lr": 0.01, "weight_decay": 1e-4} if settings.optimizer == "sgd" else {"lr": 1e-3, "weight_decay": 0.05}
        )
    batch_size = min(settings.batch_size or batch_size, len(train)) // ranks * ranks
    if batch_size < 2 * ranks:
        raise ValueError(f"each of {ranks} ranks needs two or more images in a batch: raise batch_size, or add images")
    open_choices = {key: value for key, value in chosen.items() if getattr(settings, key) is None}
    return settings.replace(**open_choices, model=model, batch_size=batch_size), preprocessing


def create_timm(name: str, *, pretrained: bool, **arguments: Any) -> nn.Module:
    """A timm model, with a plain message if its weights cannot be had."""
    import timm

    try:
        return timm.create_model(name, pretrained=pretrained, **arguments)
    except Exception as error:  # Which types a failed download raises depends on the hub's HTTP client.
        if not pretrained:
            raise
        raise ValueError(
            f"the weights of {name} could not be fetched from the Hugging Face hub ({type(error).__name__}). "
            "Check the connection, or train from scratch with --no-pretrained"
        ) from error


def build(settings: Settings, classes: int, *, weights: bool = True) -> nn.Module:
    """The network of resolved settings, with a new head. For AugMax it has dual norms."""
    name, instance = str(settings.model), []
    if name in NETWORKS:
        network = NETWORKS[name](classes)
        instance = [] if name == "small" else [DUBIN_LAYERS]
    else:
        size = {"img_size": settings.image_size} if timm_config(name).fixed_input_size else {}
        network = create_timm(name, pretrained=bool(settings.pretrained) and weights, num_classes=classes, **size)
        if settings.pretrained and weights:  # timm keeps the old head if the number of classes is the same.
            for layer in head(network).modules():
                if isinstance(layer, nn.Linear | nn.Conv2d):
                    layer.reset_parameters()
    if "augmax" in settings.method:
        network = dual_norm(network, instance=instance)
    return network.to(memory_format=torch.channels_last)


def head(network: Any) -> nn.Module:
    """The layers that give the logits."""
    found = network.get_classifier() if hasattr(network, "get_classifier") else network.head
    return nn.ModuleList(found) if isinstance(found, tuple) else found
