"""CutMix (Yun et al. 2019): a box of the partner replaces the same box of the image."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from mixwell import checks, kernels
from mixwell.checks import Array
from mixwell.transforms.base import Plan, check_plan_type
from mixwell.transforms.mixer import Mixer, draw_lam

_MAX_UNCUT_SIDE = 2  # A box reaches half its side from its centre, rounded down, so it never cuts so short a side.
_MAX_SIGNAL_CHANNELS = 4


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
        top, left, bottom, right = self.boxes.T
        return 1 - (bottom - top) * (right - left) / (self.size[0] * self.size[1])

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


def image_size(shape: tuple[int, ...]) -> Array:
    """Return the (H, W) of a `(N, ..., H, W)` batch shape as an integer array."""
    if len(shape) < 3 or 0 in shape[1:]:
        raise ValueError(f"images must have shape (N, ..., H, W), got {shape}")
    if len(shape) > 3 and shape[-1] <= 4 < min(shape[-3:-1]):  # Small feature maps, such as (N, 512, 4, 4), pass.
        raise ValueError(
            f"image tensors must have shape (N, ..., C, H, W), got {shape}. "
            "If the channels are last, permute them to come before H and W."
        )
    return np.array(shape[-2:])


def is_signal(size: Array) -> bool:
    """Tell signals, such as `(N, 1, T)` or `(N, 3, T)`, from images. A box on a signal is a span along T.

    Args:
        size: The (H, W) of the batch.

    Returns:
        Whether one side is so short that it can only be channels. A feature map of 4 × 6 is not a signal.
    """
    short_side, long_side = sorted(size.tolist())
    if short_side <= _MAX_UNCUT_SIDE:
        return long_side > _MAX_UNCUT_SIDE
    return short_side <= _MAX_SIGNAL_CHANNELS and long_side > 4 * short_side


def draw_below(limits: Array, count: tuple[int, ...], rng: np.random.Generator) -> Array:
    """Draw pairs of uniform integers. This is much faster than `rng.integers` with an array of limits.

    Args:
        limits: The exclusive upper limits, which broadcast to `(*count, 2)`.
        count: The leading dimensions of the result.
        rng: The source of randomness.

    Returns:
        An int64 array of shape `(*count, 2)`, in [0, limit).
    """
    return (rng.random((*count, 2)) * limits).astype(np.int64)


def clip_boxes(start: Array, stop: Array, size: Array) -> Array:
    """Build boxes from their corners, clip them to the image, and extend them across the short axis of a signal.

    Args:
        start: The (top, left) corners, integers of shape `(..., 2)`.
        stop: The exclusive (bottom, right) corners, of the same shape.
        size: The (H, W) of the image.

    Returns:
        The (top, left, bottom, right) boxes, of shape `(..., 4)`.
    """
    if is_signal(size):
        is_short = size == size.min()
        start, stop = np.where(is_short, 0, start), np.where(is_short, size, stop)
    return np.concatenate([np.maximum(start, 0), np.minimum(stop, size)], axis=-1)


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
        passthrough: Sequence[str | int] = (),
    ) -> None:
        super().__init__(
            num_classes=num_classes,
            p=p,
            per_sample=per_sample,
            partners=partners,
            label_smoothing=label_smoothing,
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
            if max(shape[-2:]) <= _MAX_UNCUT_SIDE:
                warnings.warn(f"CutMix mixes nothing in a batch of shape {shape}: H and W are too small", stacklevel=2)
            area = 1 - draw_lam(self.alpha, applied, rng)
            side_fraction = area if is_signal(size) else np.sqrt(area)
            sides = (size * side_fraction[:, None]).astype(np.int64)
            margins = (sides * self.margin).astype(np.int64)
            centre, half_sides = margins + draw_below(size - 2 * margins, applied.shape, rng), sides // 2
            boxes = clip_boxes(centre - half_sides, centre + half_sides, size)
        else:
            low, high = ((size * fraction).astype(np.int64) for fraction in self.side_range)
            sides = (low + draw_below(high - low + 1, applied.shape, rng)) * applied[:, None]
            start = draw_below(size - sides + 1, applied.shape, rng)
            boxes = clip_boxes(start, start + sides, size)
        is_mixed = partners != np.arange(shape[0])  # A sample that is paired with itself gets an empty box.
        return BoxPlan._from_sampler(partners, boxes[draw_index] * is_mixed[:, None], size)

    def mix_images(self, images: Tensor, plan: BoxPlan) -> Tensor:
        return cutmix(images, plan)
