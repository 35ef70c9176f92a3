"""Measure what one of transformers' image processors does, from its output for a few plain images.

Each class of processor has its own rules. LeViT's, for one, scales to 256/224 of its `size` before it crops.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from mixwell.checks import Array
from mixwell.runs.data_records import Input

_SHORT_SIDE, _LONG_SIDE = 384, 512


class Processing(NamedTuple):
    """What a processor does. `channels` is the order in which it gives red, green and blue."""

    input: Input
    mean: list[float]
    std: list[float]
    channels: list[int]


def measure_processor(processor: Any) -> Processing:
    """Return how a processor resizes, crops, pads and normalises. Raise if its output is no RGB image."""
    black, white, red, green, blue = (
        _process(processor, Image.new("RGB", (_SHORT_SIDE, _SHORT_SIDE), colour))
        for colour in ("black", "white", "red", "lime", "blue")
    )
    _, height, width = black.shape
    rgb = [int(_centre(primary - black).argmax()) for primary in (red, green, blue)]
    std = 1 / _centre(white - black)[rgb]
    mean = (-_centre(black)[rgb] * std).clip(0, 1)

    # In a wide image, red grows from left to right and green from top to bottom. Blue tells it from padding.
    ramps = np.full((_SHORT_SIDE, _LONG_SIDE, 3), 255, np.uint8)
    ramps[..., 0], ramps[..., 1] = _ramp(_LONG_SIDE), _ramp(_SHORT_SIDE)[:, None]
    pixels = _process(processor, Image.fromarray(ramps))[rgb] * std[:, None, None] + mean[:, None, None]

    size = height if height == width else [height, width]
    interpolation = Image.Resampling(int(processor.resample)).name.lower()
    model_input = Input(size, interpolation=interpolation, mode="squash")
    if pixels[2, 0, 0] < 0.5 or pixels[2, -1, -1] < 0.5:
        model_input = Input(size, interpolation=interpolation, mode="border")
    elif pixels.shape == black.shape:  # Otherwise the output takes the image's shape, and holds all of it.
        kept_width, kept_height = _span(pixels[0].mean(0)), _span(pixels[1].mean(1))
        keeps_aspect_ratio = kept_width / kept_height < (1 + _SHORT_SIDE / _LONG_SIDE) / 2
        scaled_height = max(round(height / kept_height), height)
        crop = height / scaled_height
        if math.floor(height / crop) < scaled_height:  # `Preprocessing` rounds down.
            crop = math.nextafter(crop, 0)
        model_input = Input(size, crop, interpolation, mode="center" if keeps_aspect_ratio else "squash")
    channels = [rgb.index(position) for position in range(3)]
    return Processing(model_input, mean.round(5).tolist(), std.round(5).tolist(), channels)


def _process(processor: Any, image: Image.Image) -> Array:
    pixels = processor(image, return_tensors="pt").get("pixel_values")
    if pixels is None or pixels.ndim != 4 or pixels.shape[1] != 3:
        raise ValueError(f"its {type(processor).__name__} does not give the network images of 3 channels")
    return pixels[0].double().numpy()


def _centre(image: Array) -> Array:
    return image[:, image.shape[1] // 2, image.shape[2] // 2]


def _ramp(length: int) -> Array:
    """Return bytes that give the position of each pixel's centre, from 0 at one edge to 255 at the other."""
    return np.round((np.arange(length) + 0.5) / length * 255)


def _span(positions: Array) -> float:
    """Return the fraction of a ramp that a resized piece of it covers."""
    slope, _ = np.polyfit(np.arange(len(positions)), positions, 1)
    return float(slope * len(positions))
