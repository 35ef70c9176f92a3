"""Digital corruptions: changes of tone, colour and geometry, pixelation and JPEG compression."""

import functools
import io
from collections.abc import Callable

import numpy as np
import torch
from PIL import Image
from torch.nn.functional import grid_sample

from mixwell.checks import Array
from mixwell.evaluation.corruptions.filters import Context, gaussian_weights


def brightness(images: Array, _: Context, shift: float) -> Array:
    """Add a constant to V in HSV. All channels scale with the largest one, and black turns grey.

    Args:
        images: `(N, C, H, W)` uint8 images.
        shift: the amount added to V, on the scale of [0, 1].

    Returns:
        Float images of the same shape, on the 0-255 scale.
    """
    value = images.max(1, keepdims=True)
    new_value = np.minimum(value + np.float32(255 * shift), 255)
    return new_value - (value - images) * (new_value / np.maximum(value, 1))


def saturate(images: Array, _: Context, gain: float, shift: float) -> Array:
    """Replace S in HSV by gain·S + shift. Grey pixels count as having the hue of red.

    Args:
        images: `(N, C, H, W)` uint8 images. Greyscale images are returned unchanged.
        gain: the factor that multiplies S.
        shift: the amount added to S, on the scale of [0, 1].

    Returns:
        Images of the same shape, on the 0-255 scale.
    """
    if images.shape[1] == 1:
        return images
    value = images.max(1, keepdims=True).astype(np.float32)
    chroma = value - images.min(1, keepdims=True)
    saturation = np.minimum(chroma / np.maximum(value, 1) * gain + shift, 1)
    # The hue fixes how far each channel lies from the largest (0) towards the smallest (1).
    red_hue = np.array([0, 1, 1], np.float32)[:, None, None]
    hue_weights = np.where(chroma > 0, (value - images) / np.maximum(chroma, 1), red_hue)
    return value * (1 - saturation * hue_weights)


def contrast(images: Array, _: Context, factor: float) -> Array:
    """Reduce the contrast, by shrinking each channel of each image towards its mean.

    Args:
        images: `(N, C, H, W)` uint8 images.
        factor: the fraction of the contrast that remains, in [0, 1].

    Returns:
        Float images of the same shape, on the 0-255 scale.
    """
    mean = (images.sum((2, 3), np.uint64, keepdims=True) / images[0, 0].size).astype(np.float32)
    return (images - mean) * np.float32(factor) + mean


@functools.lru_cache(maxsize=8)
def _gaussian_matrix(size: int, sigma: float) -> torch.Tensor:
    """Return a 1-D Gaussian blur as a `(size, size)` matrix. A kernel wider than the image is reflected repeatedly."""
    radius = int(3 * sigma + 0.5)
    offsets = np.arange(-radius, radius + 1)
    rows = np.arange(size)[:, None]
    columns = np.pad(np.arange(size), radius, "symmetric")[rows + offsets + radius]
    matrix = np.zeros((size, size), np.float32)
    np.add.at(matrix, (rows, columns), gaussian_weights(sigma, offsets))
    return torch.from_numpy(matrix)


def elastic_transform(images: Array, context: Context, alpha: float, sigma: float, max_shift: float) -> Array:
    """Apply a small random affine transform, and then a smooth random displacement of each pixel.

    Args:
        images: `(N, C, H, W)` uint8 images.
        context: the source of random draws.
        alpha: the scale of the displacement field, in pixels. At 0 only the affine transform is applied.
        sigma: the standard deviation of the Gaussian that smooths the field, in pixels.
        max_shift: how far each of the affine transform's three control points may move along an axis, in pixels.

    Returns:
        Float images of the same shape, on the 0-255 scale.
    """
    batch_size, _, height, width = images.shape
    size = torch.tensor([width, height], device="cpu")
    centre = np.array([width // 2, height // 2])
    half_side = max(min(height, width) // 3, 1)
    points = centre + half_side * np.array([[1, 1], [1, -1], [-1, -1]])
    moved = points + context.rng.uniform(-max_shift, max_shift, (batch_size, 3, 2))
    moved_homogeneous = np.pad(moved, ((0, 0), (0, 0), (0, 1)), constant_values=1)
    inverse_affine = np.linalg.solve(moved_homogeneous, np.broadcast_to(points, moved.shape))
    columns, rows = torch.arange(width, device="cpu"), torch.arange(height, device="cpu")[:, None]

    # grid_sample takes coordinates in [-1, 1]. It reflects about pixel centres with align_corners, else about edges.
    x_step, y_step, origin = (torch.from_numpy(inverse_affine).float() * 2 / (size - 1).clamp(min=1)).unbind(1)
    grid = x_step[..., None, None] * columns + (y_step[..., None, None] * rows + (origin[..., None, None] - 1))
    pixels = torch.from_numpy(images.astype(np.float32))
    warped = grid_sample(pixels, grid.permute(0, 2, 3, 1), padding_mode="reflection", align_corners=True)
    if alpha:
        field = torch.from_numpy(context.rng.random((batch_size, 2, height, width), np.float32) * 2 - 1)
        field = _gaussian_matrix(height, sigma) @ field @ (_gaussian_matrix(width, sigma).T * alpha)
        field[:, 0] += columns + 0.5
        field[:, 1] += rows + 0.5
        grid = field.mul_(2 / size[:, None, None]).sub_(1)
        warped = grid_sample(warped, grid.permute(0, 2, 3, 1), padding_mode="reflection", align_corners=False)
    return warped.numpy()


def pixelate(images: Array, _: Context, scale: float) -> Array:
    """Downsample and upsample again, with Pillow's box filter.

    Args:
        images: `(N, C, H, W)` uint8 images.
        scale: the downsampled size as a fraction of the original, in (0, 1].

    Returns:
        uint8 images of the same shape.
    """
    height, width = images.shape[2:]
    small_size = max(int(width * scale), 1), max(int(height * scale), 1)
    return _map_with_pillow(
        images, lambda image: image.resize(small_size, Image.Resampling.BOX).resize(image.size, Image.Resampling.BOX)
    )


def jpeg_compression(images: Array, _: Context, quality: int) -> Array:
    """Encode each image as a JPEG with Pillow, and decode it again.

    Args:
        images: `(N, C, H, W)` uint8 images.
        quality: Pillow's JPEG quality, from 0 to 100.

    Returns:
        uint8 images of the same shape.
    """

    def round_trip(image: Image.Image) -> Image.Image:
        buffer = io.BytesIO()
        image.save(buffer, "JPEG", quality=quality)
        return Image.open(buffer, formats=["JPEG"])

    return _map_with_pillow(images, round_trip)


def _map_with_pillow(images: Array, function: Callable[[Image.Image], Image.Image]) -> Array:
    """Apply a function on PIL images to each image of an `(N, C, H, W)` uint8 batch."""

    def apply(planes: Array) -> Array:
        bands = [Image.fromarray(plane) for plane in planes]
        image = Image.merge("RGB", bands) if len(bands) == 3 else bands[0]
        return np.atleast_3d(np.asarray(function(image)))

    return np.stack([apply(planes) for planes in images]).transpose(0, 3, 1, 2)
