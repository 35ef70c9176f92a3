"""Mixup (Zhang et al. 2018): x̃ = λ·xᵢ + (1 - λ)·xⱼ, and the same for the labels."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from mixwell import checks, kernels
from mixwell.checks import Array
from mixwell.pixels import check_images
from mixwell.transforms.base import Plan, expect_plan
from mixwell.transforms.mixer import Mixer, draw_lam


@dataclass(frozen=True, eq=False)
class MixupPlan(Plan):
    """`partners` is `(N,)` indices into the batch; `lam` is `(N,)`, the weight of each sample's own image."""

    partners: Array
    lam: Array

    def __post_init__(self) -> None:
        self._freeze(partners=np.int64, lam=np.float64)


def mixup(images: Tensor, plan: MixupPlan) -> Tensor:
    """Mix a `(N, ...)` batch of uint8 (rounded) or floats of any range. Differentiable."""
    check_images(images)
    expect_plan(plan, MixupPlan)
    return kernels.mixup(images, plan.partners, plan.lam)


class Mixup(Mixer[MixupPlan]):
    """Blend each sample of a `(N, ...)` batch with another, and their labels likewise.

    λ ~ Beta(alpha, alpha) is the weight of a sample's own image and label; `alpha=0` turns mixing off. With
    `regression`, targets are quantities of any shape and range, mixed as they are. See `Mixer` for the rest.
    """

    moves_masks = False

    def __init__(
        self,
        *,
        num_classes: int | None = None,
        alpha: float = 1.0,
        p: float = 1.0,
        per_sample: bool = False,
        partners: str = "derangement",
        label_smoothing: float = 0.0,
        regression: bool = False,
    ) -> None:
        super().__init__(
            num_classes=num_classes, p=p, per_sample=per_sample, partners=partners, label_smoothing=label_smoothing
        )
        self.alpha = checks.number("alpha", alpha, 0)
        self.regression = checks.flag("regression", regression)
        if regression and (num_classes is not None or label_smoothing):
            raise ValueError("regression targets have no classes: leave out num_classes and label_smoothing")

    def _draw(self, shape: tuple[int, ...], rng: np.random.Generator) -> MixupPlan:
        if not shape:
            raise ValueError("images must have shape (N, ...), got a scalar")
        partners, index, applied = self._draw_pairs(shape[0], rng)
        lam = draw_lam(self.alpha, applied, rng)[index]
        lam[partners == np.arange(shape[0])] = 1
        return MixupPlan._drawn(partners, lam)

    def mix_images(self, images: Tensor, plan: MixupPlan) -> Tensor:
        return mixup(images, plan)
