"""The colour operations, for planes of bytes or of floats. `reference_stages` defines them."""

from typing import Any

import numpy as np

from mixwell.checks import Array
from mixwell.kernels.cpu import memory
from mixwell.kernels.cpu.blocks import flat
from mixwell.kernels.cpu.jit import inline, kernel, summing
from mixwell.kernels.cpu.lanes import copy, saturate
from mixwell.kernels.stages import BLUE_LUMA, RED_LUMA, Color, ColorOp

_F = np.float32
_RED, _BLUE = _F(RED_LUMA), _F(BLUE_LUMA)


@inline
def _luma(red: Any, green: Any, blue: Any) -> Any:
    return green + (red - green) * _RED + (blue - green) * _BLUE


@summing
def _sum(plane: Array) -> Any:
    """Return the sum of a plane. It is exact for bytes, since float32 holds the sum of each part."""
    total = 0.0
    for start in range(0, len(plane), 4096):
        part, part_total = plane[start : start + 4096], _F(0)
        for i in range(len(part)):
            part_total += _F(part[i])
        total += float(part_total)
    return total


@inline
def _mean_luma(image: Array, spare: Array) -> Any:
    area, grey = image.shape[1], image[0]
    if len(image) == 3:
        grey, red, green, blue = spare, image[0], image[1], image[2]
        for i in range(area):
            grey[i] = saturate(_luma(_F(red[i]), _F(green[i]), _F(blue[i])), grey)
    if image.itemsize == 1:
        return _F((np.int64(_sum(grey)) + area // 2) // area)
    return _F(_sum(grey) / area)


@inline
def _brightness(image: Array, factor: Any) -> None:
    values = flat(image)
    for i in range(len(values)):
        values[i] = saturate(_F(values[i]) * factor, values)


@inline
def _contrast(image: Array, grey: Any, factor: Any) -> None:
    values = flat(image)
    for i in range(len(values)):
        values[i] = saturate(grey + (_F(values[i]) - grey) * factor, values)


@inline
def _solarize(image: Array, threshold: Any) -> None:
    white = _F(255 if image.itemsize == 1 else 1)
    values = flat(image)
    for i in range(len(values)):
        value = _F(values[i])
        values[i] = saturate(white - value if value >= threshold else value, values)


@inline
def _saturation(reds: Array, greens: Array, blues: Array, factor: Any) -> None:
    for i in range(len(reds)):
        red, green, blue = _F(reds[i]), _F(greens[i]), _F(blues[i])
        grey = _luma(red, green, blue)
        reds[i] = saturate(grey + (red - grey) * factor, reds)
        greens[i] = saturate(grey + (green - grey) * factor, reds)
        blues[i] = saturate(grey + (blue - grey) * factor, reds)


@inline
def _grayscale(reds: Array, greens: Array, blues: Array) -> None:
    for i in range(len(reds)):
        reds[i] = _luma(_F(reds[i]), _F(greens[i]), _F(blues[i]))
    copy(greens, 0, reds, 0, len(reds))
    copy(blues, 0, reds, 0, len(reds))


@inline
def _channel_at(hue: Any, own_hue: Any, chroma: Any, largest: Any) -> Any:
    distance = abs(hue - own_hue)
    distance = min(distance, abs(distance - chroma * _F(6)))
    return largest - min(max(distance - chroma, _F(0)), chroma)


@inline
def _hue(reds: Array, greens: Array, blues: Array, turns: Any) -> None:
    rounding, shift = _F(0.5 if reds.itemsize == 1 else 0), turns * _F(6)
    for i in range(len(reds)):
        red, green, blue = _F(reds[i]), _F(greens[i]), _F(blues[i])
        largest = max(red, green, blue)
        chroma = largest - min(red, green, blue)
        green_or_blue = chroma * _F(2) + (blue - red) if largest == green else chroma * _F(4) + (red - green)
        hue = (green - blue if largest == red else green_or_blue) + chroma * shift
        reds[i] = saturate(_channel_at(hue, _F(0), chroma, largest) + rounding, reds)
        greens[i] = saturate(_channel_at(hue, chroma * _F(2), chroma, largest) + rounding, reds)
        blues[i] = saturate(_channel_at(hue, chroma * _F(4), chroma, largest) + rounding, reds)


@kernel
def _color(images: Array, ops: Array, factors: Array, rows: Array, spare: Array) -> None:
    """Adjust `(n, C, H·W)` images in place."""
    for n in range(len(images)):
        image = images[n]
        for d in range(ops.shape[1]):
            op, factor = ops[rows[n], d], factors[rows[n], d]
            if op == ColorOp.BRIGHTNESS:
                _brightness(image, factor)
            elif op == ColorOp.CONTRAST:
                _contrast(image, _mean_luma(image, spare), factor)
            elif op == ColorOp.SOLARIZE:
                _solarize(image, factor)
            elif op == ColorOp.SATURATION and len(image) == 3:
                _saturation(image[0], image[1], image[2], factor)
            elif op == ColorOp.GRAYSCALE and len(image) == 3:
                _grayscale(image[0], image[1], image[2])
            elif op == ColorOp.HUE and len(image) == 3:
                _hue(image[0], image[1], image[2], factor)


def adjust_color(stage: Color, images: Array, rows: Array) -> None:
    """Adjust planes in place."""
    planes = images.reshape(*images.shape[:2], -1)
    _color(planes, stage.ops, stage.factors, rows, memory.scratch("grey", planes.shape[2:], planes.dtype))
