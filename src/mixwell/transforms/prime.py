"""PRIME (Modas et al. 2022): AugMix's scheme over random warps, colour maps and filters.

A warp has up to 250,000 Gaussian coefficients, and a colour map hundreds. They are drawn once, from a fixed seed, into
a bank of fields and curves. A draw takes an entry, whose cutoff has the paper's distribution, and turns each pair of
its fields by a random angle: cos θ·F₀ + sin θ·F₁ is again such a field.
"""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from torch import Tensor

from mixwell import checks
from mixwell.checks import Array, PerChannel
from mixwell.kernels.extended import SLACK, Banks, Code
from mixwell.kernels.program import Program
from mixwell.pixels import SMALL, check_statistics
from mixwell.transforms.base import ImageTransform, Plan, check_plan_type
from mixwell.transforms.chains import check_depth, check_ops, draw_depths, run_program
from mixwell.transforms.cutmix import image_size

OPS = ("warp", "color", "filter")
"""In a plan they are 1, 2 and 3, and 0 pads a short chain."""
_RESEMBLES = {
    "warp": ("elastic_transform", "glass_blur"),
    "color": ("brightness", "contrast", "gaussian_noise", "shot_noise", "impulse_noise", "speckle_noise", "saturate"),
    "filter": ("defocus_blur", "motion_blur", "gaussian_blur"),
}
_CODES = np.array([0, Code.DISPLACE, Code.REMAP, Code.FILTER])
_FIELD, _CURVE = 2048, 512  # A bank's shorts for a value of 1.
_CURVES, _MOST_FIELDS, _FIELD_BYTES = 2048, 512, 32 << 20


@dataclass(frozen=True, eq=False)
class PrimePlan(Plan):
    """`ops` and `entries` are `(N, chains, depth)`, and `values` has nine numbers for each operation.

    `entries` in [0, 1) choose from the bank. A warp's first four `values` weigh its fields, in pixels: two across, and
    two down. A colour map's first eight weigh its curves, two for each channel. A filter's are its taps.
    `weights` and `m` are as in `AugMixPlan`. `bank` holds the warps' cutoff, and the colour maps' cutoff and band.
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
        for name, wanted in {
            "ops": shape,
            "entries": shape,
            "values": (*shape, 9),
            "weights": shape[:2],
            "m": shape[:1],
            "bank": (3,),
        }.items():
            checks.shaped(f"the plan's {name}", getattr(self, name), wanted)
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
    """Four fields for each of `cutoffs`, then eight curves for each of `_CURVES` entries."""

    cutoffs: Array
    banks: Banks


class Authors(NamedTuple):
    """The settings that depend on the size of the images."""

    cutoff: int
    color_band: int
    color_variance: float


def authors_settings(shape: tuple[int, ...]) -> Authors:
    """Those for 32 px up to a shorter side of 64, and for 224 px above."""
    return Authors(100, 1000, 0.01) if image_size(shape).min() <= SMALL else Authors(500, 20, 0.05)


def warp_cutoffs(most: int, count: int) -> Array:
    """K at evenly spaced quantiles of its distribution, so that a small bank is as fair as a large one."""
    rng = np.random.default_rng(0)
    drawn = np.floor(2 + rng.beta(0.5, 0.5, 100_000) * (rng.integers(3, max(most, 3) + 1, 100_000) - 1))
    return np.quantile(drawn, (np.arange(count) + 0.5) / count, method="nearest").astype(np.int64)


def _sines(points: int, cutoff: int) -> Array:
    return np.sin(np.pi * np.linspace(0, 1, points)[:, None] * np.arange(1, cutoff + 1)).astype(np.float32)


def warp_fields(cutoff: int, height: int, width: int, rng: np.random.Generator) -> Array:
    """Four of Σ cᵢⱼ·sin(πiu)·sin(πjv), with cᵢⱼ ~ N(0, 1 / (i² + j²)) inside the cutoff."""
    radius = np.hypot(*np.mgrid[1 : cutoff + 1, 1 : cutoff + 1]).astype(np.float32)
    coefficients = rng.standard_normal((4, cutoff, cutoff), np.float32) * (radius < cutoff + 0.5) / radius
    return _sines(height, cutoff) @ coefficients @ _sines(width, cutoff).T


@functools.lru_cache(maxsize=4)
def bank_for(height: int, width: int, warp_cutoff: int, color_cutoff: int, band: int) -> Bank:
    """Larger images get fewer fields."""
    rng = np.random.default_rng(1)
    cutoffs = warp_cutoffs(warp_cutoff, np.clip(_FIELD_BYTES // (8 * height * width), 4, _MOST_FIELDS))
    fields = [_shorts(warp_fields(cutoff, height, width, rng), _FIELD) for cutoff in cutoffs]
    last = 1 + (np.arange(_CURVES) * color_cutoff // _CURVES)[:, None, None]
    first, k = rng.integers(1, last + 1) if band < color_cutoff else 1, np.arange(1, color_cutoff + 1)
    coefficients = rng.standard_normal((_CURVES, 8, color_cutoff), np.float32) * (
        (k >= first) & (k < first + band) & (k <= last)
    )
    curves = _shorts(coefficients.reshape(-1, color_cutoff) @ _sines(256, color_cutoff).T, _CURVE)
    return Bank(cutoffs, Banks(shorts=np.concatenate([*fields, curves, np.zeros(SLACK, np.int16)])))


def _shorts(values: Array, unit: int) -> Array:
    return np.rint(values * unit).clip(-32767, 32767).astype(np.int16).ravel()


def prime(images: Tensor, plan: PrimePlan, *, mean: PerChannel | None = None, std: PerChannel | None = None) -> Tensor:
    """Apply a plan to `(N, C, H, W)` images or `(N, T, C, H, W)` clips, uint8 or floats in [0, 1]."""
    check_plan_type(plan, PrimePlan)

    def encode(shape: tuple[int, ...]) -> Program:
        bank, area = bank_for(*shape[2:], *plan.bank.tolist()), shape[2] * shape[3]
        ops, fields, values = plan.ops.ravel(), len(bank.cutoffs), plan.values.reshape(-1, 9)
        # A warp's weights get as many bits as its largest possible one leaves: T is at most 0.047.
        largest = max(max(shape[2:]) / 4, np.abs(values[:, :4]).max(initial=1))
        shift = int(np.clip(np.log2(2**15 * _FIELD / 256 / largest), 0, 18))
        units = np.array([0, 256 * 2**shift / _FIELD, 255 * 2**18 / _CURVE, 4096], np.float32)
        limits = np.array([0, 32767, 32767, 64 * 4096], np.float32)[ops, None]
        instructions = np.zeros((len(ops), 7), np.int64)
        instructions[:, 0], instructions[:, 1], instructions[:, 3] = _CODES[ops], np.arange(0, values.size, 9), shift
        field, curve = ((plan.entries.ravel() * count).astype(np.int64) for count in (fields, _CURVES))
        instructions[:, 2] = np.where(ops == 1, field * 4 * area, fields * 4 * area + curve * 8 * 256)
        arguments = np.rint(np.minimum(np.maximum(values * units[ops, None], -limits), limits)).astype(np.int64)
        return Program.extended(instructions.reshape(*plan.ops.shape, 7), arguments, bank.banks)

    m = plan.m[:, None]
    return run_program(images, encode, np.concatenate([m, (1 - m) * plan.weights], axis=1), mean, std)


class PRIME(ImageTransform[PrimePlan]):
    """Mix each image with chains of random warps, colour maps and filters. It takes the inputs that `AugMix` takes.

    Settings that are None are the authors': those for 32 px up to a shorter side of 64, and for 224 px above.

    Args:
        width, depth: as in `AugMix`.
        ops: the operations to draw from.
        warp_cutoff: the highest frequency of a warp: 100 or 500.
        color_cutoff: that of a colour map: 100 or 500.
        color_band: how many neighbouring frequencies a colour map has: all, or 20.
        color_variance: the largest variance of a colour map's coefficients: 0.01 or 0.05.
        filter_std: the largest standard deviation of a filter's taps.
        mean, std: normalise the result, which is then float.
    """

    no_masks_reason = "it blends warped copies of the image, which no one mask or box describes"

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
        self.mean, self.std = check_statistics(mean, std)

    @property
    def resembles(self) -> Mapping[str, Sequence[str]]:
        return {f"random {op}s": _RESEMBLES[op] for op in OPS if op in self.ops}

    def _draw(self, shape: tuple[int, ...], rng: np.random.Generator) -> PrimePlan:
        height, width = image_size(shape).tolist()
        cutoff, band, variance = authors_settings(shape)
        bank = (self.warp_cutoff or cutoff, self.color_cutoff or cutoff, self.color_band or band)
        used = draw_depths(self.depth, shape[0], self.width, rng)
        pick, entries, level = rng.random((3, *used.shape))
        ops = np.array([1 + OPS.index(op) for op in self.ops])[(pick * len(self.ops)).astype(np.int64)] * used
        values = np.zeros((used.size, 9), np.float32)
        (warps, colours, filters) = (np.flatnonzero(ops == k) for k in (1, 2, 3))

        cutoffs = bank_for(height, width, *bank).cutoffs
        k = cutoffs[(entries.ravel()[warps] * len(cutoffs)).astype(np.int64)]
        least = 1 / (np.pi * height * width * np.log(k))
        most = np.maximum(least, 4 / (np.pi**3 * k**2 * np.log(k)))
        temperature = least + np.sin(np.pi / 2 * level.ravel()[warps]) ** 2 * (most - least)  # Beta(½, ½).
        values[warps, :4] = _turned(np.sqrt(temperature)[:, None] * [width, height], rng)
        variance = variance if self.color_variance is None else self.color_variance
        values[colours, :8] = _turned(np.sqrt(level.ravel()[colours] * variance)[:, None].repeat(4, 1), rng)
        values[filters] = rng.standard_normal((len(filters), 9), np.float32) * (
            self.filter_std * level.ravel()[filters, None]
        )
        values[filters, 4] += 1
        weights, m = rng.dirichlet([1.0] * self.width, shape[0]), rng.random(shape[0])
        return PrimePlan._from_sampler(ops, entries, values.reshape(*ops.shape, 9), weights, m, np.array(bank))

    def _render(self, images: Tensor, plan: PrimePlan, mean: PerChannel | None, std: PerChannel | None) -> Tensor:
        return prime(images, plan, mean=mean, std=std)


def _turned(lengths: Array, rng: np.random.Generator) -> Array:
    """For each of `(n, k)` lengths, a vector of two numbers in a random direction: `(n, 2k)`."""
    angles = rng.random(lengths.shape, np.float32) * np.float32(2 * np.pi)
    return (np.stack([np.cos(angles), np.sin(angles)], axis=2) * lengths[..., None]).reshape(
        len(lengths), 2 * lengths.shape[1]
    )
