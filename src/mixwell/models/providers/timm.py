"""timm's models."""

from typing import Any

import torch
from torch import nn

from mixwell import checks
from mixwell.models.networks import NETWORKS
from mixwell.models.providers.base import ADAMW, Defaults, Provider, fine_tuning
from mixwell.results.settings import Settings


class Timm(Provider):
    """A timm name. It brings its own input size and normalisation, and is pretrained wherever timm has weights."""

    def __init__(self, name: str) -> None:
        import timm

        if not timm.is_model(name):
            hint = checks.hint(name, [*NETWORKS, *timm.list_models()])
            raise ValueError(f"unknown model {name!r}.{hint} Choose from {', '.join(NETWORKS)}, or any timm name")
        architecture = name.split(".")[0]
        try:
            self.config: Any = timm.get_pretrained_cfg(name) or timm.models.PretrainedCfg()
        except RuntimeError as error:
            tags = timm.list_pretrained(f"{architecture}.*")
            raise ValueError(f"timm has no weights called {name!r}. Choose from: {', '.join(tags)}") from error
        self.name = f"{architecture}.{self.config.tag}" if self.config.tag else name

    def defaults(self, settings: Settings, side: int, images: int) -> Defaults:
        config = self.config
        if settings.pretrained and not config.has_weights:
            raise ValueError(f"timm has no pretrained weights for {self.name}")
        pretrained = bool(config.has_weights) and settings.pretrained is not False
        with torch.random.fork_rng([]):
            network = self.create(pretrained=False)
        recipe = fine_tuning(network) if pretrained else ADAMW | {"epochs": 30}
        multiple = 28 if getattr(getattr(network, "patch_embed", None), "patch_size", None) == (14, 14) else 32
        recipe |= {"pretrained": pretrained, "batch_size": 32, "mean": list(config.mean), "std": list(config.std)}
        return Defaults(
            recipe, config.input_size[1], min(config.crop_pct, 1.0), config.interpolation, multiple=multiple
        )

    def create(self, *, pretrained: bool, **arguments: Any) -> nn.Module:
        """With a plain message if the weights cannot be had."""
        import timm

        try:
            return timm.create_model(self.name, pretrained=pretrained, **arguments)
        except Exception as error:  # Which types a failed download raises depends on the hub's HTTP client.
            if not pretrained:
                raise
            raise ValueError(
                f"the weights of {self.name} could not be fetched from the Hugging Face hub ({type(error).__name__}). "
                "Check the connection, or train from scratch with --no-pretrained"
            ) from error

    def build(self, settings: Settings, classes: int, *, weights: bool) -> nn.Module:
        fixed = (
            {"img_size": tuple(size) if isinstance(size := settings.image_size, list) else size}
            if self.config.fixed_input_size
            else {}
        )
        pretrained = bool(settings.pretrained) and weights
        network = self.create(pretrained=pretrained, num_classes=classes, **fixed)
        if pretrained:  # timm keeps the old head if the number of classes is the same.
            for layer in self.head(network).modules():
                if isinstance(layer, nn.Linear | nn.Conv2d):
                    layer.reset_parameters()
        return network

    def head(self, network: Any) -> nn.Module:
        found = network.get_classifier() if hasattr(network, "get_classifier") else network.head
        return nn.ModuleList(found) if isinstance(found, tuple) else found
