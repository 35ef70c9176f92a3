"""Separable filters, which resize and blur.

Filtering down the columns is a weighted sum of whole rows, which suits SIMD whatever the layout. Filtering along the
rows is the same sum after a transpose, which also takes the channels of interleaved pixels apart. Both are done for a
strip of 64 output rows at a time, which stays in the cache.
"""

from typing import Any

import numpy as np

from mixwell.checks import Array
from mixwell.kernels.cpu import memory
from mixwell.kernels.cpu.blocks import add_pair, start_sum, store_sum, transpose
from mixwell.kernels.cpu.jit import inline, kernel
from mixwell.kernels.cpu.lanes import BLOCK, LANES, copy
from mixwell.kernels.stages import Blur, Resample
from mixwell.kernels.windows import Taps


@inline
def _sum_taps(values: Array, first: int, stride: int, indices: Array, weights: Array, count: int) -> Any:
    """Return Σ weights[k] · (the block of `values` at first + indices[k]·stride). A spare tap makes the count even."""
    total = start_sum(values)
    for k in range(0, count, 2):
        offset, next_offset = first + indices[k] * stride, first + indices[k + 1] * stride
        total = add_pair(total, values, offset, values, next_offset, (weights[k], weights[k + 1]))
    return total


@inline
def _sum_last_taps(
    plane: Array, first: int, stride: int, indices: Array, weights: Array, count: int, spare: Array
) -> Any:
    """Do as `_sum_taps` where a block would reach past the end of `plane`, by copying what there is to `spare`."""
    total = start_sum(plane)
    for k in range(count):
        offset = first + indices[k] * stride
        copy(spare, 0, plane, offset, min(BLOCK, plane.size - offset))
        total = add_pair(total, spare, 0, spare, 0, (weights[k], np.float32(0)))
    return total


@kernel
def _filter(
    images: Array, sources: Array, taps: Taps, table_height: int, boxes: Array, out: Array, scratch: Array
) -> None:
    """Filter `images[sources[n]]` into the (top, left, bottom, right) `boxes[n]` of `out[n]`.

    The images have shape `(N, P, H, W, S)`, and `out` has shape `(n, C, H, W, 1)`. The taps of the columns start at
    entry `table_height`. A single table serves all images.
    """
    indices, weights, counts = taps
    planes, source_height, values_per_pixel = images.shape[1], images.shape[2], images.shape[4]
    source_stride, out_width = images.shape[3] * values_per_pixel, out.shape[3]
    for n in range(len(out)):
        top, left = boxes[n, 0], boxes[n, 1]
        height, width = boxes[n, 2] - top, boxes[n, 3] - left
        if height == 0 or width == 0:
            continue
        table = n if len(indices) > 1 else 0
        first_column, last_column = images.shape[3], 0
        for x in range(table_height, table_height + width):
            for k in range(counts[table, 1]):
                first_column, last_column = (
                    min(first_column, indices[table, x, k]),
                    max(last_column, indices[table, x, k]),
                )
        first, span = first_column * values_per_pixel, (last_column - first_column + 1) * values_per_pixel
        stride = (
            max(span, width) + BLOCK - 1
        ) // BLOCK * BLOCK | BLOCK  # An odd number of blocks spreads over the cache.
        rows, columns, result = scratch, scratch[BLOCK * stride :], scratch[2 * BLOCK * stride :]
        # From this row on, a block may reach past the end of the plane.
        first_unsafe_row = source_height - (first + span + BLOCK - 1) // source_stride

        for strip in range(0, height, BLOCK):
            strip_height = min(BLOCK, height - strip)
            for p in range(planes):
                plane = images[sources[n], p]
                for y in range(strip_height):
                    row_indices, row_weights, count = (
                        indices[table, strip + y],
                        weights[table, strip + y],
                        counts[table, 0],
                    )
                    lowest_row = 0
                    for k in range(count + count % 2):
                        lowest_row = max(lowest_row, row_indices[k])
                    for i in range(0, span, BLOCK):
                        if lowest_row < first_unsafe_row:
                            total = _sum_taps(plane, first + i, source_stride, row_indices, row_weights, count)
                        else:
                            total = _sum_last_taps(
                                plane, first + i, source_stride, row_indices, row_weights, count, result
                            )
                        store_sum(rows, y * stride + i, total)
                for y in range(0, strip_height, LANES):
                    for i in range(0, span, LANES):
                        transpose(columns, i * BLOCK + y, BLOCK, rows, y * stride + i, stride)

                for value in range(out.shape[1] // planes):
                    for x in range(width):
                        entry, start = table_height + x, (value - first) * BLOCK
                        total = _sum_taps(
                            columns,
                            start,
                            values_per_pixel * BLOCK,
                            indices[table, entry],
                            weights[table, entry],
                            counts[table, 1],
                        )
                        store_sum(result, x * BLOCK, total)
                    for y in range(0, strip_height, LANES):
                        for x in range(0, width, LANES):
                            transpose(rows, y * stride + x, stride, result, x * BLOCK + y, BLOCK)
                    for y in range(strip_height):
                        copy(out[n, p + value], (top + strip + y) * out_width + left, rows, y * stride, width)


def filter_into(images: Array, sources: Array, taps: Taps, table_height: int, boxes: Array, out: Array) -> None:
    """Filter images into boxes of other images. `_filter` describes the arguments."""
    row_length = max(images.shape[3] * images.shape[4], out.shape[3]) + 2 * BLOCK
    scratch = memory.scratch("filter", (3 * BLOCK * row_length,), images.dtype)
    _filter(memory.read_only(images), sources, taps, table_height, boxes, out, scratch)


def apply_filter(stage: Resample | Blur, images: Array, out: Array, rows: Array) -> None:
    """Filter images of any layout into planes."""
    sources, boxes = memory.whole_boxes(len(out), *stage.size)
    filter_into(images, sources, stage.taps(rows), stage.size[0], boxes, out)
