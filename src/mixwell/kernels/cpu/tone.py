"""Operations on pixel values.

Each reads `src` and writes `dst`. Both are uint8 planes of shape `(C, stride)`, whose first `area` bytes are pixels. An
enhancement's `factor` has 16 fractional bits.
"""

import numpy as np

from mixwell.checks import Array
from mixwell.kernels.cpu.jit import helper, inline
from mixwell.kernels.cpu.lanes import BLOCK, LANES, Lanes, clip, copy, divide, load, look_up, repeat, running_sum, store
from mixwell.kernels.program import HALF, LUMA

RED, GREEN, BLUE = LUMA


@helper
def posterize(src: Array, dst: Array, bits: int) -> None:
    """Keep the top `bits` bits."""
    mask = np.uint8(0xFF00 >> bits)
    for c in range(len(src)):
        for i in range(src.shape[1]):
            dst[c, i] = src[c, i] & mask


@helper
def solarize(src: Array, dst: Array, threshold: int) -> None:
    """Replace each pixel x ≥ threshold with 255 - x."""
    byte_threshold, flip = np.uint8(min(threshold, 255)), np.uint8(255 if threshold < 256 else 0)
    for c in range(len(src)):
        for i in range(src.shape[1]):
            x = src[c, i]
            dst[c, i] = np.uint8(x ^ flip) if x >= byte_threshold else x


@helper
def autocontrast(src: Array, dst: Array, area: int) -> None:
    """Map x to ⌊255·(x - low) / (high - low)⌋. The gain is rounded up, which makes the product exact for bytes."""
    for c in range(len(src)):
        plane, out = src[c], dst[c]
        low, high = np.uint8(255), np.uint8(0)
        for i in range(area):
            low, high = min(low, plane[i]), max(high, plane[i])
        span = np.int64(high) - np.int64(low)
        if span == 0 or span == 255:
            copy(out, 0, plane, 0, area)
            continue
        gain = ((255 << 16) + span - 1) // span
        for i in range(0, area, LANES):
            store(out, i, (load(plane, i) - low) * gain >> 16)


@helper
def equalize(src: Array, dst: Array, area: int, counts: Array, table: Array) -> None:
    """Map x to ⌊(pixels darker than x + step/2) / step⌋, where step = ⌊pixels below the brightest / 255⌋."""
    for c in range(len(src)):
        plane, out = src[c], dst[c]
        # Neighbours are often equal. Four histograms keep their increments from waiting on each other.
        for i in range(0, 4 * 256, LANES):
            store(counts, i, 0)
        for j in range(area >> 2):
            for k in range(4):
                counts[256 * k + plane[4 * j + k]] += 1
        for i in range(area & ~3, area):
            counts[plane[i]] += 1
        for i in range(0, 256, LANES):
            store(counts, i, load(counts, i) + load(counts, i + 256) + load(counts, i + 512) + load(counts, i + 768))

        brightest = 255
        while counts[brightest] == 0:
            brightest -= 1
        step = (area - counts[brightest]) // 255
        if step == 0:
            copy(out, 0, plane, 0, area)
            continue
        total = repeat(step // 2)
        for x in range(0, 256, LANES):
            total = running_sum(load(counts, x), total)
            store(table, x, clip(divide(total - load(counts, x), step), 0, 255))
        for i in range(0, area, BLOCK):
            look_up(out, i, plane, i, table)


@inline
def _enhance(x: Lanes, degenerate: Lanes, factor: int) -> Lanes:
    """Return degenerate + factor·(x - degenerate), rounded down and clipped to [0, 255]."""
    return clip(degenerate + ((x - degenerate) * factor >> 16), 0, 255)


@inline
def _luma(src: Array, i: int) -> Lanes:
    if len(src) < 3:
        return load(src, i)
    return (load(src[0], i) * RED + load(src[1], i) * GREEN + load(src[2], i) * BLUE + HALF) >> 16


@helper
def fade(src: Array, dst: Array, area: int, grey: int, factor: int) -> None:
    """Blend with a flat grey, which is black for brightness and the mean luma for contrast."""
    for c in range(len(src)):
        for i in range(0, area, LANES):
            store(dst[c], i, _enhance(load(src[c], i), grey, factor))


@helper
def mean_luma(src: Array, spare: Array, area: int) -> int:
    """Return the image's mean luma, rounded. This overwrites `spare`."""
    for i in range(0, area, LANES):
        store(spare, i, _luma(src, i))
    total = area // 2
    for i in range(area):
        total += spare[0, i]
    return total // area


@helper
def color(src: Array, dst: Array, area: int, factor: int) -> None:
    """Blend red, green and blue with the pixel's luma. Other channels are copied unchanged."""
    colour_channels = 3 if len(src) >= 3 else 0
    for i in range(0, area, LANES):
        luma = _luma(src, i)
        for c in range(colour_channels):
            store(dst[c], i, _enhance(load(src[c], i), luma, factor))
    for c in range(colour_channels, len(src)):
        copy(dst[c], 0, src[c], 0, area)


@inline
def _sum_of_three(plane: Array, i: int) -> Lanes:
    return load(plane, i - 1) + load(plane, i) + load(plane, i + 1)


@helper
def sharpness(src: Array, dst: Array, height: int, width: int, factor: int) -> None:
    """Blend with the 3×3 mean that counts its centre five times. The border is copied unchanged."""
    last_row = (height - 1) * width
    for c in range(len(src)):
        plane, out = src[c], dst[c]
        for i in range(width, last_row, LANES):
            x = load(plane, i)
            total = _sum_of_three(plane, i - width) + _sum_of_three(plane, i) + _sum_of_three(plane, i + width) + x * 4
            store(out, i, _enhance(x, (total + 6) * 5042 >> 16, factor))  # 5042 / 2¹⁶ divides by 13.
        for y in range(height):
            out[y * width] = plane[y * width]
            out[y * width + width - 1] = plane[y * width + width - 1]
        copy(out, 0, plane, 0, width)
        copy(out, last_row, plane, last_row, width)
