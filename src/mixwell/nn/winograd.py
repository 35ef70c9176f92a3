"""Winograd's 3×3 convolution (Lavin and Gray 2016), which takes 36 multiplications for 4×4 outputs, and not 144.

torch's CPU convolution is the direct one, and most of a training step. On small maps with many channels, this one is up
to twice as fast. It is made of matrix products, so autograd gives the backward pass the same saving.
"""

import functools
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from mixwell.checks import Array

_POINTS = np.array([0, 1, -1, 2, -0.5])  # And infinity. They round less than the usual 0, ±1 and ±2.
_TILE, _SPAN = 4, 6  # Along one axis, the outputs of a tile, and the inputs that they depend on.

# Beyond these limits, changing the basis costs more than it saves.
_SIDES, _LEAST_CHANNELS, _LEAST_IMAGES = (4, 8), 64, 16


def _powers(count: int) -> Array:
    """Evaluates a polynomial of `count` coefficients at each point."""
    return np.vstack([_POINTS[:, None] ** np.arange(count), np.eye(count)[-1]])


def _along(side: int) -> tuple[Array, Array]:
    """One axis, from pixels to points as (point, tile, pixel), and back as (pixel, point, tile)."""
    tiles = -(-side // _TILE)
    into, back = np.zeros((_SPAN, tiles, _TILE * tiles + 2)), np.zeros((_TILE * tiles, _SPAN, tiles))
    for tile in range(tiles):
        start = _TILE * tile
        into[:, tile, start : start + _SPAN] = np.linalg.inv(_powers(_SPAN)).T
        back[start : start + _TILE, :, tile] = _powers(_TILE).T
    return into[..., 1 : side + 1], back[:side]  # The padding is zero, so its columns are left out.


class _Bases(NamedTuple):
    """The matrices that change the basis. Those for columns also move the rows' tiles behind the columns' points."""

    filters: Array
    rows: Array
    columns: Array
    columns_back: Array
    rows_back: Array


@functools.cache
def _bases(height: int, width: int) -> _Bases:
    (rows, rows_back), (columns, columns_back) = _along(height), _along(width)
    each_row = np.eye(tiles := rows.shape[1])
    matrices = (
        np.kron(_powers(3), _powers(3)),
        rows.reshape(-1, height),
        np.einsum("ik,qjx->qijkx", each_row, columns).reshape(-1, tiles * width),
        np.einsum("ik,xqj->kxqij", each_row, columns_back).reshape(tiles * width, -1),
        rows_back.reshape(height, -1),
    )
    return _Bases(*(matrix.astype(np.float32) for matrix in matrices))


def convolve(x: Tensor, weight: Tensor) -> Tensor:
    """`conv2d(x, weight, padding=1)` for float32 on the CPU, in channels-last order."""
    (images, inputs, height, width), outputs = x.shape, len(weight)
    filters, rows, columns, columns_back, rows_back = map(torch.from_numpy, _bases(height, width))
    # Flattened first, so that the gradient comes back in channels-last order. BatchNorm is slow on any other.
    x = x.permute(0, 2, 3, 1).flatten().view(images, height * width, inputs)
    x = (rows @ x.transpose(0, 1).reshape(height, -1)).view(_SPAN, -1, images * inputs)
    x = columns.expand(_SPAN, -1, -1).bmm(x).view(_SPAN**2, -1, inputs)
    y = x.bmm((filters @ weight.permute(2, 3, 1, 0).reshape(9, -1)).view(_SPAN**2, inputs, outputs))
    y = columns_back.expand(_SPAN, -1, -1).bmm(y.view(_SPAN, -1, images * outputs))
    y = (rows_back @ y.view(-1, width * images * outputs)).view(height, width, images, outputs)
    return y.permute(2, 3, 0, 1).contiguous(memory_format=torch.channels_last)


class WinogradConv2d(nn.Conv2d):
    """A padded 3×3 convolution that trains by `convolve` where that is faster. In eval mode it is torch's own."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, 3, padding=1, bias=False)

    def forward(self, input: Tensor) -> Tensor:
        if not torch.jit.is_scripting():  # noqa: SIM102 - TorchScript skips the body only under this exact test.
            if self.training and _pays(input):
                return convolve(input, self.weight)
        return self._conv_forward(input, self.weight, self.bias)


def _pays(x: Tensor) -> bool:
    """Never in 16 bits, whose rounding the change of basis would magnify."""
    if torch.compiler.is_compiling() or not x.is_cpu or x.dtype != torch.float32 or torch.is_autocast_enabled("cpu"):
        return False
    images, channels, height, width = x.shape
    return height in _SIDES and width in _SIDES and channels >= _LEAST_CHANNELS and images >= _LEAST_IMAGES
