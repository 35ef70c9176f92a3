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

from collections.abc import Mapping
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from mixwell import checks
from mixwell.checks import Array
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
    arguments: Array = np.zeros(0, np.int64)  # Only extended instructions read the arguments and the banks.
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
        return cls(instructions, np.zeros(1, np.int32), 0, 0, arguments.ravel(), banks)


INTERPOLATIONS = {"bilinear": (128, 255), "nearest": (HALF, 0)}

# Except for a rotation, an instruction is _BASE_INSTRUCTIONS[op] with at most two of its zeros replaced by
# magnitude · slope. The tables of terms give the (column, slope) of each replacement.
_UNIT = 2.0**32
_BASE_INSTRUCTIONS = np.zeros((len(Op), 7), np.int64)
_BASE_INSTRUCTIONS[:, 0] = list(Op)
_BASE_INSTRUCTIONS[Op.ROTATE :, [1, 5]] = 1 << 32
_MAIN_TERMS = {
    **dict.fromkeys([Op.POSTERIZE, Op.SOLARIZE], (1, 1)),
    **dict.fromkeys([Op.COLOR, Op.CONTRAST, Op.BRIGHTNESS, Op.SHARPNESS], (1, ONE)),
    **{Op.SHEAR_X: (2, _UNIT), Op.SHEAR_Y: (4, _UNIT), Op.TRANSLATE_X: (3, _UNIT), Op.TRANSLATE_Y: (6, _UNIT)},
}
# These halves put a shear's pivot on the corner, not on a pixel's centre.
_PIVOT_TERMS = {Op.SHEAR_X: (3, _UNIT / 2), Op.SHEAR_Y: (6, _UNIT / 2)}


def _columns_and_slopes(terms: Mapping[Op, tuple[int, float]]) -> tuple[Array, Array]:
    """Return the terms as two arrays indexed by operation. An operation with no term writes 0 to column 2."""
    columns, slopes = zip(*(terms.get(op, (2, 0.0)) for op in Op), strict=True)
    return np.array(columns), np.array(slopes)


# The main terms come last, so that a missing pivot term cannot overwrite one with its 0.
_LINEAR_TERMS = [_columns_and_slopes(_PIVOT_TERMS), _columns_and_slopes(_MAIN_TERMS)]

_MIN_MAGNITUDE, _MAX_MAGNITUDE = np.full(len(Op), -360.0), np.full(len(Op), 360.0)
_MIN_MAGNITUDE[Op.POSTERIZE : Op.SHARPNESS + 1] = 0
_MAX_MAGNITUDE[Op.POSTERIZE : Op.SHARPNESS + 1] = 8, 256, 100, 100, 100, 100
_MIN_MAGNITUDE[Op.SHEAR_X :] = -1, -1, -MAX_SIDE, -MAX_SIDE
_MAX_MAGNITUDE[Op.SHEAR_X :] = 1, 1, MAX_SIDE, MAX_SIDE
HAS_INTEGER_MAGNITUDE = np.isin(np.arange(len(Op)), [Op.POSTERIZE, Op.SOLARIZE, Op.TRANSLATE_X, Op.TRANSLATE_Y])
"""Whether each operation's magnitude must be an integer, indexed by `Op`."""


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
    codes, flat_magnitudes = ops.ravel(), magnitudes.ravel()

    instructions = _BASE_INSTRUCTIONS.take(codes, axis=0)
    flat, starts = instructions.ravel(), np.arange(0, instructions.size, 7)
    for columns, slopes in _LINEAR_TERMS:
        flat[starts + columns.take(codes)] = (flat_magnitudes * slopes.take(codes)).astype(np.int64)
    rotations = (codes == int(Op.ROTATE)).nonzero()[0]
    if rotations.size:
        angle = np.radians(flat_magnitudes[rotations])
        cos, sin = np.cos(angle) * _UNIT, np.sin(angle) * _UNIT
        centre_x, centre_y, one_minus_cos = (width - 1) / 2, (height - 1) / 2, _UNIT - cos
        offset_x = one_minus_cos * centre_x + sin * centre_y  # The offsets keep the centre in place.
        offset_y = one_minus_cos * centre_y - sin * centre_x
        instructions[rotations, 1:] = np.rint([cos, -sin, offset_x, sin, cos, offset_y]).T
    colour = np.array(check_fill(fill, channels), np.int32)
    sampling = INTERPOLATIONS[checks.choice("interpolation", interpolation, INTERPOLATIONS)]
    return Program(instructions.reshape(*ops.shape, 7), colour, *sampling)


def linear_terms(codes: Array) -> tuple[Array, Array]:
    """Return the bases and slopes for which an instruction is base + trunc(magnitude · slope), except for a rotation.

    Args:
        codes: `Op` codes of shape `(n,)`.

    Returns:
        The int64 bases and the float64 slopes, both of shape `(n, 7)`.
    """
    dense = np.zeros((len(codes), 7))
    for columns, slopes in _LINEAR_TERMS:
        dense[np.arange(len(codes)), columns[codes]] = slopes[codes]
    return _BASE_INSTRUCTIONS[codes], dense


def check_size(height: int, width: int) -> None:
    """Raise a ValueError if an image of this height and width would overflow the fixed-point coordinates."""
    if max(height, width) > MAX_SIDE:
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


def fixed_weights(weights: Array) -> Array:
    """Convert mixing weights to fixed point.

    Args:
        weights: Floats of shape `(N, K)`, whose rows sum to 1.

    Returns:
        int32 weights of the same shape, whose rows sum to exactly `ONE`.
    """
    cumulative = np.zeros((weights.shape[1] + 1, len(weights)))
    np.rint(weights.T.cumsum(0) * ONE, out=cumulative[1:])
    cumulative[-1] = ONE
    return (cumulative[1:] - cumulative[:-1]).T.astype(np.int32, order="C")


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
