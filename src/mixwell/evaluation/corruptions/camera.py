"""What goes wrong in front of a camera. These are our own, and no part of the benchmark."""

import numpy as np
import torch
from torch.nn.functional import affine_grid, grid_sample

from mixwell.checks import Array
from mixwell.evaluation.corruptions.filters import Context
from mixwell.evaluation.corruptions.noise import normal

_GAMMA = 2.2


def low_light(x: Array, context: Context, exposure: float, electrons: float) -> Array:
    """A share of the light, then shot noise and read noise in linear light. White is `electrons`."""
    light = (exposure * (np.arange(256, dtype=np.float32) / 255) ** _GAMMA)[x]
    light += normal(x.shape, context, 0, 1) * np.sqrt(light * electrons + 1) / electrons
    return 255 * np.maximum(light, 0) ** np.float32(1 / _GAMMA) + 0.5


def color_cast(x: Array, context: Context, strength: float) -> Array:
    """A wrong white balance: the channels' gains lean towards a random hue. A grey image has no colour to change."""
    if x.shape[1] == 1:
        return x
    hues = context.rng.uniform(0, 2 * np.pi, (len(x), 1)) + np.arange(3) * 2 * np.pi / 3
    return x * np.exp(strength * np.cos(hues)).astype(np.float32)[:, :, None, None] + 0.5


def rotation(x: Array, context: Context, degrees: float) -> Array:
    """A tilt to either side, with the borders reflected so that no corner gives it away."""
    angle, aspect = np.radians(degrees) * context.rng.choice([-1, 1], len(x)), x.shape[2] / x.shape[3]
    cos, sin, zero = np.cos(angle), np.sin(angle), np.zeros(len(x))
    matrices = np.array([[cos, -sin * aspect, zero], [sin / aspect, cos, zero]], np.float32).transpose(2, 0, 1)
    grid = affine_grid(torch.from_numpy(matrices), list(x.shape), align_corners=False)
    return grid_sample(torch.from_numpy(x).float(), grid, padding_mode="reflection", align_corners=False).numpy() + 0.5
