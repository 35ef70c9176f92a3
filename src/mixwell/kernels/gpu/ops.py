"""Apply one operation to one image in one Triton program. `src` and `dst` point to contiguous uint8 (C, H, W).

The arithmetic is that of `kernels.reference`. Divisions have no negative operand, since Triton rounds them
towards zero.
"""

from typing import TypeAlias

import triton
import triton.language as tl

from mixwell.kernels import program

Value: TypeAlias = tl.tensor

BLOCK = tl.constexpr(1024)
HALF = tl.constexpr(program.HALF)
RED, GREEN, BLUE = (tl.constexpr(weight) for weight in program.LUMA)
AUTOCONTRAST, EQUALIZE, POSTERIZE, SOLARIZE, COLOR, CONTRAST, BRIGHTNESS, SHARPNESS, ROTATE = (
    tl.constexpr(int(op)) for op in list(program.Op)[1:10]
)


@triton.jit
def read(pointers: Value, mask: Value) -> Value:
    """Load bytes as int32, with 0 where `mask` is false."""
    return tl.load(pointers, mask=mask, other=0).to(tl.int32)


@triton.jit
def clamp(x: Value, low: Value, high: Value) -> Value:
    """Limit `x` to [low, high]."""
    return tl.minimum(tl.maximum(x, low), high)


@triton.jit
def _histogram_op(src: Value, dst: Value, area: Value, op: Value, table: Value) -> None:
    """Apply autocontrast or equalize to one plane, through a lookup table that is built from its histogram."""
    levels = tl.arange(0, 256)
    counts = tl.zeros([256], tl.int32)
    for start in range(0, area, BLOCK):
        i = start + tl.arange(0, BLOCK)
        counts += tl.histogram(read(src + i, i < area), 256)
    counts -= tl.where(levels == 0, tl.cdiv(area, BLOCK) * BLOCK - area, 0)  # Masked reads were counted as zeros.
    low, high = tl.min(tl.where(counts > 0, levels, 255)), tl.max(tl.where(counts > 0, levels, 0))
    step = (area - tl.sum(tl.where(levels == high, counts, 0))) // 255
    numerator = tl.where(op == EQUALIZE, tl.cumsum(counts, 0) - counts + step // 2, tl.maximum(levels - low, 0) * 255)
    denominator = tl.where(op == EQUALIZE, step, high - low)
    tl.store(
        table + levels, tl.where(denominator > 0, tl.minimum(numerator // tl.maximum(denominator, 1), 255), levels)
    )
    tl.debug_barrier()
    for start in range(0, area, BLOCK):
        i = start + tl.arange(0, BLOCK)
        tl.store(dst + i, tl.load(table + read(src + i, i < area)), mask=i < area)
    tl.debug_barrier()  # The next plane writes the same table.


@triton.jit
def _luma(src: Value, i: Value, area: Value, channels: Value) -> Value:
    gap = tl.where(channels >= 3, area, 0)  # With fewer channels all three reads are the first, which is its own luma.
    red, green, blue = (read(src + i, i < area), read(src + gap + i, i < area), read(src + 2 * gap + i, i < area))
    return (red * RED + green * GREEN + blue * BLUE + HALF) >> 16


@triton.jit
def _mean_luma(src: Value, area: Value, channels: Value) -> Value:
    total = (area // 2).to(tl.int64)
    for start in range(0, area, BLOCK):
        total += tl.sum(_luma(src, start + tl.arange(0, BLOCK), area, channels))
    return (total // area).to(tl.int32)


@triton.jit
def _smooth(plane: Value, x: Value, i: Value, height: Value, width: Value) -> Value:
    """Return the 3×3 mean that counts its centre five times. Border pixels keep their value."""
    row, column = i // width, i % width
    inner = (row > 0) & (row < height - 1) & (column > 0) & (column < width - 1)
    total = 4 * x + 6
    for dy in range(-1, 2):
        for dx in range(-1, 2):
            total += read(plane + (i + dy * width + dx), inner)
    return tl.where(inner, total // 13, x)


@triton.jit
def _tone(src: Value, dst: Value, channels: Value, height: Value, width: Value, op: Value, argument: Value) -> None:
    """Apply posterize, solarize or an enhancement, which is degenerate + factor·(x - degenerate)."""
    area, grey = height * width, argument * 0
    if op == CONTRAST:
        grey = _mean_luma(src, area, channels)
    for c in range(channels):
        offset = c * area.to(tl.int64)
        for start in range(0, area, BLOCK):
            i = start + tl.arange(0, BLOCK)
            x = read(src + offset + i, i < area)
            if op == POSTERIZE:
                x = x >> (8 - argument) << (8 - argument)
            elif op == SOLARIZE:
                x = tl.where(x >= argument, 255 - x, x)
            else:
                degenerate = x * 0 + grey
                if op == COLOR:
                    degenerate = tl.where((channels >= 3) & (c < 3), _luma(src, i, area, channels), x)
                elif op == SHARPNESS:
                    degenerate = _smooth(src + offset, x, i, height, width)
                x = clamp(degenerate + ((x - degenerate) * argument >> 16), 0, 255)
            tl.store(dst + offset + i, x, mask=i < area)


@triton.jit
def _axis(row: Value, x: Value, y: Value, size: Value, rounding: Value, fraction_mask: Value) -> tuple[Value, ...]:
    """Return, for one axis, the two source pixels, the second one's weight, and whether they are in the image."""
    u = (tl.load(row) * x >> 16).to(tl.int32) + ((tl.load(row + 1) * y + tl.load(row + 2)) >> 16).to(tl.int32)
    pixel, inside = (u + rounding) >> 16, (u >= -HALF) & (u < (size << 16) - HALF)
    return (clamp(pixel, 0, size - 1), clamp(pixel + 1, 0, size - 1), (u + rounding) >> 8 & fraction_mask, inside)


@triton.jit
def _warp(src: Value, dst: Value, channels: Value, height: Value, width: Value, matrix: Value, sampling: Value) -> None:
    area, rounding, fraction_mask = height * width, tl.load(sampling), tl.load(sampling + 1)
    for start in range(0, area, BLOCK):
        i = start + tl.arange(0, BLOCK)
        left, right, weight_x, in_columns = _axis(matrix, i % width, i // width, width, rounding, fraction_mask)
        upper, lower, weight_y, in_rows = _axis(matrix + 3, i % width, i // width, height, rounding, fraction_mask)
        inside = in_columns & in_rows & (i < area)
        for c in range(channels):
            offset = c * area.to(tl.int64)
            above, below = src + offset + upper * width, src + offset + lower * width
            top = read(above + left, inside) * (256 - weight_x) + read(above + right, inside) * weight_x
            bottom = read(below + left, inside) * (256 - weight_x) + read(below + right, inside) * weight_x
            value = tl.where(inside, (top * (256 - weight_y) + bottom * weight_y) >> 16, tl.load(sampling + 2 + c))
            tl.store(dst + offset + i, value, mask=i < area)


@triton.jit
def apply(
    src: Value,
    dst: Value,
    channels: Value,
    height: Value,
    width: Value,
    instruction: Value,
    sampling: Value,
    table: Value,
) -> None:
    """Run one instruction on one image.

    Args:
        src: A pointer to the input image.
        dst: A pointer to the output image.
        channels: The number of channels.
        height: The height of the image.
        width: The width of the image.
        instruction: A pointer to the seven integers of the instruction.
        sampling: A pointer to the rounding, the fraction mask, and the fill of each channel.
        table: A pointer to 256 bytes of scratch memory.
    """
    op, area = tl.load(instruction).to(tl.int32), height * width
    if op >= ROTATE:
        _warp(src, dst, channels, height, width, instruction + 1, sampling)
    elif op >= POSTERIZE:
        _tone(src, dst, channels, height, width, op, tl.load(instruction + 1).to(tl.int32))
    else:
        for c in range(channels):
            _histogram_op(src + c * area.to(tl.int64), dst + c * area.to(tl.int64), area, op, table)
