"""Noise corruptions. The noise is independent for each channel of each pixel."""

import functools

import numpy as np
import torch
from scipy.special import pdtr

from mixwell.checks import Array
from mixwell.evaluation.corruptions.filters import Context
from mixwell.kernels.cpu.jit import kernel


def draw_normal(shape: tuple[int, ...], context: Context, mean: float, std: float) -> Array:
    """Draw from a normal distribution with torch, which is several times faster at it than NumPy.

    Args:
        shape: the shape of the result.
        context: the source of the seed.
        mean, std: the parameters of the distribution.

    Returns:
        A float32 array.
    """
    generator = torch.Generator().manual_seed(int(context.rng.integers(2**63)))
    return torch.from_numpy(np.empty(shape, np.float32)).normal_(mean, std, generator=generator).numpy()


def gaussian_noise(images: Array, context: Context, sigma: float) -> Array:
    """Add Gaussian noise: x + Normal(0, σ²).

    Args:
        images: `(N, C, H, W)` uint8 images.
        context: the source of random draws.
        sigma: the standard deviation, on the scale of [0, 1].

    Returns:
        Float images of the same shape, on the 0-255 scale.
    """
    return draw_normal(images.shape, context, 0, 255 * sigma) + images


def speckle_noise(images: Array, context: Context, sigma: float) -> Array:
    """Multiply by Gaussian noise: x·(1 + Normal(0, σ²)).

    Args:
        images: `(N, C, H, W)` uint8 images.
        context: the source of random draws.
        sigma: the standard deviation of the factor.

    Returns:
        Float images of the same shape, on the 0-255 scale.
    """
    return draw_normal(images.shape, context, 1, sigma) * images


def impulse_noise(images: Array, context: Context, probability: float) -> Array:
    """Add salt-and-pepper noise, which sets random values to 0 or 255 with equal odds.

    Args:
        images: `(N, C, H, W)` uint8 images.
        context: the source of random draws.
        probability: the probability that a value is replaced, in [0, 1].

    Returns:
        uint8 images of the same shape.
    """
    draws, out = context.rng.random(images.size, np.float32), images.copy()
    replaced = np.flatnonzero(draws < probability)
    out.reshape(-1)[replaced] = (draws[replaced] < probability / 2) * 255
    return out


@functools.cache
def _poisson_tables(photons: int) -> tuple[Array, Array]:
    """Return, for each uint8 value, the CDF of its photon count, and where to start searching it for each ⌊256·u⌋."""
    cdf = pdtr(np.arange(photons + 1), np.arange(256)[:, None] * photons / 255).astype(np.float32)
    cdf[:, -1] = 1  # Every count from `photons` up gives white.
    starts = [np.searchsorted(row, np.arange(256) / 256, side="right") for row in cdf]
    return cdf, np.array(starts, np.uint16)


@kernel
def _sample_poisson(values: Array, draws: Array, cdf: Array, starts: Array, photons: int, out: Array) -> None:
    """Fill `out` with each value's photon count on the 0-255 scale, by inverting its CDF at a uniform draw."""
    gain = 255 / photons + 1e-9
    for i in range(len(values)):
        value, u = values[i], draws[i]
        count = np.uint64(starts[value, np.uint32(u * np.float32(256))])
        while cdf[value, count] <= u:
            count += np.uint64(1)
        out[i] = np.int64(count * gain)


def shot_noise(images: Array, context: Context, photons: int) -> Array:
    """Add shot noise: Poisson(photons·x) / photons, for x in [0, 1].

    Since x has only 256 values, the counts are sampled from tables of their CDFs.

    Args:
        images: `(N, C, H, W)` uint8 images.
        context: the source of random draws.
        photons: the mean photon count of a white pixel. Fewer give more noise.

    Returns:
        uint8 images of the same shape.
    """
    out = np.empty_like(images)
    draws = context.rng.random(images.size, np.float32)
    cdf, starts = _poisson_tables(photons)
    _sample_poisson(images.reshape(-1), draws, cdf, starts, photons, out.reshape(-1))
    return out
