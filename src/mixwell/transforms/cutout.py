"""Cutout (DeVries and Taylor 2017): fill a square around a uniformly drawn pixel."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

from mixwell import checks, kernels
from mixwell.checks import Array, PerChannel
from mixwell.compiled import compiled
from mixwell.kernels.stages import Erase
from mixwell.transforms.base import Masks, Transform
from mixwell.transforms.batch import LazyBatch
from mixwell.transforms.boxes import channel_axis, image_size
from mixwell.transforms.conversions import to_tensor
from mixwell.transforms.inputs import Forms, Inputs
from mixwell.transforms.plans import Plan, check_plan_type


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
    if not isinstance(images, Tensor) or images.ndim < 3:
        raise ValueError(f"images must be a (N, ..., H, W) tensor, got {getattr(images, 'shape', type(images))}")
    image_size(tuple(images.shape))
    batch = LazyBatch(to_tensor(images))
    add_holes(batch, plan, "fill", fill)
    return batch.tensor()


def add_holes(batch: LazyBatch, plan: CutoutPlan, name: str, fill: PerChannel) -> None:
    """Fill the plan's boxes in a batch with a colour. `name` is the argument that gave the colour."""
    check_plan_type(plan, CutoutPlan)
    holes = plan.boxes.shape[1] if plan.boxes.ndim == 3 else 1
    kernels.check_boxes(plan.boxes, (batch.count, holes, 4), *batch.shape[-2:])
    batch.add(Erase(plan.boxes, batch.fill_of(name, fill)))


@compiled
def _draw_holes(draws: Array, sides: tuple[int, int], size: tuple[int, int], whole_axis: int) -> Array:
    """Return boxes around the pixels that `(N, holes, 2)` uniform numbers choose, clipped to the image."""
    boxes = np.empty((len(draws), draws.shape[1], 4), np.int64)
    for n, hole, axis in np.ndindex(draws.shape):
        start = int(draws[n, hole, axis] * size[axis]) - sides[axis] // 2
        boxes[n, hole, axis] = 0 if axis == whole_axis else max(start, 0)
        boxes[n, hole, 2 + axis] = size[axis] if axis == whole_axis else min(start + sides[axis], size[axis])
    return boxes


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

    forms = Forms.ONE_OR_BATCH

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

    @property
    def masks(self) -> Masks:  # type: ignore[override]
        return Masks.KEEP if self.mask_fill is None else Masks.MOVE

    def _check_shape(self, shape: tuple[int, ...]) -> None:
        image_size(shape)

    def _draw(self, shape: tuple[int, ...], rng: np.random.Generator) -> CutoutPlan:
        size = image_size(shape)
        whole_axis, sides = channel_axis(size), self.size
        if sides is None:
            sides = (max(size) if whole_axis >= 0 else min(size)) // 2
        height, width = sides if isinstance(sides, tuple | list) else (sides, sides)
        boxes = _draw_holes(rng.random((shape[0], self.holes, 2)), (int(height), int(width)), size, whole_axis)
        if self.p != 1:
            applied = rng.random((shape[0], 1, 1)) < self.p
            boxes = boxes * applied  # The other images get empty boxes.
        return CutoutPlan._from_sampler(boxes)

    def _apply_plan(self, batch: LazyBatch, plan: CutoutPlan) -> None:
        add_holes(batch, plan, "fill", self.mask_fill if batch.is_mask else self.fill)  # type: ignore[arg-type]

    def _transform(self, inputs: Inputs, rng: Any, plan: Any) -> Plan:
        """Cut the holes. Boxes and key points pass through, since no pixel moves."""
        masks = [] if self.mask_fill is None else inputs.masks
        if self.mask_fill is not None and not masks:
            raise ValueError("mask_fill is set, but Cutout got no mask with the height and width of the images")
        plan = self._run(inputs.batch, rng, plan)
        for batch in masks:
            self._run(batch, rng, plan)
        return plan
