"""The instructions of `kernels.extended`. Each reads `src` and writes `dst`: `(C, stride)` planes of bytes."""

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

Memory = tuple[Array, Array, Array]
"""A program's arguments, and its banks of shorts and bytes."""


@inline
def _displace(src: Array, dst: Array, height: int, width: int, c: Array, fields: Array, shift: int) -> None:
    area = height * width
    for y in range(height):
        for x in range(0, width, LANES):
            i = y * width + x
            dx = (load(fields, i) * c[0] + load(fields, area + i) * c[1]) >> shift
            dy = (load(fields, 2 * area + i) * c[2] + load(fields, 3 * area + i) * c[3]) >> shift
            u, v = clip((iota() + x) * 256 - dx, 0, 256 * (width - 1)), clip(256 * y - dy, 0, 256 * (height - 1))
            corner, across, down = (v >> 8) * width + (u >> 8), u & 255, v & 255
            for channel in range(len(src)):
                top, bottom = gather(src[channel], corner), gather(src[channel, width:], corner)
                left = (top & 255) * 256 + ((bottom & 255) - (top & 255)) * down
                right = (top & 0xFF00) + ((bottom >> 8) - (top >> 8)) * down
                store(dst[channel], i, (left * 256 + (right - left) * across + 2**15) >> 16)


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
def _column(plane: Array, i: int, width: int, above: int, middle: int, below: int) -> Lanes:
    return load(plane, i - width) * above + load(plane, i) * middle + load(plane, i + width) * below


@inline
def _filter(src: Array, dst: Array, height: int, width: int, taps: Array) -> None:
    """What lies beyond a border is read, and given no weight."""
    for channel in range(len(src)):
        plane = src[channel]
        for y in range(height):
            up, down = y > 0, y < height - 1
            for x in range(0, width, LANES):
                i, columns = y * width + x, iota() + x
                left = _column(plane, i - 1, width, taps[0] * up, taps[3], taps[6] * down)
                centre = _column(plane, i, width, taps[1] * up, taps[4], taps[7] * down)
                right = _column(plane, i + 1, width, taps[2] * up, taps[5], taps[8] * down)
                total = (left & (columns >= 1)) + centre + (right & (columns < width - 1))
                store(dst[channel], i, clip((total + 2048) >> 12, 0, 255))


@inline
def _wave(src: Array, dst: Array, height: int, width: int, numbers: Array, spare: Array) -> None:
    for channel in range(len(src)):
        start = numbers[4 * channel]
        across = numbers[4 * channel + 1]
        down = numbers[4 * channel + 2]
        gain = numbers[4 * channel + 3]
        for x in range(0, SHORTS, LANES):  # Only the low 32 bits of the product matter.
            store(spare, x, (iota() + x) * across >> 16)
        ramp = load_shorts(spare, 0)
        for y in range(height):
            for x in range(0, width, SHORTS):
                t = ramp + ((start + down * y + across * x) >> 16)
                parabola = multiply_high(t, where(t < 0, t - 32768, 32767 - t)) * 4
                size = where(parabola < 0, 0 - parabola, parabola)
                sine = multiply_high(parabola, multiply_high(size, SINE[1]) + SINE[0])
                value = load_shorts(src[channel], y * width + x) + ((multiply_high(sine, gain) + 2) >> 2)
                store(dst[channel], y * width + x, where(value < 0, 0, where(value < 255, value, 255)))


@inline
def _cubic(f: Lanes, terms: tuple[int, int, int]) -> Lanes:
    return f * ((f * ((f * terms[2] >> 12) + terms[1]) >> 12) + terms[0]) >> 12


@inline
def _log(x: Lanes) -> Lanes:
    bits = float_bits(x) >> 11
    return (bits & -4096) + _cubic(bits & 4095, LOG_CUBIC) - (127 * 4096 + LOG_MIDDLE)


@inline
def _multiply(src: Array, other: Array, dst: Array, p: int, q: int) -> None:
    for i in range(0, dst.size, LANES):
        v = load(src, i)
        log = clip(((_log(v) * p + _log(load(other, i)) * q) >> 11) + LOG_MIDDLE, -8 * 4096, 8 * 4096)
        value = (((_cubic(log & 4095, EXP_CUBIC) + 4096) >> (11 - (log >> 12))) + 1) >> 1
        store(dst, i, clip(value & (v >= 1), 0, 255))


@helper
def execute(
    src: Array, dst: Array, other: Array, height: int, width: int, instruction: Array, memory: Memory, tables: Tables
) -> None:
    """`other` is the chain's result that a blend names."""
    code, source, p, q = instruction[0], instruction[2], instruction[3], instruction[4]
    numbers = memory[0][instruction[1] :]
    if code == ExtendedOp.DISPLACE:
        _displace(src, dst, height, width, numbers, memory[1][source:], p)
    elif code == ExtendedOp.REMAP:
        _remap(src, dst, height * width, numbers, memory[1][source:], tables[2])
    elif code == ExtendedOp.FILTER:
        _filter(src, dst, height, width, numbers)
    elif code == ExtendedOp.WAVE:
        _wave(src, dst, height, width, numbers, tables[1][0])
    elif code == ExtendedOp.MIXING_IMAGE:
        for channel in range(len(dst)):
            for y in range(height):
                for x in range(0, width, SHORTS):
                    copy(dst[channel], y * width + x, memory[2], source + channel * q + y * p + x, SHORTS)
    elif code == ExtendedOp.ADD:
        for i in range(0, dst.size, LANES):
            total = load(src, i) * (2 * p) + load(other, i) * (2 * q) + (256 * 2048 - 255 * (p + q))
            store(dst, i, clip(total >> 12, 0, 255))
    else:
        _multiply(src, other, dst, p, q)
