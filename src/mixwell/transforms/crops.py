"""Random and central crops, with torchvision's arguments and distributions."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from mixwell import checks
from mixwell.checks import Array, PerChannel
from mixwell.compiled import compiled
from mixwell.kernels import windows
from mixwell.kernels.program import MAX_SIDE
from mixwell.kernels.stages import Size
from mixwell.transforms.arguments import (
    Range,
    check_positive_range,
    check_range,
    check_resampling,
    check_size,
    resize_filter,
)
from mixwell.transforms.base import SizedTransform
from mixwell.transforms.batch import LazyBatch
from mixwell.transforms.plans import EMPTY_PLAN, EmptyPlan, Plan, check_plan_type

_ATTEMPTS = 10
_PADDING_MODES = {mode.name.lower(): mode for mode in windows.Padding}


@dataclass(frozen=True, eq=False)
class CropPlan(Plan):
    """The random choices of `RandomResizedCrop` or `RandomCrop` for one batch.

    Attributes:
        crops: int64 of shape `(N, 4)`. Each is (top, left, bottom, right) in the image's pixels, with bottom and right
            exclusive. Those of `RandomCrop` reach outside the image where they take padding.
    """

    crops: Array

    def __post_init__(self) -> None:
        self._freeze(crops=np.int64)
        checks.shaped("the plan's crops", self.crops, (len(self.crops), 4))
        checks.within("the sides of the plan's crops", self.crops[:, 2:] - self.crops[:, :2], 1, math.inf)


@compiled
def _draw_resized_crops(sizes: Array, draws: Array, scale: Range, ratio: Range) -> Array:
    crops = np.empty((len(sizes), 4), np.int64)
    for n in range(len(sizes)):
        height, width = sizes[n, 0], sizes[n, 1]
        for attempt in range(_ATTEMPTS):
            area = height * width * (scale[0] + (scale[1] - scale[0]) * draws[n, attempt, 0])
            aspect_ratio = ratio[0] * (ratio[1] / ratio[0]) ** draws[n, attempt, 1]
            crop_height, crop_width = round(math.sqrt(area / aspect_ratio)), round(math.sqrt(area * aspect_ratio))
            if 0 < crop_height <= height and 0 < crop_width <= width:
                top = int(draws[n, _ATTEMPTS, 0] * (height - crop_height + 1))
                left = int(draws[n, _ATTEMPTS, 1] * (width - crop_width + 1))
                break
        else:  # The largest central crop whose aspect ratio is in range.
            crop_height, crop_width = height, width
            if width / height < ratio[0]:
                crop_height = max(round(width / ratio[0]), 1)
            elif width / height > ratio[1]:
                crop_width = max(round(height * ratio[1]), 1)
            top, left = (height - crop_height) // 2, (width - crop_width) // 2
        crops[n, 0], crops[n, 1], crops[n, 2], crops[n, 3] = top, left, top + crop_height, left + crop_width
    return crops


class RandomResizedCrop(SizedTransform[CropPlan]):
    """Crop a random part of each image, and resize it. Masks move with the pixels.

    If ten draws of an area and an aspect ratio give no crop that fits, the crop is central.

    Args:
        size: The side of the output, or its (height, width).
        scale: The (min, max) area of the crop, as fractions of the image's area.
        ratio: The (min, max) of the crop's width over its height. Its logarithm is drawn uniformly.
        interpolation: "bilinear", "bicubic", "lanczos", "nearest" or "nearest-exact", or torchvision's constant.
        antialias: Whether shrinking averages over all source pixels. For PIL images it always does.
    """

    keeps_size = False
    setting_checks: ClassVar = {
        "size": check_size,
        "scale": functools.partial(check_range, low=0),
        "ratio": check_positive_range,
    }
    size: Any
    scale: Any
    ratio: Any

    def __init__(
        self,
        size: int | Sequence[int],
        scale: Sequence[float] = (0.08, 1.0),
        ratio: Sequence[float] = (3 / 4, 4 / 3),
        interpolation: Any = "bilinear",
        antialias: bool | None = True,
    ) -> None:
        super().__init__()
        self.size, self.scale, self.ratio = size, scale, ratio
        self.interpolation, self.antialias = check_resampling(interpolation, antialias)

    def _draw_for_sizes(self, sizes: Array, rng: np.random.Generator) -> CropPlan:
        draws = rng.random((len(sizes), _ATTEMPTS + 1, 2))
        return CropPlan._from_sampler(_draw_resized_crops(sizes, draws, self.scale, self.ratio))

    def _apply_plan(self, batch: LazyBatch, plan: CropPlan) -> None:
        check_plan_type(plan, CropPlan)
        sampling = resize_filter(self.interpolation, self.antialias, batch.kind_of_images or batch.kind)
        batch.resize(self.size, sampling, plan.crops)


@compiled
def _draw_crops(
    sizes: Array, draws: Array, size: Size, padding: tuple[int, ...], pad_if_needed: bool
) -> tuple[Array, int]:
    """Return the crops, and the position of the first image that is too small or -1."""
    crops = np.empty((len(sizes), 4), np.int64)
    for n in range(len(sizes)):
        for axis in range(2):
            before, after = padding[1 - axis], padding[3 - axis]
            slack = before + sizes[n, axis] + after - size[axis]
            if slack < 0 and not pad_if_needed:
                return crops, n
            if slack < 0:  # What is missing is added on both sides.
                before, slack = before - slack, -slack
            crops[n, axis] = int(draws[n, axis] * (slack + 1)) - before
            crops[n, 2 + axis] = crops[n, axis] + size[axis]
    return crops, -1


def _check_padding(name: str, padding: Any) -> tuple[int, ...]:
    """Return the padding as (left, top, right, bottom)."""
    sides = list(padding) if isinstance(padding, Sequence) else [padding or 0]
    if len(sides) not in (1, 2, 4):
        raise ValueError(f"{name} must be one, two or four whole numbers, got {padding!r}")
    return tuple(checks.integer(name, side, 0, MAX_SIDE) for side in sides * (4 // len(sides)))


class RandomCrop(SizedTransform[CropPlan]):
    """Crop each image at a random place, after padding it. Masks move with the pixels, and are padded with 0.

    Args:
        size: The side of the output, or its (height, width).
        padding: The pixels to add on every side, or (left and right, top and bottom), or (left, top, right, bottom).
        pad_if_needed: Whether to pad an image that is smaller than `size`, instead of raising an error.
        fill: The constant padding, as one number or one per channel, in the units of the images.
        padding_mode: "constant", "edge", "reflect" or "symmetric".
    """

    keeps_size = False
    setting_checks: ClassVar = {"size": check_size, "padding": _check_padding}
    size: Any
    padding: Any

    def __init__(
        self,
        size: int | Sequence[int],
        padding: int | Sequence[int] | None = None,
        pad_if_needed: bool = False,
        fill: PerChannel = 0,
        padding_mode: str = "constant",
    ) -> None:
        super().__init__()
        self.size = size
        self.padding = padding
        self.pad_if_needed = checks.flag("pad_if_needed", pad_if_needed)
        checks.per_channel("fill", fill)
        self.fill = fill
        self.padding_mode = checks.choice("padding_mode", padding_mode, _PADDING_MODES)

    def _draw_for_sizes(self, sizes: Array, rng: np.random.Generator) -> CropPlan:
        crops, too_small = _draw_crops(sizes, rng.random((len(sizes), 2)), self.size, self.padding, self.pad_if_needed)
        if too_small >= 0:
            height, width = sizes[too_small].tolist()
            raise ValueError(
                f"RandomCrop cannot cut {self.size[0]}×{self.size[1]} pixels out of an image of {height}×{width}"
                f"{' and its padding' if any(self.padding) else ''}. Resize it first, or pass pad_if_needed=True."
            )
        return CropPlan._from_sampler(crops)

    def _apply_plan(self, batch: LazyBatch, plan: CropPlan) -> None:
        check_plan_type(plan, CropPlan)
        batch.crop(plan.crops, self.size, _PADDING_MODES[self.padding_mode], self.fill)


@compiled
def _central_crops(sizes: Array, size: Size) -> Array:
    crops = np.empty((len(sizes), 4), np.int64)
    for n in range(len(sizes)):
        for axis in range(2):
            slack = sizes[n, axis] - size[axis]
            crops[n, axis] = round(slack / 2) if slack >= 0 else -(-slack // 2)
            crops[n, 2 + axis] = crops[n, axis] + size[axis]
    return crops


class CenterCrop(SizedTransform[EmptyPlan]):
    """Keep the centre of each image, and pad a smaller one with 0. Masks move with the pixels.

    Args:
        size: The side of the output, or its (height, width).
    """

    is_random = False
    keeps_size = False
    setting_checks: ClassVar = {"size": check_size}
    size: Any

    def __init__(self, size: int | Sequence[int]) -> None:
        super().__init__()
        self.size = size

    def _draw_for_sizes(self, sizes: Array, rng: np.random.Generator) -> EmptyPlan:
        return EMPTY_PLAN

    def _apply_plan(self, batch: LazyBatch, plan: EmptyPlan) -> None:
        batch.crop(_central_crops(batch.sizes, self.size), self.size)
