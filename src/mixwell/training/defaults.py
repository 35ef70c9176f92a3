"""Make every choice that the settings leave open, for this model and this data."""

from typing import Any

import numpy as np
import torch

from mixwell.data.index import Data, ImageSet
from mixwell.data.preprocessing import Preprocessing
from mixwell.data.scan import SMALL
from mixwell.models.providers import Provider
from mixwell.results.settings import Settings

_FOR_ANOTHER_OPTIMIZER = {"sgd": {"lr": 0.01, "weight_decay": 1e-4}, "adamw": {"lr": 1e-3, "weight_decay": 0.05}}
_UNBALANCED = 1.5  # The commonest class has this many times the images of the rarest.


def typical_side(data: Data) -> int:
    """The median shorter side of the training images."""
    return int(np.median(np.min(data.splits["train"].sizes, axis=1)))


def resolve(settings: Settings, provider: Provider, data: Data, ranks: int = 1) -> tuple[Settings, Preprocessing]:
    """The settings with no choice left open, and how images become the network's input."""
    train, side = data.splits["train"], typical_side(data)
    own = provider.defaults(settings, side, len(train))
    size = settings.image_size or own.side
    # Small images are whole pictures already. The central crop is for photographs.
    preprocessing = Preprocessing(size, 1.0 if min(side, size) <= SMALL else own.crop, own.interpolation)
    counts = np.bincount(train.labels)
    chosen: dict[str, Any] = {**own.settings, "image_size": size, "flip": True} | data.defaults
    chosen["balance"] = bool(counts.max() > _UNBALANCED * counts[counts > 0].min())
    if "mean" not in chosen and settings.mean is None:
        chosen["mean"], chosen["std"] = _statistics(train, preprocessing)
    if settings.minutes or settings.steps:
        del chosen["epochs"]
    if settings.optimizer not in (None, chosen["optimizer"]):  # A learning rate for one is far off for the other.
        chosen |= _FOR_ANOTHER_OPTIMIZER[str(settings.optimizer)]
    batch_size = min(settings.batch_size or chosen["batch_size"], len(train)) // ranks * ranks
    if batch_size < 2 * ranks:
        raise ValueError(f"each of {ranks} ranks needs two or more images in a batch: raise batch_size, or add images")
    open_choices = {key: value for key, value in chosen.items() if getattr(settings, key) is None}
    settings = settings.replace(**open_choices | {"model": provider.name, "batch_size": batch_size})
    if size != own.side:
        _check_size(provider, settings)
    return settings, preprocessing


def _statistics(train: ImageSet, preprocessing: Preprocessing) -> list[list[float]]:
    """Each channel's mean and standard deviation."""
    some = train.at_random(1000, seed=0)
    pixels = np.stack([some.read(i, preprocessing).numpy() for i in range(len(some))]) / 255
    return np.round([pixels.mean((0, 2, 3)), np.maximum(pixels.std((0, 2, 3)), 0.01)], 3).tolist()


def _check_size(provider: Provider, settings: Settings) -> None:
    """Not every model takes every size."""
    size = settings.image_size or 0
    try:
        with torch.random.fork_rng([]), torch.no_grad():
            provider.build(settings, 2, weights=False).eval()(torch.zeros(1, 3, size, size))
    except (RuntimeError, AssertionError) as error:
        raise ValueError(f"{provider.name} cannot take images of {size} px: {error}") from error
