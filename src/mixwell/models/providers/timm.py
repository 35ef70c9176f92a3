"""timm's models: by name, from the Hugging Face hub, or from a folder."""

import dataclasses
import importlib
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn

from mixwell import checks
from mixwell.config import Request
from mixwell.models.networks import NETWORKS
from mixwell.models.providers.base import (
    ADAMW,
    ModelDefaults,
    NetworkConfig,
    Provider,
    TrainingData,
    download_error,
    fine_tuning_recipe,
    reset_head,
)
from mixwell.models.providers.licenses import WeightsLicense, read_model_card
from mixwell.runs.data_records import Input
from mixwell.runs.records import Architecture

SOURCE_PREFIXES = ("hf-hub:", "hf_hub:", "local-dir:")
HUB_ORGANISATION = "timm/"


def is_timm_location(name: str) -> bool:
    """Return whether a name that looks like a path is that of a timm model on the hub or in a folder."""
    return name.startswith(SOURCE_PREFIXES) or (name.startswith(HUB_ORGANISATION) and not Path(name).exists())


class Timm(Provider):
    """A timm model brings its own input and normalisation, and is pretrained wherever there are weights.

    Attributes:
        entrypoint: timm's name for the architecture.
        arguments: The keyword arguments that it is built with.
        config: timm's record of the weights and their input.
        card: What its model card says of the weights, if it was named by its repository or folder.
    """

    def __init__(
        self, name: str, entrypoint: str, arguments: dict[str, Any], config: Any, card: WeightsLicense | None = None
    ) -> None:
        self.name, self.entrypoint, self.arguments, self.config = name, entrypoint, arguments, config
        self.card = card or WeightsLicense()

    @classmethod
    def named(cls, name: str) -> Self:
        """Look up a name. A deprecated one stands for its successor, which has the weights."""
        import timm

        if name.startswith(SOURCE_PREFIXES):
            return cls._from_source(name)
        if name.startswith(HUB_ORGANISATION):
            repository, name = name, name.removeprefix(HUB_ORGANISATION)
            is_registered = name in timm.list_pretrained() or ("." not in name and timm.is_model(name))
            if not is_registered:
                return cls._from_source(f"hf-hub:{repository}")
        name = timm.models.get_deprecated_models().get(name) or name
        if not timm.is_model(name):
            hint = checks.did_you_mean(name, [*NETWORKS, *timm.list_models()])
            raise ValueError(f"unknown model {name!r}.{hint} Choose from {', '.join(NETWORKS)}, or any timm name")
        entrypoint = name.split(".")[0]
        try:
            config = timm.get_pretrained_cfg(name) or timm.models.PretrainedCfg()
        except RuntimeError as error:
            tags = timm.list_pretrained(f"{entrypoint}.*")
            raise ValueError(f"timm has no weights called {name!r}. Choose from: {', '.join(tags)}") from error
        return cls(f"{entrypoint}.{config.tag}" if config.tag else name, entrypoint, {}, config)

    @classmethod
    def _from_source(cls, name: str) -> Self:
        import timm

        source, _, location = name.partition(":")
        hub = importlib.import_module("timm.models._hub")
        try:
            read = hub.load_model_config_from_path if source == "local-dir" else hub.load_model_config_from_hf
            fields, entrypoint, arguments = read(location)
        except Exception as error:
            if source == "local-dir":
                raise ValueError(f"{location} must hold a timm model's config.json and weights: {error}") from error
            raise download_error(name, [location], error) from error
        known = {field.name for field in dataclasses.fields(timm.models.PretrainedCfg)}
        config = timm.models.PretrainedCfg(**{key: value for key, value in fields.items() if key in known})
        return cls(name, entrypoint, arguments or {}, config, read_model_card(location))  # Older timm may give None.

    @classmethod
    def stored(cls, name: str, config: dict[str, Any]) -> Self:
        """Rebuild the provider from a run's `Architecture`, with no download."""
        import timm

        if not timm.is_model(config["layers"]) or not config["layers"].isidentifier():
            raise ValueError(f"this timm has no architecture {config['layers']!r}")
        return cls(
            name, config["layers"], config["arguments"], timm.models.PretrainedCfg(fixed_input_size=config["fixed"])
        )

    def architecture(self, config: NetworkConfig) -> Architecture | None:
        if not self.name.startswith(SOURCE_PREFIXES):
            return None
        stored = {"layers": self.entrypoint, "arguments": self.arguments, "fixed": self.config.fixed_input_size}
        return Architecture("timm", stored)

    def weights_license(self, config: NetworkConfig) -> str | None:
        if not config.pretrained:
            return None
        trained_on = (*self.card.trained_on, self.config.tag or "")
        return WeightsLicense(self.card.tag or self.config.license, trained_on).describe(self.name)

    def defaults(self, request: Request, data: TrainingData) -> ModelDefaults:
        config = self.config
        if request.get("pretrained") and not config.has_weights:
            raise ValueError(f"timm has no pretrained weights for {self.name}")
        pretrained = bool(config.has_weights) and request.get("pretrained", True)
        with torch.random.fork_rng([]):
            network = self.create(pretrained=False)
        recipe = fine_tuning_recipe(network) if pretrained else ADAMW | {"epochs": 30}
        recipe |= {"pretrained": pretrained, "batch_size": 32, "mean": list(config.mean), "std": list(config.std)}
        patch_size = getattr(getattr(network, "patch_embed", None), "patch_size", None)
        size_multiple = 28 if patch_size == (14, 14) else 32
        return ModelDefaults(recipe, input_of(dataclasses.asdict(config)), size_multiple, has_own_crop=pretrained)

    def create(self, *, pretrained: bool, **arguments: Any) -> nn.Module:
        """Call timm, and give a plain message if the weights cannot be fetched."""
        import timm

        if not pretrained:
            if self.name.startswith(SOURCE_PREFIXES):  # Not `create_model`, whose arguments can name files to unpickle.
                return timm.models.model_entrypoint(self.entrypoint)(pretrained=False, **self.arguments | arguments)
            return timm.create_model(self.name, pretrained=False, **arguments)
        try:
            state_dict = self._weights_saved_by_transformers()
            if not state_dict:
                return timm.create_model(self.name, pretrained=True, **arguments)
            config = dataclasses.replace(self.config, source=None, state_dict=state_dict)
            build = timm.models.model_entrypoint(self.entrypoint)
            return build(pretrained=True, pretrained_cfg=config, **self.arguments | arguments)
        except Exception as error:
            if self.name.startswith("local-dir:"):
                raise ValueError(f"the weights of {self.name} cannot be read: {error}") from error
            raise download_error(self.name, [self.config.hf_hub_id or self.name], error) from error

    def _weights_saved_by_transformers(self) -> dict[str, Tensor]:
        """transformers puts a prefix on the keys. timm would load none of them, and would only log that."""
        if not self.name.startswith(SOURCE_PREFIXES) or self.config.custom_load or self.config.hf_hub_filename:
            return {}
        source, _, location = self.name.partition(":")
        hub = importlib.import_module("timm.models._hub")
        if source == "local-dir":
            state_dict = hub.load_state_dict_from_path(Path(location), weights_only=True)  # Older timm takes no str.
        else:
            state_dict = hub.load_state_dict_from_hf(location, weights_only=True)
        prefix = "timm_model."
        return {key.removeprefix(prefix): tensor for key, tensor in state_dict.items() if key.startswith(prefix)}

    def build(self, config: NetworkConfig, *, load_weights: bool) -> nn.Module:
        size, pretrained = config.image_size, config.pretrained and load_weights
        arguments: dict[str, Any] = {"num_classes": len(config.classes)}
        if self.config.fixed_input_size:
            arguments["img_size"] = tuple(size) if isinstance(size, list) else size
        network = self.create(pretrained=pretrained, **arguments)
        if pretrained:
            reset_head(self.default_head(network, config))
        return network

    def default_head(self, network: Any, config: NetworkConfig) -> nn.Module:
        head = network.get_classifier() if hasattr(network, "get_classifier") else network.head
        return nn.ModuleList(head) if isinstance(head, tuple) else head


def input_of(config: dict[str, Any]) -> Input:
    """Return the input that a timm model's `pretrained_cfg` describes."""
    _, height, width = config["input_size"]
    return Input(
        height if height == width else [height, width],
        min(config.get("crop_pct") or 0.875, 1.0),
        config.get("interpolation") or "bicubic",
        mode=config.get("crop_mode") or "center",
        fill=[round(255 * value) for value in config["mean"]] if config.get("crop_mode") == "border" else None,
    )
