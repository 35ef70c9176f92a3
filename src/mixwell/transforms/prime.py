"""PRIME (Modas et al. 2022): AugMix's mixing scheme with random warps, colour maps and filters.

A warp has up to 250,000 Gaussian coefficients, and a colour map has hundreds. They are therefore drawn once, from a
fixed seed, into a bank of displacement fields and colour curves. Each draw picks an entry, whose cutoff follows the
paper's distribution, and rotates each pair of its fields by a random angle. cos θ·F₀ + sin θ·F₁ has the same
distribution as F₀ and F₁.
"""

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from torch import Tensor

from mixwell import checks
from mixwell.checks import Array, PerChannel
from mixwell.compiled import compiled
from mixwell.kernels.extended import BANK_PADDING, Banks, ExtendedOp
from mixwell.kernels.program import Program, check_size, fixed_weights
from mixwell.pixels import SMALL_IMAGE_MAX_SIDE, check_mean_std
from mixwell.transforms.base import ImageTransform, transform_tensor
from mixwell.transforms.batch import LazyBatch
from mixwell.transforms.boxes import image_size
from mixwell.transforms.chains import add_program, chain_lengths, check_depth, check_ops, depth_range, draw_dirichlet
from mixwell.transforms.plans import Plan, check_plan_type

OPS = ("warp", "color", "filter")
"""PRIME's operations. Their codes in a plan are 1, 2 and 3, and 0 pads a short chain."""
_SIMILAR_CORRUPTIONS = {
    "warp": ("elastic_transform", "glass_blur"),
    "color": ("brightness", "contrast", "gaussian_noise", "shot_noise", "impulse_noise", "speckle_noise", "saturate"),
    "filter": ("defocus_blur", "motion_blur", "gaussian_blur"),
}
_WARP, _COLOR, _FILTER = 1, 2, 3
_FIELD_UNIT, _CURVE_UNIT = 2048, 512  # The int16 values that represent 1.0 in a bank.
_NUM_CURVE_ENTRIES = 2048
_MAX_FIELD_ENTRIES = 512
_MAX_FIELD_BYTES = 32 << 20


@dataclass(frozen=True, eq=False)
class PrimePlan(Plan):
    """The random choices of PRIME for one batch.

    Attributes:
        ops: int64 of shape `(N, chains, depth)`. 1 is a warp, 2 a colour map and 3 a filter, and 0 pads a short chain.
        entries: float64 of the same shape, in [0, 1), which chooses each operation's entry in the bank.
        values: float32 of shape `(N, chains, depth, 9)`. For a warp, the first four weight its fields, in pixels, with
            two for x and two for y. For a colour map, the first eight weight its curves, with two for each channel. For
            a filter, they are the 3×3 taps.
        weights: The weight of each chain, float64 of shape `(N, chains)`. Each row sums to 1.
        m: The weight of the original image, float64 of shape `(N,)` in [0, 1].
        bank: The three integers that define the bank, which are the warp cutoff, colour cutoff and colour band.
    """

    ops: Array
    entries: Array
    values: Array
    weights: Array
    m: Array
    bank: Array

    def __post_init__(self) -> None:
        self._freeze(
            ops=np.int64, entries=np.float64, values=np.float32, weights=np.float64, m=np.float64, bank=np.int64
        )
        shape = (*self.ops.shape, 1, 1, 1)[:3]
        shapes = {
            "ops": shape,
            "entries": shape,
            "values": (*shape, 9),
            "weights": shape[:2],
            "m": shape[:1],
            "bank": (3,),
        }
        for name, expected in shapes.items():
            checks.shaped(f"the plan's {name}", getattr(self, name), expected)
        limits = {
            "ops": (0, 3),
            "entries": (0, 1 - 1e-12),
            "values": (-1e4, 1e4),
            "weights": (0, 1 + 1e-6),
            "m": (0, 1),
            "bank": (1, 1000),
        }
        for name, (low, high) in limits.items():
            checks.within(f"the plan's {name}", getattr(self, name), low, high)
        checks.within("the sum of an image's weights", self.weights.sum(-1), 1 - 1e-6, 1 + 1e-6)


class Bank(NamedTuple):
    """The precomputed displacement fields and colour curves for one image size.

    Attributes:
        cutoffs: The cutoff frequency of each warp entry.
        banks: Four `(H, W)` fields for each warp entry, followed by eight curves of 256 values for each colour entry.
    """

    cutoffs: Array
    banks: Banks


class AuthorDefaults(NamedTuple):
    """The authors' values of the settings that depend on the image size."""

    cutoff: int
    color_band: int
    color_variance: float


def author_defaults(shape: tuple[int, ...]) -> AuthorDefaults:
    """Return the authors' 32 px settings if a batch shape's shorter side is at most 64, or else their 224 px ones."""
    return (
        AuthorDefaults(100, 1000, 0.01)
        if min(image_size(shape)) <= SMALL_IMAGE_MAX_SIDE
        else AuthorDefaults(500, 20, 0.05)
    )


def warp_cutoffs(max_cutoff: int, count: int) -> Array:
    """Return `count` evenly spaced quantiles of the paper's distribution of the cutoff K, up to `max_cutoff`.

    Quantiles let a small bank represent the distribution as well as a large one does.
    """
    rng = np.random.default_rng(0)
    drawn = np.floor(2 + rng.beta(0.5, 0.5, 100_000) * (rng.integers(3, max(max_cutoff, 3) + 1, 100_000) - 1))
    return np.quantile(drawn, (np.arange(count) + 0.5) / count, method="nearest").astype(np.int64)


def _sine_basis(points: int, cutoff: int) -> Array:
    return np.sin(np.pi * np.linspace(0, 1, points)[:, None] * np.arange(1, cutoff + 1)).astype(np.float32)


def warp_fields(cutoff: int, height: int, width: int, rng: np.random.Generator) -> Array:
    """Draw four displacement fields Σ cᵢⱼ·sin(πiu)·sin(πjv), with cᵢⱼ ~ N(0, 1 / (i² + j²)).

    Args:
        cutoff: The highest frequency √(i² + j²).
        height: The height of the fields.
        width: The width of the fields.
        rng: The source of randomness.

    Returns:
        A float32 array of shape `(4, H, W)`.
    """
    radius = np.hypot(*np.mgrid[1 : cutoff + 1, 1 : cutoff + 1]).astype(np.float32)
    coefficients = rng.standard_normal((4, cutoff, cutoff), np.float32) * (radius < cutoff + 0.5) / radius
    return _sine_basis(height, cutoff) @ coefficients @ _sine_basis(width, cutoff).T


@functools.lru_cache(maxsize=4)
def bank_for(height: int, width: int, warp_cutoff: int, color_cutoff: int, band: int) -> Bank:
    """Build the bank of fields and curves. Larger images get fewer fields, to limit memory.

    Args:
        height: The height of the images.
        width: The width of the images.
        warp_cutoff: The highest frequency of a warp.
        color_cutoff: The highest frequency of a colour map.
        band: The number of consecutive frequencies in a colour map.

    Returns:
        The bank, which is the same for the same arguments.
    """
    rng = np.random.default_rng(1)
    cutoffs = warp_cutoffs(warp_cutoff, np.clip(_MAX_FIELD_BYTES // (8 * height * width), 4, _MAX_FIELD_ENTRIES))
    fields = [_to_fixed_point(warp_fields(cutoff, height, width, rng), _FIELD_UNIT) for cutoff in cutoffs]
    last = 1 + (np.arange(_NUM_CURVE_ENTRIES) * color_cutoff // _NUM_CURVE_ENTRIES)[:, None, None]
    first = rng.integers(1, last + 1) if band < color_cutoff else 1
    frequencies = np.arange(1, color_cutoff + 1)
    in_band = (frequencies >= first) & (frequencies < first + band) & (frequencies <= last)
    coefficients = rng.standard_normal((_NUM_CURVE_ENTRIES, 8, color_cutoff), np.float32) * in_band
    curves = _to_fixed_point(coefficients.reshape(-1, color_cutoff) @ _sine_basis(256, color_cutoff).T, _CURVE_UNIT)
    return Bank(cutoffs, Banks(shorts=np.concatenate([*fields, curves, np.zeros(BANK_PADDING, np.int16)])))


def _to_fixed_point(values: Array, unit: int) -> Array:
    return np.rint(values * unit).clip(-32767, 32767).astype(np.int16).ravel()


def prime(images: Tensor, plan: PrimePlan, *, mean: PerChannel | None = None, std: PerChannel | None = None) -> Tensor:
    """Apply each image's chains of warps, colour maps and filters, and mix their results with the image.

    Args:
        images: Images of shape `(N, C, H, W)` or clips of shape `(N, T, C, H, W)`, as uint8 or as floats in [0, 1].
        plan: The chains and mixing weights of each image.
        mean: The mean to subtract, on the scale of [0, 1], as one number or one per channel. Pass it together with
            `std` to normalise the output.
        std: The standard deviation to divide by, in the same form as `mean`.

    Returns:
        The augmented images, with the shape and dtype of the input. With `mean` and `std` they are normalised, and
            uint8 input gives float32.
    """
    return transform_tensor(images, lambda batch: add_prime(batch, plan), mean, std)


def add_prime(batch: LazyBatch, plan: PrimePlan) -> None:
    """Add the chains of a plan to a batch."""
    check_plan_type(plan, PrimePlan)
    height, width = batch.shape[-2:]
    check_size(height, width)
    bank = bank_for(height, width, *plan.bank.tolist())
    instructions, arguments = _encode(plan.ops, plan.entries, plan.values, len(bank.cutoffs), height, width)
    add_program(batch, Program.extended(instructions, arguments, bank.banks), fixed_weights(plan.m, plan.weights))


@compiled
def _encode(
    ops: Array, entries: Array, values: Array, num_warp_entries: int, height: int, width: int
) -> tuple[Array, Array]:
    """Return the instructions and their arguments, whose columns `kernels.extended` defines."""
    # A warp's weights get as many fractional bits as the largest possible weight allows. T is at most 0.047.
    largest = max(height, width) / 4
    for slot in np.ndindex(ops.shape):
        for i in range(4):
            largest = max(largest, abs(values[slot][i]))
    shift = int(min(max(math.log2(2**15 * _FIELD_UNIT / 256 / largest), 0), 18))

    instructions, arguments = np.zeros((*ops.shape, 7), np.int64), np.zeros(values.shape, np.int64)
    field_size = 4 * height * width
    for number, slot in enumerate(np.ndindex(ops.shape)):
        instruction = instructions[slot]
        if ops[slot] == _WARP:
            instruction[0], unit, limit = ExtendedOp.DISPLACE, 256 * 2**shift / _FIELD_UNIT, 32767
            instruction[2] = int(entries[slot] * num_warp_entries) * field_size
        elif ops[slot] == _COLOR:
            instruction[0], unit, limit = ExtendedOp.REMAP, 255 * 2**18 / _CURVE_UNIT, 32767
            instruction[2] = num_warp_entries * field_size + int(entries[slot] * _NUM_CURVE_ENTRIES) * 8 * 256
        elif ops[slot] == _FILTER:
            instruction[0], unit, limit = ExtendedOp.FILTER, 4096, 64 * 4096
        else:
            continue
        instruction[1], instruction[3] = 9 * number, shift
        for i in range(9):
            arguments[slot][i] = min(max(np.rint(values[slot][i] * np.float32(unit)), -limit), limit)
    return instructions, arguments


@compiled
def _draw_ops(draws: Array, codes: Array, lengths: Array) -> tuple[Array, int, int]:
    """Return the operations, and how many angles and how many normal numbers they need."""
    ops, num_angles, num_normals = np.zeros(draws.shape, np.int64), 0, 0
    for n, k in np.ndindex(lengths.shape):
        for d in range(lengths[n, k]):
            op = ops[n, k, d] = codes[int(draws[n, k, d] * len(codes))]
            num_angles += 2 if op == _WARP else 4 if op == _COLOR else 0
            num_normals += 9 if op == _FILTER else 0
    return ops, num_angles, num_normals


@compiled
def _draw_values(
    ops: Array,
    draws: Array,
    turns: Array,
    normals: Array,
    cutoffs: Array,
    height: int,
    width: int,
    color_variance: float,
    filter_std: float,
) -> Array:
    """Return a plan's values. The rows of `draws` choose each operation, its entry in the bank and its level."""
    values, next_turn, next_normal = np.zeros((*ops.shape, 9), np.float32), 0, 0
    for op in _WARP, _COLOR:
        for slot in np.ndindex(ops.shape):
            if ops[slot] != op:
                continue
            if op == _WARP:
                k = cutoffs[int(draws[1][slot] * len(cutoffs))]
                min_temperature = 1 / (math.pi * height * width * math.log(k))
                max_temperature = max(min_temperature, 4 / (math.pi**3 * k**2 * math.log(k)))
                fraction = math.sin(math.pi / 2 * draws[2][slot]) ** 2  # This follows Beta(½, ½).
                variance = min_temperature + fraction * (max_temperature - min_temperature)
            else:
                variance = draws[2][slot] * color_variance
            for pair in range(2 if op == _WARP else 4):  # Each pair is a vector in a random direction.
                length = math.sqrt(variance) * (1 if op == _COLOR else height if pair else width)
                angle = turns[next_turn] * np.float32(2 * math.pi)
                values[slot][2 * pair], values[slot][2 * pair + 1] = math.cos(angle) * length, math.sin(angle) * length
                next_turn += 1
    for slot in np.ndindex(ops.shape):
        if ops[slot] == _FILTER:
            for i in range(9):
                values[slot][i] = normals[next_normal + i] * (filter_std * draws[2][slot])
            values[slot][4] += 1  # A filter is the identity plus noise.
            next_normal += 9
    return values


@functools.lru_cache(maxsize=16)
def _codes(names: tuple[str, ...]) -> Array:
    return np.array([1 + OPS.index(name) for name in names])


def draw_prime(
    shape: tuple[int, ...],
    rng: np.random.Generator,
    *,
    width: int,
    depth: tuple[int, int],
    ops: tuple[str, ...],
    bank: tuple[int, int, int],
    color_variance: float,
    filter_std: float,
) -> PrimePlan:
    """Draw a plan for a batch of this shape. `PRIME` describes the settings, and `PrimePlan` the bank."""
    count, size = shape[0], image_size(shape)
    check_size(*size)
    lengths = chain_lengths(rng.random((count, width)), *depth)
    draws = rng.random((3, count, width, depth[1]))
    codes, num_angles, num_normals = _draw_ops(draws[0], _codes(ops), lengths)
    turns, normals = rng.random(num_angles, np.float32), rng.standard_normal(num_normals, np.float32)
    cutoffs = bank_for(*size, *bank).cutoffs
    values = _draw_values(codes, draws, turns, normals, cutoffs, *size, float(color_variance), float(filter_std))
    weights, m = draw_dirichlet(1.0, count, width, rng), rng.random(count)
    return PrimePlan._from_sampler(codes, draws[1], values, weights, m, np.array(bank))


class PRIME(ImageTransform[PrimePlan]):
    """Mix each image with the results of random chains of warps, colour maps and filters.

    It accepts the same inputs as `AugMix`. A setting that is None takes the authors' value for 32 px if the shorter
    side is at most 64 pixels, and their value for 224 px otherwise.

    Args:
        width: The number of chains.
        depth: The number of operations in a chain, or a (min, max) range to draw it from.
        ops: The operations to draw from, out of "warp", "color" and "filter".
        warp_cutoff: The highest frequency of a warp. The authors use 100 at 32 px and 500 at 224 px.
        color_cutoff: The highest frequency of a colour map. The authors use 100 at 32 px and 500 at 224 px.
        color_band: The number of consecutive frequencies in a colour map. The authors use all at 32 px and 20 at 224
            px.
        color_variance: The largest variance of a colour map's coefficients. The authors use 0.01 at 32 px and 0.05 at
            224 px.
        filter_std: The largest standard deviation of a filter's taps.
        mean: The mean to subtract, on the scale of [0, 1], as one number or one per channel. Pass it together with
            `std` to normalise the output.
        std: The standard deviation to divide by, in the same form as `mean`.
    """

    no_masks_reason = "it blends warped copies of the image, which no single mask or box describes"

    def __init__(
        self,
        *,
        width: int = 3,
        depth: int | tuple[int, int] = (1, 3),
        ops: Sequence[str] = OPS,
        warp_cutoff: int | None = None,
        color_cutoff: int | None = None,
        color_band: int | None = None,
        color_variance: float | None = None,
        filter_std: float = 4.0,
        mean: PerChannel | None = None,
        std: PerChannel | None = None,
    ) -> None:
        super().__init__()
        self.width = checks.integer("width", width, 1, 64)
        self.depth = check_depth(depth)
        self.ops = check_ops(ops, OPS)
        self.warp_cutoff = None if warp_cutoff is None else checks.integer("warp_cutoff", warp_cutoff, 3, 1000)
        self.color_cutoff = None if color_cutoff is None else checks.integer("color_cutoff", color_cutoff, 1, 1000)
        self.color_band = None if color_band is None else checks.integer("color_band", color_band, 1, 1000)
        self.color_variance = (
            None if color_variance is None else checks.number("color_variance", color_variance, 0, 0.06)
        )
        self.filter_std = checks.number("filter_std", filter_std, 0, 10)
        self.mean, self.std = check_mean_std(mean, std)

    @property
    def resembles(self) -> Mapping[str, Sequence[str]]:
        return {f"random {op}s": _SIMILAR_CORRUPTIONS[op] for op in OPS if op in self.ops}

    def _draw(self, shape: tuple[int, ...], rng: np.random.Generator) -> PrimePlan:
        cutoff, band, variance = author_defaults(shape)
        return draw_prime(
            shape,
            rng,
            width=self.width,
            depth=depth_range(self.depth),
            ops=tuple(self.ops),
            bank=(self.warp_cutoff or cutoff, self.color_cutoff or cutoff, self.color_band or band),
            color_variance=variance if self.color_variance is None else self.color_variance,
            filter_std=self.filter_std,
        )

    def _apply_plan(self, batch: LazyBatch, plan: PrimePlan) -> None:
        add_prime(batch, plan)
