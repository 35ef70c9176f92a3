"""Blurs."""

import functools

import numpy as np
from scipy.ndimage import correlate1d

from mixwell.checks import Array
from mixwell.evaluation.corruptions.filters import Context, bell, correlate, floor_bytes, gaussian, streak, sum_of_zooms
from mixwell.kernels.cpu.jit import kernel


def gaussian_blur(x: Array, _: Context, sigma: float) -> Array:
    """A Gaussian of standard deviation σ."""
    return gaussian(x, sigma)


@functools.cache
def _disc(radius: float, softness: float) -> tuple[Array, Array, Array]:
    reach = int(max(8, radius))
    grid = np.arange(-reach, reach + 1)
    disc = (grid[:, None] ** 2 + grid**2 <= radius**2).astype(float)
    disc /= disc.sum()
    for axis in 0, 1:  # The generator does not normalise again, so the largest discs brighten by 1%.
        disc = correlate1d(
            disc, bell(softness, np.arange(-2, 3) if radius > 8 else np.arange(-1, 2)), axis, mode="mirror"
        )
    dy, dx = np.nonzero(disc > 1e-7)
    return dy - reach, dx - reach, disc[dy, dx]


def defocus_blur(x: Array, _: Context, radius: float, softness: float) -> Array:
    """The mean over a disc with a soft edge."""
    return correlate(x, *_disc(radius, softness), "reflect")


@kernel
def _jitter(images: Array, moves: Array, reach: int) -> None:
    """From the last pixel back, each takes the current value of a neighbour. Order matters, so it is serial."""
    count, channels, height, width = images.shape
    for n in range(count):
        for y in range(height - reach, reach, -1):
            for x in range(width - reach, reach, -1):
                row, column = y + moves[n, y, x, 0], x + moves[n, y, x, 1]
                for c in range(channels):
                    images[n, c, y, x] = images[n, c, np.uint32(row), np.uint32(column)]


def glass_blur(x: Array, context: Context, sigma: float, reach: int, passes: int) -> Array:
    """Blur, overwrite pixels with near neighbours (the generator copies where it meant to swap), blur again."""
    pixels = np.ascontiguousarray(floor_bytes(gaussian(x, sigma)))
    for _ in range(passes):
        draws = context.rng.random((len(x), *x.shape[2:], 2), np.float32)
        _jitter(pixels, (draws * (2 * reach)).astype(np.int8) - np.int8(reach), reach)
    return gaussian(pixels, sigma)


def motion_blur(x: Array, context: Context, radius: int, sigma: float) -> Array:
    """A streak within 45° of the horizontal."""
    return streak(x, radius, sigma, context.rng.uniform(-45, 45, len(x)))


def zoom_blur(x: Array, _: Context, count: int, step: float) -> Array:
    """The mean of the image and `count` zooms of it, the first of which is by 1."""
    # The factors are those of np.arange, whose rounding decides the size of some crops.
    factors = 1 + np.arange(count) * ((1 + step) - 1)
    return (sum_of_zooms(x, factors.tolist()) + x) / np.float32(count + 1)
