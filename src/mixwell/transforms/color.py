"""Colour jitter, greyscale and solarisation, with torchvision's arguments and distributions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, ClassVar

import numpy as np
import torch

from mixwell import checks
from mixwell.checks import Array
from mixwell.compiled import compiled
from mixwell.kernels.stages import Color, ColorOp
from mixwell.transforms.arguments import Range, check_range
from mixwell.transforms.base import ImageTransform, Masks
from mixwell.transforms.batch import LazyBatch
from mixwell.transforms.chains import ENHANCEMENTS
from mixwell.transforms.plans import AppliedPlan, Plan, check_plan_type

_MAX_FACTOR = 1e6
_NEUTRAL_FACTORS = {"brightness": 1.0, "contrast": 1.0, "saturation": 1.0, "hue": 0.0}
_SIMILAR_CORRUPTIONS = ENHANCEMENTS | {"saturation": ENHANCEMENTS["color"]}


@dataclass(frozen=True, eq=False)
class ColorJitterPlan(Plan):
    """The random choices of `ColorJitter` for one batch.

    Attributes:
        order: Each image's operations in order, int64 of shape `(N, 4)`. 0 is brightness, 1 contrast, 2 saturation and
            3 hue.
        factors: Each image's brightness, contrast, saturation and hue, float64 of shape `(N, 4)`.
    """

    order: Array
    factors: Array

    def __post_init__(self) -> None:
        self._freeze(order=np.int64, factors=np.float64)
        for name in "order", "factors":
            checks.shaped(f"the plan's {name}", getattr(self, name), (len(self.order), 4))
        checks.within("the plan's order", self.order, 0, 3)
        checks.within("the plan's factors", self.factors[:, :3], 0, _MAX_FACTOR)
        checks.within("the plan's hue", self.factors[:, 3], -0.5, 0.5)


@compiled
def _draw_jitter(draws: Array, ranges: tuple[Range, ...]) -> tuple[Array, Array]:
    order, factors = np.zeros((len(draws), 4), np.int64), np.empty((len(draws), 4))
    for n in range(len(draws)):
        for k in range(4):
            factors[n, k] = ranges[k][0] + (ranges[k][1] - ranges[k][0]) * draws[n, k]
            place = int(draws[n, 4 + k] * (k + 1))  # A Fisher-Yates shuffle.
            order[n, k] = order[n, place]
            order[n, place] = k
    return order, factors


@compiled
def _in_order(order: Array, factors: Array) -> tuple[Array, Array]:
    """Return the operations and factors of a `Color` stage. An operation that would change nothing is left out."""
    ops, ordered_factors = np.empty(order.shape, np.int64), np.empty(order.shape, np.float32)
    for n, k in np.ndindex(order.shape):
        op, factor = ColorOp.BRIGHTNESS.value + order[n, k], factors[n, order[n, k]]
        is_neutral = factor == (0 if op == ColorOp.HUE else 1)
        ops[n, k], ordered_factors[n, k] = ColorOp.IDENTITY.value if is_neutral else op, factor
    return ops, ordered_factors


@compiled
def _where_applied(applied: Array, op: int, factor: float) -> tuple[Array, Array]:
    ops, factors = np.empty((len(applied), 1), np.int64), np.empty((len(applied), 1), np.float32)
    for n in range(len(applied)):
        ops[n, 0], factors[n, 0] = op if applied[n] else ColorOp.IDENTITY.value, factor
    return ops, factors


def _check_grey_or_rgb(transform: object, batch: LazyBatch) -> None:
    if batch.channels != 3 and batch.channels != 1:
        raise ValueError(f"{type(transform).__name__} takes images with 1 or 3 channels, got {batch.channels}")


def _check_jitter(name: str, value: Any) -> Range | None:
    if value is None:
        return None
    neutral = _NEUTRAL_FACTORS[name]
    low, high = (0.0, _MAX_FACTOR) if neutral else (-0.5, 0.5)
    if isinstance(value, Real):
        change = checks.number(name, value, 0, high)
        value = max(neutral - change, low), neutral + change
    bounds = check_range(name, value, low, high)
    return None if bounds == (neutral, neutral) else bounds


class ColorJitter(ImageTransform[ColorJitterPlan]):
    """Change the brightness, contrast, saturation and hue of each image, in a random order.

    It takes grey or RGB images, as uint8 or as floats in [0, 1].

    Args:
        brightness: The (min, max) factor. One number b stands for (max(0, 1 - b), 1 + b).
        contrast: The factor of the distance from the image's mean grey, in the same form.
        saturation: The factor of the distance from each pixel's grey, in the same form.
        hue: The (min, max) rotation of the hue in turns, within [-0.5, 0.5]. One number h stands for (-h, h).
    """

    masks = Masks.KEEP
    setting_checks: ClassVar = dict.fromkeys(_NEUTRAL_FACTORS, _check_jitter)
    brightness: Any
    contrast: Any
    saturation: Any
    hue: Any

    def __init__(
        self,
        brightness: float | Sequence[float] | None = None,
        contrast: float | Sequence[float] | None = None,
        saturation: float | Sequence[float] | None = None,
        hue: float | Sequence[float] | None = None,
    ) -> None:
        super().__init__()
        self.brightness, self.contrast, self.saturation, self.hue = brightness, contrast, saturation, hue

    @property
    def resembles(self) -> Mapping[str, Sequence[str]]:
        names = "brightness", "contrast", "saturation"
        return {name: _SIMILAR_CORRUPTIONS[name] for name in names if getattr(self, name)}

    def _draw(self, shape: tuple[int, ...], rng: np.random.Generator) -> ColorJitterPlan:
        same = 1.0, 1.0
        ranges = self.brightness or same, self.contrast or same, self.saturation or same, self.hue or (0.0, 0.0)
        return ColorJitterPlan._from_sampler(*_draw_jitter(rng.random((shape[0], 8)), ranges))

    def _apply_plan(self, batch: LazyBatch, plan: ColorJitterPlan) -> None:
        check_plan_type(plan, ColorJitterPlan)
        checks.shaped("the plan's order", plan.order, (batch.count, 4))
        _check_grey_or_rgb(self, batch)
        batch.add_in_range(Color(*_in_order(plan.order, plan.factors)))


class _RandomColorOp(ImageTransform[AppliedPlan]):
    masks = Masks.KEEP

    def __init__(self, p: float) -> None:
        super().__init__()
        self.p = checks.number("p", p, 0, 1)

    def _draw(self, shape: tuple[int, ...], rng: np.random.Generator) -> AppliedPlan:
        return AppliedPlan.draw(shape[0], self.p, rng)

    def _applies(self, batch: LazyBatch, plan: AppliedPlan) -> bool:
        check_plan_type(plan, AppliedPlan)
        checks.shaped("the plan's applied", plan.applied, (batch.count,))
        return bool(np.count_nonzero(plan.applied))


class RandomGrayscale(_RandomColorOp):
    """Turn RGB images grey. They keep their three channels, and floats may have any range.

    Args:
        p: The probability that an image turns grey.
    """

    def __init__(self, p: float = 0.1) -> None:
        super().__init__(p)

    def _apply_plan(self, batch: LazyBatch, plan: AppliedPlan) -> None:
        _check_grey_or_rgb(self, batch)
        if self._applies(batch, plan):
            batch.add(Color(*_where_applied(plan.applied, ColorOp.GRAYSCALE.value, 0.0)))


class RandomSolarize(_RandomColorOp):
    """Invert the values at or above a threshold. It takes uint8 images, or floats in [0, 1].

    Args:
        threshold: The lowest value to invert, in the units of the images: up to 255 for uint8, and up to 1 for floats.
        p: The probability that an image is solarised.
    """

    def __init__(self, threshold: float, p: float = 0.5) -> None:
        super().__init__(p)
        self.threshold = checks.number("threshold", threshold, 0, 256)

    def _apply_plan(self, batch: LazyBatch, plan: AppliedPlan) -> None:
        if batch.dtype is not torch.uint8 and self.threshold > 1:
            raise ValueError(f"threshold must be at most 1 for float images, got {self.threshold:g}. Divide it by 255.")
        if self._applies(batch, plan):
            batch.add_in_range(Color(*_where_applied(plan.applied, ColorOp.SOLARIZE.value, float(self.threshold))))
