"""Find the provider for what the user names as a model, or for what a run stored."""

import os
import re
from pathlib import Path
from typing import Any

from mixwell.config import Request, shape_of
from mixwell.models.networks import NETWORKS
from mixwell.models.providers.base import NetworkConfig, Provider
from mixwell.models.providers.builtin import Builtin
from mixwell.models.providers.checkpoint import FromCheckpoint
from mixwell.models.providers.custom import IMPORT_PATH, Custom
from mixwell.models.providers.dinov2 import VARIANTS, Dinov2
from mixwell.models.providers.timm import SOURCE_PREFIXES, Timm, is_timm_location
from mixwell.models.providers.transformers import Transformers
from mixwell.pixels import SMALL_IMAGE_MAX_SIDE
from mixwell.runs import RunDir, open_model_run
from mixwell.runs.records import Setup

__all__ = [
    "NetworkConfig",
    "Provider",
    "default_model",
    "is_import_path",
    "provider_for",
    "short_run_settings",
    "stored_provider",
]

DEFAULT_FROZEN_MODEL = "dinov2-convnext-160"
"""The most accurate default for photographs."""
DEFAULT_COMPARED_MODEL = "dinov2"
"""The default for comparing methods on cached views. It costs half as much, and every method pays for views."""
DEFAULT_FINE_TUNED_MODEL = "resnet18.a1_in1k"
"""The default for photographs where the whole network must learn."""
DEFAULT_STUDENT_MODEL = "mobilenetv4_conv_small.e2400_r224_in1k"
"""The default for photographs if there is a teacher, for which speed and size are the point."""
DEFAULT_STUDENT_SIZE = 160
_IMAGES_FOR_A_WIDER_NETWORK = range(2000, 10_000)
"""With so many training images, `fast` stops improving early, and the same time is better spent on `fast-wide`."""


def default_model(side: int, num_images: int, request: Request, *, comparing: bool) -> str:
    """Return the default model for `num_images` training images whose shorter side is typically `side`."""
    if side <= SMALL_IMAGE_MAX_SIDE:
        is_fixed = "minutes" in request or "steps" in request or "weights" in request  # The time, or the layers.
        is_wide = num_images in _IMAGES_FOR_A_WIDER_NETWORK and not is_fixed and not request.has_teacher
        return "fast-wide" if is_wide else "fast"
    if request.has_teacher:
        return DEFAULT_STUDENT_MODEL
    has_small_input = "image_size" in request and min(shape_of(request["image_size"])) <= SMALL_IMAGE_MAX_SIDE
    trains_backbone = request.get("pretrained") is False or request.get("freeze") is False or "weights" in request
    if trains_backbone or has_small_input:
        return DEFAULT_FINE_TUNED_MODEL
    if not comparing:
        return DEFAULT_FROZEN_MODEL
    caches_views = request.get("views") != 0 and request.get("freeze", True) is True
    return DEFAULT_COMPARED_MODEL if caches_views else DEFAULT_FINE_TUNED_MODEL


def provider_for(model: Any, weights: str | None = None) -> Provider:
    """Return the provider for a name, a path, a module or a function, starting from `weights` if they are given."""
    provider = _provider_for(model)
    return provider if weights is None else FromCheckpoint(provider.base, Path(weights).expanduser())


def _provider_for(model: Any) -> Provider:
    if not isinstance(model, str | os.PathLike):
        return Custom(model)
    name, folder = os.fspath(model), Path(model).expanduser()
    if isinstance(model, str) and (name in (*NETWORKS, *VARIANTS) or is_timm_location(name)):
        return _provider_named(name)
    if RunDir(folder).has_setup:
        base = stored_provider(open_model_run(folder).read_setup(), None, "--model ... --weights RUN")
        return FromCheckpoint(base, folder, name)
    is_hub_name = re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name) and not folder.parent.exists()
    if is_hub_name or (folder / "config.json").is_file():
        return Transformers.named(name)
    if is_import_path(name):
        return Custom.imported(name)
    if folder.name != name:
        raise ValueError(f"{name} is neither a run's folder nor a transformers model's")
    return _provider_named(name)


def short_run_settings(model: Any) -> dict[str, Any]:
    """Return the settings that a model has by default only in a short run. Nothing is imported or fetched for it."""
    return Builtin(model).short_run_settings if isinstance(model, str) and model in NETWORKS else {}


def is_import_path(name: str) -> bool:
    """Return whether using this name as a model would import code."""
    return bool(IMPORT_PATH.fullmatch(name)) and not name.startswith(SOURCE_PREFIXES)


def _provider_named(name: str) -> Provider:
    if name in NETWORKS:
        return Builtin(name)
    return Dinov2(name) if name in VARIANTS else Timm.named(name)


def stored_provider(setup: Setup, model: Any, argument: str = "model= (on the command line, --model)") -> Provider:
    """Return the provider that rebuilds a run's layers. Nothing that the folder names is imported, fetched or run.

    So the user's own network must be given again as `model`. `argument` tells them how.
    """
    name, architecture = setup.settings.model, setup.network
    if setup.has_custom_network:
        if model is None:
            raise ValueError(
                f"this run's network is your own, {name}, and mixwell never runs code that a folder names. Give "
                f"it with {argument}"
            )
        return Custom.imported(model) if isinstance(model, str) else Custom(model)
    if model is not None:
        raise ValueError(f"this run's network is {name}, which mixwell builds itself: leave out model")
    if architecture is not None and architecture.source == "timm":
        return Timm.stored(name, architecture.config)
    if architecture is not None and architecture.source == "transformers":
        return Transformers(name, **architecture.config)
    if architecture is not None:
        name = architecture.config["name"]
    if name.startswith(SOURCE_PREFIXES):
        raise ValueError(f"this run does not record how {name} is built")
    return _provider_named(name)
