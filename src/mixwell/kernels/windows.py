"""Fold crops, flips and one resize into a *window*, and turn windows into the source pixels of each output pixel.

A window describes one axis of one image with six integers. It takes LENGTH source pixels from START, and resizes them
to SIZE. Output pixel i, of OUTPUT in all, is then pixel OFFSET + STEP·i of that. Where this lies outside [0, SIZE), it
is padding. A batch has an int64 array of shape `(N, 2, 6)`, with the vertical axis first.

Every back end reads the tables that are made here, so they cannot disagree on a coordinate or a weight.
"""

import math
from enum import IntEnum

import numpy as np

from mixwell.checks import Array
from mixwell.compiled import compiled

START, LENGTH, SIZE, OFFSET, STEP, OUTPUT = range(6)
WEIGHT_BITS = 14
"""Weights count in units of 2⁻¹⁴. A weighted sum of bytes is then exact in float32, in any order and on any device."""

_MIN_TAPS = 4

Taps = tuple[Array, Array, Array]
"""A separable filter for n images: the source indices, their weights, and the number of taps in use.

The indices are int32 and the weights int16, both of shape `(n, H + W, taps)`, with the output's H rows before its W
columns. The numbers of taps have shape `(n, 2)`. Taps of weight 0 follow those, up to an even number and
to at least four.
"""


class Filter(IntEnum):
    """How a resize samples. The two that are not antialiased are those of torch's `interpolate`."""

    NEAREST = 0
    NEAREST_EXACT = 1
    BILINEAR = 2
    BICUBIC = 3
    LANCZOS = 4
    ALIASED_BILINEAR = 5
    ALIASED_BICUBIC = 6


class Padding(IntEnum):
    """What lies outside an image, named as in torchvision."""

    CONSTANT = 0
    EDGE = 1
    REFLECT = 2
    SYMMETRIC = 3


@compiled
def whole(sizes: Array) -> Array:
    """Return the windows that leave images of these `(N, 2)` sizes as they are."""
    windows = np.empty((len(sizes), 2, 6), np.int64)
    for n in range(len(sizes)):
        for axis in range(2):
            window = windows[n, axis]
            window[START], window[OFFSET], window[STEP] = 0, 0, 1
            window[LENGTH] = window[SIZE] = window[OUTPUT] = sizes[n, axis]
    return windows


@compiled
def flip(windows: Array, flipped: Array, axis: int) -> None:
    """Reverse one axis of the outputs for which `flipped` is true."""
    for n in range(len(windows)):
        if flipped[n]:
            window = windows[n, axis]
            window[OFFSET] += window[STEP] * (window[OUTPUT] - 1)
            window[STEP] = -window[STEP]


@compiled
def are_inside(boxes: Array, sizes: Array) -> bool:
    """Return whether each (top, left, bottom, right) box lies inside an image of its size."""
    for n in range(len(boxes)):
        for axis in range(2):
            if boxes[n, axis] < 0 or boxes[n, 2 + axis] > sizes[n, axis]:
                return False
    return True


@compiled
def have_size(boxes: Array, size: tuple[int, int]) -> bool:
    """Return whether each (top, left, bottom, right) box has this height and width."""
    for n in range(len(boxes)):
        if boxes[n, 2] - boxes[n, 0] != size[0] or boxes[n, 3] - boxes[n, 1] != size[1]:
            return False
    return True


@compiled
def crop(windows: Array, boxes: Array) -> None:
    """Narrow each output to a (top, left, bottom, right) box of it."""
    for n in range(len(windows)):
        for axis in range(2):
            window = windows[n, axis]
            window[OFFSET] += window[STEP] * boxes[n, axis]
            window[OUTPUT] = boxes[n, 2 + axis] - boxes[n, axis]


@compiled
def resize(windows: Array, sizes: Array) -> None:
    """Resize each output to its row of `sizes`. The windows must not resize or pad yet."""
    for n in range(len(windows)):
        for axis in range(2):
            window = windows[n, axis]
            window[START], window[LENGTH] = window[OFFSET], window[OUTPUT]
            window[SIZE] = window[OUTPUT] = sizes[n, axis]
            window[OFFSET] = 0
            if window[STEP] < 0:  # Mirroring before a symmetric filter is the same as mirroring after it.
                window[START] -= window[LENGTH] - 1
                window[OFFSET] = window[SIZE] - 1


def shrinking(windows: Array) -> Array:
    """Return the factor by which each image is shrunk, along the axis where that is least."""
    return (windows[:, :, LENGTH] / windows[:, :, SIZE]).min(1)


def resizing(sizes: Array, new_sizes: Array) -> Array:
    """Return the windows that resize whole images from their `(N, 2)` sizes to new ones."""
    windows = whole(sizes)
    resize(windows, new_sizes)
    return windows


@compiled
def _padded_index(index: int, size: int, padding: int) -> int:
    """Return the pixel that stands at `index`, which may be outside [0, size), or -1 for the constant fill."""
    if 0 <= index < size:
        return index
    if padding == Padding.CONSTANT:
        return -1
    if padding == Padding.EDGE or size == 1:
        return 0 if index < 0 else size - 1
    if padding == Padding.REFLECT:
        index %= 2 * size - 2
        return min(index, 2 * size - 2 - index)
    index %= 2 * size
    return min(index, 2 * size - 1 - index)


@compiled
def nearest_indices(windows: Array, rows: Array, height: int, width: int, sampling: int, padding: int) -> Array:
    """Return the source row of each output row, and then the source column of each output column.

    Args:
        windows: The windows of a batch.
        rows: The positions in the batch of the n images that are wanted.
        height: The height of the output.
        width: The width of the output.
        sampling: `Filter.NEAREST` or `Filter.NEAREST_EXACT`, for windows that resize.
        padding: A `Padding`.

    Returns:
        int32 of shape `(n, height + width)`, with -1 for the constant fill.
    """
    indices = np.empty((len(rows), height + width), np.int32)
    centre = 0.5 if sampling == Filter.NEAREST_EXACT else 0.0
    for n in range(len(rows)):
        for axis in range(2):
            window, first = windows[rows[n], axis], axis * height
            scale = np.float32(window[LENGTH]) / np.float32(window[SIZE])  # torch's rounding decides the ties.
            for i in range(width if axis else height):
                index = _padded_index(window[OFFSET] + window[STEP] * i, window[SIZE], padding)
                if window[LENGTH] != window[SIZE]:
                    index = min(int(np.float32(index + centre) * scale), window[LENGTH] - 1)
                indices[n, first + i] = window[START] + index
    return indices


@compiled
def _radius(sampling: int) -> int:
    if sampling == Filter.BILINEAR or sampling == Filter.ALIASED_BILINEAR:
        return 1
    return 3 if sampling == Filter.LANCZOS else 2


@compiled
def _curved_weight(x: float, sampling: int) -> float:
    """Return the Lanczos or bicubic filter's value at a distance x ≥ 0."""
    if sampling == Filter.LANCZOS:
        if x < 1e-9:
            return 1.0
        return 3 * math.sin(math.pi * x) * math.sin(math.pi * x / 3) / (math.pi * x) ** 2 if x < 3 else 0.0
    a = -0.5 if sampling == Filter.BICUBIC else -0.75
    if x < 1:
        return ((a + 2) * x - (a + 3)) * x * x + 1
    return (((x - 5) * x + 8) * x - 4) * a if x < 2 else 0.0


@compiled
def _round_weights(exact: Array, rounded: Array) -> None:
    """Scale each column of `(taps, filters)` weights to integers that sum to 2¹⁴, by rounding their running sum.

    They are written to the rows of `rounded`. The inner loops run over the filters, so that they vectorise.
    """
    num_taps, num_filters = exact.shape
    for k in range(1, num_taps):
        for i in range(num_filters):
            exact[k, i] += exact[k - 1, i]
    gains = np.empty(num_filters)
    for i in range(num_filters):
        gains[i] = (1 << WEIGHT_BITS) / exact[num_taps - 1, i]
    for k in range(num_taps):
        for i in range(num_filters):
            exact[k, i] = np.rint(exact[k, i] * gains[i])
    for i in range(num_filters):
        rounded[i, 0] = exact[0, i]
    for k in range(1, num_taps):
        for i in range(num_filters):
            rounded[i, k] = exact[k, i] - exact[k - 1, i]


@compiled
def _axis_taps(window: Array, reduction: int, sampling: int, stretch: float, indices: Array, weights: Array) -> int:
    """Write the taps of one window to `(OUTPUT, taps)` tables, and return how many are in use."""
    start, stop = window[START] / reduction, (window[START] + window[LENGTH]) / reduction
    first_pixel, last_pixel = np.floor(start), np.ceil(stop) - 1
    scale, support = (stop - start) / window[SIZE], _radius(sampling) * stretch
    if window[LENGTH] == window[SIZE] and reduction == 1:
        support = 0.5
    # An antialiased filter leaves out its taps beyond the border. The others repeat the border.
    lowest, highest = (first_pixel, last_pixel) if sampling < Filter.ALIASED_BILINEAR else (-np.inf, np.inf)
    length, offset, step, count = len(indices), window[OFFSET], window[STEP], 1
    centres, lows, highs = np.empty(length), np.empty(length), np.empty(length)
    for i in range(length):
        centres[i] = start + (offset + step * i + 0.5) * scale - 0.5
        lows[i] = max(np.floor(centres[i] - support) + 1, lowest)
        highs[i] = min(np.ceil(centres[i] + support) - 1, highest)
        count = max(count, int(highs[i] - lows[i]) + 1)

    count = min(count, indices.shape[1])
    exact, inverse_stretch = np.empty((count, length)), 1 / stretch
    for k in range(count):
        for i in range(length):
            exact[k, i] = abs(lows[i] + k - centres[i]) * inverse_stretch if lows[i] + k <= highs[i] else np.inf
        if _radius(sampling) == 1:
            for i in range(length):
                exact[k, i] = max(1 - exact[k, i], 0.0)
        else:
            for i in range(length):
                exact[k, i] = _curved_weight(exact[k, i], sampling)
    _round_weights(exact, weights)
    for i in range(length):
        low, high, first = int(lows[i]), int(min(highs[i], last_pixel)), int(first_pixel)
        for k in range(indices.shape[1]):  # A tap of weight 0 reads the same pixel as its neighbour.
            indices[i, k] = max(min(low + k, high), first)
    return count


@compiled
def resize_taps(windows: Array, reductions: Array, rows: Array, height: int, width: int, sampling: int) -> Taps:
    """Return the filters that resize as Pillow and torch do.

    Args:
        windows: The windows of a batch, which do not pad.
        reductions: For each image of the batch, how many pixels along a side each pixel that is read stands for. It is
            above 1 if the image was decoded at a reduced scale.
        rows: The positions in the batch of the n images that are wanted.
        height: The height of the output. An image with a smaller window leaves the rest of its table unused.
        width: The width of the output, likewise.
        sampling: A `Filter` other than the nearest.

    Returns:
        The taps of those images.
    """
    stretches = np.ones((len(rows), 2))  # Shrinking stretches the filter, so that it covers every source pixel.
    max_taps = _MIN_TAPS
    for n in range(len(rows)):
        for axis in range(2):
            window = windows[rows[n], axis]
            if sampling < Filter.ALIASED_BILINEAR:
                stretches[n, axis] = max(window[LENGTH] / max(window[SIZE], 1) / reductions[rows[n]], 1.0)
            max_taps = max(max_taps, int(2 * _radius(sampling) * stretches[n, axis]) + 2 & ~1)
    indices = np.zeros((len(rows), height + width, max_taps), np.int32)
    weights = np.zeros((len(rows), height + width, max_taps), np.int16)
    counts = np.ones((len(rows), 2), np.int64)
    for n in range(len(rows)):
        for axis in range(2):
            window, reduction = windows[rows[n], axis], reductions[rows[n]]
            entries = slice(axis * height, axis * height + window[OUTPUT])
            if window[OUTPUT]:
                counts[n, axis] = _axis_taps(
                    window, reduction, sampling, stretches[n, axis], indices[n][entries], weights[n][entries]
                )
    return indices, weights, counts


@compiled
def gaussian_taps(sigmas: Array, rows: Array, height: int, width: int, kernel_height: int, kernel_width: int) -> Taps:
    """Return Gaussian filters of odd sizes, which reflect at the borders.

    Args:
        sigmas: The standard deviation for each image of a batch, in pixels.
        rows: The positions in the batch of the n images that are wanted.
        height: The height of the images.
        width: The width of the images.
        kernel_height: The number of taps down the image. Those whose weight rounds to 0 are left out.
        kernel_width: The number of taps across it.

    Returns:
        The taps of those images.
    """
    kernel_size = max(kernel_height, kernel_width)
    kernels = np.zeros((len(rows), 2, kernel_size), np.int16)
    counts, max_taps = np.empty((len(rows), 2), np.int64), _MIN_TAPS
    for n in range(len(rows)):
        for axis in range(2):
            count = kernel_width if axis else kernel_height
            exact = np.empty((count, 1))
            for k in range(count):
                exact[k, 0] = math.exp(-0.5 * ((k - count // 2) / sigmas[rows[n]]) ** 2)
            _round_weights(exact, kernels[n][axis : axis + 1])
            unused = 0
            while kernels[n, axis, unused] == 0 and kernels[n, axis, count - 1 - unused] == 0:
                unused += 1
            counts[n, axis] = count - 2 * unused
            max_taps = max(max_taps, counts[n, axis] + 1)
    indices = np.zeros((len(rows), height + width, max_taps), np.int32)
    weights = np.zeros((len(rows), height + width, max_taps), np.int16)

    for n in range(len(rows)):
        for axis in range(2):
            size, count = width if axis else height, counts[n, axis]
            kernel = kernels[n, axis, ((kernel_width if axis else kernel_height) - count) // 2 :]
            radius = count // 2
            for i in range(size):
                entry_indices, entry_weights = indices[n, axis * height + i], weights[n, axis * height + i]
                for k in range(count):
                    entry_indices[k], entry_weights[k] = i + k - radius, kernel[k]
                for k in range(count, max_taps):
                    entry_indices[k] = i
                if i < radius or i >= size - radius:
                    for k in range(count):
                        entry_indices[k] = _padded_index(i + k - radius, size, Padding.REFLECT.value)
    return indices, weights, counts
