"""Image operations as integers: the contract that lets every back end give the same bytes.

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
    """Checked instructions, and how their geometry samples and fills."""

    instructions: Array  # (N, K, D, 7) int64
    fill: Array  # (C,) int32
    rounding: int  # added to u and v before they are split into pixel and fraction
    fraction_mask: int  # 255 keeps the fraction (bilinear), 0 drops it (nearest)
    arguments: Array = np.zeros(0, np.int64)  # These two are for the instructions of `extended`.
    banks: Banks = NO_BANKS

    @classmethod
    def extended(cls, instructions: Array, arguments: Array, banks: Banks = NO_BANKS) -> "Program":
        """One with no geometry."""
        return cls(instructions, np.zeros(1, np.int32), 0, 0, arguments.ravel(), banks)


INTERPOLATIONS = {"bilinear": (128, 255), "nearest": (HALF, 0)}

# But for rotation, an instruction is _BASE[op] with at most two of its zeros replaced by magnitude · slope.
_UNIT = 2.0**32
_BASE = np.zeros((len(Op), 7), np.int64)
_BASE[:, 0] = list(Op)
_BASE[Op.ROTATE :, [1, 5]] = 1 << 32
_FIRST = {
    **dict.fromkeys([Op.POSTERIZE, Op.SOLARIZE], (1, 1)),
    **dict.fromkeys([Op.COLOR, Op.CONTRAST, Op.BRIGHTNESS, Op.SHARPNESS], (1, ONE)),
    **{Op.SHEAR_X: (2, _UNIT), Op.SHEAR_Y: (4, _UNIT), Op.TRANSLATE_X: (3, _UNIT), Op.TRANSLATE_Y: (6, _UNIT)},
}
# These halves put a shear's pivot on the corner, not on a pixel's centre.
_SECOND = {Op.SHEAR_X: (3, _UNIT / 2), Op.SHEAR_Y: (6, _UNIT / 2)}
# Columns and slopes by operation. One with no such term writes 0 to column 2, which is why _FIRST comes last.
_LINEAR = [
    tuple(map(np.array, zip(*(terms.get(op, (2, 0.0)) for op in Op), strict=True))) for terms in (_SECOND, _FIRST)
]

_LOW, _HIGH = np.full(len(Op), -360.0), np.full(len(Op), 360.0)
_LOW[Op.POSTERIZE : Op.SHARPNESS + 1] = 0
_HIGH[Op.POSTERIZE : Op.SHARPNESS + 1] = 8, 256, 100, 100, 100, 100
_LOW[Op.SHEAR_X :] = -1, -1, -MAX_SIDE, -MAX_SIDE
_HIGH[Op.SHEAR_X :] = 1, 1, MAX_SIDE, MAX_SIDE
HAS_INTEGER_MAGNITUDE = np.isin(np.arange(len(Op)), [Op.POSTERIZE, Op.SOLARIZE, Op.TRANSLATE_X, Op.TRANSLATE_Y])
"""For each operation, whether its magnitude is a whole number."""


def encode(
    ops: Array, magnitudes: Array, shape: tuple[int, ...], fill: checks.PerChannel, interpolation: str
) -> Program:
    """Turn `(N, K, D)` operations and magnitudes, already checked, into a program for `(N, C, H, W)` images."""
    count, channels, height, width = shape
    check_size(height, width)
    if ops.ndim != 3 or len(ops) != count or ops.shape[1] == 0:
        raise ValueError(f"the plan's ops must have shape ({count}, chains, depth), got {ops.shape}")
    codes, amounts = ops.ravel(), magnitudes.ravel()

    instructions = _BASE.take(codes, axis=0)
    flat, starts = instructions.ravel(), np.arange(0, instructions.size, 7)
    for columns, slopes in _LINEAR:
        flat[starts + columns.take(codes)] = (amounts * slopes.take(codes)).astype(np.int64)
    turned = (codes == int(Op.ROTATE)).nonzero()[0]
    if turned.size:
        angle = np.radians(amounts[turned])
        cos, sin = np.cos(angle) * _UNIT, np.sin(angle) * _UNIT
        x, y, rest = (width - 1) / 2, (height - 1) / 2, _UNIT - cos
        instructions[turned, 1:] = np.rint([cos, -sin, rest * x + sin * y, sin, cos, rest * y - sin * x]).T
    colour = np.array(check_fill(fill, channels), np.int32)
    sampling = INTERPOLATIONS[checks.choice("interpolation", interpolation, INTERPOLATIONS)]
    return Program(instructions.reshape(*ops.shape, 7), colour, *sampling)


def linear_terms(codes: Array) -> tuple[Array, Array]:
    """Bases and slopes, each `(len(codes), 7)`: but for rotation, an instruction is base + trunc(magnitude · slope)."""
    dense = np.zeros((len(codes), 7))
    for columns, slopes in _LINEAR:
        dense[np.arange(len(codes)), columns[codes]] = slopes[codes]
    return _BASE[codes], dense


def check_size(height: int, width: int) -> None:
    """The arithmetic is defined up to this size."""
    if max(height, width) > MAX_SIDE:
        raise ValueError(f"images can be at most {MAX_SIDE} pixels on a side, got {height}×{width}")


def check_fill(fill: checks.PerChannel, channels: int | None = None) -> tuple[int, ...]:
    """A fill colour in bytes, whatever the dtype of the images."""
    values = checks.per_channel("fill", fill, channels)
    if not all(v.is_integer() and 0 <= v <= 255 for v in values):
        raise ValueError(f"fill must be whole numbers from 0 to 255, for float images too, got {fill!r}")
    return tuple(map(int, values))


def fixed_weights(weights: Array) -> Array:
    """Rows of weights that sum to 1, as int32 rows that sum to exactly ONE."""
    edges = np.zeros((weights.shape[1] + 1, len(weights)))
    np.rint(weights.T.cumsum(0) * ONE, out=edges[1:])
    edges[-1] = ONE
    return (edges[1:] - edges[:-1]).T.astype(np.int32, order="C")


def check_operations(codes: Array, amounts: Array) -> None:
    """Every operation exists, and its magnitude is within the range that the arithmetic is defined for."""
    checks.shaped("the plan's magnitudes", amounts, codes.shape)
    checks.within("the plan's ops", codes, 0, len(Op) - 1)
    good = (amounts >= _LOW.take(codes)) & (amounts <= _HIGH.take(codes))
    good &= (amounts == np.rint(amounts)) | ~HAS_INTEGER_MAGNITUDE.take(codes)
    if not good.all():
        op, amount = Op(codes[~good][0]), amounts[~good][0]
        raise ValueError(
            f"the magnitude of {op.name.lower()} must be a {'whole ' if HAS_INTEGER_MAGNITUDE[op] else ''}number "
            f"between {_LOW[op]:g} and {_HIGH[op]:g}, got {amount}"
        )
