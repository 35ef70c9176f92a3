"""Cutout (DeVries and Taylor 2017): fill a square around a uniformly drawn pixel."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mixwell import checks, kernels
from mixwell.checks import Array, PerChannel
from mixwell.pixels import check_channels_first
from mixwell.transforms.base import Plan, Transform, check_plan_type
from mixwell.transforms.cutmix import clip_boxes, draw_below, image_size, is_signal
from mixwell.transforms.inputs import Inputs


@dataclass(frozen=True, eq=False)
class CutoutPlan(Plan):
    """The random choices of Cutout for one batch.

    Attributes:
        boxes: int64 of shape `(N, holes, 4)`. Each box is (top, left, bottom, right) in pixels, with bottom and right
            exclusive.
    """

    boxes: Array

    def __post_init__(self) -> None:
        self._freeze(boxes=np.int64)


def cutout(images: Tensor, plan: CutoutPlan, *, fill: PerChannel = 0) -> Tensor:
    """Fill the plan's boxes with a constant value.

    Args:
        images: A batch of shape `(N, ..., H, W)`, of any dtype and range.
        plan: The boxes of each sample.
        fill: One number or one per channel, in the units of the images.

    Returns:
        A copy of the batch with the boxes filled.
    """
    check_plan_type(plan, CutoutPlan)
    if not isinstance(images, Tensor) or images.ndim < 3:
        raise ValueError(f"images must be a (N, ..., H, W) tensor, got {getattr(images, 'shape', type(images))}")
    image_size(tuple(images.shape))
    values = checks.per_channel("fill", fill, images.shape[-3] if images.ndim > 3 else 1)
    if not images.is_floating_point():
        if images.dtype == torch.bool:
            low, high = 0, 1
        else:
            limits = torch.iinfo(images.dtype)
            low, high = limits.min, limits.max
        if not all(value.is_integer() and low <= value <= high for value in values):
            raise ValueError(f"fill must be integers from {low} to {high} for {images.dtype} images, got {fill!r}")
    colour = torch.tensor(values, dtype=images.dtype, device="cpu")
    return kernels.erase(images, plan.boxes, colour.view(-1, 1, 1) if images.ndim > 3 else colour.view(1, 1))


class Cutout(Transform[CutoutPlan]):
    """Cut holes in one `(C, H, W)` image, or in each image of a `(N, ..., H, W)` batch. Labels pass through.

    A hole may extend past any border, and is clipped there.

    Args:
        size: The side of a hole, or its (height, width), in pixels. Defaults to half the image's shorter side. On
            signals, such as `(N, 1, 1, T)`, a hole is a span of the long axis, by default half of it.
        holes: The number of holes in each image.
        fill: One number or one per channel, in the units of the images. The paper fills with 0 *after* normalisation,
            which is the mean colour.
        p: The probability that an image gets holes.
        mask_fill: The value that masks get inside the holes, such as the ignore index. By default masks are unchanged.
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
        default_side = (max(shape[-2:]) if is_signal(size) else min(shape[-2:])) // 2
        sides = np.asarray(default_side if self.size is None else self.size)
        start = draw_below(size, (shape[0], self.holes), rng) - sides // 2
        boxes = clip_boxes(start, start + sides, size)
        if self.p != 1:
            applied = rng.random((shape[0], 1, 1)) < self.p
            boxes = boxes * applied  # The other images get empty boxes.
        return CutoutPlan._from_sampler(boxes)

    def _transform(self, inputs: Inputs, plan: CutoutPlan) -> Any:
        if inputs.is_single:
            check_channels_first(inputs.images)
        masks = None
        if self.mask_fill is not None:
            masks = [cutout(mask, plan, fill=self.mask_fill) for mask in inputs.masks]
            if not masks:
                raise ValueError("mask_fill is set, but Cutout got no mask with the height and width of the images")
        return inputs.rebuild(cutout(inputs.images, plan, fill=self.fill), masks=masks)
