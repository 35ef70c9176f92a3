"""ResizeMix (Qin et al. 2020): CutMix with the whole partner shrunk into the box."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from mixwell import checks, kernels
from mixwell.checks import Array
from mixwell.compiled import compiled
from mixwell.transforms.boxes import image_size
from mixwell.transforms.cutmix import BoxPlan, inside_image, plan_of_boxes
from mixwell.transforms.mixer import Mixer
from mixwell.transforms.plans import check_plan_type


def resizemix(images: Tensor, plan: BoxPlan, *, nearest: bool = False) -> Tensor:
    """Resize each sample's partner to the size of the sample's box, and paste it there.

    Args:
        images: Images, clips or masks of shape `(N, ..., H, W)`, of any dtype and range.
        plan: The partner and box of each sample.
        nearest: Whether to resize by nearest neighbour, as masks need. The default is bilinear with antialiasing.

    Returns:
        The mixed batch, with the shape and dtype of the input.
    """
    check_plan_type(plan, BoxPlan)
    plan.check_size(images)
    planes = (
        images if images.ndim == 4 else images.reshape(len(images), math.prod(images.shape[1:-2]), *images.shape[-2:])
    )
    if nearest or images.dtype == torch.uint8 or images.is_floating_point():
        out = kernels.paste_resized(planes, plan.partners, plan.boxes, nearest=nearest)
    else:
        out = kernels.paste_resized(planes.double(), plan.partners, plan.boxes, nearest=False).round().to(images.dtype)
    return out if images.ndim == 4 else out.reshape(images.shape)


@compiled
def _sides(scales: Array, applied: Array, size: tuple[int, int]) -> Array:
    sides = np.empty((len(scales), 2), np.int64)
    for n, axis in np.ndindex(sides.shape):
        sides[n, axis] = np.rint(size[axis] * scales[n]) if applied[n] else 0
    return sides


class ResizeMix(Mixer[BoxPlan]):
    """Shrink another sample into a box in each sample of a `(N, ..., H, W)` batch, and mix the labels by area.

    Args:
        num_classes: The number of classes. Required for class indices, but not for `(N, K)` labels.
        scale: The (min, max) size of the box, as a fraction of the image's sides. The size is drawn uniformly, and the
            box lies inside the image.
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
        scale: tuple[float, float] = (0.1, 0.8),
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
        self.scale = checks.fraction_range("scale", scale)

    def _draw(self, shape: tuple[int, ...], rng: np.random.Generator) -> BoxPlan:
        size = image_size(shape)
        partners, draw_index, applied = self._draw_pairs(shape[0], rng)
        sides = _sides(rng.uniform(*self.scale, len(applied)), applied, size)
        return plan_of_boxes(inside_image(sides, rng.random(sides.shape), size), draw_index, partners, size)

    def mix_images(self, images: Tensor, plan: BoxPlan) -> Tensor:
        return resizemix(images, plan)

    def mix_masks(self, masks: Tensor, plan: BoxPlan) -> Tensor:
        return resizemix(masks, plan, nearest=True)
