"""Generate fractal images for PixMix from random iterated function systems (Anderson and Farrell 2022)."""

import numpy as np
from PIL import Image, ImageFilter
from scipy.ndimage import correlate

from mixwell.checks import Array
from mixwell.kernels.cpu.jit import kernel

_NUM_POINTS = 100_000


@kernel
def _iterate(maps: Array, choices: Array, points: Array) -> None:
    """Fill `points` by applying the chosen map to each previous point. A map p ↦ Ap + t has rows (a, b, t)."""
    for n in range(1, len(points)):
        for axis in range(2):
            row = maps[choices[n], axis]
            points[n, axis] = row[0] * points[n - 1, 0] + row[1] * points[n - 1, 1] + row[2]


def _draw_affine_maps(rng: np.random.Generator) -> Array:
    """Draw an iterated function system of two to four affine maps, with shape `(maps, 2, 3)`.

    s₁ ≥ s₂ are the singular values of a map. Keeping the sum of s₁ + 2s₂ in a narrow range gives fractals that are
    neither scattered points nor solid blobs.
    """
    count = rng.integers(2, 5)
    total = rng.uniform(5 + count, 6 + count) / 2
    while True:
        singular_values = np.sort(rng.random((count, 2)))[:, ::-1]
        singular_values[-1, 1] += (total - (singular_values @ [1, 2]).sum()) / 2
        if 0 <= singular_values[-1, 1] <= singular_values[-1, 0]:
            break
    angles = rng.uniform(0, 2 * np.pi, (2, count))
    cos, sin = np.cos(angles), np.sin(angles)
    rotations = np.array([[cos, -sin], [sin, cos]]).transpose(2, 3, 0, 1)
    linear = rotations[0] * (singular_values * rng.choice([-1, 1], (count, 2)))[:, None] @ rotations[1]
    return np.concatenate([linear, rng.uniform(-1, 1, (count, 2, 1))], axis=2)


def _draw_density(side: int, rng: np.random.Generator) -> Array:
    """Draw a fractal, and return how often its points fall on each pixel, scaled to [0, 1]."""
    maps, points = _draw_affine_maps(rng), np.empty((_NUM_POINTS, 2))
    areas = np.abs(np.linalg.det(maps[..., :2])) + 1e-9
    points[0] = np.linalg.solve(np.eye(2) - maps[0, :, :2], maps[0, :, 2])
    _iterate(maps, rng.choice(len(maps), _NUM_POINTS, p=areas / areas.sum()), points)
    low = np.array([coordinates.min() for coordinates in points.T])
    span = np.array([np.ptp(coordinates) for coordinates in points.T]) + 1e-9
    view_centre = rng.uniform(0.3, 0.7, 2)
    view_size = rng.uniform(0.5, 2, 2)
    x, y = np.floor(((points - low) / span - view_centre) / view_size * side + side / 2).T
    inside = (x >= 0) & (x < side) & (y >= 0) & (y < side)
    counts = np.bincount((y * side + x)[inside].astype(np.int64), minlength=side * side).reshape(side, side)
    counts = correlate(counts, rng.integers(0, 2, (3, 3)) | np.pad([[1]], 1), mode="constant")
    return counts / max(counts.max(), 1)


def _draw_clouds(side: int, rng: np.random.Generator) -> Array:
    """Draw a random field in [0, 1] whose amplitude falls with frequency."""
    radius = np.maximum(np.hypot(np.fft.fftfreq(side)[:, None], np.fft.rfftfreq(side)), 1 / side)
    noise = rng.standard_normal((2, *radius.shape))
    values = np.fft.irfft2((noise[0] + 1j * noise[1]) / radius ** rng.uniform(1.5, 2.2))
    return (values - values.min()) / np.ptp(values)


def fractal(side: int, rng: np.random.Generator) -> Image.Image:
    """Draw a fractal that is coloured by its density, on a background of coloured clouds.

    Args:
        side: The height and width of the image, in pixels.
        rng: The source of randomness.

    Returns:
        An RGB image.
    """
    density, clouds = _draw_density(side, rng), _draw_clouds(side, rng)
    foreground = np.broadcast_arrays(density + rng.random(), rng.uniform(0.3, 1), rng.uniform(0.5, 1))
    background = (
        rng.uniform([0.25, 0.1, 0.3], [1, 0.3, 0.6])[:, None, None] * clouds
        + rng.uniform([0, 0.4, 0.4], [1, 0.6, 0.6])[:, None, None]
    )
    hue, saturation, value = np.where(density > 0, foreground, background)
    bands = [Image.fromarray((255 * band.clip(0, 1)).astype(np.uint8)) for band in (hue % 1, saturation, value)]
    image = Image.merge("HSV", bands).convert("RGB")
    return image.filter(ImageFilter.GaussianBlur(rng.uniform(0.5, 1))) if rng.random() < 0.5 else image
