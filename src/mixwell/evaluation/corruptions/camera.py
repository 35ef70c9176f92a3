"""Corruptions that imitate a camera: low light, a wrong white balance and a tilt. They are not in the benchmark."""

import numpy as np
import torch
from torch.nn.functional import affine_grid, grid_sample

from mixwell.checks import Array
from mixwell.evaluation.corruptions.filters import Context
from mixwell.evaluation.corruptions.noise import draw_normal

_GAMMA = 2.2


def low_light(images: Array, context: Context, exposure: float, electrons: float) -> Array:
    """Darken the images, and add shot noise and read noise in linear light.

    Args:
        images: `(N, C, H, W)` uint8 images.
        context: the source of random draws.
        exposure: the fraction of the light that remains, in (0, 1].
        electrons: the number of electrons that a white pixel collects at full exposure. Fewer give more noise.

    Returns:
        Float images of the same shape, on the 0-255 scale, with 0.5 added so that rounding down gives the nearest.
    """
    light = (exposure * (np.arange(256, dtype=np.float32) / 255) ** _GAMMA)[images]
    light += draw_normal(images.shape, context, 0, 1) * np.sqrt(light * electrons + 1) / electrons
    return 255 * np.maximum(light, 0) ** np.float32(1 / _GAMMA) + 0.5


def color_cast(images: Array, context: Context, strength: float) -> Array:
    """Imitate a wrong white balance, by scaling the channels towards a random hue.

    Args:
        images: `(N, C, H, W)` uint8 images. Greyscale images are returned unchanged.
        context: the source of random draws.
        strength: the natural log of the largest possible channel gain.

    Returns:
        Images of the same shape, on the 0-255 scale, with 0.5 added so that rounding down gives the nearest.
    """
    if images.shape[1] == 1:
        return images
    hues = context.rng.uniform(0, 2 * np.pi, (len(images), 1)) + np.arange(3) * 2 * np.pi / 3
    return images * np.exp(strength * np.cos(hues)).astype(np.float32)[:, :, None, None] + 0.5


def rotation(images: Array, context: Context, degrees: float) -> Array:
    """Rotate each image in a random direction, reflecting the borders so that no empty corner reveals the rotation.

    Args:
        images: `(N, C, H, W)` uint8 images.
        context: the source of random draws.
        degrees: the size of the angle.

    Returns:
        Float images of the same shape, on the 0-255 scale, with 0.5 added so that rounding down gives the nearest.
    """
    angle = np.radians(degrees) * context.rng.choice([-1, 1], len(images))
    aspect = images.shape[2] / images.shape[3]
    cos, sin, zero = np.cos(angle), np.sin(angle), np.zeros(len(images))
    matrices = np.array([[cos, -sin * aspect, zero], [sin / aspect, cos, zero]], np.float32).transpose(2, 0, 1)
    grid = affine_grid(torch.from_numpy(matrices), list(images.shape), align_corners=False)
    rotated = grid_sample(torch.from_numpy(images).float(), grid, padding_mode="reflection", align_corners=False)
    return rotated.numpy() + 0.5
