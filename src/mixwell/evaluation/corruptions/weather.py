"""Snow, frost, fog and spatter. Frost and water spatter are approximations: see docs/evaluation.md."""

import functools

import numpy as np
from scipy import ndimage

from mixwell.checks import Array
from mixwell.evaluation.corruptions.filters import Context, floor_bytes, gaussian, luma, streak, sum_of_zooms
from mixwell.evaluation.corruptions.noise import normal


def _coloured(rgb: Array, x: Array) -> Array:
    """`(..., 3, H, W)` colours for an image that may be grey."""
    return rgb.astype(np.float32) if x.shape[1] == 3 else luma(rgb).astype(np.float32)


def snow(
    x: Array,
    context: Context,
    mean: float,
    std: float,
    zoom: float,
    threshold: float,
    radius: int,
    sigma: float,
    keep: float,
) -> Array:
    """Streaked flakes, and the same flakes upside down, over a whitened image."""
    flakes = sum_of_zooms(normal((len(x), 1, *x.shape[2:]), context, mean, std), [zoom])
    flakes = streak(
        floor_bytes(flakes * (flakes >= threshold) * 255), radius, sigma, context.rng.uniform(-135, -45, len(x))
    )
    whiter = np.maximum(luma(x) * 1.5 + 127.5 - x, 0)
    return x + (1 - keep) * whiter + (flakes + flakes[..., ::-1, ::-1])


# The mean and std in RGB of the generator's frost photographs, and how often it picks each.
_FROST_COLOURS = np.array(
    [
        [(78, 149, 166), (27, 16, 15)],
        [(201, 205, 214), (21, 22, 23)],
        [(138, 153, 165), (28, 28, 30)],
        [(112, 123, 135), (44, 43, 42)],
    ]
)
_FROST_CHANCES = (0.2, 0.4, 0.2, 0.2)
_FROST_SIDE = 600


@functools.cache
def _frost_textures() -> Array:
    """Tiles of our own with the photographs' colours: feathery needles and grain over cloudy patches."""
    rng, side = np.random.default_rng(0), _FROST_SIDE
    frequency = np.hypot(np.fft.fftfreq(side)[:, None], np.fft.rfftfreq(side))

    def standard(values: Array) -> Array:
        return (values - values.mean()) / values.std()

    def texture() -> Array:
        needles = np.zeros((side, side))
        along = np.linspace(0, 1, 64)
        start = rng.uniform(0, side, (500, 1)) + 1j * rng.uniform(0, side, (500, 1))
        angle = rng.uniform(0, 2 * np.pi, (500, 1))
        stems = rng.uniform(15, 64, (500, 1)) * np.exp(1j * angle)
        barbs = (stems * (1 - along[::4]) * 0.35 * np.exp(1j * np.resize([0.9, -0.9], 16)))[..., None] * along[::3]
        for points in start + stems * along, (start + stems * along[::4])[..., None] + barbs:
            needles[points.real.astype(int) % side, points.imag.astype(int) % side] = 1
        clouds = np.fft.irfft2(np.fft.rfft2(rng.standard_normal((side, side))) / (frequency + 0.004) ** 1.4)
        crystals = standard(ndimage.gaussian_filter(needles, 0.7, mode="wrap"))
        return standard(standard(clouds) + 0.7 * crystals + 0.35 * rng.standard_normal((side, side)))

    return np.stack([floor_bytes(mean + std * texture() + 0.5) for mean, std in _FROST_COLOURS[..., None, None]])


def frost(x: Array, context: Context, keep: float, amount: float) -> Array:
    """Add a random crop of a frost texture, which is shrunk for the smaller tables."""
    stride = {32: 5, 64: 10 / 3, 224: 1}[context.table]
    picks = context.rng.choice(4, len(x), p=_FROST_CHANCES)
    corners = context.rng.integers(_FROST_SIDE, size=(len(x), 2))
    rows, columns = ((np.arange(size) * stride).astype(np.int64) for size in x.shape[2:])
    crops = [
        _frost_textures()[pick].take(rows + top, 1, mode="wrap").take(columns + left, 2, mode="wrap")
        for pick, (top, left) in zip(picks, corners, strict=True)
    ]
    return x * np.float32(keep) + _coloured(np.stack(crops), x) * amount


def _height_maps(count: int, side: int, decay: float, rng: np.random.Generator) -> Array:
    """Diamond-square maps on a torus, each spanning [0, 1]. Every round doubles the grid."""
    corners, amplitude = np.zeros((count, 1, 1), np.float32), 1.0
    while (size := corners.shape[1]) < side:
        wobble = (rng.random((3, *corners.shape), np.float32) * 2 - 1) * amplitude
        across, down = corners + np.roll(corners, -1, 2), corners + np.roll(corners, -1, 1)
        centres = (across + np.roll(across, -1, 1)) / 4 + wobble[0]
        finer = np.empty((count, 2 * size, 2 * size), np.float32)
        finer[:, ::2, ::2], finer[:, 1::2, 1::2] = corners, centres
        finer[:, ::2, 1::2] = (across + centres + np.roll(centres, 1, 1)) / 4 + wobble[1]
        finer[:, 1::2, ::2] = (down + centres + np.roll(centres, 1, 2)) / 4 + wobble[2]
        corners, amplitude = finer, amplitude / decay**2
    corners -= corners.min((1, 2), keepdims=True)
    return corners / corners.max((1, 2), keepdims=True)


def fog(x: Array, context: Context, amount: float, decay: float) -> Array:
    """Add a fractal cloud, then scale the brightest value back to what it was."""
    height, width = x.shape[2:]
    cloud = _height_maps(len(x), max(context.table, height, width), decay, context.rng)[:, None, :height, :width]
    brightest = x.max((1, 2, 3), keepdims=True).astype(np.float32)
    return (x + cloud * (255 * amount)) * (brightest / (brightest + 255 * amount))


def _edges(plane: Array) -> Array:
    """Canny's edges at thresholds 50 and 150: Sobel gradients, thinned, with weak edges that touch strong ones."""
    dy, dx = (ndimage.sobel(plane, axis, mode="nearest") for axis in (0, 1))
    strength = np.pad(np.abs(dy) + np.abs(dx), 1)
    y, x = np.indices(plane.shape) + 1
    heading = np.rint(np.arctan2(dy, dx) * 4 / np.pi).astype(np.int64) % 4
    step_y, step_x = np.array([[0, 1, 1, 1], [1, 1, 0, -1]])[:, heading]
    own = strength[1:-1, 1:-1]
    weak = (own > 50) & (own > strength[y - step_y, x - step_x]) & (own >= strength[y + step_y, x + step_x])
    groups, _ = ndimage.label(weak, np.ones((3, 3)))
    return np.isin(groups, groups[weak & (own > 150)])


def _water(liquid: Array) -> Array:
    """The embossed sheen of drops, in [0, 1], from one plane of liquid."""
    drops = ((liquid * 255).astype(np.int64) % 256).astype(np.float32)  # The generator's bytes wrap round.
    edges = _edges(drops)
    if not edges.any():
        return drops / max(drops.max(), 1)
    distance = np.minimum(ndimage.distance_transform_edt(~edges), 20)
    levels = (ndimage.uniform_filter(distance, 3, mode="mirror") + 1e-6).astype(np.int64)
    above = np.bincount((levels - levels.min()).ravel()).cumsum()
    equalised = np.rint((above - above[0]) * 255 / max(above[-1] - above[0], 1))[levels - levels.min()]
    relief = ndimage.correlate(equalised, np.array([[-2, -1, 0], [-1, 1, 1], [0, 1, 2]]), mode="mirror").clip(0, 255)
    sheen = drops * np.rint(ndimage.uniform_filter(relief, 3, mode="mirror"))
    return sheen / max(sheen.max(), 1)


def spatter(
    x: Array, context: Context, mean: float, std: float, sigma: float, threshold: float, amount: float, mud: bool
) -> Array:
    """Drops of water at severities 1 to 3, and of mud at 4 and 5."""
    liquid = gaussian(normal((len(x), 1, *x.shape[2:]), context, mean, std), sigma)
    liquid = liquid * (liquid >= threshold)
    colour = _coloured(np.array((63, 42, 20) if mud else (175, 238, 238))[:, None, None], x)
    if not mud:
        return x + np.stack([_water(plane) for plane in liquid[:, 0]])[:, None] * amount * colour
    cover = gaussian(liquid > threshold, amount)
    return x + cover * (cover >= 0.8) * (colour - x)
