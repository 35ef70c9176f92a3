"""Random flips."""

from typing import ClassVar

import numpy as np

from mixwell import checks
from mixwell.checks import Array
from mixwell.transforms.base import SizedTransform
from mixwell.transforms.batch import LazyBatch
from mixwell.transforms.plans import AppliedPlan, check_plan_type


class _RandomFlip(SizedTransform[AppliedPlan]):
    _axis: ClassVar[int]

    def __init__(self, p: float = 0.5) -> None:
        super().__init__()
        self.p = checks.number("p", p, 0, 1)

    def _draw_for_sizes(self, sizes: Array, rng: np.random.Generator) -> AppliedPlan:
        return AppliedPlan.draw(len(sizes), self.p, rng)

    def _apply_plan(self, batch: LazyBatch, plan: AppliedPlan) -> None:
        check_plan_type(plan, AppliedPlan)
        batch.flip(plan.applied, self._axis)


class RandomHorizontalFlip(_RandomFlip):
    """Mirror images from left to right. Masks move with the pixels.

    Args:
        p: The probability that an image is mirrored.
    """

    _axis = 1


class RandomVerticalFlip(_RandomFlip):
    """Mirror images from top to bottom. Masks move with the pixels.

    Args:
        p: The probability that an image is mirrored.
    """

    _axis = 0
