"""Fractal pictures for PixMix, from random iterated function systems (Anderson and Farrell 2022)."""

import numpy as np
from PIL import Image, ImageFilter
from scipy.ndimage import correlate

from mixwell.checks import Array
from mixwell.kernels.cpu.jit import kernel

_POINTS = 100_000


@kernel
def _iterate(maps: Array, choices: Array, points: Array) -> None:
    """Each point is a map of the one before. A map is the rows (a, b, t) of p ↦ Ap + t."""
    for n in range(1, len(points)):
        for axis in range(2):
            row = maps[choices[n], axis]
            points[n, axis] = row[0] * points[n - 1, 0] + row[1] * points[n - 1, 1] + row[2]


def _system(rng: np.random.Generator) -> Array:
    """Two to four maps. Holding the sum of s₁ + 2s₂ to a narrow range gives figures that are neither dust nor blobs."""
    count = rng.integers(2, 5)
    total = rng.uniform(5 + count, 6 + count) / 2
    while True:
        scales = np.sort(rng.random((count, 2)))[:, ::-1]
        scales[-1, 1] += (total - (scales @ [1, 2]).sum()) / 2
        if 0 <= scales[-1, 1] <= scales[-1, 0]:
            break
    angles = rng.uniform(0, 2 * np.pi, (2, count))
    cos, sin = np.cos(angles), np.sin(angles)
    turns = np.array([[cos, -sin], [sin, cos]]).transpose(2, 3, 0, 1)
    linear = turns[0] * (scales * rng.choice([-1, 1], (count, 2)))[:, None] @ turns[1]
    return np.concatenate([linear, rng.uniform(-1, 1, (count, 2, 1))], axis=2)


def _density(side: int, rng: np.random.Generator) -> Array:
    """How often the system's points fall on each pixel, from 0 to 1."""
    maps, points = _system(rng), np.empty((_POINTS, 2))
    areas = np.abs(np.linalg.det(maps[..., :2])) + 1e-9
    points[0] = np.linalg.solve(np.eye(2) - maps[0, :, :2], maps[0, :, 2])
    _iterate(maps, rng.choice(len(maps), _POINTS, p=areas / areas.sum()), points)
    low, span = np.array([own.min() for own in points.T]), np.array([np.ptp(own) for own in points.T]) + 1e-9
    x, y = np.floor(((points - low) / span - rng.uniform(0.3, 0.7, 2)) / rng.uniform(0.5, 2, 2) * side + side / 2).T
    inside = (x >= 0) & (x < side) & (y >= 0) & (y < side)
    counts = np.bincount((y * side + x)[inside].astype(np.int64), minlength=side * side).reshape(side, side)
    counts = correlate(counts, rng.integers(0, 2, (3, 3)) | np.pad([[1]], 1), mode="constant")
    return counts / max(counts.max(), 1)


def _clouds(side: int, rng: np.random.Generator) -> Array:
    """A random field from 0 to 1 whose amplitude falls with frequency."""
    radius = np.maximum(np.hypot(np.fft.fftfreq(side)[:, None], np.fft.rfftfreq(side)), 1 / side)
    noise = rng.standard_normal((2, *radius.shape))
    values = np.fft.irfft2((noise[0] + 1j * noise[1]) / radius ** rng.uniform(1.5, 2.2))
    return (values - values.min()) / np.ptp(values)


def fractal(side: int, rng: np.random.Generator) -> Image.Image:
    """A figure in colours that follow its density, on a background of coloured clouds."""
    density, clouds = _density(side, rng), _clouds(side, rng)
    figure = np.broadcast_arrays(density + rng.random(), rng.uniform(0.3, 1), rng.uniform(0.5, 1))
    ground = (
        rng.uniform([0.25, 0.1, 0.3], [1, 0.3, 0.6])[:, None, None] * clouds
        + rng.uniform([0, 0.4, 0.4], [1, 0.6, 0.6])[:, None, None]
    )
    hue, *rest = np.where(density > 0, figure, ground)
    bands = [Image.fromarray((255 * band.clip(0, 1)).astype(np.uint8)) for band in (hue % 1, *rest)]
    image = Image.merge("HSV", bands).convert("RGB")
    return image.filter(ImageFilter.GaussianBlur(rng.uniform(0.5, 1))) if rng.random() < 0.5 else image
