"""CutMix (Yun et al. 2019): a box of the partner replaces the same box of the image."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from mixwell import checks, kernels
from mixwell.checks import Array
from mixwell.compiled import compiled
from mixwell.transforms.boxes import MAX_UNCUT_SIDE, channel_axis, image_size
from mixwell.transforms.mixer import Mixer, draw_lam
from mixwell.transforms.plans import Plan, check_plan_type


@dataclass(frozen=True, eq=False)
class BoxPlan(Plan):
    """The random choices of CutMix or ResizeMix for one batch.

    λ is computed from the boxes and not stored, so the labels always agree with the pixels.

    Attributes:
        partners: The batch index of each sample's partner, int64 of shape `(N,)`.
        boxes: int64 of shape `(N, 4)`. Each box is (top, left, bottom, right) in pixels, with bottom and right
            exclusive.
        size: The (H, W) of the images.
    """

    partners: Array
    boxes: Array
    size: Array

    def __post_init__(self) -> None:
        self._freeze(partners=np.int64, boxes=np.int64, size=np.int64)
        checks.shaped("the plan's size", self.size, (2,))
        kernels.check_boxes(self.boxes, (self.partners.size, 4), *self.size.tolist())

    @property
    def lam(self) -> Array:
        """The fraction of each image that lies outside its box, float64 of shape `(N,)`."""
        return _area_outside(self.boxes, self.size)

    def check_size(self, images: Tensor) -> None:
        """Raise an error unless the images have the plan's size, since λ would be wrong for any other.

        Args:
            images: A batch of shape `(N, ..., H, W)`.
        """
        if not isinstance(images, Tensor):
            raise TypeError(f"images must be a torch.Tensor, got {type(images).__name__}")
        image_size(tuple(images.shape))
        height, width = self.size.tolist()
        if images.ndim < 3 or images.shape[-2:] != (height, width):
            raise ValueError(f"this plan is for images of shape (N, ..., {height}, {width}), got {tuple(images.shape)}")


@compiled
def _area_outside(boxes: Array, size: Array) -> Array:
    fractions = np.empty(len(boxes))
    for n in range(len(boxes)):
        fractions[n] = 1 - (boxes[n, 2] - boxes[n, 0]) * (boxes[n, 3] - boxes[n, 1]) / (size[0] * size[1])
    return fractions


@compiled
def _around_centres(lam: Array, draws: Array, size: tuple[int, int], margin: float, is_signal: bool) -> Array:
    """Return boxes that cover 1 - λ of the image around uniform centres, before they are clipped."""
    boxes = np.empty((len(lam), 4), np.int64)
    for n in range(len(lam)):
        side_fraction = 1 - lam[n] if is_signal else math.sqrt(1 - lam[n])
        for axis in range(2):
            side = int(size[axis] * side_fraction)
            border = int(side * margin)
            centre = border + int(draws[n, axis] * (size[axis] - 2 * border))
            boxes[n, axis], boxes[n, 2 + axis] = centre - side // 2, centre + side // 2
    return boxes


@compiled
def inside_image(sides: Array, draws: Array, size: tuple[int, int]) -> Array:
    """Return boxes of the `(n, 2)` sides, which `(n, 2)` uniform numbers place inside an image."""
    boxes = np.empty((len(sides), 4), np.int64)
    for n, axis in np.ndindex(sides.shape):
        boxes[n, axis] = int(draws[n, axis] * (size[axis] - sides[n, axis] + 1))
        boxes[n, 2 + axis] = boxes[n, axis] + sides[n, axis]
    return boxes


@compiled
def _box_of_each(boxes: Array, draw_index: Array, partners: Array, size: tuple[int, int], whole_axis: int) -> Array:
    out = np.zeros((len(partners), 4), np.int64)
    for n in range(len(partners)):
        if partners[n] != n:
            for axis in range(2):
                out[n, axis] = 0 if axis == whole_axis else max(boxes[draw_index[n], axis], 0)
                out[n, 2 + axis] = size[axis] if axis == whole_axis else min(boxes[draw_index[n], 2 + axis], size[axis])
    return out


def plan_of_boxes(boxes: Array, draw_index: Array, partners: Array, size: tuple[int, int]) -> BoxPlan:
    """Give each sample the box of its draw, clipped to the image and extended across the channels of a signal.

    A sample that is paired with itself gets an empty box.
    """
    each = _box_of_each(boxes, draw_index, partners, size, channel_axis(size))
    return BoxPlan._from_sampler(partners, each, np.array(size))


def cutmix(images: Tensor, plan: BoxPlan) -> Tensor:
    """Replace a box in each sample with the same box of its partner.

    Args:
        images: Images, clips, spectrograms or masks of shape `(N, ..., H, W)`, of any dtype and range.
        plan: The partner and box of each sample.

    Returns:
        The mixed batch, with the shape and dtype of the input.
    """
    check_plan_type(plan, BoxPlan)
    plan.check_size(images)
    return kernels.paste(images, plan.partners, plan.boxes)


class CutMix(Mixer[BoxPlan]):
    """Paste a box from another sample into each sample of a `(N, ..., H, W)` batch. Masks move with the pixels.

    The box has a uniformly drawn centre and is clipped at the borders. The labels are mixed in proportion to the area
    of the clipped box. On signals of up to four channels, `(N, C, T)`, the box is a span of the long axis.

    Args:
        num_classes: The number of classes. Required for class indices, but not for `(N, K)` labels.
        alpha: Before clipping, the box covers 1 - λ of the image, with λ ~ Beta(alpha, alpha). 0 turns mixing off.
        margin: The minimum distance from the box's centre to the borders, as a fraction of the box's side, in [0, 0.5).
        side_range: The (min, max) side of the box as fractions of the image's side. It replaces `alpha`, and the box
            then always lies inside the image.
        p: The probability of mixing, for the batch or, with `per_sample`, for each sample.
        per_sample: Whether to draw for each sample instead of once for the batch.
        partners: How samples are paired, "derangement", "permutation" or "pairs". See `Mixer`.
        label_smoothing: The fraction of each label that is spread over all classes, in [0, 1].
        multi_label: Whether the columns of `(N, K)` labels are independent. Smoothing then moves each towards 0.5, and
            NaN marks an unknown label. By default, a batch is smoothed so if a row sums to 0 or to more than 1.
        passthrough: The keys or positions of inputs to return unmixed, such as `["index"]`. See `Mixer`.
    """

    def __init__(
        self,
        *,
        num_classes: int | None = None,
        alpha: float = 1.0,
        margin: float = 0.0,
        side_range: tuple[float, float] | None = None,
        p: float = 1.0,
        per_sample: bool = False,
        partners: str = "derangement",
        label_smoothing: float = 0.0,
        multi_label: bool | None = None,
        passthrough: Sequence[str | int] = (),
    ) -> None:
        super().__init__(
            num_classes=num_classes,
            p=p,
            per_sample=per_sample,
            partners=partners,
            label_smoothing=label_smoothing,
            multi_label=multi_label,
            passthrough=passthrough,
        )
        self.alpha = checks.number("alpha", alpha, 0)
        self.margin = checks.number("margin", margin, 0, 0.5)
        self.side_range = None if side_range is None else checks.fraction_range("side_range", side_range)
        if margin == 0.5:
            raise ValueError("margin must be under 0.5, got 0.5")
        if margin and side_range is not None:
            raise ValueError("margin cannot be used with side_range, whose boxes always lie inside the image")

    def _draw(self, shape: tuple[int, ...], rng: np.random.Generator) -> BoxPlan:
        size = image_size(shape)
        partners, draw_index, applied = self._draw_pairs(shape[0], rng)
        if self.side_range is None:
            if max(shape[-2:]) <= MAX_UNCUT_SIDE:
                warnings.warn(f"CutMix mixes nothing in a batch of shape {shape}: H and W are too small", stacklevel=2)
            lam = draw_lam(self.alpha, applied, rng)
            boxes = _around_centres(lam, rng.random((len(lam), 2)), size, float(self.margin), channel_axis(size) >= 0)
        else:
            low, high = (np.multiply(size, fraction).astype(np.int64) for fraction in self.side_range)
            sides = (low + (rng.random((len(applied), 2)) * (high - low + 1)).astype(np.int64)) * applied[:, None]
            boxes = inside_image(sides, rng.random(sides.shape), size)
        return plan_of_boxes(boxes, draw_index, partners, size)

    def mix_images(self, images: Tensor, plan: BoxPlan) -> Tensor:
        return cutmix(images, plan)

    def _mix_in_place(self, images: Tensor, plan: BoxPlan) -> Tensor:
        return kernels.paste(images, plan.partners, plan.boxes, may_overwrite=True)
