"""Run an instruction of `kernels.extended` on one image in one Triton program."""

import triton
import triton.language as tl

from mixwell.kernels import extended
from mixwell.kernels.gpu.ops import BLOCK, Value, clamp, read

DISPLACE, REMAP, FILTER, WAVE, MIXING_IMAGE, ADD, MULTIPLY = (tl.constexpr(int(code)) for code in extended.ExtendedOp)
LOG_MIDDLE = tl.constexpr(extended.LOG_MIDDLE)
LOG_A, LOG_B, LOG_C, EXP_A, EXP_B, EXP_C = map(tl.constexpr, extended.LOG_CUBIC + extended.EXP_CUBIC)
SINE_A, SINE_B = map(tl.constexpr, extended.SINE)


@triton.jit
def _weighted_pair(op_arguments: Value, values: Value, gap: Value, mask: Value) -> Value:
    """Return c₀·F₀ + c₁·F₁, where F₁ lies `gap` elements after F₀."""
    first = tl.load(op_arguments).to(tl.int32) * read(values, mask)
    second = tl.load(op_arguments + 1).to(tl.int32) * read(values + gap, mask)
    return first + second


@triton.jit
def _displace(
    plane: Value, i: Value, height: Value, width: Value, op_arguments: Value, fields: Value, shift: Value
) -> Value:
    area = height * width
    u = clamp(
        256 * (i % width) - (_weighted_pair(op_arguments, fields + i, area, i < area) >> shift), 0, 256 * (width - 1)
    )
    v = clamp(
        256 * (i // width) - (_weighted_pair(op_arguments + 2, fields + 2 * area + i, area, i < area) >> shift),
        0,
        256 * (height - 1),
    )
    corner, weight_x, weight_y = plane + (v >> 8) * width + (u >> 8), u & 255, v & 255
    top = read(corner, i < area) * (256 - weight_x) + read(corner + 1, weight_x > 0) * weight_x
    bottom = (
        read(corner + width, weight_y > 0) * (256 - weight_x)
        + read(corner + width + 1, (weight_x > 0) & (weight_y > 0)) * weight_x
    )
    return (top * (256 - weight_y) + bottom * weight_y + 32768) >> 16


@triton.jit
def _filter(plane: Value, i: Value, height: Value, width: Value, taps: Value) -> Value:
    total = i * 0 + 2048
    for k in range(9):
        row, column = i // width + k // 3 - 1, i % width + k % 3 - 1
        inside = (row >= 0) & (row < height) & (column >= 0) & (column < width)
        total += read(plane + row * width + column, inside) * tl.load(taps + k).to(tl.int32)
    return total >> 12


@triton.jit
def _wave(i: Value, width: Value, op_arguments: Value) -> Value:
    """Return the wave's value at pixels `i`. Products wrap around at 32 bits, which is a whole number of turns."""
    row, column, step_x = i // width, i % width, tl.load(op_arguments + 1).to(tl.int32)
    coarse = (
        tl.load(op_arguments).to(tl.int32)
        + tl.load(op_arguments + 2).to(tl.int32) * row
        + step_x * (column - (column & 31))
    )
    t = (((coarse >> 16) + (step_x * (column & 31) >> 16) + 32768) & 65535) - 32768
    parabola = 4 * (t * tl.where(t < 0, 32768 + t, 32767 - t) >> 16)
    sine = parabola * (SINE_A + (tl.abs(parabola) * SINE_B >> 16)) >> 16
    return ((sine * tl.load(op_arguments + 3).to(tl.int32) >> 16) + 2) >> 2


@triton.jit
def _log(x: Value) -> Value:
    bits = x.to(tl.float32).to(tl.int32, bitcast=True) >> 11
    f = bits & 4095
    return bits - f + (f * ((f * ((f * LOG_C >> 12) + LOG_B) >> 12) + LOG_A) >> 12) - (127 * 4096 + LOG_MIDDLE)


@triton.jit
def _multiply(x: Value, partner: Value, p: Value, q: Value) -> Value:
    log = clamp(((_log(tl.maximum(x, 1)) * p + _log(partner) * q) >> 11) + LOG_MIDDLE, -8 * 4096, 8 * 4096)
    f = log & 4095
    power = (f * ((f * ((f * EXP_C >> 12) + EXP_B) >> 12) + EXP_A) >> 12) + 4096
    return tl.where(x > 0, ((power >> (11 - (log >> 12))) + 1) >> 1, 0)


@triton.jit
def execute(
    src: Value,
    dst: Value,
    results: Value,
    channels: Value,
    height: Value,
    width: Value,
    instruction: Value,
    arguments: Value,
    shorts: Value,
    mixing_images: Value,
) -> None:
    """Run one extended instruction on one image.

    Args:
        src: A pointer to the input image, contiguous uint8 of shape `(C, H, W)`.
        dst: A pointer to the output image.
        results: A pointer to the results of the chains, one image after another.
        channels: The number of channels.
        height: The height of the image.
        width: The width of the image.
        instruction: A pointer to the seven integers of the instruction.
        arguments: A pointer to the program's arguments.
        shorts: A pointer to the int16 bank.
        mixing_images: A pointer to the uint8 bank.
    """
    code = tl.load(instruction).to(tl.int32)
    op_arguments = arguments + tl.load(instruction + 1)
    source = tl.load(instruction + 2)
    p, q, area = tl.load(instruction + 3).to(tl.int32), tl.load(instruction + 4).to(tl.int32), height * width
    for c in range(channels):
        offset = c * area.to(tl.int64)
        for start in range(0, area, BLOCK):
            i = start + tl.arange(0, BLOCK)
            x = read(src + offset + i, i < area)
            if code == DISPLACE:
                x = _displace(src + offset, i, height, width, op_arguments, shorts + source, p)
            elif code == REMAP:
                x += (
                    _weighted_pair(op_arguments + 2 * (c % 4), shorts + source + 512 * (c % 4) + x, 256, i < area)
                    + 131072
                ) >> 18
            elif code == FILTER:
                x = _filter(src + offset, i, height, width, op_arguments)
            elif code == WAVE:
                x += _wave(i, width, op_arguments + 4 * c)
            elif code == MIXING_IMAGE:
                x = read(mixing_images + source + c * q.to(tl.int64) + (i // width * p + i % width), i < area)
            else:
                partner = read(results + source * channels * area + offset + i, i < area)
                if code == ADD:
                    x = (p * (2 * x - 255) + q * (2 * partner - 255) + 256 * 2048) >> 12
                else:
                    x = _multiply(x, partner, p, q)
            tl.store(dst + offset + i, clamp(x, 0, 255), mask=i < area)
