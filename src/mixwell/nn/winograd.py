"""Winograd's 3×3 convolution (Lavin and Gray 2016), which takes 36 multiplications for 4×4 outputs instead of 144.

torch's CPU convolution is the direct algorithm, and takes most of a training step. On small feature maps with many
channels, this one is up to twice as fast. It consists of matrix products, so the backward pass gets the same saving.
"""

import functools
import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from mixwell.checks import Array

# The interpolation points, besides infinity. They give less rounding error than the usual 0, ±1 and ±2.
_POINTS = np.array([0, 1, -1, 2, -0.5])

# Along one axis, the number of outputs in a tile, and the number of inputs that they depend on.
_OUTPUT_TILE = 4
_INPUT_TILE = 6

# Beyond these limits, changing the basis costs more than it saves.
_FAST_SIZES = (4, 8)
_MIN_CHANNELS = 64
_MIN_BATCH_SIZE = 16


def _vandermonde(count: int) -> Array:
    """Return the matrix that evaluates a polynomial of `count` coefficients at each interpolation point."""
    return np.vstack([_POINTS[:, None] ** np.arange(count), np.eye(count)[-1]])


def _axis_transforms(size: int) -> tuple[Array, Array]:
    """Return one axis's input transform as (point, tile, pixel), and its output transform as (pixel, point, tile)."""
    num_tiles = math.ceil(size / _OUTPUT_TILE)
    to_points = np.zeros((_INPUT_TILE, num_tiles, _OUTPUT_TILE * num_tiles + 2))
    to_pixels = np.zeros((_OUTPUT_TILE * num_tiles, _INPUT_TILE, num_tiles))
    for tile in range(num_tiles):
        start = _OUTPUT_TILE * tile
        to_points[:, tile, start : start + _INPUT_TILE] = np.linalg.inv(_vandermonde(_INPUT_TILE)).T
        to_pixels[start : start + _OUTPUT_TILE, :, tile] = _vandermonde(_OUTPUT_TILE).T
    return to_points[..., 1 : size + 1], to_pixels[:size]  # The padding is zero, so its columns are left out.


class _Transforms(NamedTuple):
    """The change-of-basis matrices. Those for columns also move the row tiles behind the column points."""

    filters: Array
    rows: Array
    columns: Array
    columns_back: Array
    rows_back: Array


@functools.cache
def _transforms(height: int, width: int) -> _Transforms:
    """Return the float32 change-of-basis matrices for feature maps of one size."""
    rows, rows_back = _axis_transforms(height)
    columns, columns_back = _axis_transforms(width)
    num_row_tiles = rows.shape[1]
    identity = np.eye(num_row_tiles)
    matrices = (
        np.kron(_vandermonde(3), _vandermonde(3)),
        rows.reshape(-1, height),
        np.einsum("ik,qjx->qijkx", identity, columns).reshape(-1, num_row_tiles * width),
        np.einsum("ik,xqj->kxqij", identity, columns_back).reshape(num_row_tiles * width, -1),
        rows_back.reshape(height, -1),
    )
    return _Transforms(*(matrix.astype(np.float32) for matrix in matrices))


def convolve(x: Tensor, weight: Tensor) -> Tensor:
    """Compute `conv2d(x, weight, padding=1)` with Winograd's algorithm.

    Args:
        x: `(N, C_in, H, W)` float32 features on the CPU.
        weight: `(C_out, C_in, 3, 3)` float32 filters.

    Returns:
        `(N, C_out, H, W)` float32 features in channels-last order.
    """
    batch_size, in_channels, height, width = x.shape
    out_channels = len(weight)
    filters, rows, columns, columns_back, rows_back = map(torch.from_numpy, _transforms(height, width))
    # Flatten first, so that the gradient comes back in channels-last order. BatchNorm is slow on any other.
    x = x.permute(0, 2, 3, 1).flatten().view(batch_size, height * width, in_channels)
    # Transform the input, along the rows and then the columns.
    x = (rows @ x.transpose(0, 1).reshape(height, -1)).view(_INPUT_TILE, -1, batch_size * in_channels)
    x = columns.expand(_INPUT_TILE, -1, -1).bmm(x).view(_INPUT_TILE**2, -1, in_channels)
    # At each of the 36 points, the convolution is one matrix product with the transformed filters.
    y = x.bmm((filters @ weight.permute(2, 3, 1, 0).reshape(9, -1)).view(_INPUT_TILE**2, in_channels, out_channels))
    # Transform back to pixels.
    y = columns_back.expand(_INPUT_TILE, -1, -1).bmm(y.view(_INPUT_TILE, -1, batch_size * out_channels))
    y = (rows_back @ y.view(-1, width * batch_size * out_channels)).view(height, width, batch_size, out_channels)
    return y.permute(2, 3, 0, 1).contiguous(memory_format=torch.channels_last)


class WinogradConv2d(nn.Conv2d):
    """A padded 3×3 convolution without bias that trains with `convolve` where that is faster.

    In eval mode it always uses torch's convolution.

    Args:
        in_channels: the number of input channels.
        out_channels: the number of output channels.
    """

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__(in_channels, out_channels, 3, padding=1, bias=False)

    def forward(self, input: Tensor) -> Tensor:
        """Convolve `(N, in_channels, H, W)` float features, and return `(N, out_channels, H, W)`."""
        if not torch.jit.is_scripting():  # noqa: SIM102 - TorchScript skips the body only under this exact test.
            if self.training and _should_use_winograd(input):
                return convolve(input, self.weight)
        return self._conv_forward(input, self.weight, self.bias)


def _should_use_winograd(x: Tensor) -> bool:
    """Return whether `convolve` is faster for `x`. It is never used in 16 bits, whose rounding it would magnify."""
    if torch.compiler.is_compiling() or not x.is_cpu or x.dtype != torch.float32 or torch.is_autocast_enabled("cpu"):
        return False
    batch_size, channels, height, width = x.shape
    has_fast_size = height in _FAST_SIZES and width in _FAST_SIZES
    return has_fast_size and channels >= _MIN_CHANNELS and batch_size >= _MIN_BATCH_SIZE
