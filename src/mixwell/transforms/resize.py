"""Resize, with torchvision's arguments."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from mixwell import checks
from mixwell.checks import Array
from mixwell.kernels.program import MAX_SIDE
from mixwell.kernels.stages import Size
from mixwell.transforms.arguments import check_resampling, check_size, resize_filter
from mixwell.transforms.base import SizedTransform
from mixwell.transforms.batch import LazyBatch
from mixwell.transforms.plans import EMPTY_PLAN, EmptyPlan


def _check_size_or_side(name: str, value: Any) -> int | Size | None:
    if value is None:
        return None
    sides = check_size(name, value)
    return sides if isinstance(value, Sequence) and len(value) == 2 else sides[0]


class Resize(SizedTransform[EmptyPlan]):
    """Resize each image. Masks take the nearest pixel.

    Args:
        size: The (height, width) of the output, or the length of its shorter side. With None, the longer side becomes
            `max_size`.
        interpolation: "bilinear", "bicubic", "lanczos", "nearest" or "nearest-exact", or torchvision's constant.
        max_size: The limit of the longer side, if `size` is one number. The shorter side may then be under `size`.
        antialias: Whether shrinking averages over all source pixels. For PIL images it always does.
    """

    is_random = False
    keeps_size = False
    setting_checks: ClassVar = {"size": _check_size_or_side}
    size: Any

    def __init__(
        self,
        size: int | Sequence[int] | None,
        interpolation: Any = "bilinear",
        max_size: int | None = None,
        antialias: bool | None = True,
    ) -> None:
        super().__init__()
        self.size = size
        if size is None and max_size is None:
            raise ValueError("Resize needs a size or a max_size, got None for both")
        if max_size is not None and isinstance(self.size, tuple):
            raise ValueError(f"max_size needs size to be one number or None, got size={size!r}")
        self.interpolation, self.antialias = check_resampling(interpolation, antialias)
        min_max_size = self.size + 1 if isinstance(self.size, int) else 1
        self.max_size = None if max_size is None else checks.integer("max_size", max_size, min_max_size, MAX_SIDE)

    def _output_size(self, height: int, width: int) -> Size:
        if isinstance(self.size, tuple):
            return self.size
        short, long = min(height, width), max(height, width)
        if self.size is not None:
            short, long = self.size, int(self.size * long / short)
        if self.max_size is not None and (self.size is None or long > self.max_size):
            short, long = max(int(self.max_size * short / long), 1), self.max_size
        return (long, short) if width <= height else (short, long)

    def _draw_for_sizes(self, sizes: Array, rng: np.random.Generator) -> EmptyPlan:
        return EMPTY_PLAN

    def _apply_plan(self, batch: LazyBatch, plan: EmptyPlan) -> None:
        sampling = resize_filter(self.interpolation, self.antialias, batch.kind_of_images or batch.kind)
        if batch.size is None:
            batch.resize(np.array([self._output_size(*size) for size in batch.sizes.tolist()]), sampling)
        elif self._output_size(*batch.size) != batch.size:
            batch.resize(self._output_size(*batch.size), sampling)
