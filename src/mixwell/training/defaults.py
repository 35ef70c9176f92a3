"""Choose every setting that the user left open, for this model and this data."""

import math
import os
from typing import Any, NamedTuple

import msgspec
import numpy as np
import torch

from mixwell.config import Request, Settings, Size, merge, shape_of
from mixwell.data.batches import TrainLoader
from mixwell.data.dataset import ImageDataset, ImageSet
from mixwell.data.folds import with_default_folds
from mixwell.data.mirroring import mirroring_evidence
from mixwell.data.preprocessing import ELONGATED, Preprocessing
from mixwell.distributed import World
from mixwell.methods.registry import BASELINE
from mixwell.models.grey import check_grey
from mixwell.models.providers import NetworkConfig, Provider
from mixwell.models.providers.base import ADAMW, SGD, ModelDefaults, TrainingData
from mixwell.pixels import SMALL_IMAGE_MAX_SIDE
from mixwell.training.run_length import MIN_LONG_RUN_EPOCHS, default_epochs

_FALLBACKS = {"freeze": False, "max_shift": 1 / 8, "alternate_flip": False, "views": 0, "hidden_units": 0}
"""The defaults of a model whose provider has no opinion."""
_OPTIMIZER_DEFAULTS = {
    "sgd": {"lr": 0.01, "weight_decay": 1e-4},
    "adamw": {"lr": 1e-3, "weight_decay": 0.05},
    "muon": {"lr": 5e-3, "weight_decay": 0.05},
}
"""For an optimizer other than the model's, for which the model's learning rate would be far off."""
_MIN_CROP_AREA = 0.35
_MIN_STEPS_PER_EPOCH = 8
_MAX_ASPECT_RATIO = 16
_IMAGES_FOR_A_STUDENT = 100_000
_MAX_EPOCHS_FOR_A_STUDENT = 100
_MAX_LR_FOR_A_STUDENT = 2e-4
_STEPS_TO_FIT_A_HEAD = 560
_STEPS_ON_CACHED_VIEWS = 300
_STEPS_PER_MINUTE = 3000  # Roughly, for a head in a timed run, which also has to compute its features.


class Resolved(NamedTuple):
    """The resolved settings, how images become the input, and the reason for mirroring them or not."""

    settings: Settings
    preprocessing: Preprocessing
    flip_reason: str


def median_side(dataset: ImageDataset) -> int:
    """Return the median shorter side of the training images."""
    return int(np.median(np.min(dataset.splits["train"].sizes, axis=1)))


def resolve(
    request: Request, provider: Provider, dataset: ImageDataset, ranks: int = 1, num_unlabeled: int = 0
) -> Resolved:
    """Fill in the defaults for the baseline method. `ranks` is the number of processes that share each batch."""
    train = dataset.splits["train"]
    model = provider.defaults(request, TrainingData(dataset.classes, median_side(dataset), len(train)))
    defaults: dict[str, Any] = {**_FALLBACKS, **model.settings}
    steps_per_epoch = max(len(train) // request.get("batch_size", defaults["batch_size"]), 1)
    is_pretrained = request.get("pretrained", defaults["pretrained"])
    if not request.has_teacher:
        defaults["epochs"] = default_epochs(
            defaults["epochs"], steps_per_epoch, model.steps_from_scratch, pretrained=is_pretrained
        )
    defaults |= dataset.defaults
    is_timed = "minutes" in request or "steps" in request
    if not is_timed and request.get("epochs", defaults["epochs"]) >= MIN_LONG_RUN_EPOCHS:
        defaults |= model.long_run_settings
    defaults["balance"] = train.task.needs_balance(train.labels)

    if request.has_teacher:
        defaults |= _student_defaults(defaults, len(train) + num_unlabeled)
        request = merge({"views": 0}, request)

    crops = defaults["crop"] = request.get("crop", defaults.get("crop", model.has_own_crop and "model" in request))
    image_size = _image_size(request, provider, model, dataset)
    preprocessing = _preprocessing(model, image_size, crops, dataset)
    if provider.base.is_grey:  # `_image_size` has built the network.
        check_grey(train, preprocessing, provider.name)
    defaults.setdefault("min_crop_area", _MIN_CROP_AREA if crops else 1.0)

    flip_reason = ""
    defaults["freeze"] = request.get("freeze", True if request.get("views") else defaults["freeze"])
    is_frozen = defaults["freeze"] is True
    views = request.get("views", provider.cached_views_settings.get("views", 0)) if is_frozen else 0
    if is_frozen:
        defaults |= ADAMW | {"lr": model.head_lr, "min_crop_area": 1.0}
        if views:
            defaults |= provider.cached_views_settings
        steps_per_epoch = max((len(train) + num_unlabeled) // request.get("batch_size", defaults["batch_size"]), 1)
        defaults["epochs"] = _epochs_to_fit_a_head(steps_per_epoch, on_cached_views=bool(views))
        if views and "weight_decay" in provider.cached_views_settings:
            defaults["weight_decay"] *= _weight_decay_scale(request, defaults["epochs"], steps_per_epoch)
    if request.get("hidden_units") and "hidden_units" not in provider.base.cached_views_settings:
        raise ValueError(f"hidden_units is a setting of the dinov2 models, and {provider.name} has a head of its own")
    if views:  # One rank trains the heads.
        ranks = 1
    if "flip" not in request:
        defaults["flip"], flip_reason = _choose_flip(request, is_frozen, dataset, preprocessing)

    if "mean" not in defaults and "mean" not in request:
        min_crop_area = request.get("min_crop_area", defaults["min_crop_area"])
        defaults["mean"], defaults["std"] = _channel_statistics(train, preprocessing, min_crop_area)

    if request.get("optimizer", defaults["optimizer"]) != defaults["optimizer"]:
        defaults |= _OPTIMIZER_DEFAULTS[request["optimizer"]] | {"momentum": SGD["momentum"]}
    if "batch_size" not in request:  # Each rank keeps a whole batch, as long as an epoch still has some steps.
        scale = max(min(ranks, len(train) // (_MIN_STEPS_PER_EPOCH * defaults["batch_size"])), 1)
        defaults |= {"batch_size": defaults["batch_size"] * scale, "lr": defaults["lr"] * scale**0.5}
    batch_size = min(request.get("batch_size", defaults["batch_size"]), len(train)) // ranks * ranks
    if batch_size < 2 * ranks:
        raise ValueError(f"each of {ranks} ranks needs two or more images in a batch: raise batch_size, or add images")

    final = {"model": provider.name, "method": BASELINE, "batch_size": batch_size, "image_size": image_size}
    final |= {"views": views, "cross_validate": _cross_validates(request, provider, dataset, views)}
    if "teacher" in request:  # A loaded run is stored as its folder.
        final["teacher"] = os.fspath(getattr(request["teacher"], "run", request["teacher"]))
    return Resolved(Settings.from_values(merge(defaults, request, final)), preprocessing, flip_reason)


def _student_defaults(defaults: dict[str, Any], num_images: int) -> dict[str, Any]:
    """A student gains from a long run at a low learning rate, and sees the whole image, as its stored targets do."""
    epochs = min(math.ceil(_IMAGES_FOR_A_STUDENT / num_images), _MAX_EPOCHS_FOR_A_STUDENT)
    changes = {"epochs": max(epochs, defaults["epochs"]), "crop": defaults.get("crop", False)}
    if defaults["pretrained"] and defaults["optimizer"] == "adamw":
        changes["lr"] = min(defaults["lr"], _MAX_LR_FOR_A_STUDENT)
    return changes


def _epochs_to_fit_a_head(steps_per_epoch: int, *, on_cached_views: bool) -> int:
    if on_cached_views:
        return min(max(math.ceil(_STEPS_ON_CACHED_VIEWS / steps_per_epoch), 12), 100)
    return min(max(math.ceil(_STEPS_TO_FIT_A_HEAD / steps_per_epoch), 5), 40)


def _weight_decay_scale(request: Request, epochs: int, steps_per_epoch: int) -> float:
    """A head's weight decay suits a few hundred steps. A longer run gets less, so that it shrinks by as much in all."""
    num_steps = sum(request.get("steps", ())) or request.get("epochs", epochs) * steps_per_epoch
    if "minutes" in request:
        num_steps = _STEPS_PER_MINUTE * request["minutes"]
    return round(min(_STEPS_ON_CACHED_VIEWS / num_steps, 1), 3)


def _cross_validates(request: Request, provider: Provider, dataset: ImageDataset, views: int) -> bool:
    """Heads on cached views are cheap enough to validate on every image, unless the user has chosen which to use."""
    if "folds" in request:
        return True
    if "cross_validate" in request:
        return request["cross_validate"]
    is_timed = "minutes" in request or "steps" in request
    chose_validation = "val_fraction" in request or dataset.has_own_val
    if not views or is_timed or chose_validation or provider.seen.digests:
        return False
    return with_default_folds(dataset, request.get("split_seed", 0)) is not None


def _choose_flip(
    request: Request, is_frozen: bool, dataset: ImageDataset, preprocessing: Preprocessing
) -> tuple[bool, str]:
    """Return whether to mirror training images where `flip` was not given, and the reason as a clause."""
    if request.get("alternate_flip"):
        return True, ""
    if is_frozen:
        return False, "the backbone is frozen; --flip turns it on"
    keeps_labels, reason = mirroring_evidence(dataset.splits["train"], dataset.classes, preprocessing)
    return keeps_labels, reason if keeps_labels else f"{reason}; if left and right do not matter, pass --flip"


def _image_size(request: Request, provider: Provider, model: ModelDefaults, dataset: ImageDataset) -> Size:
    """Return the requested size; or else the model's, in the images' shape if they are elongated and it takes that."""

    def why_refused(size: Size) -> str | None:
        return _try_forward(provider, NetworkConfig.for_trial(request, dataset.classes, size))

    if "image_size" not in request:
        elongated = _elongated_size(model, dataset.splits["train"])
        if elongated is not None and why_refused(elongated) is None:
            return elongated
    size = request.get("image_size", model.input.size)
    reason = why_refused(size)
    if reason is not None:
        height, width = shape_of(size)
        advice = "If its size is the cause, choose another --image-size"
        if "channels" in reason:
            advice = "mixwell gives it 3 channels, or 1 if it takes only that"
        raise ValueError(f"{provider.name} cannot take images of {height}×{width} px ({reason}). {advice}")
    return size


def _elongated_size(model: ModelDefaults, train: ImageSet) -> Size | None:
    """Return a size with the images' median aspect ratio, or None if that or the model's input is not elongated."""
    width_to_height = float(np.exp(np.median(np.diff(np.log(train.sizes)))))
    width_to_height = min(max(width_to_height, 1 / _MAX_ASPECT_RATIO), _MAX_ASPECT_RATIO)
    aspect_ratio, side = max(width_to_height, 1 / width_to_height), model.input.size
    if not isinstance(side, int) or aspect_ratio < ELONGATED:
        return None
    # A network for small images keeps their pixels. Any other keeps the area, and so the cost, of its own input.
    exact_short = side if side <= SMALL_IMAGE_MAX_SIDE else side / aspect_ratio**0.5
    multiple = model.size_multiple
    short, long = (max(round(length / multiple), 1) * multiple for length in (exact_short, exact_short * aspect_ratio))
    return [short, long] if width_to_height > 1 else [long, short]


def _try_forward(provider: Provider, config: NetworkConfig) -> str | None:
    """Return why the network cannot take its input size, or None if it can."""
    try:
        with torch.random.fork_rng([]), torch.no_grad():
            provider.base.build(config, load_weights=False).eval()(torch.zeros(1, *config.input_shape))
    except (RuntimeError, AssertionError) as error:
        return " ".join(str(error).split()) or type(error).__name__
    return None


def _preprocessing(model: ModelDefaults, size: Size, crops: bool, dataset: ImageDataset) -> Preprocessing:
    crops = crops and isinstance(size, int)  # A rectangular input always holds the whole image.
    has_margin = min(median_side(dataset), *shape_of(size)) > SMALL_IMAGE_MAX_SIDE
    return msgspec.structs.replace(
        Preprocessing.of(model.input),
        size=size,
        crop=model.input.crop if crops and has_margin else 1.0,
        whole_from=ELONGATED if crops else 1.0,
        white=dataset.decode_options.white,
        color_managed=dataset.decode_options.color_managed,
        adaptive_background=dataset.decode_options.adaptive_background,
    )


def _channel_statistics(train: ImageSet, preprocessing: Preprocessing, min_crop_area: float) -> list[list[float]]:
    """Return each channel's mean and standard deviation, on a sample of the images.

    Photographs are measured on training crops, if there are any, for which they must be decoded anyway.
    """
    height, width = preprocessing.shape
    sample = train.sample(min(1000, max((1 << 23) // (height * width), 100)), seed=0)
    is_cropped = min(height, width) > SMALL_IMAGE_MAX_SIDE and min_crop_area < 1
    loader = TrainLoader(
        sample,
        preprocessing,
        batch_size=len(sample),
        seed=0,
        flip=False,
        min_area=min_crop_area if is_cropped else None,
        world=World(),
    )
    images, _ = loader[0]
    pixels = images.numpy() / 255
    return np.round([pixels.mean((0, 2, 3)), np.maximum(pixels.std((0, 2, 3)), 0.01)], 3).tolist()
