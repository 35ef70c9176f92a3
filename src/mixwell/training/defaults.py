"""Make every choice that the settings leave open, for this model and this data."""

from typing import Any, NamedTuple

import msgspec
import numpy as np
import torch

from mixwell.data.dataset import ImageDataset, ImageSet
from mixwell.data.loader import TrainLoader
from mixwell.data.mirroring import mirroring_test
from mixwell.data.preprocessing import ELONGATED, Preprocessing
from mixwell.distributed import World
from mixwell.models.providers import Provider
from mixwell.models.providers.base import ADAMW, SGD, Defaults
from mixwell.pixels import SMALL
from mixwell.runs.settings import Settings, Size, shape_of

_FOR_ANOTHER_OPTIMIZER = {
    "sgd": {"lr": 0.01, "weight_decay": 1e-4},
    "adamw": {"lr": 1e-3, "weight_decay": 0.05},
    "muon": {"lr": 5e-3, "weight_decay": 0.05},
}
_UNBALANCED = 1.5  # The commonest class has this many times the images of the rarest.
_LEAST_STEPS = 8
_LONGEST = 16  # An input is at most this many times as long as it is wide.


class Resolved(NamedTuple):
    """The settings with no choice left open, how images become the input, and in words why they are mirrored or not."""

    settings: Settings
    preprocessing: Preprocessing
    why_flip: str


def typical_side(data: ImageDataset) -> int:
    """The median shorter side of the training images."""
    return int(np.median(np.min(data.splits["train"].sizes, axis=1)))


def resolve(settings: Settings, provider: Provider, data: ImageDataset, ranks: int = 1) -> Resolved:
    """For `ranks` that share each batch."""
    train, side, why_flip = data.splits["train"], typical_side(data), ""
    own = provider.defaults(settings, data.classes, side, len(train))
    counts = np.bincount(train.labels)
    chosen: dict[str, Any] = {**own.settings, **data.defaults}
    chosen["balance"] = bool(counts.max() > _UNBALANCED * counts[counts > 0].min())
    is_frozen = (chosen.get("freeze") if settings.freeze is None else settings.freeze) is True
    if is_frozen:
        chosen |= _head_alone(own.head_lr, len(train) // (settings.batch_size or chosen["batch_size"]))
        why_flip = " (the backbone is frozen, and runs once for each image)" if settings.flip is None else ""
    elif settings.flip is None:
        chosen["flip"], plain, mirrored = mirroring_test(train)
        why_flip = (
            f" (nearest neighbours share the label of {plain:.0%} of images, and of {mirrored:.0%} once mirrored)"
        )
    size = _size(settings, provider, own, train, data.classes)
    is_square, (white, color_managed) = isinstance(size, int), data.decode_options
    preprocessing = msgspec.structs.replace(
        Preprocessing.of(own.input),
        size=size,
        # Small images are whole pictures already. The central crop is for photographs.
        crop=own.input.crop if is_square and min(side, *shape_of(size)) > SMALL else 1.0,
        whole_from=ELONGATED if is_square else 1.0,
        white=white,
        color_managed=color_managed,
    )
    chosen = {"freeze": False, "min_crop_area": 0.35, "max_shift": 1 / 8, "alternate_flip": False} | chosen
    if "mean" not in chosen and settings.mean is None:
        chosen["mean"], chosen["std"] = _statistics(
            train, preprocessing, settings.min_crop_area or chosen["min_crop_area"]
        )
    if settings.minutes or settings.steps:
        del chosen["epochs"]
    if settings.optimizer not in (None, chosen["optimizer"]):  # A learning rate for one is far off for the other.
        chosen |= _FOR_ANOTHER_OPTIMIZER[str(settings.optimizer)] | {"momentum": SGD["momentum"]}
    if settings.batch_size is None:  # Each rank keeps its share, while an epoch still has some steps.
        growth = max(min(ranks, len(train) // (_LEAST_STEPS * chosen["batch_size"])), 1)
        chosen |= {"batch_size": chosen["batch_size"] * growth, "lr": chosen["lr"] * growth**0.5}
    batch_size = min(settings.batch_size or chosen["batch_size"], len(train)) // ranks * ranks
    if batch_size < 2 * ranks:
        raise ValueError(f"each of {ranks} ranks needs two or more images in a batch: raise batch_size, or add images")
    open_choices = {key: value for key, value in chosen.items() if getattr(settings, key) is None}
    settings = settings.replace(**open_choices | {"model": provider.name, "batch_size": batch_size, "image_size": size})
    return Resolved(settings, preprocessing, why_flip)


def _head_alone(lr: float, steps_per_epoch: int) -> dict[str, Any]:
    """Without crops and flips the inputs repeat, and the backbone runs once. A few hundred steps fit the head."""
    epochs = int(np.clip(np.ceil(560 / max(steps_per_epoch, 1)), 5, 40))
    return ADAMW | {"lr": lr, "epochs": epochs, "flip": False, "min_crop_area": 1.0}


def _size(settings: Settings, provider: Provider, own: Defaults, train: ImageSet, classes: list[str]) -> Size:
    """As asked; or the model's own, in the usual shape of the images if that is far from square and it takes that."""
    size, side = settings.image_size or own.input.size, max(own.input.shape)
    ratio = float(np.clip(np.exp(np.median(np.diff(np.log(train.sizes)))), 1 / _LONGEST, _LONGEST))  # Width to height.
    if settings.image_size is None and isinstance(size, int) and (long := max(ratio, 1 / ratio)) >= ELONGATED:
        # A network for small images keeps their pixels. Any other keeps the area, and so the cost, of its own input.
        short = side if side <= SMALL else side / long**0.5
        sides = [max(round(length / own.multiple), 1) * own.multiple for length in (short, short * long)]
        if not _refusal(
            provider, settings.replace(image_size=(shaped := sides if ratio > 1 else sides[::-1])), classes
        ):
            return shaped
    if problem := _refusal(provider, settings.replace(image_size=size), classes):
        height, width = shape_of(size)
        raise ValueError(
            f"{provider.name} cannot take images of {height}×{width} px ({problem}): choose another --image-size"
        )
    return size


def _statistics(train: ImageSet, preprocessing: Preprocessing, min_area: float) -> list[list[float]]:
    """Each channel's mean and standard deviation.

    For photographs, of training crops, whose decoding is needed anyway.
    """
    some = train.sample(min(1000, max((1 << 23) // int(np.prod(preprocessing.shape)), 100)), seed=0)
    crops = min_area if min(preprocessing.shape) > SMALL and min_area < 1 else None
    batches = TrainLoader(some, preprocessing, size=len(some), seed=0, flip=False, min_area=crops, world=World())
    pixels = batches[0][0].numpy() / 255
    return np.round([pixels.mean((0, 2, 3)), np.maximum(pixels.std((0, 2, 3)), 0.01)], 3).tolist()


def _refusal(provider: Provider, settings: Settings, classes: list[str]) -> str | None:
    """Not every model takes every size."""
    try:
        with torch.random.fork_rng([]), torch.no_grad():
            network = provider.bare.build(settings, classes, weights=False).eval()
            network(torch.zeros(1, 3, *shape_of(settings.image_size or 0)))
    except (RuntimeError, AssertionError) as error:
        return " ".join(str(error).split()) or type(error).__name__
    return None
