"""Image classifiers of the transformers library, from the Hugging Face hub or a folder."""

import importlib
import inspect
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn

from mixwell.models.providers.base import ADAMW, Defaults, Provider, cannot_fetch, fine_tuning, reset
from mixwell.runs.data_records import Input
from mixwell.runs.records import Architecture
from mixwell.runs.settings import Settings


class _Logits(nn.Module):
    """A transformers model as a plain network."""

    def __init__(self, model: Any, channels: list[int]) -> None:
        super().__init__()
        self.model, self.channels = model, channels
        takes_any_size = "interpolate_pos_encoding" in inspect.signature(model.forward).parameters
        self.arguments = {"interpolate_pos_encoding": True} if takes_any_size else {}

    def forward(self, images: Tensor) -> Tensor:
        images = images if self.channels == [0, 1, 2] else images[:, self.channels]
        return self.model(pixel_values=images, **self.arguments).logits


@contextmanager
def _library() -> Iterator[Any]:
    """transformers, without its report that the new head is new."""
    try:
        library = importlib.import_module("transformers")
    except ImportError as error:
        raise ValueError(
            'this model needs the transformers library: install mixwell with its extra, pip install ".[transformers]". '
            "For a timm model on the hub, write hf-hub: in front of its name"
        ) from error
    level, bars = library.logging.get_verbosity(), library.logging.is_progress_bar_enabled()
    library.logging.set_verbosity_error()
    library.logging.disable_progress_bar()
    try:
        yield library
    finally:
        library.logging.set_verbosity(level)
        if bars:
            library.logging.enable_progress_bar()


def _inert(config: Any) -> Any:
    """Without the keys through which a configuration can name code to fetch or run."""
    if not isinstance(config, dict):
        return config
    return {key: _inert(own) for key, own in config.items() if key != "auto_map" and "implementation" not in key}


class Transformers(Provider):
    """`config` is the model's own, and `channels` the order in which it reads red, green and blue."""

    channels_last = False

    def __init__(self, name: str, config: dict[str, Any], channels: list[int], processor: Any = None) -> None:
        self.name, self.config, self.channels, self.processor = name, _inert(config), channels, processor

    @classmethod
    def named(cls, name: str) -> "Transformers":
        """Its configuration and preprocessing are read now, and its weights when they are needed."""
        with _library() as library:
            try:
                config = library.AutoConfig.from_pretrained(name, trust_remote_code=False)
                processor = library.AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
            except Exception as error:
                raise cannot_fetch(name, [name], error) from error
            if type(config) not in library.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING:
                raise ValueError(
                    f"{name} is a {config.model_type} model, which transformers has no image classifier for"
                )
        black = _processed(processor, (0, 0, 0))
        lit = [
            (_processed(processor, colour) - black).mean((1, 2)).argmax().item() for colour in ("red", "lime", "blue")
        ]
        return cls(name, json.loads(config.to_json_string(use_diff=False)), [lit.index(k) for k in range(3)], processor)

    def architecture(self, settings: Settings, classes: Sequence[str]) -> Architecture:
        config = {
            key: own for key, own in self.config.items() if key not in ("id2label", "label2id", "transformers_version")
        }
        return Architecture("transformers", {"config": config, "channels": self.channels})

    def defaults(self, settings: Settings, classes: Sequence[str], side: int, images: int) -> Defaults:
        """Processors normalise in several ways, so the mean and standard deviation are read off black and white."""
        processor, order = self.processor, [self.channels.index(k) for k in range(3)]
        black, white = (_processed(processor, colour) for colour in ("black", "white"))
        std = 1 / (white - black).double().mean((1, 2))[order]
        mean = (-black.double().mean((1, 2))[order] * std).clamp(0, 1)
        with torch.random.fork_rng([]):
            recipe = (
                ADAMW | {"epochs": 30}
                if settings.pretrained is False
                else fine_tuning(self.build(settings, classes, weights=False))
            )
        recipe |= {"pretrained": settings.pretrained is not False, "batch_size": 32}
        recipe |= {"mean": mean.round(decimals=5).tolist(), "std": std.round(decimals=5).tolist()}

        (height, width), asked = black.shape[1:], dict(processor.size)
        resized = asked.get("shortest_edge") or asked.get("height") or height
        share = getattr(processor, "crop_pct", None)
        squashes = not asked.get("shortest_edge") or (share is not None and height >= 384)  # As ConvNeXt's does.
        crop = share if share and not squashes else min(height / resized, 1.0)
        resample = Image.Resampling(int(processor.resample)).name.lower()
        size = height if height == width else [height, width]
        return Defaults(recipe, Input(size, crop, resample, mode="squash" if squashes else "center"), 32)

    def build(self, settings: Settings, classes: Sequence[str], *, weights: bool) -> nn.Module:
        fields = self.config | {"id2label": dict(enumerate(classes)), "label2id": None, "dtype": "float32"}
        with _library() as library:
            config, auto = library.AutoConfig.for_model(**fields), library.AutoModelForImageClassification
            if not (weights and settings.pretrained):
                return _Logits(auto.from_config(config, trust_remote_code=False), self.channels)
            try:
                model = auto.from_pretrained(
                    self.name, config=config, ignore_mismatched_sizes=True, dtype=torch.float32
                )
            except OSError as error:
                raise cannot_fetch(self.name, [self.name], error) from error
        reset(self.head(network := _Logits(model, self.channels), len(classes)))
        return network

    def head(self, network: Any, classes: int) -> nn.Module:
        return getattr(network.model, "classifier", None) or super().head(network, classes)


def _processed(processor: Any, colour: Any) -> Tensor:
    return processor(Image.new("RGB", (96, 64), colour), return_tensors="pt")["pixel_values"][0]
