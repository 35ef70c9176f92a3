"""Separable filters, which resize and blur.

Filtering down the columns is a weighted sum of whole rows, which suits SIMD whatever the layout. Filtering along the
rows is the same sum after a transpose, which also takes the channels of interleaved pixels apart. Both are done for a
strip of 64 output rows at a time, which stays in the cache. Indices are unsigned, which spares a check for each.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np

from mixwell.checks import Array
from mixwell.kernels.cpu import memory
from mixwell.kernels.cpu.blocks import add_pair, flat, prefetch, start_sum, store_sum, transpose
from mixwell.kernels.cpu.jit import inline, kernel
from mixwell.kernels.cpu.lanes import BLOCK, LANES, copy
from mixwell.kernels.stages import Blur, Resample
from mixwell.kernels.windows import Taps

_U = np.uint64
_ROWS_AHEAD = 5  # The rows of a crop are too short for the CPU to foresee the next.


@inline
def _add_taps(total: Any, values: Array, first: int, stride: int, indices: Array, weights: Array, k: int) -> Any:
    return add_pair(total, values, first + indices[_U(k)] * stride, first + indices[_U(k + 1)] * stride, weights, k)


@inline
def _sum_taps(values: Array, first: int, stride: int, indices: Array, weights: Array, entry: int, count: int) -> Any:
    """Return Σ weights[k] · (the block of `values` at first + indices[k]·stride), for `count` taps from `entry`."""
    total = _add_taps(start_sum(values), values, first, stride, indices, weights, entry)
    if count > 2:
        total = _add_taps(total, values, first, stride, indices, weights, entry + 2)
        for k in range(4, count, 2):
            total = _add_taps(total, values, first, stride, indices, weights, entry + k)
    return total


@inline
def _sum_last_taps(
    plane: Array, first: int, stride: int, indices: Array, weights: Array, entry: int, count: int, spare: Array
) -> Any:
    """Do as `_sum_taps` where a block would reach past the end of `plane`, by copying what there is to `spare`."""
    total = start_sum(plane)
    for k in range(entry, entry + count, 2):
        for half in range(2):
            offset = first + indices[k + half] * stride
            copy(spare, half * BLOCK, plane, offset, min(BLOCK, plane.size - offset))
        total = add_pair(total, spare, 0, BLOCK, weights, k)
    return total


@inline
def _filter_row(
    plane: Array,
    first: int,
    span: int,
    indices: Array,
    weights: Array,
    entry: int,
    count: int,
    row: Array,
    spare: Array,
) -> None:
    """Write `span` values of one output row, from the plane's values that start at `first` in each source row."""
    stride, lowest_row = plane.shape[1] * plane.shape[2], 0
    for k in range(entry, entry + count + count % 2):
        lowest_row = max(lowest_row, indices[_U(k)])
    ahead = first + (lowest_row + _ROWS_AHEAD) * stride
    if lowest_row * stride + first + span + BLOCK > plane.size:
        for i in range(0, span, BLOCK):
            store_sum(row, i, _sum_last_taps(plane, first + i, stride, indices, weights, entry, count, spare))
    elif count <= 4:  # With its offsets at hand, the usual case keeps everything in registers.
        a, b = first + indices[_U(entry)] * stride, first + indices[_U(entry + 1)] * stride
        c, d = first + indices[_U(entry + 2)] * stride, first + indices[_U(entry + 3)] * stride
        for i in range(0, span, BLOCK):
            prefetch(plane, ahead + i)
            prefetch(plane, ahead + stride + i)
            total = add_pair(start_sum(plane), plane, a + i, b + i, weights, entry)
            if count > 2:
                total = add_pair(total, plane, c + i, d + i, weights, entry + 2)
            store_sum(row, i, total)
    else:
        for i in range(0, span, BLOCK):
            prefetch(plane, ahead + i)
            prefetch(plane, ahead + stride + i)
            store_sum(row, i, _sum_taps(plane, first + i, stride, indices, weights, entry, count))


@inline
def _write_strip(columns: Array, height: int, width: int, plane: Array, corner: int, spare: Array) -> None:
    """Transpose a strip's columns into a plane, from its pixel `corner`. The last tiles overlap those before them."""
    stride = plane.shape[1]
    if height >= LANES and width >= LANES:
        for tile_y in range(0, height, LANES):
            y = min(tile_y, height - LANES)
            for tile_x in range(0, width, LANES):
                x = min(tile_x, width - LANES)
                transpose(plane, corner + y * stride + x, stride, columns, x * BLOCK + y, BLOCK)
        return
    for y in range(0, height, LANES):
        for x in range(0, width, LANES):
            transpose(spare, 0, LANES, columns, x * BLOCK + y, BLOCK)
            for row in range(min(LANES, height - y)):
                copy(plane, corner + (y + row) * stride + x, spare, row * LANES, min(LANES, width - x))


@kernel
def _filter(
    images: Array,
    sources: Array,
    taps: Taps,
    table_height: int,
    boxes: Array,
    out: Array,
    first_out: int,
    scratch: Array,
) -> None:
    """Filter `images[sources[i]]` into the (top, left, bottom, right) `boxes[n]` of `out[n]`, with n = first_out + i.

    The images have shape `(N, P, H, W, S)`, and `out` has shape `(n, C, H, W, 1)`. The taps of the columns start at
    entry `table_height`. A single table serves all images.
    """
    planes, values_per_pixel, max_taps = images.shape[1], images.shape[4], taps[0].shape[2]
    for n in range(first_out, first_out + len(sources)):
        top, left = boxes[n, 0], boxes[n, 1]
        height, width = boxes[n, 2] - top, boxes[n, 3] - left
        if height == 0 or width == 0:
            continue
        table = n if len(taps[0]) > 1 else 0
        indices, weights = flat(taps[0][table]), flat(taps[1][table])
        row_count, column_count = taps[2][table, 0], taps[2][table, 1]
        column_indices = indices[table_height * max_taps : (table_height + width) * max_taps]
        first_column, last_column = np.int32(images.shape[3]), np.int32(0)
        for k in range(len(column_indices)):
            first_column, last_column = min(first_column, column_indices[k]), max(last_column, column_indices[k])
        first, span = first_column * values_per_pixel, (last_column - first_column + 1) * values_per_pixel
        stride = (span + BLOCK - 1) // BLOCK * BLOCK | BLOCK  # An odd number of blocks spreads over the cache.
        rows, columns, result = scratch, scratch[LANES * stride :], scratch[(LANES + BLOCK) * stride :]

        for strip in range(0, height, BLOCK):
            strip_height = min(BLOCK, height - strip)
            for p in range(planes):
                plane = images[sources[n - first_out], p]
                for tile_y in range(0, strip_height, LANES):
                    for y in range(min(LANES, strip_height - tile_y)):
                        entry, row = (strip + tile_y + y) * max_taps, rows[y * stride :]
                        _filter_row(plane, first, span, indices, weights, entry, row_count, row, result)
                    for i in range(0, span, LANES):
                        transpose(columns, i * BLOCK + tile_y, BLOCK, rows, i, stride)

                for value in range(out.shape[1] // planes):
                    start, step = (value - first) * BLOCK, values_per_pixel * BLOCK
                    for x in range(width):
                        entry = (table_height + x) * max_taps
                        store_sum(
                            result, x * BLOCK, _sum_taps(columns, start, step, indices, weights, entry, column_count)
                        )
                    _write_strip(
                        result, strip_height, width, out[n, p + value], (top + strip) * out.shape[3] + left, rows
                    )


def _scratch(row_length: int, out: Array) -> Array:
    return memory.scratch(
        "filter", ((LANES + BLOCK) * (row_length + 2 * BLOCK) + BLOCK * (out.shape[3] + LANES),), out.dtype
    )


def filter_into(images: Array, sources: Array, taps: Taps, table_height: int, boxes: Array, out: Array) -> None:
    """Filter images into boxes of other images. `_filter` describes the arguments."""
    scratch = _scratch(images.shape[3] * images.shape[4], out)
    _filter(memory.read_only(images), sources, taps, table_height, boxes, out, 0, scratch)


def apply_filter(stage: Resample | Blur, images: Array, out: Array, rows: Array) -> None:
    """Filter images of any layout into planes."""
    sources, boxes = memory.whole_boxes(len(out), *stage.size)
    filter_into(images, sources, stage.taps(rows), stage.size[0], boxes, out)


def filter_separate(stage: Resample, images: Iterable[Array], out: Array, rows: Array) -> None:
    """Filter images of any layouts and sizes into planes. Each is a read-only batch of one."""
    (sources, boxes), taps = memory.whole_boxes(len(out), *stage.size), stage.taps(rows)
    for n, image in enumerate(images):
        _filter(image, sources[:1], taps, stage.size[0], boxes, out, n, _scratch(image.shape[3] * image.shape[4], out))
