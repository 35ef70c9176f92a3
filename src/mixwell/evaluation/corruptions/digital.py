"""Changes of tone, colour and geometry, and the damage of storing an image."""

import functools
import io
from collections.abc import Callable

import numpy as np
import torch
from PIL import Image
from torch.nn.functional import grid_sample

from mixwell.checks import Array
from mixwell.evaluation.corruptions.filters import Context, bell


def brightness(x: Array, _: Context, lift: float) -> Array:
    """In HSV, V + lift: all channels scale with the largest, and black turns grey."""
    value = x.max(1, keepdims=True)
    lifted = np.minimum(value + np.float32(255 * lift), 255)
    return lifted - (value - x) * (lifted / np.maximum(value, 1))


def saturate(x: Array, _: Context, gain: float, shift: float) -> Array:
    """In HSV, gain·S + shift. Grey has the hue of red. A one-channel image has no colour to change."""
    if x.shape[1] == 1:
        return x
    value = x.max(1, keepdims=True).astype(np.float32)
    spread = value - x.min(1, keepdims=True)
    saturation = np.minimum(spread / np.maximum(value, 1) * gain + shift, 1)
    depth = np.where(spread > 0, (value - x) / np.maximum(spread, 1), np.array([0, 1, 1], np.float32)[:, None, None])
    return value * (1 - saturation * depth)


def contrast(x: Array, _: Context, factor: float) -> Array:
    """Shrink each channel towards its own mean."""
    mean = (x.sum((2, 3), np.uint64, keepdims=True) / x[0, 0].size).astype(np.float32)
    return (x - mean) * np.float32(factor) + mean


@functools.lru_cache(maxsize=8)
def _smoothing(size: int, sigma: float) -> torch.Tensor:
    """A Gaussian along one axis as a matrix. It may be wider than the image, whose border then reflects again."""
    offsets = np.arange(-(radius := int(3 * sigma + 0.5)), radius + 1)
    rows, matrix = np.arange(size)[:, None], np.zeros((size, size), np.float32)
    np.add.at(
        matrix, (rows, np.pad(np.arange(size), radius, "symmetric")[rows + offsets + radius]), bell(sigma, offsets)
    )
    return torch.from_numpy(matrix)


def elastic_transform(x: Array, context: Context, alpha: float, sigma: float, jolt: float) -> Array:
    """A small random affine map, then a smooth random displacement of each pixel."""
    count, _, height, width = x.shape
    size = torch.tensor([width, height], device="cpu")
    points = np.array([width // 2, height // 2]) + max(min(height, width) // 3, 1) * np.array(
        [[1, 1], [1, -1], [-1, -1]]
    )
    moved = points + context.rng.uniform(-jolt, jolt, (count, 3, 2))
    back = np.linalg.solve(
        np.pad(moved, ((0, 0), (0, 0), (0, 1)), constant_values=1), np.broadcast_to(points, moved.shape)
    )
    columns, rows = torch.arange(width, device="cpu"), torch.arange(height, device="cpu")[:, None]

    # grid_sample wants coordinates in [-1, 1], and reflects about pixel centres or, unaligned, about edges.
    along, down, start = (torch.from_numpy(back).float() * 2 / (size - 1).clamp(min=1)).unbind(1)
    grid = along[..., None, None] * columns + (down[..., None, None] * rows + (start[..., None, None] - 1))
    pixels = torch.from_numpy(x.astype(np.float32))
    warped = grid_sample(pixels, grid.permute(0, 2, 3, 1), padding_mode="reflection", align_corners=True)
    if alpha:
        field = torch.from_numpy(context.rng.random((count, 2, height, width), np.float32) * 2 - 1)
        field = _smoothing(height, sigma) @ field @ (_smoothing(width, sigma).T * alpha)
        field[:, 0] += columns + 0.5
        field[:, 1] += rows + 0.5
        grid = field.mul_(2 / size[:, None, None]).sub_(1)
        warped = grid_sample(warped, grid.permute(0, 2, 3, 1), padding_mode="reflection", align_corners=False)
    return warped.numpy()


def pixelate(x: Array, _: Context, scale: float) -> Array:
    """Shrink and enlarge again with Pillow's box filter."""
    height, width = x.shape[2:]
    small = max(int(width * scale), 1), max(int(height * scale), 1)
    return _through_pillow(
        x, lambda image: image.resize(small, Image.Resampling.BOX).resize(image.size, Image.Resampling.BOX)
    )


def jpeg_compression(x: Array, _: Context, quality: int) -> Array:
    """Encode and decode with Pillow."""

    def round_trip(image: Image.Image) -> Image.Image:
        image.save(buffer := io.BytesIO(), "JPEG", quality=quality)
        return Image.open(buffer, formats=["JPEG"])

    return _through_pillow(x, round_trip)


def _through_pillow(x: Array, function: Callable[[Image.Image], Image.Image]) -> Array:
    def one(planes: Array) -> Array:
        bands = [Image.fromarray(plane) for plane in planes]
        return np.atleast_3d(np.asarray(function(Image.merge("RGB", bands) if len(bands) == 3 else bands[0])))

    return np.stack([one(planes) for planes in x]).transpose(0, 3, 1, 2)
