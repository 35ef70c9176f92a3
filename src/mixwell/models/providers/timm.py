"""timm's models: by name, from the Hugging Face hub, or from a folder."""

import dataclasses
import importlib
from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import nn

from mixwell import checks
from mixwell.models.networks import NETWORKS
from mixwell.models.providers.base import ADAMW, Defaults, Provider, cannot_fetch, fine_tuning, reset
from mixwell.runs.data_records import Input
from mixwell.runs.records import Architecture
from mixwell.runs.settings import Settings

SOURCES = ("hf-hub:", "hf_hub:", "local-dir:")


class Timm(Provider):
    """It brings its own input and normalisation, and is pretrained wherever there are weights.

    `layers` is timm's name for the architecture, `arguments` are what it is built with, and `config` is timm's record
    of the weights and their input.
    """

    def __init__(self, name: str, layers: str, arguments: dict[str, Any], config: Any) -> None:
        self.name, self.layers, self.arguments, self.config = name, layers, arguments, config

    @classmethod
    def named(cls, name: str) -> Self:
        """A deprecated name stands for its successor, which has the weights."""
        import timm

        if name.startswith(SOURCES):
            return cls._from_source(name)
        name = timm.models.get_deprecated_models().get(name) or name
        if not timm.is_model(name):
            hint = checks.hint(name, [*NETWORKS, *timm.list_models()])
            raise ValueError(f"unknown model {name!r}.{hint} Choose from {', '.join(NETWORKS)}, or any timm name")
        layers = name.split(".")[0]
        try:
            config = timm.get_pretrained_cfg(name) or timm.models.PretrainedCfg()
        except RuntimeError as error:
            tags = timm.list_pretrained(f"{layers}.*")
            raise ValueError(f"timm has no weights called {name!r}. Choose from: {', '.join(tags)}") from error
        return cls(f"{layers}.{config.tag}" if config.tag else name, layers, {}, config)

    @classmethod
    def _from_source(cls, name: str) -> Self:
        import timm

        source, _, where = name.partition(":")
        hub = importlib.import_module("timm.models._hub")
        try:
            read = hub.load_model_config_from_path if source == "local-dir" else hub.load_model_config_from_hf
            fields, layers, arguments = read(where)
        except Exception as error:
            if source == "local-dir":
                raise ValueError(f"{where} must hold a timm model's config.json and weights: {error}") from error
            raise cannot_fetch(name, [where], error) from error
        known = {field.name for field in dataclasses.fields(timm.models.PretrainedCfg)}
        return cls(
            name, layers, arguments, timm.models.PretrainedCfg(**{k: v for k, v in fields.items() if k in known})
        )

    @classmethod
    def stored(cls, name: str, config: dict[str, Any]) -> Self:
        """From a run's `Architecture`, with no download."""
        import timm

        if not timm.is_model(config["layers"]) or not config["layers"].isidentifier():
            raise ValueError(f"this timm has no architecture {config['layers']!r}")
        return cls(
            name, config["layers"], config["arguments"], timm.models.PretrainedCfg(fixed_input_size=config["fixed"])
        )

    def architecture(self, settings: Settings, classes: Sequence[str]) -> Architecture | None:
        config = {"layers": self.layers, "arguments": self.arguments, "fixed": self.config.fixed_input_size}
        return Architecture("timm", config) if self.name.startswith(SOURCES) else None

    def defaults(self, settings: Settings, classes: Sequence[str], side: int, images: int) -> Defaults:
        config = self.config
        if settings.pretrained and not config.has_weights:
            raise ValueError(f"timm has no pretrained weights for {self.name}")
        pretrained = bool(config.has_weights) and settings.pretrained is not False
        with torch.random.fork_rng([]):
            network = self.create(pretrained=False)
        recipe = fine_tuning(network) if pretrained else ADAMW | {"epochs": 30}
        recipe |= {"pretrained": pretrained, "batch_size": 32, "mean": list(config.mean), "std": list(config.std)}
        patch = getattr(getattr(network, "patch_embed", None), "patch_size", None)
        return Defaults(recipe, input_of(dataclasses.asdict(config)), 28 if patch == (14, 14) else 32)

    def create(self, *, pretrained: bool, **arguments: Any) -> nn.Module:
        """With a plain message if the weights cannot be had."""
        import timm

        if not pretrained:
            if self.name.startswith(SOURCES):  # Not `create_model`, whose arguments can name files to unpickle.
                return timm.models.model_entrypoint(self.layers)(pretrained=False, **self.arguments | arguments)
            return timm.create_model(self.name, pretrained=False, **arguments)
        try:
            return timm.create_model(self.name, pretrained=True, **arguments)
        except Exception as error:
            if self.name.startswith("local-dir:"):
                raise ValueError(f"the weights of {self.name} cannot be read: {error}") from error
            raise cannot_fetch(self.name, [self.config.hf_hub_id or self.name], error) from error

    def build(self, settings: Settings, classes: Sequence[str], *, weights: bool) -> nn.Module:
        size, pretrained = settings.image_size, bool(settings.pretrained) and weights
        fixed = {"img_size": tuple(size) if isinstance(size, list) else size} if self.config.fixed_input_size else {}
        network = self.create(pretrained=pretrained, num_classes=len(classes), **fixed)
        if pretrained:
            reset(self.head(network, len(classes)))
        return network

    def head(self, network: Any, classes: int) -> nn.Module:
        found = network.get_classifier() if hasattr(network, "get_classifier") else network.head
        return nn.ModuleList(found) if isinstance(found, tuple) else found


def input_of(config: dict[str, Any]) -> Input:
    """From a timm model's `pretrained_cfg`."""
    _, height, width = config["input_size"]
    return Input(
        height if height == width else [height, width],
        min(config.get("crop_pct") or 0.875, 1.0),
        config.get("interpolation") or "bicubic",
        mode=config.get("crop_mode") or "center",
        fill=[round(255 * value) for value in config["mean"]] if config.get("crop_mode") == "border" else None,
    )
