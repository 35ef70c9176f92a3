"""Noise, drawn for each channel value."""

import functools

import numpy as np
import torch
from scipy.special import pdtr

from mixwell.checks import Array
from mixwell.evaluation.corruptions.filters import Context
from mixwell.kernels.cpu.jit import kernel


def normal(shape: tuple[int, ...], context: Context, mean: float, std: float) -> Array:
    """float32 normal draws. torch makes them several times faster than NumPy."""
    generator = torch.Generator().manual_seed(int(context.rng.integers(2**63)))
    return torch.from_numpy(np.empty(shape, np.float32)).normal_(mean, std, generator=generator).numpy()


def gaussian_noise(x: Array, context: Context, sigma: float) -> Array:
    """x + Normal(0, σ²)."""
    return normal(x.shape, context, 0, 255 * sigma) + x


def speckle_noise(x: Array, context: Context, sigma: float) -> Array:
    """x·(1 + Normal(0, σ²))."""
    return normal(x.shape, context, 1, sigma) * x


def impulse_noise(x: Array, context: Context, chance: float) -> Array:
    """Black or white, with equal odds, in place of a share of the values."""
    draws, out = context.rng.random(x.size, np.float32), x.copy()
    hit = np.flatnonzero(draws < chance)
    out.reshape(-1)[hit] = (draws[hit] < chance / 2) * 255
    return out


@functools.cache
def _poisson_tables(photons: int) -> tuple[Array, Array]:
    """For each byte: the distribution function of its count, and where to start searching it for each u·256."""
    cumulative = pdtr(np.arange(photons + 1), np.arange(256)[:, None] * photons / 255).astype(np.float32)
    cumulative[:, -1] = 1  # Every count from `photons` up gives white.
    starts = [np.searchsorted(row, np.arange(256) / 256, side="right") for row in cumulative]
    return cumulative, np.array(starts, np.uint16)


@kernel
def _invert(values: Array, draws: Array, cumulative: Array, starts: Array, photons: int, out: Array) -> None:
    gain = 255 / photons + 1e-9
    for i in range(len(values)):
        value, u = values[i], draws[i]
        count = np.uint64(starts[value, np.uint32(u * np.float32(256))])
        while cumulative[value, count] <= u:
            count += np.uint64(1)
        out[i] = np.int64(count * gain)


def shot_noise(x: Array, context: Context, photons: int) -> Array:
    """Poisson(photons·x) / photons, by inverting the distribution function, since x has only 256 values."""
    out = np.empty_like(x)
    _invert(x.reshape(-1), context.rng.random(x.size, np.float32), *_poisson_tables(photons), photons, out.reshape(-1))
    return out
