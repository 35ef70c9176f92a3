"""The kernels of Mixup, CutMix, ResizeMix and FMix. Each makes one pass over the batch."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mixwell.checks import Array
from mixwell.kernels import windows
from mixwell.kernels.cpu import copying, filters, memory, pool
from mixwell.kernels.cpu.jit import inline, kernel
from mixwell.kernels.cpu.lanes import SHORTS, copy, load_shorts, multiply_high, store
from mixwell.kernels.program import MIXUP_BITS

_BYTES_PER_THREAD = 1 << 21  # These kernels run at the speed of a copy.
_RESIZED_BYTES_PER_CHUNK = 1 << 19


@kernel
def _order_by_partner(partners: Array, order: Array) -> None:
    """Order the batch so that an image comes right after its partner, which is then in cache.

    `order` is zero and twice as long as the batch. Its second half marks the images that have their place.
    """
    position, is_placed = len(partners) - 1, order[len(partners) :]
    for first in range(len(partners)):
        n = first
        while not is_placed[n]:
            is_placed[n], order[position] = 1, n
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


@inline
def _paste_box(target: Array, source: Array, box: Array, width: int, pixel_bytes: int) -> None:
    for y in range(box[0], box[2]):
        offset = (y * width + box[1]) * pixel_bytes
        _copy_short(target, offset, source, offset, (box[3] - box[1]) * pixel_bytes)


@kernel
def _paste(
    images: Array, boxes: Array, width: int, pixel_bytes: int, partners: Array, out: Array, order: Array
) -> None:
    """Copy `(N, planes, bytes)` images, and then paste each box from the image's partner."""
    for n in order:
        for p in range(images.shape[1]):
            copy(out[n, p], 0, images[n, p], 0, images.shape[2])
            _paste_box(out[n, p], images[partners[n], p], boxes[n], width, pixel_bytes)


@kernel
def _paste_in_place(images: Array, boxes: Array, width: int, pixel_bytes: int, partners: Array, spare: Array) -> None:
    """Go round each cycle of partners, so that only its first image is needed after it has changed.

    `partners` is overwritten with -1.
    """
    for first in range(len(images)):
        if partners[first] >= 0 and partners[first] != first:
            copy(spare, 0, images[first], 0, spare.size)
        n = first
        while partners[n] >= 0 and partners[n] != n:
            box, partner = boxes[n], partners[n]
            for p in range(images.shape[1]):
                source = spare[p] if partner == first else images[partner, p]
                _paste_box(images[n, p], source, box, width, pixel_bytes)
            partners[n], n = -1, partner


@kernel
def _repeat_each(values: Array, out: Array) -> None:
    repeats = len(out) // len(values)
    if repeats == 3:  # A constant lets the loop vectorise.
        for i in range(len(values)):
            out[3 * i] = out[3 * i + 1] = out[3 * i + 2] = values[i]
    else:
        for i in range(len(values)):
            out[repeats * i : repeats * (i + 1)] = values[i]


@kernel
def _select(images: Array, masks: Array, partners: Array, out: Array, order: Array) -> None:
    """Select values by mask, in images that are viewed as `(N, planes, values)` unsigned integers."""
    for n in order:
        mask = masks[n if len(masks) > 1 else 0]
        for p in range(images.shape[1]):
            a, b, row = images[n, p], images[partners[n], p], out[n, p]
            for i in range(len(row)):
                value, partner_value = a[i], b[i]
                row[i] = value if mask[i] else partner_value


class _Batch:
    """A batch as a contiguous array, and an uninitialised output in the same layout.

    Attributes:
        values: The batch. A channels-last one has shape `(N, H, W, C)`.
        out: The output, of the same shape and dtype.
        values_per_pixel: C for a channels-last batch, and otherwise 1.
    """

    def __init__(self, images: Tensor, *, in_place: bool = False) -> None:
        self._is_bfloat16 = images.dtype is torch.bfloat16  # NumPy lacks it, and only its bits are copied.
        images = images.detach() if images.requires_grad else images
        values = (images.view(torch.int16) if self._is_bfloat16 else images).numpy()
        self.values_per_pixel = 1
        if not values.flags.c_contiguous:
            if values.ndim == 4 and values.transpose(0, 2, 3, 1).flags.c_contiguous:
                values, self.values_per_pixel = values.transpose(0, 2, 3, 1), values.shape[1]
            else:
                values = np.ascontiguousarray(values)
        self.values, self.out = values, values if in_place else memory.output(values.shape, values.dtype)

    def launch(
        self, function: Callable[..., None], partners: Array, dtype: Any, row: tuple[int, ...], *rest: Any
    ) -> Tensor:
        """Run a kernel on the batch, with each sample viewed as a `row` of `dtype`, and return the output."""
        count = len(partners)
        shape, order = (count, *row), np.zeros(2 * count, np.int64)
        values, out = (
            self.values.reshape(-1).view(dtype).reshape(shape),
            self.out.reshape(-1).view(dtype).reshape(shape),
        )
        _order_by_partner(partners, order)
        pool.share(
            lambda start, stop: function(values, *rest, partners, out, order[start:stop]),
            len(partners),
            worth=out.nbytes // _BYTES_PER_THREAD,
        )
        return self.result()

    def result(self) -> Tensor:
        """Return the output as a tensor like the input."""
        result = torch.from_numpy(self.out.transpose(0, 3, 1, 2) if self.values_per_pixel > 1 else self.out)
        return result.view(torch.bfloat16) if self._is_bfloat16 else result


def mixup(images: Tensor, partners: Array, lam: Array) -> Tensor:
    """Blend each sample with its partner. See `kernels.mixup` for the arguments and the result."""
    batch = _Batch(images)
    function = _mixup_bytes if images.dtype is torch.uint8 else _mixup_floats
    return batch.launch(function, partners, batch.values.dtype, (-1,), lam)


def paste(images: Tensor, partners: Array, boxes: Array) -> Tensor:
    """Copy a box from each sample's partner. See `kernels.paste` for the arguments and the result."""
    batch, (height, width) = _Batch(images), images.shape[-2:]
    pixel_bytes = batch.values_per_pixel * batch.values.itemsize
    return batch.launch(_paste, partners, np.uint8, (-1, height * width * pixel_bytes), boxes, width, pixel_bytes)


def paste_in_place(images: Tensor, partners: Array, boxes: Array) -> Tensor:
    """Do as `paste` where each sample is the partner of one, and write only the boxes."""
    batch, (height, width) = _Batch(images, in_place=True), images.shape[-2:]
    pixel_bytes = batch.values_per_pixel * batch.values.itemsize
    planes = batch.values.reshape(-1).view(np.uint8).reshape(len(partners), -1, height * width * pixel_bytes)
    _paste_in_place(
        planes, boxes, width, pixel_bytes, partners.copy(), memory.scratch("first", planes.shape[1:], planes.dtype)
    )
    return batch.result()


def select(images: Tensor, partners: Array, masks: Array) -> Tensor:
    """Take each pixel from the sample or its partner. See `kernels.select` for the arguments and the result."""
    batch, flat_masks = _Batch(images), masks.reshape(len(masks), -1)
    if batch.values_per_pixel > 1:
        repeated = memory.scratch("masks", (len(masks), flat_masks.shape[1] * batch.values_per_pixel), masks.dtype)
        _repeat_each(masks.reshape(-1), repeated.reshape(-1))
        flat_masks = memory.read_only(repeated)
    raw_dtype = f"u{batch.values.itemsize}"  # Values are only copied, so any dtype of their size will do.
    return batch.launch(_select, partners, raw_dtype, (-1, flat_masks.shape[1]), flat_masks)


def paste_resized(images: Tensor, partners: Array, boxes: Array) -> Tensor:
    """Resize each partner into its box. See `kernels.paste_resized` for the arguments and the result."""
    batch, (count, channels, height, width) = _Batch(images), images.shape
    is_planar = batch.values_per_pixel == 1
    values, out = (array[..., None] if is_planar else array[:, None] for array in (batch.values, batch.out))
    box_sizes, reductions = boxes[:, 2:] - boxes[:, :2], np.ones(count, np.int64)
    resizing = windows.resizing(memory.whole_boxes(count, height, width)[1][:, 2:].copy(), box_sizes)
    heights, widths = box_sizes.T.tolist()
    max_height, max_width, bilinear = max(heights), max(widths), windows.Filter.BILINEAR.value
    shared_taps = None
    if min(heights) == max_height and min(widths) == max_width:
        shared_taps = windows.resize_taps(resizing, reductions, np.arange(1), max_height, max_width, bilinear)
    chunk_size = _RESIZED_BYTES_PER_CHUNK // values[0].nbytes or 1

    def work(first: int, last: int) -> None:
        for start in range(first, last, chunk_size):
            chunk = slice(start, min(start + chunk_size, last))
            planes = out[chunk]
            if not is_planar:
                planes = memory.scratch("planes", (len(planes), channels, height, width, 1), out.dtype)
            copying.copy_images(values[chunk], planes)
            rows = np.arange(chunk.start, chunk.stop)
            taps = shared_taps or windows.resize_taps(resizing, reductions, rows, max_height, max_width, bilinear)
            filters.filter_into(values, partners[chunk], taps, max_height, boxes[chunk], planes)
            if not is_planar:
                copying.copy_images(planes, out[chunk])

    pool.share(work, count, worth=out.nbytes // _RESIZED_BYTES_PER_CHUNK)
    return batch.result()
