"""Blur corruptions."""

import functools

import numpy as np
from scipy.ndimage import correlate1d

from mixwell.checks import Array
from mixwell.evaluation.corruptions.filters import (
    Context,
    correlate,
    floor_to_uint8,
    gaussian_filter,
    gaussian_weights,
    motion_filter,
    sum_of_zooms,
)
from mixwell.kernels.cpu.jit import kernel


def gaussian_blur(images: Array, _: Context, sigma: float) -> Array:
    """Blur with a Gaussian kernel.

    Args:
        images: `(N, C, H, W)` uint8 images.
        sigma: the standard deviation in pixels.

    Returns:
        Float images of the same shape, on the 0-255 scale.
    """
    return gaussian_filter(images, sigma)


@functools.cache
def _disc_kernel(radius: float, alias_blur: float) -> tuple[Array, Array, Array]:
    """Return the row offsets, column offsets and weights of the non-zero taps of an anti-aliased disc."""
    half_size = int(max(8, radius))
    grid = np.arange(-half_size, half_size + 1)
    disc = (grid[:, None] ** 2 + grid**2 <= radius**2).astype(float)
    disc /= disc.sum()
    blur_weights = gaussian_weights(alias_blur, np.arange(-2, 3) if radius > 8 else np.arange(-1, 2))
    for axis in 0, 1:  # The reference code does not normalise again, so the largest discs brighten by 1%.
        disc = correlate1d(disc, blur_weights, axis, mode="mirror")
    dy, dx = np.nonzero(disc > 1e-7)
    return dy - half_size, dx - half_size, disc[dy, dx]


def defocus_blur(images: Array, _: Context, radius: float, alias_blur: float) -> Array:
    """Average over a disc with a soft edge, as an out-of-focus lens does.

    Args:
        images: `(N, C, H, W)` uint8 images.
        radius: the radius of the disc in pixels.
        alias_blur: the standard deviation of the Gaussian that softens the disc's edge, in pixels.

    Returns:
        Float images of the same shape, on the 0-255 scale.
    """
    return correlate(images, *_disc_kernel(radius, alias_blur), "reflect")


@kernel
def _copy_neighbours(images: Array, offsets: Array, max_delta: int) -> None:
    """Overwrite each pixel with a neighbour's current value, from the last pixel back. The order makes it serial."""
    count, channels, height, width = images.shape
    for n in range(count):
        for y in range(height - max_delta, max_delta, -1):
            for x in range(width - max_delta, max_delta, -1):
                row, column = y + offsets[n, y, x, 0], x + offsets[n, y, x, 1]
                for c in range(channels):
                    images[n, c, y, x] = images[n, c, np.uint32(row), np.uint32(column)]


def glass_blur(images: Array, context: Context, sigma: float, max_delta: int, iterations: int) -> Array:
    """Blur, overwrite pixels with random neighbours, and blur again.

    The pixels are copied and not swapped, because that is what the reference code does, although it meant to swap.

    Args:
        images: `(N, C, H, W)` uint8 images.
        context: the source of random draws.
        sigma: the standard deviation of both blurs, in pixels.
        max_delta: the largest offset of a neighbour along each axis, in pixels.
        iterations: the number of passes over the pixels.

    Returns:
        Float images of the same shape, on the 0-255 scale.
    """
    pixels = np.ascontiguousarray(floor_to_uint8(gaussian_filter(images, sigma)))
    for _ in range(iterations):
        draws = context.rng.random((len(images), *images.shape[2:], 2), np.float32)
        offsets = (draws * (2 * max_delta)).astype(np.int8) - np.int8(max_delta)
        _copy_neighbours(pixels, offsets, max_delta)
    return gaussian_filter(pixels, sigma)


def motion_blur(images: Array, context: Context, radius: int, sigma: float) -> Array:
    """Blur each image along a random direction within 45° of the horizontal.

    Args:
        images: `(N, C, H, W)` uint8 images.
        context: the source of random draws.
        radius, sigma: the size of the kernel in pixels, as in `motion_filter`.

    Returns:
        Float images of the same shape, on the 0-255 scale.
    """
    return motion_filter(images, radius, sigma, context.rng.uniform(-45, 45, len(images)))


def zoom_blur(images: Array, _: Context, num_zooms: int, step: float) -> Array:
    """Average each image with several central zooms of it.

    Args:
        images: `(N, C, H, W)` uint8 images.
        num_zooms: the number of zooms. The first has a factor of 1.
        step: the difference between consecutive zoom factors.

    Returns:
        Float images of the same shape, on the 0-255 scale.
    """
    # These are exactly the factors of np.arange(1, stop, step), whose rounding decides the size of some crops.
    factors = 1 + np.arange(num_zooms) * ((1 + step) - 1)
    return (sum_of_zooms(images, factors.tolist()) + images) / np.float32(num_zooms + 1)
