"""RandAugment (Cubuk et al. 2020) and TrivialAugment (Müller and Hutter 2021), with torchvision's strengths."""

import functools
from collections.abc import Mapping, Sequence
from typing import ClassVar

import numpy as np
import torch

from mixwell import checks
from mixwell.checks import Array, PerChannel
from mixwell.compiled import compiled
from mixwell.kernels.program import INTERPOLATIONS, Op, check_fill
from mixwell.pixels import check_mean_std
from mixwell.transforms.base import ImageTransform
from mixwell.transforms.batch import LazyBatch
from mixwell.transforms.boxes import image_size
from mixwell.transforms.chains import OP_NAMES, ChainPlan, add_chain, check_ops, op_codes, resemblances


@functools.lru_cache(maxsize=256)
def magnitude_table(wide: bool, bins: int, height: int, width: int) -> Array:
    """Return the magnitudes, indexed by `(operation, sign, bin)`. `wide` selects TrivialAugment's ranges."""
    level = np.linspace(0, 1, bins)
    signed = np.stack([level, -level])
    table = np.zeros((len(Op), 2, bins))
    table[Op.POSTERIZE] = np.rint(8 - level * (6 if wide else 4))
    table[Op.SOLARIZE] = np.ceil(255 * (1 - level) - 1e-6)
    table[Op.COLOR : Op.SHARPNESS + 1] = 1 + signed * (0.99 if wide else 0.9)
    table[Op.ROTATE] = signed * (135 if wide else 30)
    table[[Op.SHEAR_X, Op.SHEAR_Y]] = signed * (0.99 if wide else 0.3)
    for op, side in (Op.TRANSLATE_X, width), (Op.TRANSLATE_Y, height):
        # torchvision computes this in float32, where the middle bin of 32 px falls just short of 16 and gives 15.
        pixels = torch.linspace(0, 32 if wide else 150 / 331 * side, bins, dtype=torch.float32, device="cpu")
        table[op] = pixels.trunc().numpy() * [[1], [-1]]
    return table


@compiled
def draw_from_table(draws: Array, codes: Array, table: Array, first_bin: int, num_bins: int) -> tuple[Array, Array]:
    """Turn uniform numbers of shape `(3, N, chains, depth)` into operations, each with a sign and a magnitude.

    The operation is one of `codes`, and its magnitude is in one of `num_bins` bins of the table, from `first_bin`.
    """
    ops, magnitudes = np.empty(draws.shape[1:], np.int64), np.empty(draws.shape[1:])
    for slot in np.ndindex(ops.shape):
        op = ops[slot] = codes[int(draws[0][slot] * len(codes))]
        magnitudes[slot] = table[op, int(draws[1][slot] * 2), first_bin + int(draws[2][slot] * num_bins)]
    return ops, magnitudes


class RandAugment(ImageTransform[ChainPlan]):
    """Apply `num_ops` random operations to each image, at a fixed magnitude.

    It accepts the same inputs as `AugMix`.

    Args:
        num_ops: The number of operations that each image gets.
        magnitude: The strength of every operation, from 0 to `bins` - 1.
        bins: The number of magnitudes, evenly spaced from no change to the highest strength.
        ops: The names of the operations to draw from. Defaults to all 14.
        fill: The colour of the area that a geometric operation uncovers, as one integer or one per channel. It is in
            [0, 255], also for float images.
        interpolation: How geometric operations resample, "bilinear" or "nearest".
        mean: The mean to subtract, on the scale of [0, 1], as one number or one per channel. Pass it together with
            `std` to normalise the output.
        std: The standard deviation to divide by, in the same form as `mean`.
    """

    _wide: ClassVar[bool] = False

    def __init__(
        self,
        *,
        num_ops: int = 2,
        magnitude: int = 9,
        bins: int = 31,
        ops: Sequence[str] = OP_NAMES,
        fill: PerChannel = 0,
        interpolation: str = "nearest",
        mean: PerChannel | None = None,
        std: PerChannel | None = None,
    ) -> None:
        super().__init__()
        self.num_ops = checks.integer("num_ops", num_ops, 0, 64)
        self.bins = checks.integer("bins", bins, 2, 1000)
        self.magnitude = checks.integer("magnitude", magnitude, 0, bins - 1)
        self.ops = check_ops(ops)
        check_fill(fill)
        self.fill = fill
        self.interpolation = checks.choice("interpolation", interpolation, INTERPOLATIONS)
        self.mean, self.std = check_mean_std(mean, std)

    def _draw(self, shape: tuple[int, ...], rng: np.random.Generator) -> ChainPlan:
        table = magnitude_table(self._wide, self.bins, *image_size(shape))
        bins = (0, self.bins) if self._wide else (checks.integer("magnitude", self.magnitude, 0, self.bins - 1), 1)
        draws = rng.random((3, shape[0], 1, self.num_ops))
        return ChainPlan._from_sampler(*draw_from_table(draws, op_codes(tuple(self.ops)), table, *bins))

    @property
    def resembles(self) -> Mapping[str, Sequence[str]]:
        return resemblances(self.ops)

    def _apply_plan(self, batch: LazyBatch, plan: ChainPlan) -> None:
        add_chain(batch, plan, self.fill, self.interpolation)


class TrivialAugment(RandAugment):
    """Apply one random operation to each image, at a magnitude that is drawn uniformly from wide ranges.

    It accepts the same inputs as `AugMix`.

    Args:
        bins: The number of magnitudes, evenly spaced from no change to the highest strength.
        ops: The names of the operations to draw from. Defaults to all 14.
        fill: The colour of the area that a geometric operation uncovers, as one integer or one per channel. It is in
            [0, 255], also for float images.
        interpolation: How geometric operations resample, "bilinear" or "nearest".
        mean: The mean to subtract, on the scale of [0, 1], as one number or one per channel. Pass it together with
            `std` to normalise the output.
        std: The standard deviation to divide by, in the same form as `mean`.
    """

    _wide = True

    def __init__(
        self,
        *,
        bins: int = 31,
        ops: Sequence[str] = OP_NAMES,
        fill: PerChannel = 0,
        interpolation: str = "nearest",
        mean: PerChannel | None = None,
        std: PerChannel | None = None,
    ) -> None:
        super().__init__(
            num_ops=1, magnitude=0, bins=bins, ops=ops, fill=fill, interpolation=interpolation, mean=mean, std=std
        )
