"""Linear filters and resampling that several corruptions share."""

import math
from typing import Literal, NamedTuple

import numpy as np

from mixwell.checks import Array
from mixwell.kernels.cpu.jit import kernel

Border = Literal["edge", "reflect", "symmetric"]
"""The padding modes of `np.pad`, which give aaa|abcd, dcb|abcd and cba|abcd."""

_BLOCK_SIZE = 2048


class Context(NamedTuple):
    """What every corruption receives besides its images and constants.

    Attributes:
        rng: the source of all random draws.
        table: the image size that the constants are for: 32, 64 or 224.
    """

    rng: np.random.Generator
    table: int


def floor_to_uint8(values: Array) -> Array:
    """Clip values to [0, 255] and round them down.

    Args:
        values: a float array on the 0-255 scale.

    Returns:
        A uint8 array of the same shape.
    """
    return np.clip(values, 0, 255).astype(np.uint8)


def luma(pixels: Array) -> Array:
    """Convert RGB to greyscale with the BT.601 weights.

    Args:
        pixels: `(..., C, H, W)` values with 1 or 3 channels. A single channel keeps its values.

    Returns:
        `(..., 1, H, W)` floats on the scale of the input. They are float32 for uint8 input.
    """
    if pixels.shape[-3] == 1:
        return pixels.astype(np.float32)
    red, green, blue = np.split(pixels, 3, axis=-3)
    return red * np.float32(0.299) + green * np.float32(0.587) + blue * np.float32(0.114)


@kernel
def _correlate_flat(planes: Array, offsets: Array, weights: Array, span: int, out: Array) -> None:
    """Set out[i] = Σ weights[t]·plane[i + offsets[t]] on flattened, padded planes, in blocks that stay in cache."""
    for n in range(planes.shape[0]):
        for c in range(planes.shape[1]):
            for start in range(0, span, _BLOCK_SIZE):
                total = out[n, c, start : min(start + _BLOCK_SIZE, span)]
                for i in range(len(total)):
                    total[i] = 0
                for t in range(len(weights)):
                    source, weight = planes[n, c, start + offsets[n, t] :], weights[t]
                    for i in range(len(total)):
                        total[i] += weight * source[i]


def correlate(images: Array, dy: Array, dx: Array, weights: Array, border: Border) -> Array:
    """Apply a sparse linear filter: out(y, x) = Σ weights[t]·images(y + dy[t], x + dx[t]).

    Args:
        images: `(N, C, H, W)` values of any real dtype.
        dy, dx: the integer offsets of the taps: `(taps,)`, or `(N, taps)` for a different filter on each image.
        weights: the `(taps,)` weights.
        border: how the images are padded.

    Returns:
        `(N, C, H, W)` float32 values.
    """
    batch_size, channels, height, width = images.shape
    top, left = max(-dy.min(), 0), max(-dx.min(), 0)
    padded = np.pad(images, ((0, 0), (0, 0), (top, max(dy.max(), 0)), (left, max(dx.max(), 0))), border)
    padded_width = padded.shape[3]
    offsets = np.broadcast_to((dy + top) * padded_width + dx + left, (batch_size, len(weights))).astype(
        np.int64, order="C"
    )
    out = np.empty((batch_size, channels, height * padded_width), np.float32)
    planes = padded.astype(np.float32, order="C", copy=False).reshape(batch_size, channels, -1)
    _correlate_flat(planes, offsets, weights.astype(np.float32), (height - 1) * padded_width + width, out)
    return out.reshape(batch_size, channels, height, padded_width)[..., :width]


def gaussian_weights(sigma: float, offsets: Array) -> Array:
    """Return the weights of a 1-D Gaussian kernel.

    Args:
        sigma: the standard deviation in pixels.
        offsets: the `(taps,)` distances from the centre.

    Returns:
        `(taps,)` float64 weights that sum to 1.
    """
    weights = np.exp(-0.5 * (offsets / sigma) ** 2)
    return weights / weights.sum()


def gaussian_filter(images: Array, sigma: float) -> Array:
    """Blur with a Gaussian that is truncated at 4σ, repeating the edge pixels.

    Args:
        images: `(N, C, H, W)` values of any real dtype.
        sigma: the standard deviation in pixels.

    Returns:
        `(N, C, H, W)` float32 values on the scale of the input.
    """
    radius = int(4 * sigma + 0.5)
    offsets = np.arange(-radius, radius + 1)
    zeros = np.zeros_like(offsets)
    weights = gaussian_weights(sigma, offsets)
    blurred_vertically = correlate(images, offsets, zeros, weights, "edge")
    return correlate(blurred_vertically, zeros, offsets, weights, "edge")


def motion_filter(images: Array, radius: int, sigma: float, degrees: Array) -> Array:
    """Apply ImageMagick's one-sided motion blur.

    Args:
        images: `(N, C, H, W)` uint8 images.
        radius: half the length of the kernel, which has 2·radius + 1 taps.
        sigma: the standard deviation of the weights along the kernel, in pixels.
        degrees: the `(N,)` direction of the blur in each image.

    Returns:
        `(N, C, H, W)` float32 values in [0, 255]. They are rounded down, as in ImageMagick 6, which the benchmark used.
    """
    taps, angle = np.arange(2 * radius + 1), np.radians(degrees)[:, None]
    taps = taps[taps <= 6 * sigma]  # Beyond this, weights are under 2e-8.
    dy = np.ceil(taps * np.sin(angle) - 0.5).astype(np.int64)
    dx = np.ceil(taps * np.cos(angle) - 0.5).astype(np.int64)
    return np.floor(correlate(images, dy, dx, gaussian_weights(sigma, taps), "edge") + 0.002)


@kernel
def _add_zooms(pixels: Array, rows: Array, columns: Array, out: Array) -> None:
    """Add each zoom's bilinear samples to `out`. The arrays are (H, W, planes), so that the inner loop vectorises."""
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
    """Return the source coordinate of each of `size` output pixels along one axis, for a central zoom by `factor`."""
    crop_size = math.ceil(size / factor)
    enlarged = round(crop_size * factor)
    return (size - crop_size) // 2 + (np.arange(size) + (enlarged - size) // 2) * (crop_size - 1) / max(enlarged - 1, 1)


def sum_of_zooms(images: Array, factors: list[float]) -> Array:
    """Sum several central zooms of each image. Each zoom enlarges a centre crop bilinearly, with corners aligned.

    Args:
        images: `(N, C, H, W)` values of any real dtype.
        factors: the zoom factors, each at least 1.

    Returns:
        The `(N, C, H, W)` float32 sum over the factors.
    """
    height, width = images.shape[2:]
    rows = np.array([_zoomed_positions(height, factor) for factor in factors])
    columns = np.array([_zoomed_positions(width, factor) for factor in factors])
    pixels = images.reshape(-1, height, width).transpose(1, 2, 0).astype(np.float32, order="C")
    out = np.zeros_like(pixels)
    _add_zooms(pixels, rows, columns, out)
    return out.transpose(2, 0, 1).reshape(images.shape)
