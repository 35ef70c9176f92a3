"""Geometric operations, in the arithmetic that `kernels.program` defines.

Rows are written left to right and top to bottom in whole vectors. What spills past the end of a row is
overwritten by the next, and what spills past the last lands in the plane's padding. Reads may stray a row
and a vector outside a plane; those pixels get weight 0 or are filled.

A pixel is inside the image, -½ ≤ u < W - ½, exactly when its nearest pixel, u + ½ >> 16, is.
"""

import numpy as np

from mixwell.checks import Array
from mixwell.kernels.cpu.jit import helper, inline
from mixwell.kernels.cpu.lanes import (
    LANES,
    SHORTS,
    Lanes,
    bits,
    clip,
    gather,
    iota_shorts,
    load,
    load_16_shorts,
    load_shorts,
    store,
    trailing_ones,
    where,
)
from mixwell.kernels.program import HALF, ONE

Geometry = tuple[int, int, int, int, Array]
"""The image's height and width, and the program's rounding, fraction mask and fill."""
Tables = tuple[Array, Array, Array]
"""Scratch memory: three rows of int32, two of int16, and 256 bytes."""

_UNIT = 1 << 32
_MAX_SPAN_SLOPE = _UNIT // 4  # Beyond this slope, spans are too short to be faster than gathers.


@inline
def _clamp(value: int, low: int, high: int) -> int:
    return low if value < low else high if value > high else value


@inline
def _within(pixel: Lanes, size: int) -> Lanes:
    return (pixel >= 0) & (pixel < size)


@inline
def _weight(pixel: Lanes, fraction: Lanes, size: int) -> Lanes:
    """Return the weight, out of 256, of the pixel after `pixel`. At a border, the pixel that exists gets it all."""
    return where(pixel < 0, 256, where(pixel < size - 1, fraction, 0))


@inline
def _lerp_times_256(first: Lanes, second: Lanes, weight: Lanes) -> Lanes:
    """Return 256 times the linear interpolation. In shorts, the result is correct when read as unsigned."""
    return first * 256 + (second - first) * weight


@inline
def _lerp(first: Lanes, second: Lanes, weight: Lanes) -> Lanes:
    return _lerp_times_256(first, second, weight) >> 8


@helper
def translate(src: Array, dst: Array, geometry: Geometry, dx: int, dy: int) -> None:
    """Compute out(x, y) = in(x + dx, y + dy), which is a copy and needs no interpolation."""
    height, width, _, _, fill = geometry
    dx = _clamp(dx, -width, width)
    for c in range(len(src)):
        plane, out, colour = src[c], dst[c], fill[c]
        for y in range(height):
            start = _clamp(y + dy, 0, height - 1) * width + dx
            columns = width if 0 <= y + dy < height else 0
            for x in range(0, width, SHORTS):
                inside = _within(iota_shorts() + (x + dx), columns)
                store(out, y * width + x, where(inside, load_shorts(plane, start + x), colour))


@helper
def shear_rows(src: Array, dst: Array, geometry: Geometry, b: int, c: int) -> None:
    """Sample at u = x + (b·y + c), v = y. Each row shifts as a whole, so it has one interpolation weight."""
    height, width, rounding, mask, fill = geometry
    for y in range(height):
        slide = (b * y + c) >> 16
        shift, fraction, nearest = ((slide + rounding) >> 16, (slide + rounding) >> 8 & mask, (slide + HALF) >> 16)
        start = y * width + _clamp(shift, -width - 1, width)
        for x in range(0, width, SHORTS):
            weight_x = _weight(iota_shorts() + (x + shift), fraction, width)
            inside = _within(iota_shorts() + (x + nearest), width)
            for k in range(len(src)):
                value = _lerp(load_shorts(src[k], start + x), load_shorts(src[k], start + x + 1), weight_x)
                store(dst[k], y * width + x, where(inside, value, fill[k]))


@helper
def shear_columns(src: Array, dst: Array, geometry: Geometry, d: int, f: int, tables: Tables) -> None:
    """Sample at u = x, v = y + (d·x + f). Each column shifts as a whole, so it has one interpolation weight.

    Neighbouring columns that shift by the same whole number of rows form a *span*, which reads two contiguous rows.
    """
    height, width, rounding, mask, fill = geometry
    starts, shifts, weights, nearest = tables[0][0], tables[0][1], tables[1][0], tables[1][1]
    spans = 0
    for x in range(width):
        slide = (d * x >> 16) + (f >> 16)
        shift = (slide + rounding) >> 16
        weights[x], nearest[x] = (slide + rounding) >> 8 & mask, (slide + HALF) >> 16
        if spans == 0 or shift != shifts[spans - 1] or x - starts[spans - 1] == SHORTS:
            starts[spans], shifts[spans] = x, shift
            spans += 1
    for y in range(height):
        for span in range(spans):
            x, row = starts[span], y + shifts[span]
            upper, lower = _clamp(row, 0, height - 1) * width + x, _clamp(row + 1, 0, height - 1) * width + x
            weight_y, inside = load_shorts(weights, x), _within(load_shorts(nearest, x) + y, height)
            for k in range(len(src)):
                value = _lerp(load_shorts(src[k], upper), load_shorts(src[k], lower), weight_y)
                store(dst[k], y * width + x, where(inside, value, fill[k]))


@inline
def _weights(u: Lanes, v: Lanes, geometry: Geometry) -> tuple[Lanes, Lanes, Lanes]:
    """Return the weights of the next column and the next row at rounded (u, v), and whether it is inside the image."""
    height, width, rounding, mask, _ = geometry
    inside = _within(u + (HALF - rounding), width * ONE) & _within(v + (HALF - rounding), height * ONE)
    return _weight(u >> 16, u >> 8 & mask, width), _weight(v >> 16, v >> 8 & mask, height), inside


@inline
def _row_by_gathers(src: Array, dst: Array, geometry: Geometry, y: int, tables: Tables, u0: int, v0: int) -> None:
    """Resample row `y` by gathering the four neighbours of each pixel."""
    height, width, _, _, fill = geometry
    for x in range(0, width, LANES):
        u, v = load(tables[0][0], x) + u0, load(tables[0][1], x) + v0
        weight_x, weight_y, inside = _weights(u, v, geometry)
        offsets = clip(v >> 16, -1, height - 1) * width + clip(u >> 16, -1, width - 1)
        for k in range(len(src)):
            top, bottom = gather(src[k], offsets), gather(src[k], offsets + width)
            value = _lerp_times_256(
                _lerp_times_256(top & 255, top >> 8, weight_x),
                _lerp_times_256(bottom & 255, bottom >> 8, weight_x),
                weight_y,
            )
            store(dst[k], y * width + x, where(inside, value >> 16, fill[k]))


@inline
def _row_by_spans(src: Array, dst: Array, geometry: Geometry, y: int, tables: Tables, u0: int, v0: int) -> None:
    """Resample row `y` in spans of pixels whose source pixels are consecutive.

    The ends of spans are found for 64 pixels at a time, so that no span has to wait for the one before. The blend has
    24 bits. Its high and low bytes are blended separately, which keeps it exact in shorts.
    """
    height, width, _, _, fill = geometry
    us, vs, weights_x, weights_y = tables[0][0], tables[0][1], tables[1][0], tables[1][1]
    for x in range(0, width, LANES):
        weight_x, weight_y, inside = _weights(load(us, x) + u0, load(vs, x) + v0, geometry)
        store(weights_x, x, where(inside, weight_x, -1))
        store(weights_y, x, weight_y)
    x = 0
    while x < width:
        first, continues = x, 0  # Bit i: pixel first + i + 1 reads the neighbour of what pixel first + i reads.
        for i in range(first, min(first + 64, width), LANES):
            same_row = (load(vs, i + 1) + v0) >> 16 == (load(vs, i) + v0) >> 16
            next_column = (load(us, i + 1) + (u0 - ONE)) >> 16 == (load(us, i) + u0) >> 16
            continues |= bits(same_row & next_column) << (i - first)
        while x < min(first + 64 - LANES + 1, width):
            right, below = load_16_shorts(weights_x, x), load_16_shorts(weights_y, x)
            # An offset that has to be clamped belongs to a span of filled pixels.
            upper = _clamp(((vs[x] + v0) >> 16) * width + ((us[x] + u0) >> 16), -width - 1 - LANES, height * width)
            for k in range(len(src)):
                plane, lower = src[k], upper + width
                top = _lerp_times_256(load_16_shorts(plane, upper), load_16_shorts(plane, upper + 1), right)
                bottom = _lerp_times_256(load_16_shorts(plane, lower), load_16_shorts(plane, lower + 1), right)
                high = _lerp_times_256(top >> 8 & 255, bottom >> 8 & 255, below)
                value = high + (_lerp_times_256(top & 255, bottom & 255, below) >> 8 & 255) >> 8 & 255
                store(dst[k], y * width + x, where(right < 0, fill[k], value))
            x += 1 + trailing_ones(continues >> (x - first) & (1 << LANES - 1) - 1)


@inline
def _nearest_row(src: Array, dst: Array, geometry: Geometry, y: int, tables: Tables, u0: int, v0: int) -> None:
    """Copy the nearest pixels to row `y`. One that is outside comes from just after its plane, where the fill is."""
    height, width, offsets = geometry[0], geometry[1], tables[0][2]
    for x in range(0, width, LANES):
        column, row = (load(tables[0][0], x) + u0) >> 16, (load(tables[0][1], x) + v0) >> 16
        store(offsets, x, where(_within(column, width) & _within(row, height), row * width + column, height * width))
    if len(src) == 3:  # Reading each offset once is twice as fast.
        red, green, blue = src[0], src[1], src[2]
        out_red, out_green, out_blue = dst[0, y * width :], dst[1, y * width :], dst[2, y * width :]
        for x in range(width):
            offset = np.uint32(offsets[x])
            out_red[x], out_green[x], out_blue[x] = red[offset], green[offset], blue[offset]
    else:
        for k in range(len(src)):
            plane, out = src[k], dst[k, y * width :]
            for x in range(width):
                out[x] = plane[np.uint32(offsets[x])]


@helper
def affine(src: Array, dst: Array, geometry: Geometry, instruction: Array, tables: Tables) -> None:
    """Resample through any affine matrix.

    Near the identity, neighbours in the output are neighbours in the source for a span of pixels, so four contiguous
    loads serve the whole span. A steep matrix falls back to gathering each pixel.
    """
    height, width, rounding, mask, fill = geometry
    us, vs = tables[0][0], tables[0][1]
    for k in range(len(src)):
        src[k, height * width] = fill[k]
    for x in range(width + LANES + 1):
        us[x], vs[x] = instruction[1] * x >> 16, instruction[4] * x >> 16
    for y in range(height):
        u0 = ((instruction[2] * y + instruction[3]) >> 16) + rounding
        v0 = ((instruction[5] * y + instruction[6]) >> 16) + rounding
        if not mask:
            _nearest_row(src, dst, geometry, y, tables, u0, v0)
        elif abs(instruction[4]) + abs(instruction[1] - _UNIT) > _MAX_SPAN_SLOPE + _UNIT // 32:
            _row_by_gathers(src, dst, geometry, y, tables, u0, v0)
        else:
            _row_by_spans(src, dst, geometry, y, tables, u0, v0)


@inline
def warp(src: Array, dst: Array, geometry: Geometry, instruction: Array, tables: Tables) -> None:
    """Resample through the instruction's matrix by the cheapest route."""
    a, b, c, d, e, f = instruction[1], instruction[2], instruction[3], instruction[4], instruction[5], instruction[6]
    has_unit_diagonal = a == _UNIT and e == _UNIT
    if has_unit_diagonal and b == 0 and d == 0 and (c | f) % _UNIT == 0:
        translate(src, dst, geometry, c >> 32, f >> 32)
    elif has_unit_diagonal and d == 0 and f == 0:
        shear_rows(src, dst, geometry, b, c)
    elif has_unit_diagonal and b == 0 and c == 0 and abs(d) <= _MAX_SPAN_SLOPE:
        shear_columns(src, dst, geometry, d, f, tables)
    else:
        affine(src, dst, geometry, instruction, tables)
