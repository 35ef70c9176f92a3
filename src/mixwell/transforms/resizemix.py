"""ResizeMix (Qin et al. 2020): CutMix with the whole partner shrunk into the box."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate

from mixwell import checks, kernels
from mixwell.pixels import to_device
from mixwell.transforms.base import expect_plan
from mixwell.transforms.cutmix import BoxPlan, clip_boxes, draw_below, image_size
from mixwell.transforms.mixer import Mixer


def _shrink(images: Tensor, height: int, width: int, nearest: bool) -> Tensor:
    if nearest:
        rows, columns = (
            (2 * torch.arange(new, device=images.device) + 1) * old // (2 * new)
            for old, new in zip(images.shape[-2:], (height, width), strict=True)
        )
        return images[..., rows[:, None], columns]
    planes = images.reshape(len(images), -1, *images.shape[-2:]).to(torch.promote_types(images.dtype, torch.float32))
    small = interpolate(planes, (height, width), mode="bilinear", antialias=True)
    small = small if images.is_floating_point() else small.round()
    return small.to(images.dtype).reshape(*images.shape[:-2], height, width)


def resizemix(images: Tensor, plan: BoxPlan, *, nearest: bool = False) -> Tensor:
    """Shrink each partner into its box in a `(N, ..., H, W)` batch: bilinearly, or for masks with `nearest`."""
    expect_plan(plan, BoxPlan)
    plan.check_size(images)
    kernels.check_partners(plan.partners, len(images))
    out = images.clone()
    boxes, which = np.unique(plan.boxes, axis=0, return_inverse=True)
    for number, (top, left, bottom, right) in enumerate(boxes.tolist()):
        if bottom > top and right > left:
            rows = np.flatnonzero(which == number)
            patches = _shrink(
                images[to_device(plan.partners[rows], images.device)], bottom - top, right - left, nearest
            )
            out[to_device(rows, images.device), ..., top:bottom, left:right] = patches
    return out


class ResizeMix(Mixer[BoxPlan]):
    """Shrink another sample into a box in each of a `(N, ..., H, W)` batch; labels mix by area.

    The box is the image scaled by a factor drawn uniformly from `scale`, and lies inside the image. See
    `Mixer` for the other arguments.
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
    ) -> None:
        super().__init__(
            num_classes=num_classes, p=p, per_sample=per_sample, partners=partners, label_smoothing=label_smoothing
        )
        self.scale = checks.fraction_range("scale", scale)

    def _draw(self, shape: tuple[int, ...], rng: np.random.Generator) -> BoxPlan:
        size = image_size(shape)
        partners, index, applied = self._draw_pairs(shape[0], rng)
        sides = np.rint(size * (rng.uniform(*self.scale, len(applied)) * applied)[:, None]).astype(np.int64)
        start = draw_below(size - sides + 1, applied.shape, rng)
        boxes = clip_boxes(start, start + sides, size)[index]
        return BoxPlan(partners, boxes * (partners != np.arange(shape[0]))[:, None], size)

    def mix_images(self, images: Tensor, plan: BoxPlan) -> Tensor:
        return resizemix(images, plan)

    def mix_masks(self, masks: Tensor, plan: BoxPlan) -> Tensor:
        return resizemix(masks, plan, nearest=True)
