"""Resize, with torchvision's arguments."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mixwell import checks
from mixwell.checks import Array
from mixwell.kernels.program import MAX_SIDE
from mixwell.kernels.stages import Size
from mixwell.transforms.arguments import check_resampling, check_size, resize_filter
from mixwell.transforms.base import SizedTransform
from mixwell.transforms.batch import LazyBatch
from mixwell.transforms.plans import EMPTY_PLAN, EmptyPlan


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

    def __init__(
        self,
        size: int | Sequence[int] | None,
        interpolation: Any = "bilinear",
        max_size: int | None = None,
        antialias: bool | None = True,
    ) -> None:
        super().__init__()
        self.size: int | Size | None = None
        if size is not None or max_size is None:
            sides = check_size("size", size)
            self.size = sides if isinstance(size, Sequence) and len(size) == 2 else sides[0]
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
        sampling = resize_filter(self.interpolation, self.antialias, batch.kind)
        if batch.size is None:
            batch.resize(np.array([self._output_size(*size) for size in batch.sizes.tolist()]), sampling)
        elif self._output_size(*batch.size) != batch.size:
            batch.resize(self._output_size(*batch.size), sampling)
