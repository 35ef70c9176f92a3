"""ResizeMix (Qin et al. 2020): CutMix with the whole partner shrunk into the box."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from mixwell import checks, kernels
from mixwell.devices import resize_antialiased
from mixwell.pixels import to_device
from mixwell.transforms.base import check_plan_type
from mixwell.transforms.cutmix import BoxPlan, clip_boxes, draw_below, image_size
from mixwell.transforms.mixer import Mixer


def _resize(images: Tensor, height: int, width: int, nearest: bool) -> Tensor:
    """Resize `(N, ..., H, W)` images by nearest neighbour or by antialiased bilinear sampling, keeping the dtype."""
    if nearest:
        rows, columns = (
            (2 * torch.arange(new_side, device=images.device) + 1) * old_side // (2 * new_side)
            for old_side, new_side in zip(images.shape[-2:], (height, width), strict=True)
        )
        return images[..., rows[:, None], columns]
    planes = images.reshape(len(images), -1, *images.shape[-2:]).to(torch.promote_types(images.dtype, torch.float32))
    resized = resize_antialiased(planes, (height, width))
    resized = resized if images.is_floating_point() else resized.round()
    return resized.to(images.dtype).reshape(*images.shape[:-2], height, width)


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
    kernels.check_partners(plan.partners, len(images))
    out = images.clone()
    boxes, box_of_sample = np.unique(plan.boxes, axis=0, return_inverse=True)
    for box_index, (top, left, bottom, right) in enumerate(boxes.tolist()):
        if bottom > top and right > left:
            rows = np.flatnonzero(box_of_sample == box_index)
            patches = _resize(
                images[to_device(plan.partners[rows], images.device)], bottom - top, right - left, nearest
            )
            out[to_device(rows, images.device), ..., top:bottom, left:right] = patches
    return out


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
        self.scale = checks.fraction_range("scale", scale)

    def _draw(self, shape: tuple[int, ...], rng: np.random.Generator) -> BoxPlan:
        size = image_size(shape)
        partners, draw_index, applied = self._draw_pairs(shape[0], rng)
        sides = np.rint(size * (rng.uniform(*self.scale, len(applied)) * applied)[:, None]).astype(np.int64)
        start = draw_below(size - sides + 1, applied.shape, rng)
        boxes = clip_boxes(start, start + sides, size)[draw_index]
        is_mixed = partners != np.arange(shape[0])  # A sample that is paired with itself gets an empty box.
        return BoxPlan(partners, boxes * is_mixed[:, None], size)

    def mix_images(self, images: Tensor, plan: BoxPlan) -> Tensor:
        return resizemix(images, plan)

    def mix_masks(self, masks: Tensor, plan: BoxPlan) -> Tensor:
        return resizemix(masks, plan, nearest=True)
