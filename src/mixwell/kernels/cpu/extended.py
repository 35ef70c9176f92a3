"""The instructions of `kernels.extended` in Numba. Each reads `src` and writes `dst`, uint8 `(C, stride)` planes."""

from mixwell.checks import Array
from mixwell.kernels.cpu.jit import helper, inline
from mixwell.kernels.cpu.lanes import (
    BLOCK,
    LANES,
    SHORTS,
    Lanes,
    clip,
    copy,
    float_bits,
    gather,
    iota,
    load,
    load_shorts,
    look_up,
    multiply_high,
    store,
    where,
)
from mixwell.kernels.cpu.warp import Tables
from mixwell.kernels.extended import EXP_CUBIC, LOG_CUBIC, LOG_MIDDLE, SINE, ExtendedOp

ProgramData = tuple[Array, Array, Array]
"""A program's arguments, its int16 bank and its uint8 bank."""


@inline
def _displace(src: Array, dst: Array, height: int, width: int, c: Array, fields: Array, shift: int) -> None:
    area = height * width
    for y in range(height):
        for x in range(0, width, LANES):
            i = y * width + x
            dx = (load(fields, i) * c[0] + load(fields, area + i) * c[1]) >> shift
            dy = (load(fields, 2 * area + i) * c[2] + load(fields, 3 * area + i) * c[3]) >> shift
            u, v = clip((iota() + x) * 256 - dx, 0, 256 * (width - 1)), clip(256 * y - dy, 0, 256 * (height - 1))
            corner, weight_x, weight_y = (v >> 8) * width + (u >> 8), u & 255, v & 255
            for channel in range(len(src)):
                top, bottom = gather(src[channel], corner), gather(src[channel, width:], corner)
                left = (top & 255) * 256 + ((bottom & 255) - (top & 255)) * weight_y
                right = (top & 0xFF00) + ((bottom >> 8) - (top >> 8)) * weight_y
                store(dst[channel], i, (left * 256 + (right - left) * weight_x + 2**15) >> 16)


@inline
def _remap(src: Array, dst: Array, area: int, c: Array, curves: Array, table: Array) -> None:
    for channel in range(len(src)):
        k = 2 * (channel & 3)
        for v in range(0, 256, LANES):
            change = load(curves, 256 * k + v) * c[k] + load(curves, 256 * k + 256 + v) * c[k + 1]
            store(table, v, clip(iota() + v + ((change + 2**17) >> 18), 0, 255))
        for i in range(0, area, BLOCK):
            look_up(dst[channel], i, src[channel], i, table)


@inline
def _filter_column(plane: Array, i: int, width: int, above: int, middle: int, below: int) -> Lanes:
    return load(plane, i - width) * above + load(plane, i) * middle + load(plane, i + width) * below


@inline
def _filter(src: Array, dst: Array, height: int, width: int, taps: Array) -> None:
    """Apply a 3×3 filter. Pixels beyond a border are read, but get a weight of 0."""
    for channel in range(len(src)):
        plane = src[channel]
        for y in range(height):
            has_above, has_below = y > 0, y < height - 1
            for x in range(0, width, LANES):
                i, columns = y * width + x, iota() + x
                left = _filter_column(plane, i - 1, width, taps[0] * has_above, taps[3], taps[6] * has_below)
                centre = _filter_column(plane, i, width, taps[1] * has_above, taps[4], taps[7] * has_below)
                right = _filter_column(plane, i + 1, width, taps[2] * has_above, taps[5], taps[8] * has_below)
                total = (left & (columns >= 1)) + centre + (right & (columns < width - 1))
                store(dst[channel], i, clip((total + 2048) >> 12, 0, 255))


@inline
def _wave(src: Array, dst: Array, height: int, width: int, arguments: Array, spare: Array) -> None:
    for channel in range(len(src)):
        start = arguments[4 * channel]
        step_x = arguments[4 * channel + 1]
        step_y = arguments[4 * channel + 2]
        amplitude = arguments[4 * channel + 3]
        for x in range(0, SHORTS, LANES):  # Only the low 32 bits of the product matter.
            store(spare, x, (iota() + x) * step_x >> 16)
        ramp = load_shorts(spare, 0)
        for y in range(height):
            for x in range(0, width, SHORTS):
                t = ramp + ((start + step_y * y + step_x * x) >> 16)
                parabola = multiply_high(t, where(t < 0, t - 32768, 32767 - t)) * 4
                abs_parabola = where(parabola < 0, 0 - parabola, parabola)
                sine = multiply_high(parabola, multiply_high(abs_parabola, SINE[1]) + SINE[0])
                value = load_shorts(src[channel], y * width + x) + ((multiply_high(sine, amplitude) + 2) >> 2)
                store(dst[channel], y * width + x, where(value < 0, 0, where(value < 255, value, 255)))


@inline
def _cubic(f: Lanes, terms: tuple[int, int, int]) -> Lanes:
    return f * ((f * ((f * terms[2] >> 12) + terms[1]) >> 12) + terms[0]) >> 12


@inline
def _log(x: Lanes) -> Lanes:
    bits = float_bits(x) >> 11
    return (bits & -4096) + _cubic(bits & 4095, LOG_CUBIC) - (127 * 4096 + LOG_MIDDLE)


@inline
def _multiply(src: Array, partner: Array, dst: Array, p: int, q: int) -> None:
    for i in range(0, dst.size, LANES):
        v = load(src, i)
        log = clip(((_log(v) * p + _log(load(partner, i)) * q) >> 11) + LOG_MIDDLE, -8 * 4096, 8 * 4096)
        value = (((_cubic(log & 4095, EXP_CUBIC) + 4096) >> (11 - (log >> 12))) + 1) >> 1
        store(dst, i, clip(value & (v >= 1), 0, 255))


@helper
def execute(
    src: Array,
    dst: Array,
    partner: Array,
    height: int,
    width: int,
    instruction: Array,
    data: ProgramData,
    tables: Tables,
) -> None:
    """Run one extended instruction on one image.

    Args:
        src: The input, as uint8 planes of shape `(C, stride)`.
        dst: The output, of the same shape.
        partner: The result of the chain that a blend reads, of the same shape.
        height: The height of the image.
        width: The width of the image.
        instruction: The seven integers of the instruction.
        data: The program's arguments and banks.
        tables: Scratch memory.
    """
    code, source, p, q = instruction[0], instruction[2], instruction[3], instruction[4]
    arguments = data[0][instruction[1] :]
    if code == ExtendedOp.DISPLACE:
        _displace(src, dst, height, width, arguments, data[1][source:], p)
    elif code == ExtendedOp.REMAP:
        _remap(src, dst, height * width, arguments, data[1][source:], tables[2])
    elif code == ExtendedOp.FILTER:
        _filter(src, dst, height, width, arguments)
    elif code == ExtendedOp.WAVE:
        _wave(src, dst, height, width, arguments, tables[1][0])
    elif code == ExtendedOp.MIXING_IMAGE:
        for channel in range(len(dst)):
            for y in range(height):
                for x in range(0, width, SHORTS):
                    copy(dst[channel], y * width + x, data[2], source + channel * q + y * p + x, SHORTS)
    elif code == ExtendedOp.ADD:
        for i in range(0, dst.size, LANES):
            total = load(src, i) * (2 * p) + load(partner, i) * (2 * q) + (256 * 2048 - 255 * (p + q))
            store(dst, i, clip(total >> 12, 0, 255))
    else:
        _multiply(src, partner, dst, p, q)
