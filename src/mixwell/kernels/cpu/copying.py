"""Kernels that only move values: changes of layout, crops, flips, padding and erasing.

Images have shape `(N, P, H, W, S)`, with P planes and S values in a pixel. One of the two is 1.
"""

from typing import Any

from mixwell.checks import Array
from mixwell.kernels.cpu import memory
from mixwell.kernels.cpu.blocks import flat, reverse_quadruples, reverse_triples, reverse_values
from mixwell.kernels.cpu.jit import helper, inline, kernel
from mixwell.kernels.cpu.lanes import LANES, copy
from mixwell.kernels.stages import Erase, EraseWithNoise, Take

_OPAQUE = 255  # Pillow keeps this in the fourth byte of an RGB pixel.


@inline
def _split_rgb(pixels: Array, values_per_pixel: int, planes: Array, area: int) -> None:
    red, green, blue = planes[0], planes[1], planes[2]
    for i in range(area):
        red[i] = pixels[values_per_pixel * i]
        green[i] = pixels[values_per_pixel * i + 1]
        blue[i] = pixels[values_per_pixel * i + 2]


@inline
def _join_rgb(planes: Array, pixels: Array, values_per_pixel: int, area: int) -> None:
    red, green, blue = planes[0], planes[1], planes[2]
    for i in range(area):
        pixels[values_per_pixel * i] = red[i]
        pixels[values_per_pixel * i + 1] = green[i]
        pixels[values_per_pixel * i + 2] = blue[i]
        if values_per_pixel == 4:
            pixels[values_per_pixel * i + 3] = _OPAQUE


@helper
def to_planes(image: Array, planes: Array) -> None:
    """Copy a `(P, H, W, S)` image to the start of each row of `planes`. Constant strides let the loops vectorise."""
    values, area, values_per_pixel = flat(image), image.shape[1] * image.shape[2], image.shape[3]
    if values_per_pixel == 1:
        for c in range(len(planes)):
            copy(planes[c], 0, values, c * area, area)
    elif len(planes) == 3 and values_per_pixel == 3:
        _split_rgb(values, 3, planes, area)
    elif len(planes) == 3:
        _split_rgb(values, 4, planes, area)
    else:
        for c in range(len(planes)):
            for i in range(area):
                planes[c, i] = values[values_per_pixel * i + c]


@helper
def from_planes(planes: Array, image: Array) -> None:
    """Copy the start of each row of `planes` to a `(P, H, W, S)` image."""
    values, area, values_per_pixel = flat(image), image.shape[1] * image.shape[2], image.shape[3]
    if values_per_pixel == 1:
        for c in range(len(planes)):
            copy(values, c * area, planes[c], 0, area)
    elif len(planes) == 3 and values_per_pixel == 3:
        _join_rgb(planes, values, 3, area)
    elif len(planes) == 3:
        _join_rgb(planes, values, 4, area)
    else:
        for c in range(len(planes)):
            for i in range(area):
                values[values_per_pixel * i + c] = planes[c, i]


@kernel
def _split(images: Array, planes: Array) -> None:
    for n in range(len(images)):
        to_planes(images[n], planes[n])


@kernel
def _join(planes: Array, images: Array) -> None:
    for n in range(len(images)):
        from_planes(planes[n], images[n])


def copy_images(images: Array, out: Array) -> None:
    """Copy images to `out`, which may have the other layout."""
    if images.shape == out.shape:
        out[...] = images
    elif out.shape[4] == 1:
        _split(memory.read_only(images), out.reshape(*out.shape[:2], -1))
    else:
        _join(images.reshape(*images.shape[:2], -1), out)


@inline
def _longest_run(columns: Array) -> tuple[int, int, int]:
    """Return the start, the end and the direction of the longest run of columns that are neighbours in the source."""
    best_start, best_stop, best_step = 0, 0, 1
    for step in 1, -1:
        start = 0
        for x in range(len(columns)):
            if columns[x] < 0:
                start = x + 1
            elif x > start and columns[x] != columns[x - 1] + step:
                start = x
            if x + 1 - start > best_stop - best_start:
                best_start, best_stop, best_step = start, x + 1, step
    if best_stop - best_start < LANES:
        return 0, 0, 1
    return best_start, best_stop, best_step


@inline
def _copy_reversed(target: Array, offset: int, source: Array, last: int, length: int, values_per_pixel: int) -> None:
    """Copy at least sixteen pixels backwards from pixel `last`. The final sixteen overlap those before them."""
    for block in range(0, length, LANES):
        x = min(block, length - LANES)
        target_offset, source_offset = (offset + x) * values_per_pixel, (last - x - LANES + 1) * values_per_pixel
        if values_per_pixel == 1:
            reverse_values(target, target_offset, source, source_offset)
        elif values_per_pixel == 3:
            reverse_triples(target, target_offset, source, source_offset)
        else:
            reverse_quadruples(target, target_offset, source, source_offset)


@inline
def _fill_value(fill: Array, channel: int) -> Any:
    return fill[channel] if channel < len(fill) else _OPAQUE


@inline
def _fill_pixels(target: Array, start: int, stop: int, values_per_pixel: int, fill: Array, plane: int) -> None:
    if values_per_pixel == 1:
        pixels = target[start:stop]
        pixels[:] = fill[plane]
    elif start < stop:
        for value in range(values_per_pixel):
            target[start * values_per_pixel + value] = _fill_value(fill, value)
        filled, length = values_per_pixel, (stop - start) * values_per_pixel
        while filled < length:
            first = start * values_per_pixel
            copy(target, first + filled, target, first, min(filled, length - filled))
            filled *= 2


@inline
def _take_pixels(
    target: Array, offset: int, source: Array, columns: Array, values_per_pixel: int, fill: Array, plane: int
) -> None:
    for value in range(values_per_pixel):
        constant = _fill_value(fill, plane + value)
        for x in range(len(columns)):
            if columns[x] < 0:
                target[(offset + x) * values_per_pixel + value] = constant
            else:
                target[(offset + x) * values_per_pixel + value] = source[columns[x] * values_per_pixel + value]


@kernel
def _take(images: Array, indices: Array, fill: Array, out: Array, height: int, values_per_pixel: int) -> None:
    """Copy the given rows and columns of `(N, P, H, W·S)` images to `out`, of shape `(N, P, height·width·S)`."""
    for n in range(len(images)):
        columns = indices[n, height:]
        start, stop, step = _longest_run(columns)
        if step < 0 and values_per_pixel != 1 and values_per_pixel != 3 and values_per_pixel != 4:
            start = stop = 0
        width, length, size = len(columns), stop - start, values_per_pixel
        for p in range(images.shape[1]):
            target = out[n, p]
            for y in range(height):
                if indices[n, y] < 0:
                    _fill_pixels(target, y * width, (y + 1) * width, size, fill, p)
                    continue
                source = images[n, p, indices[n, y]]
                if length and step > 0:
                    copy(target, (y * width + start) * size, source, columns[start] * size, length * size)
                elif length:
                    _copy_reversed(target, y * width + start, source, columns[start], length, size)
                if length < width:
                    _take_pixels(target, y * width, source, columns[:start], size, fill, p)
                    _take_pixels(target, y * width + stop, source, columns[stop:], size, fill, p)


def take(stage: Take, images: Array, out: Array, rows: Array) -> None:
    """Copy each image's window to `out`, which has the same layout."""
    count, planes, height, _, values_per_pixel = images.shape
    source = memory.read_only(images).reshape(count, planes, height, -1)
    _take(source, stage.indices(rows), stage.fill, out.reshape(count, planes, -1), stage.size[0], values_per_pixel)


@kernel
def _erase(images: Array, boxes: Array, fill: Array, rows: Array, width: int, values_per_pixel: int) -> None:
    """Fill the first row of each box in `(N, P, H·W·S)` images, and copy it to the box's other rows."""
    for n in range(len(images)):
        for box in boxes[rows[n]]:
            first, length = box[0] * width + box[1], box[3] - box[1]
            for p in range(images.shape[1] if box[2] > box[0] else 0):
                plane = images[n, p]
                _fill_pixels(plane, first, first + length, values_per_pixel, fill, p)
                for y in range(1, box[2] - box[0]):
                    offset = (first + y * width) * values_per_pixel
                    copy(plane, offset, plane, first * values_per_pixel, length * values_per_pixel)


def erase(stage: Erase, images: Array, rows: Array) -> None:
    """Fill boxes in place, in either layout."""
    count, planes, _, width, values_per_pixel = images.shape
    _erase(images.reshape(count, planes, -1), stage.boxes, stage.fill, rows, width, values_per_pixel)


def erase_with_noise(stage: EraseWithNoise, images: Array, rows: Array) -> None:
    """Fill boxes of planes in place."""
    for image, row in zip(images, rows.tolist(), strict=True):
        top, left, bottom, right = stage.boxes[row].tolist()
        if bottom > top:
            image[:, top:bottom, left:right, 0] = stage.noise(row, len(image), images.itemsize == 1)
