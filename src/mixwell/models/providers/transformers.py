"""Image classifiers of the transformers library, from the Hugging Face hub or a folder."""

import importlib
import inspect
import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from PIL import Image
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
from mixwell.runs.data_records import Input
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
            "For a timm model on the hub, write hf-hub: in front of its name"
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
        processor: Any = None,
        card: WeightsLicense | None = None,
    ) -> None:
        self.name, self.config, self.channels, self.processor = name, _without_code(config), channels, processor
        self.card = card or WeightsLicense()

    @classmethod
    def named(cls, name: str) -> "Transformers":
        """Read a model's configuration and preprocessing. Its weights are read when they are needed."""
        with _quiet_transformers() as library:
            try:
                config = library.AutoConfig.from_pretrained(name, trust_remote_code=False)
                processor = library.AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
            except Exception as error:
                raise download_error(name, [name], error) from error
            if type(config) not in library.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING:
                raise ValueError(
                    f"{name} is a {config.model_type} model, which transformers has no image classifier for"
                )
        black = _process_plain_image(processor, "black")
        primaries = [_process_plain_image(processor, colour) - black for colour in ("red", "lime", "blue")]
        positions = [primary.mean((1, 2)).argmax().item() for primary in primaries]
        channels = [positions.index(position) for position in range(3)]
        return cls(name, json.loads(config.to_json_string(use_diff=False)), channels, processor, read_model_card(name))

    def architecture(self, config: NetworkConfig) -> Architecture:
        left_out = ("id2label", "label2id", "transformers_version")
        stored = {key: value for key, value in self.config.items() if key not in left_out}
        return Architecture("transformers", {"config": stored, "channels": self.channels})

    def weights_license(self, config: NetworkConfig) -> str | None:
        return self.card.describe(self.name) if config.pretrained else None

    def defaults(self, request: Request, data: TrainingData) -> ModelDefaults:
        model_input, pretrained = self._input(), request.get("pretrained", True)
        recipe = ADAMW | {"epochs": 30}
        if pretrained:
            with torch.random.fork_rng([]):
                network = self.build(NetworkConfig(data.classes, model_input.size), load_weights=False)
            recipe = fine_tuning_recipe(network)
        recipe |= {"pretrained": pretrained, "batch_size": 32} | self._normalisation()
        return ModelDefaults(recipe, model_input, size_multiple=32, has_own_crop=pretrained)

    def _normalisation(self) -> dict[str, list[float]]:
        """Processors normalise in several ways, so the mean and standard deviation are read off black and white."""
        rgb = [self.channels.index(channel) for channel in range(3)]
        black, white = (_process_plain_image(self.processor, colour) for colour in ("black", "white"))
        std = 1 / (white - black).double().mean((1, 2))[rgb]
        mean = (-black.double().mean((1, 2))[rgb] * std).clamp(0, 1)
        return {"mean": mean.round(decimals=5).tolist(), "std": std.round(decimals=5).tolist()}

    def _input(self) -> Input:
        _, height, width = _process_plain_image(self.processor, "black").shape
        sizes, crop_fraction = dict(self.processor.size), getattr(self.processor, "crop_pct", None)
        # ConvNeXt's processor has a crop fraction, but squashes images from 384 px on.
        squashes = not sizes.get("shortest_edge") or (crop_fraction is not None and height >= 384)
        if squashes or not crop_fraction:
            crop_fraction = min(height / (sizes.get("shortest_edge") or sizes.get("height") or height), 1.0)
        interpolation = Image.Resampling(int(self.processor.resample)).name.lower()
        size = height if height == width else [height, width]
        return Input(size, crop_fraction, interpolation, mode="squash" if squashes else "center")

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


def _process_plain_image(processor: Any, colour: str) -> Tensor:
    return processor(Image.new("RGB", (96, 64), colour), return_tensors="pt")["pixel_values"][0]
