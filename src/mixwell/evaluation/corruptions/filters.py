"""Linear filters and resampling that several corruptions share. Images are `(n, C, H, W)` arrays."""

import math
from typing import Literal, NamedTuple

import numpy as np

from mixwell.checks import Array
from mixwell.kernels.cpu.jit import kernel

Border = Literal["edge", "reflect", "symmetric"]
"""As in `np.pad`: aaa|abcd, dcb|abcd and cba|abcd."""

_BLOCK = 2048


class Context(NamedTuple):
    """A corruption's source of draws, and the size that its constants are for."""

    rng: np.random.Generator
    table: int


def floor_bytes(values: Array) -> Array:
    """Clip, and round down to uint8."""
    return np.clip(values, 0, 255).astype(np.uint8)


def luma(pixels: Array) -> Array:
    """The grey of RGB along axis -3, which is kept. Grey stays as it is."""
    if pixels.shape[-3] == 1:
        return pixels.astype(np.float32)
    red, green, blue = np.split(pixels, 3, axis=-3)
    return red * np.float32(0.299) + green * np.float32(0.587) + blue * np.float32(0.114)


@kernel
def _taps(planes: Array, offsets: Array, weights: Array, span: int, out: Array) -> None:
    """out[i] = Σ weights[t]·plane[i + offsets[t]], on flat padded planes, in blocks that stay in cache."""
    for n in range(planes.shape[0]):
        for c in range(planes.shape[1]):
            for start in range(0, span, _BLOCK):
                total = out[n, c, start : min(start + _BLOCK, span)]
                for i in range(len(total)):
                    total[i] = 0
                for t in range(len(weights)):
                    source, weight = planes[n, c, start + offsets[n, t] :], weights[t]
                    for i in range(len(total)):
                        total[i] += weight * source[i]


def correlate(images: Array, dy: Array, dx: Array, weights: Array, border: Border) -> Array:
    """out(y, x) = Σ weights[t]·in(y + dy[t], x + dx[t]) as float32. Offsets are `(taps,)`, or `(n, taps)`."""
    count, channels, height, width = images.shape
    top, left = max(-dy.min(), 0), max(-dx.min(), 0)
    padded = np.pad(images, ((0, 0), (0, 0), (top, max(dy.max(), 0)), (left, max(dx.max(), 0))), border)
    row = padded.shape[3]
    offsets = np.broadcast_to((dy + top) * row + dx + left, (count, len(weights))).astype(np.int64, order="C")
    out = np.empty((count, channels, height * row), np.float32)
    planes = padded.astype(np.float32, order="C", copy=False).reshape(count, channels, -1)
    _taps(planes, offsets, weights.astype(np.float32), (height - 1) * row + width, out)
    return out.reshape(count, channels, height, row)[..., :width]


def bell(sigma: float, offsets: Array) -> Array:
    """Gaussian weights at `offsets` that sum to 1."""
    weights = np.exp(-0.5 * (offsets / sigma) ** 2)
    return weights / weights.sum()


def gaussian(images: Array, sigma: float) -> Array:
    """A Gaussian blur that reaches 4σ, with the border repeated."""
    offsets = np.arange(-(radius := int(4 * sigma + 0.5)), radius + 1)
    weights = bell(sigma, offsets)
    return correlate(correlate(images, offsets, 0 * offsets, weights, "edge"), 0 * offsets, offsets, weights, "edge")


def streak(images: Array, radius: int, sigma: float, degrees: Array) -> Array:
    """ImageMagick's one-sided motion blur, at one angle for each image. Version 6, the benchmark's, rounds down."""
    taps, angle = np.arange(2 * radius + 1), np.radians(degrees)[:, None]
    taps = taps[taps <= 6 * sigma]  # Beyond this, weights are under 2e-8.
    dy, dx = (np.ceil(taps * part(angle) - 0.5).astype(np.int64) for part in (np.sin, np.cos))
    return np.floor(correlate(images, dy, dx, bell(sigma, taps), "edge") + 0.002)


@kernel
def _zooms(pixels: Array, rows: Array, columns: Array, out: Array) -> None:
    """Add bilinear samples at each zoom's (row, column). Arrays are (H, W, planes), to vectorise over planes."""
    height, width, planes = pixels.shape
    for y in range(height):
        for x in range(width):
            total = out[y, x]
            for zoom in range(len(rows)):
                top, left = np.int64(rows[zoom, y]), np.int64(columns[zoom, x])
                down, across = np.float32(rows[zoom, y] - top), np.float32(columns[zoom, x] - left)
                bottom, right = min(top + 1, height - 1), min(left + 1, width - 1)
                a, b, c, d = (pixels[top, left], pixels[top, right], pixels[bottom, left], pixels[bottom, right])
                for p in range(planes):
                    upper, lower = a[p] + across * (b[p] - a[p]), c[p] + across * (d[p] - c[p])
                    total[p] += upper + down * (lower - upper)


def _zoomed_positions(size: int, factor: float) -> Array:
    cut = math.ceil(size / factor)
    enlarged = round(cut * factor)
    return (size - cut) // 2 + (np.arange(size) + (enlarged - size) // 2) * (cut - 1) / max(enlarged - 1, 1)


def sum_of_zooms(images: Array, factors: list[float]) -> Array:
    """For each factor, the centre enlarged to fill the image, with its corner pixels aligned; then their sum."""
    height, width = images.shape[2:]
    rows, columns = (np.array([_zoomed_positions(size, f) for f in factors]) for size in (height, width))
    pixels = images.reshape(-1, height, width).transpose(1, 2, 0).astype(np.float32, order="C")
    out = np.zeros_like(pixels)
    _zooms(pixels, rows, columns, out)
    return out.transpose(2, 0, 1).reshape(images.shape)
