"""Cutout (DeVries and Taylor 2017): fill a square around a uniformly drawn pixel."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mixwell import checks, kernels
from mixwell.checks import Array, PerChannel
from mixwell.pixels import check_channels_first
from mixwell.transforms.base import Plan, Transform, expect_plan
from mixwell.transforms.cutmix import clip_boxes, draw_below, image_size
from mixwell.transforms.inputs import Inputs


@dataclass(frozen=True, eq=False)
class CutoutPlan(Plan):
    """`boxes` is `(N, holes, 4)`: top, left, bottom, right, ends excluded."""

    boxes: Array

    def __post_init__(self) -> None:
        self._freeze(boxes=np.int64)


def cutout(images: Tensor, plan: CutoutPlan, *, fill: PerChannel = 0) -> Tensor:
    """Fill the boxes in a `(N, ..., H, W)` batch of any dtype. `fill` is in the images' own units."""
    expect_plan(plan, CutoutPlan)
    if not isinstance(images, Tensor) or images.ndim < 3:
        raise ValueError(f"images must be a (N, ..., H, W) tensor, got {getattr(images, 'shape', type(images))}")
    values = checks.per_channel("fill", fill, images.shape[-3] if images.ndim > 3 else 1)
    if not images.is_floating_point():
        low, high = (
            (0, 1) if images.dtype == torch.bool else (torch.iinfo(images.dtype).min, torch.iinfo(images.dtype).max)
        )
        if not all(v.is_integer() and low <= v <= high for v in values):
            raise ValueError(f"the fill for {images.dtype} must be whole numbers from {low} to {high}, got {fill!r}")
    colour = torch.tensor(values, dtype=images.dtype, device="cpu")
    return kernels.erase(images, plan.boxes, colour.view(-1, 1, 1) if images.ndim > 3 else colour.view(1, 1))


class Cutout(Transform[CutoutPlan]):
    """Cut holes in one `(C, H, W)` image, or in each of a `(N, ..., H, W)` batch. Labels pass through.

    A hole may hang over any border, and is clipped there.

    Args:
        size: the side, or (height, width), in pixels. By default half the image's shorter side.
        holes: how many to cut.
        fill: a number, or one for each channel, in the images' own units. The paper fills with 0 *after*
            normalisation, which is the mean colour.
        p: the chance for each image.
        mask_fill: what masks get inside the holes, such as the ignore index. By default they stay as they are.
    """

    def __init__(
        self,
        *,
        size: int | tuple[int, int] | None = None,
        holes: int = 1,
        fill: PerChannel = 0,
        p: float = 1.0,
        mask_fill: int | None = None,
    ) -> None:
        super().__init__()
        if isinstance(size, tuple | list) and len(size) == 2:
            size = checks.integer("size[0]", size[0], 0), checks.integer("size[1]", size[1], 0)
        elif size is not None:
            size = checks.integer("size", size, 0)
        checks.per_channel("fill", fill)
        self.size = size
        self.holes = checks.integer("holes", holes, 1)
        self.fill = fill
        self.p = checks.number("p", p, 0, 1)
        self.mask_fill = None if mask_fill is None else checks.integer("mask_fill", mask_fill, -(2**31))

    def _draw(self, shape: tuple[int, ...], rng: np.random.Generator) -> CutoutPlan:
        size = image_size(shape)
        sides = np.asarray(min(shape[-2:]) // 2 if self.size is None else self.size)
        start = draw_below(size, (shape[0], self.holes), rng) - sides // 2
        boxes = clip_boxes(start, start + sides, size)
        return CutoutPlan._drawn(boxes if self.p == 1 else boxes * (rng.random((shape[0], 1, 1)) < self.p))

    def _transform(self, inputs: Inputs, plan: CutoutPlan) -> Any:
        if inputs.single:
            check_channels_first(inputs.images)
        masks = None
        if self.mask_fill is not None:
            masks = [cutout(mask, plan, fill=self.mask_fill) for mask in inputs.masks]
            if not masks:
                raise ValueError("Cutout has a mask_fill but got no mask of the images' height and width")
        return inputs.rebuild(cutout(inputs.images, plan, fill=self.fill), masks=masks)
