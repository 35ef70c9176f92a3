"""Encode image operations as integers, so that every back end gives the same bytes.

An *instruction* is seven int64s: an operation code and its arguments. A *program* is an `(N, K, D, 7)` array: for
each of N images, K chains of D instructions. All floating-point work ends here, on the host.

Geometry. The arguments (a, b, c, d, e, f) have 32 fractional bits. Output pixel (x, y) reads the source at

    u = (a·x >> 16) + (b·y + c >> 16),    v = (d·x >> 16) + (e·y + f >> 16),

which have 16 fractional bits, fit in int32, and do not drift across a large image. The pixel is filled unless
-½ ≤ u < W - ½ and -½ ≤ v < H - ½. Bilinear sampling rounds u and v to 1/256 of a pixel, nearest sampling to
a whole one. Then both blend the four neighbours (borders repeat) and round down, as Pillow does.

Posterize takes a number of bits, solarize a threshold, and the four enhancements a factor with 16
fractional bits.
"""

import functools
import math
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from mixwell import checks
from mixwell.checks import Array
from mixwell.compiled import compiled
from mixwell.kernels.extended import NO_BANKS, Banks

MAX_SIDE = 16_000  # A shear of 1 doubles a coordinate, which must stay under 2¹⁵.
ONE = 1 << 16
HALF = ONE // 2
MIXUP_BITS = 15  # Mixup of bytes is b + (w·(a - b) + 2¹⁴ >> 15), with w = round(λ·2¹⁵).
LUMA = (19595, 38470, 7471)  # ITU-R 601 weights of red, green and blue, out of ONE.


class Op(IntEnum):
    """The image operations. Each follows Pillow; the comment gives the meaning of its magnitude."""

    IDENTITY = 0
    AUTOCONTRAST = 1
    EQUALIZE = 2
    POSTERIZE = 3  # bits kept, 0 to 8
    SOLARIZE = 4  # values at or above it are inverted, 0 to 256
    COLOR = 5  # a factor: 0 gives the degenerate image, 1 the original
    CONTRAST = 6  # a factor
    BRIGHTNESS = 7  # a factor
    SHARPNESS = 8  # a factor
    ROTATE = 9  # degrees anticlockwise, about the centre
    SHEAR_X = 10  # pixels to the left for each pixel down, -1 to 1
    SHEAR_Y = 11  # pixels up for each pixel to the right, -1 to 1
    TRANSLATE_X = 12  # whole pixels to the left
    TRANSLATE_Y = 13  # whole pixels up


class Program(NamedTuple):
    """Validated instructions, with the interpolation and fill of their geometric operations."""

    instructions: Array  # (N, K, D, 7) int64
    fill: Array  # (C,) int32
    rounding: int  # added to u and v before they are split into pixel and fraction
    fraction_mask: int  # 255 keeps the fraction (bilinear), 0 drops it (nearest)
    arguments: Array = np.zeros(1, np.int64)  # Only extended instructions read the arguments and the banks.
    banks: Banks = NO_BANKS

    @classmethod
    def extended(cls, instructions: Array, arguments: Array, banks: Banks = NO_BANKS) -> "Program":
        """Build a program that has only extended instructions, and so needs no fill or interpolation.

        Args:
            instructions: int64 of shape `(N, K, D, 7)`.
            arguments: The int64 numbers to which the instructions point, of any shape.
            banks: The arrays that the instructions read.

        Returns:
            The program.
        """
        return cls(instructions, _NO_FILL, 0, 0, arguments.ravel(), banks)


_NO_FILL = np.zeros(1, np.int32)
INTERPOLATIONS = {"bilinear": (128, 255), "nearest": (HALF, 0)}

_UNIT = 2.0**32
_MAX_COORDINATE = 2 * MAX_SIDE

_MIN_MAGNITUDE, _MAX_MAGNITUDE = np.full(len(Op), -360.0), np.full(len(Op), 360.0)
_MIN_MAGNITUDE[Op.POSTERIZE : Op.SHARPNESS + 1] = 0
_MAX_MAGNITUDE[Op.POSTERIZE : Op.SHARPNESS + 1] = 8, 256, 100, 100, 100, 100
_MIN_MAGNITUDE[Op.SHEAR_X :] = -1, -1, -MAX_SIDE, -MAX_SIDE
_MAX_MAGNITUDE[Op.SHEAR_X :] = 1, 1, MAX_SIDE, MAX_SIDE
HAS_INTEGER_MAGNITUDE = np.isin(np.arange(len(Op)), [Op.POSTERIZE, Op.SOLARIZE, Op.TRANSLATE_X, Op.TRANSLATE_Y])
"""Whether each operation's magnitude must be an integer, indexed by `Op`."""


@compiled
def _write_instructions(ops: Array, magnitudes: Array, height: int, width: int, instructions: Array) -> None:
    """Write the instruction of each operation over zeros."""
    for slot in np.ndindex(ops.shape):
        op, magnitude, instruction = ops[slot], magnitudes[slot], instructions[slot]
        instruction[0] = op
        if op == Op.POSTERIZE or op == Op.SOLARIZE:
            instruction[1] = int(magnitude)
        elif Op.COLOR <= op <= Op.SHARPNESS:
            instruction[1] = int(magnitude * ONE)
        elif op == Op.ROTATE:
            cos, sin = math.cos(math.radians(magnitude)) * _UNIT, math.sin(math.radians(magnitude)) * _UNIT
            centre_x, centre_y = (width - 1) / 2, (height - 1) / 2
            instruction[1] = instruction[5] = np.rint(cos)
            instruction[2], instruction[4] = np.rint(-sin), np.rint(sin)
            instruction[3] = np.rint((_UNIT - cos) * centre_x + sin * centre_y)  # The offsets keep the centre in place.
            instruction[6] = np.rint((_UNIT - cos) * centre_y - sin * centre_x)
        elif op > Op.ROTATE:
            instruction[1] = instruction[5] = _UNIT
            offset = 3 if op == Op.SHEAR_X or op == Op.TRANSLATE_X else 6
            if op == Op.SHEAR_X or op == Op.SHEAR_Y:
                instruction[2 if op == Op.SHEAR_X else 4] = int(magnitude * _UNIT)
                magnitude /= 2  # This offset puts the pivot on the corner, not on a pixel's centre.
            instruction[offset] = int(magnitude * _UNIT)


@compiled
def _affine_instructions(matrices: Array, height: int, width: int) -> tuple[Array, float]:
    """Return the instructions of `(N, 6)` matrices, and a bound on the coordinates that they compute."""
    instructions, reach = np.empty((len(matrices), 1, 1, 7), np.int64), 0.0
    for n in range(len(matrices)):
        instructions[n, 0, 0, 0] = Op.ROTATE
        for first in 0, 3:
            a, b, c = matrices[n, first], matrices[n, first + 1], matrices[n, first + 2]
            reach = max(reach, abs(c) + abs(a) * width, abs(c + b * height) + abs(a) * width)
        for k in range(6):
            instructions[n, 0, 0, 1 + k] = np.rint(matrices[n, k] * _UNIT)
    return instructions, reach


@functools.lru_cache(maxsize=256)
def _sampling(fill: checks.PerChannel, channels: int, interpolation: str) -> tuple[Array, int, int]:
    colour = np.array(check_fill(fill, channels), np.int32)
    return colour, *INTERPOLATIONS[checks.choice("interpolation", interpolation, INTERPOLATIONS)]


def encode(
    ops: Array, magnitudes: Array, shape: tuple[int, ...], fill: checks.PerChannel, interpolation: str
) -> Program:
    """Encode validated operations and magnitudes as a program.

    Args:
        ops: `Op` codes, int64 of shape `(N, K, D)`.
        magnitudes: The magnitude of each operation, float64 of the same shape.
        shape: The shape of the images, `(N, C, H, W)`.
        fill: The colour of the area that a geometric operation uncovers, as one integer or one per channel. It is in
            [0, 255], also for float images.
        interpolation: How geometric operations resample, "bilinear" or "nearest".

    Returns:
        The program, with instructions of shape `(N, K, D, 7)`.
    """
    count, channels, height, width = shape
    check_size(height, width)
    if ops.ndim != 3 or len(ops) != count or ops.shape[1] == 0:
        raise ValueError(f"the plan's ops must have shape ({count}, chains, depth), got {ops.shape}")
    instructions = np.zeros((*ops.shape, 7), np.int64)
    _write_instructions(ops, magnitudes, height, width, instructions)
    return Program(instructions, *_sampling(checks.hashable("fill", fill), channels, interpolation))


def encode_affine(matrices: Array, shape: tuple[int, ...], fill: checks.PerChannel, interpolation: str) -> Program:
    """Encode one affine warp for each image as a program.

    Args:
        matrices: The (a, b, c, d, e, f) of each image, float64 of shape `(N, 6)`. Output pixel (x, y) reads the source
            at (a·x + b·y + c, d·x + e·y + f).
        shape: The shape of the images, `(N, C, H, W)`.
        fill: The colour of the area that is uncovered, as one integer or one per channel in [0, 255].
        interpolation: "bilinear" or "nearest".

    Returns:
        The program, with instructions of shape `(N, 1, 1, 7)`.
    """
    _, channels, height, width = shape
    check_size(height, width)
    instructions, reach = _affine_instructions(matrices, height, width)
    if not reach <= _MAX_COORDINATE:
        raise ValueError(
            f"this warp of a {height}×{width} image reaches {reach:,.0f} pixels from its corner, and the limit is "
            f"{_MAX_COORDINATE:,}. Use a scale nearer to 1, a smaller shear or a smaller image."
        )
    return Program(instructions, *_sampling(checks.hashable("fill", fill), channels, interpolation))


def check_size(height: int, width: int) -> None:
    """Raise a ValueError if an image of this height and width would overflow the fixed-point coordinates."""
    if height > MAX_SIDE or width > MAX_SIDE:
        raise ValueError(f"images can be at most {MAX_SIDE} pixels on a side, got {height}×{width}")


def check_fill(fill: checks.PerChannel, channels: int | None = None) -> tuple[int, ...]:
    """Validate a fill colour, which is in [0, 255] whatever the dtype of the images.

    Args:
        fill: One integer or one per channel.
        channels: The number of channels, if it is known. A single value is then repeated for each.

    Returns:
        The colour as a tuple of integers.
    """
    values = checks.per_channel("fill", fill, channels)
    if not all(value.is_integer() and 0 <= value <= 255 for value in values):
        raise ValueError(f"fill must be integers from 0 to 255, even for float images, got {fill!r}")
    return tuple(map(int, values))


@compiled
def fixed_weights(m: Array, weights: Array) -> Array:
    """Convert mixing weights to fixed point.

    Args:
        m: The weight of each image itself, of shape `(N,)`.
        weights: The shares of its chains in the rest, of shape `(N, K)`. Each row sums to 1.

    Returns:
        int32 weights of shape `(N, 1 + K)`, with the image's first. Each row sums to exactly `ONE`.
    """
    count, chains = weights.shape
    fixed = np.empty((count, 1 + chains), np.int32)
    for n in range(count):
        cumulative, assigned = m[n], 0
        for k in range(chains):
            fixed[n, k] = int(np.rint(cumulative * ONE)) - assigned
            assigned += fixed[n, k]
            cumulative += (1 - m[n]) * weights[n, k]
        fixed[n, chains] = ONE - assigned
    return fixed


def check_operations(codes: Array, magnitudes: Array) -> None:
    """Raise a ValueError unless every operation exists and has a magnitude in its supported range.

    Args:
        codes: `Op` codes of any shape.
        magnitudes: The magnitude of each operation, of the same shape.
    """
    checks.shaped("the plan's magnitudes", magnitudes, codes.shape)
    checks.within("the plan's ops", codes, 0, len(Op) - 1)
    is_valid = (magnitudes >= _MIN_MAGNITUDE.take(codes)) & (magnitudes <= _MAX_MAGNITUDE.take(codes))
    is_valid &= (magnitudes == np.rint(magnitudes)) | ~HAS_INTEGER_MAGNITUDE.take(codes)
    if not is_valid.all():
        op, magnitude = Op(codes[~is_valid][0]), magnitudes[~is_valid][0]
        expected = "an integer" if HAS_INTEGER_MAGNITUDE[op] else "a number"
        raise ValueError(
            f"the magnitude of {op.name.lower()} must be {expected} "
            f"between {_MIN_MAGNITUDE[op]:g} and {_MAX_MAGNITUDE[op]:g}, got {magnitude}"
        )
