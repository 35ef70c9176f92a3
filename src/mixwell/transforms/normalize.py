"""Conversion to tensors and floats, and normalisation."""

from typing import Any

import numpy as np
import torch

from mixwell import checks
from mixwell.checks import PerChannel
from mixwell.transforms.base import Masks, Transform
from mixwell.transforms.batch import LazyBatch
from mixwell.transforms.plans import EMPTY_PLAN, EmptyPlan


class _Conversion(Transform[EmptyPlan]):
    is_random = False
    masks = Masks.KEEP

    def _draw_for(self, batch: LazyBatch, rng: np.random.Generator) -> EmptyPlan:
        return EMPTY_PLAN

    def _draw(self, shape: tuple[int, ...], rng: np.random.Generator) -> EmptyPlan:
        return EMPTY_PLAN


class Normalize(_Conversion):
    """Subtract a mean and divide by a standard deviation. The result is a tensor with its channels first.

    uint8 images are first divided by 255, and become float32. Floats may have any range.

    Args:
        mean: One number or one per channel.
        std: One number or one per channel.
        inplace: It is accepted as in torchvision, and has no effect, since the input is never changed.
    """

    mean: tuple[float, ...]

    def __init__(self, mean: PerChannel, std: PerChannel, inplace: bool = False) -> None:
        super().__init__()
        self.mean = checks.per_channel("mean", mean)
        self.std = tuple(checks.positive("std", value) for value in checks.per_channel("std", std))
        self.inplace = checks.flag("inplace", inplace)

    def _apply_plan(self, batch: LazyBatch, plan: Any) -> None:
        """Only ask for a tensor, since every transform's `mean` and `std` are applied after its plan."""
        if batch.dtype is torch.uint8 and max(self.mean) > 1:
            raise ValueError(
                f"mean must be on the scale of [0, 1] for uint8 images, got {self.mean}. Divide mean and std by 255."
            )
        batch.convert(batch.dtype)


class _ToTensors(_Conversion):
    takes_any_sizes = True

    def __init__(self) -> None:
        super().__init__()


class ToImage(_ToTensors):
    """Stands in for torchvision's `ToImage`."""

    def _apply_plan(self, batch: LazyBatch, plan: Any) -> None:
        batch.convert(batch.dtype)
        batch.is_tv_image = True


class ToPureTensor(_ToTensors):
    """Stands in for torchvision's `ToPureTensor` and `PILToTensor`."""

    def _apply_plan(self, batch: LazyBatch, plan: Any) -> None:
        batch.convert(batch.dtype)
        batch.is_tv_image = False


class ToTensor(_ToTensors):
    """Stands in for torchvision's `ToTensor`, which scales PIL images and uint8 arrays, and leaves tensors alone."""

    gives_floats = True

    def _apply_plan(self, batch: LazyBatch, plan: Any) -> None:
        batch.convert(torch.float32 if batch.kind != "Tensor" and batch.dtype is torch.uint8 else batch.dtype)


class ToDtype(_ToTensors):
    """Stands in for torchvision's `ToDtype(scale=True)`. Before `Normalize`, it costs nothing.

    Args:
        dtype: uint8 or a floating-point dtype, with 255 and 1.0 standing for each other.
    """

    def __init__(self, dtype: torch.dtype) -> None:
        super().__init__()
        if dtype is not torch.uint8 and not getattr(dtype, "is_floating_point", False):
            raise ValueError(f"dtype must be torch.uint8 or a floating-point dtype, got {dtype!r}")
        self.dtype = dtype

    @property
    def gives_floats(self) -> bool:
        return self.dtype.is_floating_point

    def _apply_plan(self, batch: LazyBatch, plan: Any) -> None:
        batch.convert(self.dtype)
