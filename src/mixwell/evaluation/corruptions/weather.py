"""Snow, frost, fog and spatter. Frost and water spatter are approximations: see docs/evaluation.md."""

import functools

import numpy as np
from scipy import ndimage

from mixwell.checks import Array
from mixwell.evaluation.corruptions.filters import (
    Context,
    floor_to_uint8,
    gaussian_filter,
    luma,
    motion_filter,
    sum_of_zooms,
)
from mixwell.evaluation.corruptions.noise import draw_normal


def _match_channels(rgb: Array, images: Array) -> Array:
    """Return `(..., 3, H, W)` colours as float32, converted to greyscale if `images` have a single channel."""
    return rgb.astype(np.float32) if images.shape[1] == 3 else luma(rgb).astype(np.float32)


def snow(
    images: Array,
    context: Context,
    mean: float,
    std: float,
    zoom: float,
    threshold: float,
    radius: int,
    sigma: float,
    image_weight: float,
) -> Array:
    """Whiten the images, and add motion-blurred snowflakes and the same flakes rotated by 180°.

    Args:
        images: `(N, C, H, W)` uint8 images.
        context: the source of random draws.
        mean, std: the parameters of the Gaussian noise that the flakes are made from, on the scale of [0, 1].
        zoom: the factor by which the noise is enlarged, which sets the size of the flakes.
        threshold: the level below which the noise is set to 0.
        radius, sigma: the size of the motion blur in pixels, as in `motion_filter`.
        image_weight: the weight of the original image in its blend with the whitened one, in [0, 1].

    Returns:
        Float images of the same shape, on the 0-255 scale.
    """
    flakes = sum_of_zooms(draw_normal((len(images), 1, *images.shape[2:]), context, mean, std), [zoom])
    flakes = floor_to_uint8(flakes * (flakes >= threshold) * 255)
    flakes = motion_filter(flakes, radius, sigma, context.rng.uniform(-135, -45, len(images)))
    whitening = np.maximum(luma(images) * 1.5 + 127.5 - images, 0)
    return images + (1 - image_weight) * whitening + (flakes + flakes[..., ::-1, ::-1])


# The RGB mean and std of each frost photograph in the reference code, and the probability that it is chosen.
_FROST_COLOURS = np.array(
    [
        [(78, 149, 166), (27, 16, 15)],
        [(201, 205, 214), (21, 22, 23)],
        [(138, 153, 165), (28, 28, 30)],
        [(112, 123, 135), (44, 43, 42)],
    ]
)
_FROST_PROBABILITIES = (0.2, 0.4, 0.2, 0.2)
_FROST_SIZE = 600


@functools.cache
def _frost_textures() -> Array:
    """Generate tileable `(4, 3, 600, 600)` uint8 frost in the photographs' colours: needles and grain over clouds."""
    rng, side = np.random.default_rng(0), _FROST_SIZE
    frequency = np.hypot(np.fft.fftfreq(side)[:, None], np.fft.rfftfreq(side))

    def standardise(values: Array) -> Array:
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
        crystals = standardise(ndimage.gaussian_filter(needles, 0.7, mode="wrap"))
        return standardise(standardise(clouds) + 0.7 * crystals + 0.35 * rng.standard_normal((side, side)))

    return np.stack([floor_to_uint8(mean + std * texture() + 0.5) for mean, std in _FROST_COLOURS[..., None, None]])


def frost(images: Array, context: Context, image_weight: float, amount: float) -> Array:
    """Add a random crop of a frost texture, which is downsampled for the 32 px and 64 px tables.

    Args:
        images: `(N, C, H, W)` uint8 images.
        context: the source of random draws, and the table in use.
        image_weight: the weight of the image in the sum.
        amount: the weight of the frost in the sum.

    Returns:
        Float images of the same shape, on the 0-255 scale.
    """
    stride = {32: 5, 64: 10 / 3, 224: 1}[context.table]
    texture_indices = context.rng.choice(4, len(images), p=_FROST_PROBABILITIES)
    corners = context.rng.integers(_FROST_SIZE, size=(len(images), 2))
    rows, columns = ((np.arange(size) * stride).astype(np.int64) for size in images.shape[2:])
    crops = [
        _frost_textures()[index].take(rows + top, 1, mode="wrap").take(columns + left, 2, mode="wrap")
        for index, (top, left) in zip(texture_indices, corners, strict=True)
    ]
    return images * np.float32(image_weight) + _match_channels(np.stack(crops), images) * amount


def _plasma_fractals(count: int, side: int, decay: float, rng: np.random.Generator) -> Array:
    """Return `count` tileable diamond-square fractals that each span [0, 1], at least `side` pixels square."""
    corners, amplitude = np.zeros((count, 1, 1), np.float32), 1.0
    while corners.shape[1] < side:  # Every round doubles the grid.
        size = corners.shape[1]
        offsets = (rng.random((3, *corners.shape), np.float32) * 2 - 1) * amplitude
        across, down = corners + np.roll(corners, -1, 2), corners + np.roll(corners, -1, 1)
        centres = (across + np.roll(across, -1, 1)) / 4 + offsets[0]
        finer = np.empty((count, 2 * size, 2 * size), np.float32)
        finer[:, ::2, ::2], finer[:, 1::2, 1::2] = corners, centres
        finer[:, ::2, 1::2] = (across + centres + np.roll(centres, 1, 1)) / 4 + offsets[1]
        finer[:, 1::2, ::2] = (down + centres + np.roll(centres, 1, 2)) / 4 + offsets[2]
        corners, amplitude = finer, amplitude / decay**2
    corners -= corners.min((1, 2), keepdims=True)
    return corners / corners.max((1, 2), keepdims=True)


def fog(images: Array, context: Context, amount: float, decay: float) -> Array:
    """Add a fractal cloud, and rescale so that no value exceeds the image's original maximum.

    Args:
        images: `(N, C, H, W)` uint8 images.
        context: the source of random draws, and the table in use.
        amount: the cloud's largest value, on the scale of [0, 1] for the image.
        decay: how fast the cloud's detail fades at finer scales. Larger values give smoother fog.

    Returns:
        Float images of the same shape, on the 0-255 scale.
    """
    height, width = images.shape[2:]
    fractals = _plasma_fractals(len(images), max(context.table, height, width), decay, context.rng)
    cloud = fractals[:, None, :height, :width]
    brightest = images.max((1, 2, 3), keepdims=True).astype(np.float32)
    return (images + cloud * (255 * amount)) * (brightest / (brightest + 255 * amount))


def _canny_edges(plane: Array) -> Array:
    """Return the Canny edges of an `(H, W)` plane as a boolean mask, with thresholds of 50 and 150."""
    dy, dx = (ndimage.sobel(plane, axis, mode="nearest") for axis in (0, 1))
    padded = np.pad(np.abs(dy) + np.abs(dx), 1)
    magnitude = padded[1:-1, 1:-1]
    # Non-maximum suppression, along the gradient's direction rounded to a multiple of 45°.
    rows, columns = np.indices(plane.shape) + 1
    direction = np.rint(np.arctan2(dy, dx) * 4 / np.pi).astype(np.int64) % 4
    step_y, step_x = np.array([[0, 1, 1, 1], [1, 1, 0, -1]])[:, direction]
    behind, ahead = padded[rows - step_y, columns - step_x], padded[rows + step_y, columns + step_x]
    weak = (magnitude > 50) & (magnitude > behind) & (magnitude >= ahead)
    # Hysteresis keeps the weak edges that are connected to a strong one.
    components, _ = ndimage.label(weak, np.ones((3, 3)))
    return np.isin(components, components[weak & (magnitude > 150)])


def _water_layer(liquid: Array) -> Array:
    """Return the embossed sheen of water drops, in [0, 1], from one `(H, W)` plane of liquid."""
    drops = ((liquid * 255).astype(np.int64) % 256).astype(np.float32)  # The reference code overflows uint8.
    edges = _canny_edges(drops)
    if not edges.any():
        return drops / max(drops.max(), 1)
    distance = np.minimum(ndimage.distance_transform_edt(~edges), 20)
    levels = (ndimage.uniform_filter(distance, 3, mode="mirror") + 1e-6).astype(np.int64)
    cdf = np.bincount((levels - levels.min()).ravel()).cumsum()
    equalised = np.rint((cdf - cdf[0]) * 255 / max(cdf[-1] - cdf[0], 1))[levels - levels.min()]
    embossed = ndimage.correlate(equalised, np.array([[-2, -1, 0], [-1, 1, 1], [0, 1, 2]]), mode="mirror").clip(0, 255)
    sheen = drops * np.rint(ndimage.uniform_filter(embossed, 3, mode="mirror"))
    return sheen / max(sheen.max(), 1)


def spatter(
    images: Array, context: Context, mean: float, std: float, sigma: float, threshold: float, amount: float, mud: bool
) -> Array:
    """Add drops of water, at severities 1 to 3, or of mud, at severities 4 and 5.

    Args:
        images: `(N, C, H, W)` uint8 images.
        context: the source of random draws.
        mean, std: the parameters of the Gaussian noise that the drops are made from.
        sigma: the standard deviation of the blur on that noise in pixels, which sets the size of the drops.
        threshold: the level below which the blurred noise is set to 0.
        amount: the intensity of water, or the standard deviation in pixels of the blur on the mask of mud.
        mud: whether the drops are mud instead of water.

    Returns:
        Float images of the same shape, on the 0-255 scale.
    """
    liquid = gaussian_filter(draw_normal((len(images), 1, *images.shape[2:]), context, mean, std), sigma)
    liquid = liquid * (liquid >= threshold)
    colour = _match_channels(np.array((63, 42, 20) if mud else (175, 238, 238))[:, None, None], images)
    if not mud:
        return images + np.stack([_water_layer(plane) for plane in liquid[:, 0]])[:, None] * amount * colour
    mask = gaussian_filter(liquid > threshold, amount)
    return images + mask * (mask >= 0.8) * (colour - images)
