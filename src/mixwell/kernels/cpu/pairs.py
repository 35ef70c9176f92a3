"""Mixup, CutMix, FMix and Cutout: one pass over the batch, with no temporaries."""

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
def _follow_partners(partners: Array, order: Array, seen: Array) -> None:
    """Order the batch so that an image comes right after its partner, which is then in cache."""
    count = len(partners) - 1
    for first in range(len(partners)):
        n = first
        while not seen[n]:
            seen[n], order[count] = True, n
            n, count = partners[n], count - 1


@kernel
def _mixup_bytes(images: Array, lam: Array, partners: Array, out: Array, order: Array) -> None:
    """b + (w·(a - b) + 2¹⁴ >> 15), with w = round(λ·2¹⁵)."""
    for n in order:
        a, b, row = images[n], images[partners[n]], out[n]
        w = np.int64(np.rint(lam[n] * (1 << MIXUP_BITS)))
        if w == 1 << MIXUP_BITS:
            copy(row, 0, a, 0, len(a))
            continue
        whole = len(a) - len(a) % SHORTS
        for i in range(0, whole, SHORTS):  # The same value in a form that fits 16 bits.
            other = load_shorts(b, i)
            store(row, i, other + ((multiply_high((load_shorts(a, i) - other) * 4, w) + 1) >> 1))
        for i in range(whole, len(a)):
            row[i] = b[i] + ((w * (np.int64(a[i]) - b[i]) + (1 << MIXUP_BITS - 1)) >> MIXUP_BITS)


@kernel
def _mixup_floats(images: Array, lam: Array, partners: Array, out: Array, order: Array) -> None:
    """λ·a + (1 - λ)·b, and a itself at λ = 1."""
    for n in order:
        a, b, row = images[n], images[partners[n]], out[n]
        own = np.float32(lam[n])
        other = np.float32(1) - own
        for i in range(len(a)):
            row[i] = a[i] if own == 1 else a[i] * own + b[i] * other


@inline
def _copy_short(target: Array, to: int, source: Array, start: int, length: int) -> None:
    """A box's row is too short for a call of memcpy to pay. Copies of a constant size become single moves."""
    if length >= 64:
        for i in range(0, length - 64, 64):
            copy(target, to + i, source, start + i, 64)
        copy(target, to + length - 64, source, start + length - 64, 64)
    elif length >= 16:
        for i in range(0, length - 16, 16):
            copy(target, to + i, source, start + i, 16)
        copy(target, to + length - 16, source, start + length - 16, 16)
    else:
        copy(target, to, source, start, length)


@kernel
def _paste(images: Array, sources: Array, boxes: Array, item: int, which: Array, out: Array, order: Array) -> None:
    """Copy `(N, planes, H, row bytes)`, then each box from `sources[which[n]]`, whose one row may serve all."""
    _, planes, height, row = images.shape
    source_row = row if sources.shape[2] > 1 else 0
    for n in order:
        for p in range(planes):
            source, target = sources[which[n], p], out[n, p]
            copy(target, 0, images[n, p], 0, height * row)
            for box in boxes[n]:
                left, length = box[1] * item, (box[3] - box[1]) * item
                for y in range(box[0], box[2]):
                    _copy_short(target, y * row + left, source, y * source_row + left, length)


@kernel
def _select(images: Array, masks: Array, partners: Array, out: Array, order: Array) -> None:
    """`(N, planes, values)` unsigned integers. Channels-last has one plane, with several values to a pixel."""
    planes, pixels, values = images.shape[1], masks.shape[1], images.shape[2] // masks.shape[1]
    for n in order:
        mask = masks[n if len(masks) > 1 else 0]
        for p in range(planes):
            a, b, row = images[n, p], images[partners[n], p], out[n, p]
            if values == 1:
                for i in range(pixels):
                    own, other = a[i], b[i]
                    row[i] = own if mask[i] else other
            else:
                for i in range(pixels):
                    source = a if mask[i] else b
                    for v in range(values):
                        row[i * values + v] = source[i * values + v]


def _bytes(batch: Tensor, channels_last: bool) -> Array:
    """A batch of any dtype as `(N, planes, H, row bytes)`. Channels-last has one plane of long rows."""
    dense = batch.detach().permute(0, 2, 3, 1) if channels_last else batch.detach()
    planes = 1 if channels_last else math.prod(batch.shape[1:-2])
    return dense.contiguous().view(-1).view(torch.uint8).numpy().reshape(len(batch), planes, batch.shape[-2], -1)


def _launch(function: Callable[..., None], partners: Array, out: Array, *arguments: Any) -> None:
    order = np.empty(len(partners), np.int64)
    _follow_partners(partners, order, np.zeros(len(partners), np.bool_))
    pool.share(
        lambda start, stop: function(*arguments, partners, out, order[start:stop]),
        len(order),
        worth=out.nbytes // _BYTES_PER_THREAD,
    )


def mixup(images: Tensor, partners: Array, lam: Array) -> Tensor:
    """See `reference.mixup`."""
    channels_last, pixels = is_channels_last(images), images.detach().numpy()
    out, data = memory.empty(pixels.shape, images.dtype, channels_last)
    rows = np.ascontiguousarray(pixels.transpose(0, 2, 3, 1) if channels_last else pixels).reshape(len(lam), -1)
    function = _mixup_bytes if images.dtype == torch.uint8 else _mixup_floats
    _launch(function, partners, data.view(rows.dtype).reshape(rows.shape), rows, lam)
    return out


def _copy_and_paste(images: Tensor, sources: Tensor | None, which: Array, boxes: Array) -> Tensor:
    channels_last = is_channels_last(images)
    out, data = memory.empty(images.shape, images.dtype, channels_last)
    rows = _bytes(images, channels_last)
    source_rows = rows if sources is None else _bytes(sources, channels_last)
    _launch(_paste, which, data.reshape(rows.shape), rows, source_rows, boxes, rows.shape[3] // images.shape[-1])
    return out


def paste(images: Tensor, partners: Array, boxes: Array) -> Tensor:
    """See `reference.paste`."""
    return _copy_and_paste(images, None, partners, boxes.reshape(-1, 1, 4))


def select(images: Tensor, partners: Array, masks: Array) -> Tensor:
    """See `reference.select`."""
    channels_last, kind, area = is_channels_last(images), np.dtype(f"u{images.element_size()}"), masks[0].size
    out, data = memory.empty(images.shape, images.dtype, channels_last)
    rows = _bytes(images, channels_last).view(kind)
    rows = rows.reshape(*rows.shape[:2], -1)
    _launch(_select, partners, data.view(kind).reshape(rows.shape), rows, masks.reshape(len(masks), area))
    return out


def erase(images: Tensor, boxes: Array, fill: Tensor) -> Tensor:
    """See `reference.erase`. The boxes are pasted from one row of the fill."""
    row = fill.expand(1, *images.shape[1:-2], 1, images.shape[-1])
    return _copy_and_paste(images, row, np.zeros(len(images), np.int64), boxes)
