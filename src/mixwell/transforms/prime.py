"""PRIME (Modas et al. 2022): AugMix's mixing scheme with random warps, colour maps and filters.

A warp has up to 250,000 Gaussian coefficients, and a colour map has hundreds. They are therefore drawn once, from a
fixed seed, into a bank of displacement fields and colour curves. Each draw picks an entry, whose cutoff follows the
paper's distribution, and rotates each pair of its fields by a random angle. cos θ·F₀ + sin θ·F₁ has the same
distribution as F₀ and F₁.
"""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from torch import Tensor

from mixwell import checks
from mixwell.checks import Array, PerChannel
from mixwell.kernels.extended import BANK_PADDING, Banks, ExtendedOp
from mixwell.kernels.program import Program
from mixwell.pixels import SMALL_IMAGE_MAX_SIDE, check_mean_std
from mixwell.transforms.base import ImageTransform, Plan, check_plan_type
from mixwell.transforms.chains import check_depth, check_ops, draw_depths, run_program
from mixwell.transforms.cutmix import image_size

OPS = ("warp", "color", "filter")
"""PRIME's operations. Their codes in a plan are 1, 2 and 3, and 0 pads a short chain."""
_SIMILAR_CORRUPTIONS = {
    "warp": ("elastic_transform", "glass_blur"),
    "color": ("brightness", "contrast", "gaussian_noise", "shot_noise", "impulse_noise", "speckle_noise", "saturate"),
    "filter": ("defocus_blur", "motion_blur", "gaussian_blur"),
}
_CODES = np.array([0, ExtendedOp.DISPLACE, ExtendedOp.REMAP, ExtendedOp.FILTER])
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
        if image_size(shape).min() <= SMALL_IMAGE_MAX_SIDE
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
    check_plan_type(plan, PrimePlan)

    def build_program(shape: tuple[int, ...]) -> Program:
        _, _, height, width = shape
        bank = bank_for(height, width, *plan.bank.tolist())
        num_warp_entries, area = len(bank.cutoffs), height * width
        ops, entries, values = plan.ops.ravel(), plan.entries.ravel(), plan.values.reshape(-1, 9)

        # A warp's weights get as many fractional bits as the largest possible weight allows. T is at most 0.047.
        largest = max(max(height, width) / 4, np.abs(values[:, :4]).max(initial=1))
        shift = int(np.clip(np.log2(2**15 * _FIELD_UNIT / 256 / largest), 0, 18))
        units = np.array([0, 256 * 2**shift / _FIELD_UNIT, 255 * 2**18 / _CURVE_UNIT, 4096], np.float32)
        limits = np.array([0, 32767, 32767, 64 * 4096], np.float32)[ops, None]
        arguments = np.rint(np.minimum(np.maximum(values * units[ops, None], -limits), limits)).astype(np.int64)

        field_offsets = (entries * num_warp_entries).astype(np.int64) * 4 * area
        curve_offsets = num_warp_entries * 4 * area + (entries * _NUM_CURVE_ENTRIES).astype(np.int64) * 8 * 256
        instructions = np.zeros((len(ops), 7), np.int64)  # `kernels.extended` defines the columns.
        instructions[:, 0] = _CODES[ops]
        instructions[:, 1] = np.arange(0, values.size, 9)
        instructions[:, 2] = np.where(ops == 1, field_offsets, curve_offsets)
        instructions[:, 3] = shift
        return Program.extended(instructions.reshape(*plan.ops.shape, 7), arguments, bank.banks)

    m = plan.m[:, None]
    return run_program(images, build_program, np.concatenate([m, (1 - m) * plan.weights], axis=1), mean, std)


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
        height, width = image_size(shape).tolist()
        cutoff, band, variance = author_defaults(shape)
        bank = (self.warp_cutoff or cutoff, self.color_cutoff or cutoff, self.color_band or band)
        is_used = draw_depths(self.depth, shape[0], self.width, rng)
        op_draws, entries, level_draws = rng.random((3, *is_used.shape))
        ops = np.array([1 + OPS.index(op) for op in self.ops])[(op_draws * len(self.ops)).astype(np.int64)] * is_used
        values = np.zeros((is_used.size, 9), np.float32)
        (warps, colours, filters) = (np.flatnonzero(ops == k) for k in (1, 2, 3))

        cutoffs = bank_for(height, width, *bank).cutoffs
        k = cutoffs[(entries.ravel()[warps] * len(cutoffs)).astype(np.int64)]
        min_temperature = 1 / (np.pi * height * width * np.log(k))
        max_temperature = np.maximum(min_temperature, 4 / (np.pi**3 * k**2 * np.log(k)))
        fraction = np.sin(np.pi / 2 * level_draws.ravel()[warps]) ** 2  # This follows Beta(½, ½).
        temperature = min_temperature + fraction * (max_temperature - min_temperature)
        values[warps, :4] = _random_directions(np.sqrt(temperature)[:, None] * [width, height], rng)
        variance = variance if self.color_variance is None else self.color_variance
        values[colours, :8] = _random_directions(
            np.sqrt(level_draws.ravel()[colours] * variance)[:, None].repeat(4, 1), rng
        )
        filter_stds = self.filter_std * level_draws.ravel()[filters, None]
        values[filters] = rng.standard_normal((len(filters), 9), np.float32) * filter_stds
        values[filters, 4] += 1  # A filter is the identity plus noise.
        weights, m = rng.dirichlet([1.0] * self.width, shape[0]), rng.random(shape[0])
        return PrimePlan._from_sampler(ops, entries, values.reshape(*ops.shape, 9), weights, m, np.array(bank))

    def _render(self, images: Tensor, plan: PrimePlan, mean: PerChannel | None, std: PerChannel | None) -> Tensor:
        return prime(images, plan, mean=mean, std=std)


def _random_directions(lengths: Array, rng: np.random.Generator) -> Array:
    """Return a 2-D vector in a random direction for each of `(n, k)` lengths, as an array of shape `(n, 2k)`."""
    angles = rng.random(lengths.shape, np.float32) * np.float32(2 * np.pi)
    vectors = np.stack([np.cos(angles), np.sin(angles)], axis=2) * lengths[..., None]
    return vectors.reshape(len(lengths), 2 * lengths.shape[1])
