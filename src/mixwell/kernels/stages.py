"""The stages of a pipeline. Each is a record of one operation's numbers for a whole batch, and holds no randomness.

`reference_stages` defines what each one does. A back end is given `rows` along with some images, which says where in
the batch each of them is. So it can take a few images through all stages, and the frames of a clip can share a row.
"""

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from mixwell.checks import Array
from mixwell.kernels import windows
from mixwell.kernels.program import Program
from mixwell.kernels.windows import Taps
from mixwell.pixels import Scale

Size = tuple[int, int]
"""A height and a width."""


class Interleaved(NamedTuple):
    """Images as NumPy and Pillow hold them, with the values of a pixel side by side.

    Attributes:
        array: The values, of shape `(N, H, W, S)`.
        channels: How many of the S values count. Pillow keeps four bytes for an RGB pixel.
    """

    array: Array
    channels: int

    def tensor(self) -> Tensor:
        """Return a copy of the images as a `(N, C, H, W)` tensor."""
        return torch.from_numpy(np.array(self.array[..., : self.channels].transpose(0, 3, 1, 2), order="C"))


Images = Tensor | Interleaved
"""A batch of images of one size."""


class Take(NamedTuple):
    """Copy the nearest pixel through each image's window: a crop, a flip, padding, or a resize of masks."""

    windows: Array
    size: Size
    sampling: int
    padding: int
    fill: Array  # (C,) float64

    def indices(self, rows: Array) -> Array:
        """Return the source rows and columns of these images, as `windows.nearest_indices` does."""
        return windows.nearest_indices(self.windows, rows, *self.size, self.sampling, self.padding)


class Resample(NamedTuple):
    """Filter through each image's window: a resize, with any crops and flips around it."""

    windows: Array
    size: Size
    sampling: int
    reductions: Array  # (N,) int64

    def taps(self, rows: Array) -> Taps:
        """Return the filters of these images."""
        return windows.resize_taps(self.windows, self.reductions, rows, *self.size, self.sampling)


class Blur(NamedTuple):
    """Filter each image with its own Gaussian."""

    sigmas: Array  # (N,) float64
    size: Size
    kernel_size: Size

    def taps(self, rows: Array) -> Taps:
        """Return the filters of these images."""
        return windows.gaussian_taps(self.sigmas, rows, *self.size, *self.kernel_size)


class ColorOp(IntEnum):
    """The colour operations. The comment gives the meaning of each one's factor."""

    IDENTITY = 0
    BRIGHTNESS = 1  # 0 gives black, 1 the original
    CONTRAST = 2  # 0 gives the image's mean grey
    SATURATION = 3  # 0 gives each pixel's grey
    HUE = 4  # the rotation in turns, -½ to ½
    SOLARIZE = 5  # values at or above it are inverted
    GRAYSCALE = 6  # it has no factor, and is the only one that does not clamp floats to [0, 1]


RED_LUMA, BLUE_LUMA = 0.299, 0.114  # ITU-R 601. Green has the rest.


class Color(NamedTuple):
    """Apply a sequence of colour operations to each image."""

    ops: Array  # (N, D) int64
    factors: Array  # (N, D) float32


class Chains(NamedTuple):
    """Run a program on bytes. It has one chain, or else `weights` mix each image with the results of its chains."""

    program: Program
    weights: Array | None  # (N, 1 + K) int32, whose rows sum to `program.ONE`
    channels: int


class Warp(NamedTuple):
    """Run a program of one affine instruction on values other than bytes."""

    program: Program
    fill: Array  # (C,) float64


class Erase(NamedTuple):
    """Fill boxes with a constant."""

    boxes: Array  # (N, holes, 4) int64
    fill: Array  # (C,) float64


class EraseWithNoise(NamedTuple):
    """Fill one box in each image with standard normal noise, or with uniform noise if the images are bytes."""

    boxes: Array  # (N, 4) int64
    seeds: Array  # (N,) int64

    def noise(self, row: int, channels: int, as_bytes: bool) -> Array:
        """Return the `(C, height, width)` content of one image's box."""
        top, left, bottom, right = self.boxes[row].tolist()
        rng, shape = np.random.default_rng(self.seeds[row]), (channels, bottom - top, right - left)
        return rng.integers(256, size=shape, dtype=np.uint8) if as_bytes else rng.standard_normal(shape, np.float32)


class CheckRange(NamedTuple):
    """Raise an error if floats lie outside [0, 1] by more than `tolerance`."""

    tolerance: float


class ToBytes(NamedTuple):
    """Multiply floats by 255, round them and clamp them. They are first checked as by `CheckRange`."""

    tolerance: float


class Normalise(NamedTuple):
    """Normalise bytes to float32, or floats in their own dtype."""

    scale: Scale


class Cast(NamedTuple):
    """Convert to another floating-point dtype."""

    dtype: torch.dtype


class Subset(NamedTuple):
    """Apply stages that keep the shape and the dtype to some of the images.

    Attributes:
        stages: The stages, whose numbers are for the chosen images alone.
        positions: Each image's position among the chosen ones, or -1, int64 of shape `(N,)`.
    """

    stages: Sequence["Stage"]
    positions: Array


Stage = (
    Take
    | Resample
    | Blur
    | Color
    | Chains
    | Warp
    | Erase
    | EraseWithNoise
    | CheckRange
    | ToBytes
    | Normalise
    | Cast
    | Subset
)
