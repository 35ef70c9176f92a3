"""FMix (Harris et al. 2020): CutMix with a mask cut from a smooth random field."""

import functools
import math
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from mixwell import checks, kernels
from mixwell.checks import Array
from mixwell.transforms.base import Plan, expect_plan
from mixwell.transforms.cutmix import image_size
from mixwell.transforms.mixer import Mixer, draw_lam

_CHUNK = 1 << 16  # Pixels of fields at a time, so that they stay in cache.


@dataclass(frozen=True, eq=False)
class MaskPlan(Plan):
    """`partners` is `(N,)`. `masks` is `(N, H, W)`, or `(1, H, W)` for all: true where an image keeps its own pixel.

    λ is not stored. It follows from the masks, so labels and pixels cannot disagree.
    """

    partners: Array
    masks: Array

    def __post_init__(self) -> None:
        self._freeze(partners=np.int64, masks=np.bool_)
        if self.masks.ndim != 3 or len(self.masks) not in (1, self.partners.size):
            raise ValueError(
                f"the plan's masks must have shape ({self.partners.size} or 1, H, W), got {self.masks.shape}"
            )

    @property
    def lam(self) -> Array:
        """The share of each image that is still its own."""
        shares = np.bitwise_count(
            np.packbits(self.masks.reshape(len(self.masks), math.prod(self.masks.shape[1:])), 1)
        ).sum(1)
        return np.where(self.partners == np.arange(len(self.partners)), 1, shares / math.prod(self.masks.shape[1:]))


def fmix(images: Tensor, plan: MaskPlan) -> Tensor:
    """Take each pixel from the image or its partner, in a `(N, ..., H, W)` batch of any dtype."""
    expect_plan(plan, MaskPlan)
    if not isinstance(images, Tensor) or images.ndim < 3 or images.shape[-2:] != plan.masks.shape[1:]:
        got = getattr(images, "shape", type(images))
        raise ValueError(f"this plan is for images (N, ..., {plan.masks.shape[1]}, {plan.masks.shape[2]}), got {got}")
    return kernels.select(images, plan.partners, plan.masks)


@functools.lru_cache(maxsize=16)
def _spectrum(height: int, width: int, decay: float) -> tuple[Array, Array, Array]:
    """A field as rows @ (amplitudes · noise) @ columns, where rows and columns hold cosines and sines.

    That has the distribution of the inverse real FFT, less the frequencies that would move a mask's edge by under
    about a tenth of a pixel.
    """
    side = max(height, width)
    highest = (2 * side) ** (1 / (decay - 1)) / side if decay > 2 else 0.5  # In cycles a pixel.

    def axis(size: int) -> tuple[Array, Array]:
        cycles = np.arange(min(math.ceil(highest * size), size // 2) + 1)
        angles = 2 * np.pi * np.arange(size)[:, None] * cycles / size
        once = (cycles == 0) | (2 * cycles == size)  # The others stand for their negatives too.
        waves = np.concatenate([np.cos(angles), np.sin(angles[:, ~once])], axis=1) * np.where(
            [*once, *once[~once]], 1, 2**0.5
        )
        return waves.astype(np.float32), np.concatenate([cycles, cycles[~once]]) / size

    (rows, down), (columns, across) = axis(height), axis(width)
    amplitudes = np.maximum(np.hypot(down[:, None], across) * side, 1) ** -decay
    amplitudes[:, (across == 0) | (across == 0.5)] /= 2**0.5  # The real FFT drops these columns' imaginary halves.
    return rows, amplitudes.astype(np.float32), np.ascontiguousarray(columns.T)


def draw_masks(lam: Array, height: int, width: int, decay: float, rng: np.random.Generator) -> Array:
    """For each λ, the λ·H·W highest pixels of a field, rounded up or down at even odds."""
    rows, amplitudes, columns = _spectrum(height, width, decay)
    area, masks = height * width, np.empty((len(lam), height, width), bool)
    dropped = area - np.where(rng.random(len(lam)) < 0.5, np.ceil(lam * area), np.floor(lam * area)).astype(np.int64)
    coefficients = rng.standard_normal((len(lam), *amplitudes.shape), np.float32) * amplitudes
    for start in range(0, len(lam), step := max(_CHUNK // area, 1)):
        fields, own = rows @ (coefficients[start : start + step] @ columns), dropped[start : start + step]
        flat, ranks = fields.reshape(len(fields), area), own.clip(max=area - 1)
        ordered = np.sort(flat) if len(fields) > 1 else np.partition(flat, ranks[0])
        lowest = np.where(own < area, ordered[np.arange(len(fields)), ranks], np.float32(np.inf))
        np.greater_equal(fields, lowest[:, None, None], out=masks[start : start + step])
    return masks


class FMix(Mixer[MaskPlan]):
    """Fill smooth random regions of each of a `(N, ..., H, W)` batch from another sample. Masks move with the pixels.

    A sample keeps λ of its pixels, λ ~ Beta(alpha, alpha). A larger `decay_power` gives smoother regions. See `Mixer`
    for the other arguments.
    """

    def __init__(
        self,
        *,
        num_classes: int | None = None,
        alpha: float = 1.0,
        decay_power: float = 3.0,
        p: float = 1.0,
        per_sample: bool = False,
        partners: str = "derangement",
        label_smoothing: float = 0.0,
    ) -> None:
        super().__init__(
            num_classes=num_classes, p=p, per_sample=per_sample, partners=partners, label_smoothing=label_smoothing
        )
        self.alpha = checks.number("alpha", alpha, 0)
        self.decay_power = checks.number("decay_power", decay_power, 0, 10)

    def _draw(self, shape: tuple[int, ...], rng: np.random.Generator) -> MaskPlan:
        height, width = image_size(shape).tolist()
        partners, index, applied = self._draw_pairs(shape[0], rng)
        masks = draw_masks(draw_lam(self.alpha, applied, rng), height, width, self.decay_power, rng)
        return MaskPlan._drawn(partners, masks[index] if self.per_sample and self.partners == "pairs" else masks)

    def mix_images(self, images: Tensor, plan: MaskPlan) -> Tensor:
        return fmix(images, plan)
