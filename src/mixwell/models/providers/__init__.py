"""From what the user names as a model, or what a run stored, to its provider."""

import os
import re
from pathlib import Path
from typing import Any

from mixwell.models.networks import NETWORKS
from mixwell.models.providers import pair
from mixwell.models.providers.base import Provider
from mixwell.models.providers.custom import IMPORTABLE, Custom
from mixwell.models.providers.own import Own
from mixwell.models.providers.started import Started
from mixwell.models.providers.timm import SOURCES, Timm
from mixwell.models.providers.transformers import Transformers
from mixwell.models.stored import finished
from mixwell.pixels import SMALL
from mixwell.runs.records import Setup
from mixwell.runs.settings import Settings, shape_of
from mixwell.runs.store import SETTINGS

FROZEN, FINE_TUNED = pair.NAME, "resnet18.a1_in1k"
"""For photographs: the best default, and the one on which the methods can be told apart."""


def default_model(side: int, settings: Settings, *, comparing: bool) -> str:
    """For images whose shorter side is typically `side`."""
    if side <= SMALL:
        return "fast"
    is_shrunk = settings.image_size is not None and min(shape_of(settings.image_size)) <= SMALL
    must_learn = comparing or settings.pretrained is False or settings.freeze is False or settings.weights
    return FINE_TUNED if must_learn or is_shrunk else FROZEN


def provider_for(model: Any, weights: str | None = None) -> Provider:
    """For anything that the user gives as `model`. An unknown name is an error that suggests the nearest."""
    provider = _provider(model)
    return provider if weights is None else Started(provider.bare, Path(weights).expanduser())


def _provider(model: Any) -> Provider:
    if not isinstance(model, str | os.PathLike):
        return Custom(model)
    name, folder = os.fspath(model), Path(model).expanduser()
    if isinstance(model, str) and (name in (*NETWORKS, FROZEN) or name.startswith(SOURCES)):
        return _named(name)
    if (folder / SETTINGS).is_file():
        return Started(stored_provider(finished(folder)[1], None, "--model ... --weights RUN"), folder, name)
    if (folder / "config.json").is_file() or (
        re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name) and not folder.parent.exists()
    ):
        return Transformers.named(name)
    if names_code(name):
        return Custom.imported(name)
    if folder.name != name:
        raise ValueError(f"{name} is neither a run's folder nor a transformers model's")
    return _named(name)


def names_code(name: str) -> bool:
    """Whether using this name would import something."""
    return bool(IMPORTABLE.fullmatch(name)) and not name.startswith(SOURCES)


def _named(name: str) -> Provider:
    return Own(name) if name in NETWORKS else pair.Pair() if name == FROZEN else Timm.named(name)


def stored_provider(setup: Setup, model: Any, how: str = "model= (on the command line, --model)") -> Provider:
    """The one that rebuilds a run's layers. Nothing that the folder names is imported, fetched or run."""
    name, stored = str(setup.settings.model), setup.network
    if stored is not None and stored.source == "custom":
        if model is None:
            raise ValueError(
                f"this run's network is your own, {name}, and mixwell never runs code that a folder names. Give "
                f"it with {how}"
            )
        return Custom.imported(model) if isinstance(model, str) else Custom(model)
    if model is not None:
        raise ValueError(f"this run's network is {name}, which mixwell builds itself: leave out model")
    if stored is None or stored.source == "named":
        if (name := name if stored is None else stored.config["name"]).startswith(SOURCES):
            raise ValueError(f"this run does not say how {name} is built")
        return _named(name)
    return Timm.stored(name, stored.config) if stored.source == "timm" else Transformers(name, **stored.config)
