"""Gaussian blur, with torchvision's arguments and distribution."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from mixwell import checks
from mixwell.checks import Array
from mixwell.kernels.stages import Blur
from mixwell.transforms.arguments import check_positive_range, check_size
from mixwell.transforms.base import ImageTransform, Masks
from mixwell.transforms.batch import LazyBatch
from mixwell.transforms.plans import Plan, check_plan_type


@dataclass(frozen=True, eq=False)
class BlurPlan(Plan):
    """The random choices of `GaussianBlur` for one batch.

    Attributes:
        sigmas: The standard deviation for each image in pixels, float64 of shape `(N,)`.
    """

    sigmas: Array

    def __post_init__(self) -> None:
        self._freeze(sigmas=np.float64)
        checks.within("the plan's sigmas", self.sigmas, 1e-12, 1e12)


def _check_kernel_size(name: str, value: Any) -> tuple[int, int]:
    sides = check_size(name, value)
    if not all(side % 2 for side in sides):
        raise ValueError(f"{name} must be odd, got {value!r}")
    return sides


def _check_sigma(name: str, value: Any) -> tuple[float, float]:
    sigmas = checks.per_channel(name, value)
    return check_positive_range(name, sigmas * 2 if len(sigmas) == 1 else sigmas)


class GaussianBlur(ImageTransform[BlurPlan]):
    """Blur each image with its own Gaussian, reflecting at the borders. Floats may have any range.

    Args:
        kernel_size: The odd number of taps along each axis, or (along x, along y).
        sigma: The standard deviation in pixels, or the (min, max) range to draw it from.
    """

    masks = Masks.KEEP
    setting_checks: ClassVar = {"kernel_size": _check_kernel_size, "sigma": _check_sigma}
    kernel_size: Any
    sigma: Any

    def __init__(self, kernel_size: int | Sequence[int], sigma: float | Sequence[float] = (0.1, 2.0)) -> None:
        super().__init__()
        self.kernel_size, self.sigma = kernel_size, sigma

    @property
    def resembles(self) -> Mapping[str, Sequence[str]]:
        return {"blur": ("gaussian_blur", "defocus_blur", "glass_blur", "motion_blur", "zoom_blur")}

    def _draw(self, shape: tuple[int, ...], rng: np.random.Generator) -> BlurPlan:
        return BlurPlan._from_sampler(rng.uniform(self.sigma[0], self.sigma[1], shape[0]))

    def _apply_plan(self, batch: LazyBatch, plan: BlurPlan) -> None:
        check_plan_type(plan, BlurPlan)
        checks.shaped("the plan's sigmas", plan.sigmas, (batch.count,))
        (height, width), (kernel_width, kernel_height) = batch.shape[-2:], self.kernel_size
        batch.add(Blur(plan.sigmas, (height, width), (kernel_height, kernel_width)))
