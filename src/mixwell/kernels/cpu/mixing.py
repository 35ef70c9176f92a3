"""The kernels of Mixup, CutMix, FMix and Cutout. Each makes one pass over the batch, with no temporaries."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mixwell.checks import Array
from mixwell.kernels.cpu import memory, pool
from mixwell.kernels.cpu.jit import inline, kernel
from mixwell.kernels.cpu.lanes import SHORTS, copy, load_shorts, multiply_high, store
from mixwell.kernels.program import MIXUP_BITS
from mixwell.pixels import is_channels_last

_BYTES_PER_THREAD = 1 << 21  # These kernels run at the speed of a copy.


@kernel
def _order_by_partner(partners: Array, order: Array, seen: Array) -> None:
    """Order the batch so that an image comes right after its partner, which is then in cache."""
    position = len(partners) - 1
    for first in range(len(partners)):
        n = first
        while not seen[n]:
            seen[n], order[position] = True, n
            n, position = partners[n], position - 1


@kernel
def _mixup_bytes(images: Array, lam: Array, partners: Array, out: Array, order: Array) -> None:
    """Compute b + (w·(a - b) + 2¹⁴ >> 15) for each image a and its partner b, with w = round(λ·2¹⁵)."""
    for n in order:
        a, b, row = images[n], images[partners[n]], out[n]
        w = np.int64(np.rint(lam[n] * (1 << MIXUP_BITS)))
        if w == 1 << MIXUP_BITS:
            copy(row, 0, a, 0, len(a))
            continue
        vector_end = len(a) - len(a) % SHORTS
        for i in range(0, vector_end, SHORTS):  # The same value in a form that fits 16 bits.
            b_values = load_shorts(b, i)
            store(row, i, b_values + ((multiply_high((load_shorts(a, i) - b_values) * 4, w) + 1) >> 1))
        for i in range(vector_end, len(a)):
            row[i] = b[i] + ((w * (np.int64(a[i]) - b[i]) + (1 << MIXUP_BITS - 1)) >> MIXUP_BITS)


@kernel
def _mixup_floats(images: Array, lam: Array, partners: Array, out: Array, order: Array) -> None:
    """Compute λ·a + (1 - λ)·b for each image a and its partner b. At λ = 1 the result is exactly a."""
    for n in order:
        a, b, row = images[n], images[partners[n]], out[n]
        weight = np.float32(lam[n])
        partner_weight = np.float32(1) - weight
        for i in range(len(a)):
            row[i] = a[i] if weight == 1 else a[i] * weight + b[i] * partner_weight


@inline
def _copy_short(target: Array, offset: int, source: Array, start: int, length: int) -> None:
    """Copy one row of a box. It is too short for a memcpy call to pay off, and fixed-size copies compile to moves."""
    if length >= 64:
        for i in range(0, length - 64, 64):
            copy(target, offset + i, source, start + i, 64)
        copy(target, offset + length - 64, source, start + length - 64, 64)
    elif length >= 16:
        for i in range(0, length - 16, 16):
            copy(target, offset + i, source, start + i, 16)
        copy(target, offset + length - 16, source, start + length - 16, 16)
    else:
        copy(target, offset, source, start, length)


@kernel
def _paste(
    images: Array, sources: Array, boxes: Array, pixel_bytes: int, source_indices: Array, out: Array, order: Array
) -> None:
    """Copy `(N, planes, H, row bytes)` images, and then paste each box from `sources[source_indices[n]]`.

    A source with a single row supplies that row for every row of the box.
    """
    _, planes, height, row_bytes = images.shape
    source_stride = row_bytes if sources.shape[2] > 1 else 0
    for n in order:
        for p in range(planes):
            source, target = sources[source_indices[n], p], out[n, p]
            copy(target, 0, images[n, p], 0, height * row_bytes)
            for box in boxes[n]:
                left, length = box[1] * pixel_bytes, (box[3] - box[1]) * pixel_bytes
                for y in range(box[0], box[2]):
                    _copy_short(target, y * row_bytes + left, source, y * source_stride + left, length)


@kernel
def _select(images: Array, masks: Array, partners: Array, out: Array, order: Array) -> None:
    """Select pixels by mask, in images that are viewed as `(N, planes, values)` unsigned integers.

    A channels-last image has one plane, with several values for each pixel.
    """
    planes, pixels, values_per_pixel = images.shape[1], masks.shape[1], images.shape[2] // masks.shape[1]
    for n in order:
        mask = masks[n if len(masks) > 1 else 0]
        for p in range(planes):
            a, b, row = images[n, p], images[partners[n], p], out[n, p]
            if values_per_pixel == 1:
                for i in range(pixels):
                    value, partner_value = a[i], b[i]
                    row[i] = value if mask[i] else partner_value
            else:
                for i in range(pixels):
                    source = a if mask[i] else b
                    for v in range(values_per_pixel):
                        row[i * values_per_pixel + v] = source[i * values_per_pixel + v]


def _as_byte_rows(batch: Tensor, channels_last: bool) -> Array:
    """View a batch of any dtype as `(N, planes, H, row bytes)`. A channels-last batch has one plane of long rows."""
    dense = batch.detach().permute(0, 2, 3, 1) if channels_last else batch.detach()
    planes = 1 if channels_last else math.prod(batch.shape[1:-2])
    return dense.contiguous().view(-1).view(torch.uint8).numpy().reshape(len(batch), planes, batch.shape[-2], -1)


def _launch(function: Callable[..., None], partners: Array, out: Array, *arguments: Any) -> None:
    order = np.empty(len(partners), np.int64)
    _order_by_partner(partners, order, np.zeros(len(partners), np.bool_))
    pool.share(
        lambda start, stop: function(*arguments, partners, out, order[start:stop]),
        len(order),
        worth=out.nbytes // _BYTES_PER_THREAD,
    )


def mixup(images: Tensor, partners: Array, lam: Array) -> Tensor:
    """Blend each sample with its partner. See `kernels.mixup` for the arguments and the result."""
    channels_last, pixels = is_channels_last(images), images.detach().numpy()
    out, data = memory.empty(pixels.shape, images.dtype, channels_last)
    rows = np.ascontiguousarray(pixels.transpose(0, 2, 3, 1) if channels_last else pixels).reshape(len(lam), -1)
    function = _mixup_bytes if images.dtype == torch.uint8 else _mixup_floats
    _launch(function, partners, data.view(rows.dtype).reshape(rows.shape), rows, lam)
    return out


def _copy_and_paste(images: Tensor, sources: Tensor | None, source_indices: Array, boxes: Array) -> Tensor:
    channels_last = is_channels_last(images)
    out, data = memory.empty(images.shape, images.dtype, channels_last)
    rows = _as_byte_rows(images, channels_last)
    source_rows = rows if sources is None else _as_byte_rows(sources, channels_last)
    _launch(
        _paste, source_indices, data.reshape(rows.shape), rows, source_rows, boxes, rows.shape[3] // images.shape[-1]
    )
    return out


def paste(images: Tensor, partners: Array, boxes: Array) -> Tensor:
    """Copy a box from each sample's partner. See `kernels.paste` for the arguments and the result."""
    return _copy_and_paste(images, None, partners, boxes.reshape(-1, 1, 4))


def select(images: Tensor, partners: Array, masks: Array) -> Tensor:
    """Take each pixel from the sample or its partner. See `kernels.select` for the arguments and the result."""
    channels_last, area = is_channels_last(images), masks[0].size
    raw_dtype = np.dtype(f"u{images.element_size()}")  # Values are only copied, so any dtype of their size will do.
    out, data = memory.empty(images.shape, images.dtype, channels_last)
    rows = _as_byte_rows(images, channels_last).view(raw_dtype)
    rows = rows.reshape(*rows.shape[:2], -1)
    _launch(_select, partners, data.view(raw_dtype).reshape(rows.shape), rows, masks.reshape(len(masks), area))
    return out


def erase(images: Tensor, boxes: Array, fill: Tensor) -> Tensor:
    """Fill boxes by pasting from one row of the fill. See `kernels.erase` for the arguments and the result."""
    row = fill.expand(1, *images.shape[1:-2], 1, images.shape[-1])
    return _copy_and_paste(images, row, np.zeros(len(images), np.int64), boxes)
