"""CutMix (Yun et al. 2019): a box of the partner replaces the same box of the image."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from mixwell import checks, kernels
from mixwell.checks import Array
from mixwell.transforms.base import Plan, expect_plan
from mixwell.transforms.mixer import Mixer, draw_lam


@dataclass(frozen=True, eq=False)
class BoxPlan(Plan):
    """`partners` is `(N,)`; `boxes` is `(N, 4)`: top, left, bottom, right, ends excluded; `size` is (H, W).

    λ is not stored. It follows from the boxes, so labels and pixels cannot disagree.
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
        """The share of each image that is still its own."""
        top, left, bottom, right = self.boxes.T
        return 1 - (bottom - top) * (right - left) / (self.size[0] * self.size[1])

    def check_size(self, images: Tensor) -> None:
        """Refuse images for which λ would be wrong."""
        if not isinstance(images, Tensor):
            raise TypeError(f"images must be a torch.Tensor, got {type(images).__name__}")
        height, width = self.size.tolist()
        if images.ndim < 3 or images.shape[-2:] != (height, width):
            raise ValueError(f"this plan is for images (N, ..., {height}, {width}), got {tuple(images.shape)}")


def image_size(shape: tuple[int, ...]) -> Array:
    """The (H, W) of a `(N, ..., H, W)` batch."""
    if len(shape) < 3 or 0 in shape[1:]:
        raise ValueError(f"images must have shape (N, ..., H, W), got {shape}")
    return np.array(shape[-2:])


def draw_below(limits: Array, count: tuple[int, ...], rng: np.random.Generator) -> Array:
    """Uniform whole numbers in [0, limit), shaped `(*count, 2)`. Far quicker than `rng.integers` on arrays."""
    return (rng.random((*count, 2)) * limits).astype(np.int64)


def clip_boxes(start: Array, stop: Array, size: Array) -> Array:
    """Boxes from their `(..., 2)` corners, cut off at the borders."""
    return np.concatenate([np.maximum(start, 0), np.minimum(stop, size)], axis=-1)


def cutmix(images: Tensor, plan: BoxPlan) -> Tensor:
    """Paste the boxes in a `(N, ..., H, W)` batch of any dtype: images, clips, spectrograms or masks."""
    expect_plan(plan, BoxPlan)
    plan.check_size(images)
    return kernels.paste(images, plan.partners, plan.boxes)


class CutMix(Mixer[BoxPlan]):
    """Paste a box from another sample into each of a `(N, ..., H, W)` batch. Masks move with the pixels.

    The box covers 1 - λ of the image, λ ~ Beta(alpha, alpha), around a uniform centre. It is clipped at the
    borders, and the labels are mixed by the area that is left. See `Mixer` for the other arguments.

    Args:
        margin: the fraction of the box's side, under 0.5, by which its centre keeps off the borders.
        side_range: (min, max) sides as fractions of the image's, in place of `alpha`. Such a box is never
            clipped.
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
    ) -> None:
        super().__init__(
            num_classes=num_classes, p=p, per_sample=per_sample, partners=partners, label_smoothing=label_smoothing
        )
        self.alpha = checks.number("alpha", alpha, 0)
        self.margin = checks.number("margin", margin, 0, 0.5)
        self.side_range = None if side_range is None else checks.fraction_range("side_range", side_range)
        if margin == 0.5:
            raise ValueError("margin must be under 0.5, got 0.5")
        if margin and side_range is not None:
            raise ValueError("margin has no effect with side_range, whose boxes lie inside the image")

    def _draw(self, shape: tuple[int, ...], rng: np.random.Generator) -> BoxPlan:
        size = image_size(shape)
        partners, index, applied = self._draw_pairs(shape[0], rng)
        if self.side_range is None:
            sides = (size * np.sqrt(1 - draw_lam(self.alpha, applied, rng))[:, None]).astype(np.int64)
            edge = (sides * self.margin).astype(np.int64)
            centre, half = edge + draw_below(size - 2 * edge, applied.shape, rng), sides // 2
            boxes = clip_boxes(centre - half, centre + half, size)
        else:
            low, high = ((size * fraction).astype(np.int64) for fraction in self.side_range)
            sides = (low + draw_below(high - low + 1, applied.shape, rng)) * applied[:, None]
            start = draw_below(size - sides + 1, applied.shape, rng)
            boxes = clip_boxes(start, start + sides, size)
        return BoxPlan._drawn(partners, boxes[index] * (partners != np.arange(shape[0]))[:, None], size)

    def mix_images(self, images: Tensor, plan: BoxPlan) -> Tensor:
        return cutmix(images, plan)
