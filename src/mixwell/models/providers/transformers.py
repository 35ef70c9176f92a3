"""Image classifiers of the transformers library, from the Hugging Face hub or a folder."""

import importlib
import inspect
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from mixwell.config import Request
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
from mixwell.models.providers.processors import Processing, measure_processor
from mixwell.models.providers.timm import Timm
from mixwell.runs.records import Architecture


class _LogitsOnly(nn.Module):
    """Wraps a transformers model as a plain network from images to logits."""

    def __init__(self, model: Any, channels: list[int]) -> None:
        super().__init__()
        self.model, self.channels = model, channels
        takes_any_size = "interpolate_pos_encoding" in inspect.signature(model.forward).parameters
        self.arguments = {"interpolate_pos_encoding": True} if takes_any_size else {}

    def forward(self, images: Tensor) -> Tensor:
        images = images if self.channels == [0, 1, 2] else images[:, self.channels]
        return self.model(pixel_values=images, **self.arguments).logits


@contextmanager
def _quiet_transformers() -> Iterator[Any]:
    """Import transformers, and silence its progress bars and its warning that the new head is untrained."""
    try:
        library = importlib.import_module("transformers")
    except ImportError as error:
        raise ValueError(
            'this model needs the transformers library: install mixwell with its extra, pip install ".[transformers]". '
            "For a timm model, write hf-hub: in front of its repository, or local-dir: in front of its folder"
        ) from error
    level, had_progress_bars = library.logging.get_verbosity(), library.logging.is_progress_bar_enabled()
    library.logging.set_verbosity_error()
    library.logging.disable_progress_bar()
    try:
        yield library
    finally:
        library.logging.set_verbosity(level)
        if had_progress_bars:
            library.logging.enable_progress_bar()


def _without_code(config: Any) -> Any:
    """Remove the keys through which a configuration can name code to fetch or run."""
    if not isinstance(config, dict):
        return config
    safe_keys = [key for key in config if key != "auto_map" and "implementation" not in key]
    return {key: _without_code(config[key]) for key in safe_keys}


class Transformers(Provider):
    """`config` is the model's configuration, and `channels` is the order in which it reads red, green and blue."""

    channels_last = False

    def __init__(
        self,
        name: str,
        config: dict[str, Any],
        channels: list[int],
        processing: Processing | None = None,
        card: WeightsLicense | None = None,
    ) -> None:
        self.name, self.config, self.channels, self.processing = name, _without_code(config), channels, processing
        self.card = card or WeightsLicense()

    @classmethod
    def named(cls, name: str) -> Provider:
        """Read a model's configuration and preprocessing. Its weights are read when they are needed.

        transformers also opens timm's repositories and folders. Those are left to timm.
        """
        is_folder = Path(name).is_dir()
        with _quiet_transformers() as library:
            try:
                config = library.AutoConfig.from_pretrained(name, trust_remote_code=False)
                processor = library.AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
            except Exception as error:
                if is_folder:
                    raise ValueError(
                        f"{name} must hold a model's configuration and image processor: {error}"
                    ) from error
                raise download_error(name, [name], error) from error
            if config.model_type == "timm_wrapper":
                return Timm.named(f"local-dir:{name}" if is_folder else f"hf-hub:{name}")
            if type(config) not in library.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING:
                raise ValueError(
                    f"{name} is a {config.model_type} model, which transformers has no image classifier for"
                )
        try:
            processing = measure_processor(processor)
        except ValueError as error:
            raise ValueError(f"mixwell cannot train {name}: {error}") from error
        fields = json.loads(config.to_json_string(use_diff=False))
        return cls(name, fields, processing.channels, processing, read_model_card(name))

    def architecture(self, config: NetworkConfig) -> Architecture:
        left_out = ("id2label", "label2id", "transformers_version")
        stored = {key: value for key, value in self.config.items() if key not in left_out}
        return Architecture("transformers", {"config": stored, "channels": self.channels})

    def weights_license(self, config: NetworkConfig) -> str | None:
        return self.card.describe(self.name) if config.pretrained else None

    def defaults(self, request: Request, data: TrainingData) -> ModelDefaults:
        assert self.processing is not None  # A stored run's provider only rebuilds the layers.
        model_input, pretrained = self.processing.input, request.get("pretrained", True)
        recipe = ADAMW | {"epochs": 30}
        if pretrained:
            with torch.random.fork_rng([]):
                network = self.build(NetworkConfig(data.classes, model_input.size), load_weights=False)
            recipe = fine_tuning_recipe(network)
        recipe |= {"pretrained": pretrained, "batch_size": 32, "mean": self.processing.mean, "std": self.processing.std}
        return ModelDefaults(recipe, model_input, size_multiple=32, has_own_crop=pretrained)

    def build(self, config: NetworkConfig, *, load_weights: bool) -> nn.Module:
        fields = self.config | {"id2label": dict(enumerate(config.classes)), "label2id": None, "dtype": "float32"}
        with _quiet_transformers() as library:
            model_config, auto = library.AutoConfig.for_model(**fields), library.AutoModelForImageClassification
            if not (load_weights and config.pretrained):
                return _LogitsOnly(auto.from_config(model_config, trust_remote_code=False), self.channels)
            try:
                model = auto.from_pretrained(
                    self.name, config=model_config, ignore_mismatched_sizes=True, dtype=torch.float32
                )
            except OSError as error:
                raise download_error(self.name, [self.name], error) from error
        network = _LogitsOnly(model, self.channels)
        reset_head(self.default_head(network, config))
        return network

    def default_head(self, network: Any, config: NetworkConfig) -> nn.Module:
        return getattr(network.model, "classifier", None) or super().default_head(network, config)
