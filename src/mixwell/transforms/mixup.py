"""Mixup (Zhang et al. 2018): x̃ = λ·xᵢ + (1 - λ)·xⱼ, and the same for the labels."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from mixwell import checks, kernels
from mixwell.checks import Array
from mixwell.compiled import compiled
from mixwell.pixels import check_images
from mixwell.transforms.mixer import Mixer, draw_lam
from mixwell.transforms.plans import Plan, check_plan_type


@dataclass(frozen=True, eq=False)
class MixupPlan(Plan):
    """The random choices of Mixup for one batch.

    Attributes:
        partners: The batch index of each sample's partner, int64 of shape `(N,)`.
        lam: The weight λ of the sample itself, float64 of shape `(N,)` in [0, 1]. The partner has weight 1 - λ.
    """

    partners: Array
    lam: Array

    def __post_init__(self) -> None:
        self._freeze(partners=np.int64, lam=np.float64)


def mixup(images: Tensor, plan: MixupPlan) -> Tensor:
    """Blend each sample with its partner. The result is differentiable with respect to float input.

    Args:
        images: A batch of shape `(N, ...)`, as uint8 or as floats of any range.
        plan: The partner and λ of each sample.

    Returns:
        λ·image + (1 - λ)·partner, with the shape and dtype of the input. uint8 results are rounded.
    """
    check_images(images)
    check_plan_type(plan, MixupPlan)
    return kernels.mixup(images, plan.partners, plan.lam)


@compiled
def _lam_of_each(lam: Array, draw_index: Array, partners: Array) -> Array:
    each = np.empty(len(partners))
    for n in range(len(partners)):
        each[n] = 1 if partners[n] == n else lam[draw_index[n]]
    return each


class Mixup(Mixer[MixupPlan]):
    """Blend each sample of a `(N, ...)` batch with another, and blend their labels with the same weights.

    Args:
        num_classes: The number of classes. Required for class indices, but not for `(N, K)` labels.
        alpha: The weight of the sample itself is λ ~ Beta(alpha, alpha). 0 turns mixing off.
        p: The probability of mixing, for the batch or, with `per_sample`, for each sample.
        per_sample: Whether to draw for each sample instead of once for the batch.
        partners: How samples are paired, "derangement", "permutation" or "pairs". See `Mixer`.
        label_smoothing: The fraction of each label that is spread over all classes, in [0, 1].
        multi_label: Whether the columns of `(N, K)` labels are independent. Smoothing then moves each towards 0.5, and
            NaN marks an unknown label. By default, a batch is smoothed so if a row sums to 0 or to more than 1.
        regression: Whether the labels are regression targets of any shape and range, which are mixed as they are.
        passthrough: The keys or positions of inputs to return unmixed, such as `["index"]`. See `Mixer`.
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
        multi_label: bool | None = None,
        regression: bool = False,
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
        self.regression = checks.flag("regression", regression)
        if regression and (num_classes is not None or label_smoothing):
            raise ValueError("num_classes and label_smoothing cannot be used with regression=True. Leave them out.")

    def _draw(self, shape: tuple[int, ...], rng: np.random.Generator) -> MixupPlan:
        if not shape:
            raise ValueError("images must have shape (N, ...), got a scalar")
        partners, draw_index, applied = self._draw_pairs(shape[0], rng)
        return MixupPlan._from_sampler(partners, _lam_of_each(draw_lam(self.alpha, applied, rng), draw_index, partners))

    def mix_images(self, images: Tensor, plan: MixupPlan) -> Tensor:
        return mixup(images, plan)
