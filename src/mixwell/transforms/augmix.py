"""AugMix (Hendrycks et al. 2020): x̃ = m·x + (1 - m)·Σ wₖ·chainₖ(x)."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

from mixwell import checks
from mixwell.checks import Array, PerChannel
from mixwell.compiled import compiled
from mixwell.kernels.program import (
    HAS_INTEGER_MAGNITUDE,
    INTERPOLATIONS,
    Op,
    check_fill,
    encode,
    fixed_weights,
)
from mixwell.pixels import check_mean_std
from mixwell.transforms.base import ImageTransform, transform_tensor
from mixwell.transforms.batch import LazyBatch
from mixwell.transforms.boxes import image_size
from mixwell.transforms.chains import (
    ENHANCEMENTS,
    OP_NAMES,
    ChainPlan,
    add_program,
    chain_lengths,
    check_depth,
    check_ops,
    depth_range,
    draw_dirichlet,
    frame_shape,
    op_codes,
    resemblances,
)
from mixwell.transforms.plans import check_plan_type

ALL_OPS = OP_NAMES[1:]
DEFAULT_OPS = tuple(name for name in ALL_OPS if name not in ENHANCEMENTS)


@dataclass(frozen=True, eq=False)
class AugMixPlan(ChainPlan):
    """The random choices of AugMix for one batch.

    Attributes:
        ops: The `Op` code of each operation, int64 of shape `(N, chains, depth)`.
        magnitudes: The magnitude of each operation, float64 of the same shape.
        weights: The weight of each chain, float64 of shape `(N, chains)`. Each row sums to 1.
        m: The weight of the original image, float64 of shape `(N,)` in [0, 1].
    """

    weights: Array
    m: Array

    def __post_init__(self) -> None:
        super().__post_init__()
        self._freeze(weights=np.float64, m=np.float64)
        checks.shaped("the plan's weights", self.weights, self.ops.shape[:2])
        checks.shaped("the plan's m", self.m, self.ops.shape[:1])
        checks.within("the plan's m", self.m, 0, 1)
        checks.within("the plan's weights", self.weights, 0, 1 + 1e-6)
        checks.within("the sum of an image's weights", self.weights.sum(-1), 1 - 1e-6, 1 + 1e-6)


def augmix(
    images: Tensor,
    plan: AugMixPlan,
    *,
    fill: PerChannel = 0,
    interpolation: str = "bilinear",
    mean: PerChannel | None = None,
    std: PerChannel | None = None,
) -> Tensor:
    """Apply each image's chains of operations, and mix their results with the image.

    Args:
        images: Images of shape `(N, C, H, W)` or clips of shape `(N, T, C, H, W)`, as uint8 or as floats in [0, 1].
        plan: The chains and mixing weights of each image.
        fill: The colour of the area that a geometric operation uncovers, as one integer or one per channel. It is in
            [0, 255], also for float images.
        interpolation: How geometric operations resample, "bilinear" or "nearest".
        mean: The mean to subtract, on the scale of [0, 1], as one number or one per channel. Pass it together with
            `std` to normalise the output.
        std: The standard deviation to divide by, in the same form as `mean`.

    Returns:
        The augmented images, with the shape and dtype of the input. With `mean` and `std` they are normalised, and
            uint8 input gives float32.
    """
    return transform_tensor(images, lambda batch: _add_augmix(batch, plan, fill, interpolation), mean, std)


def _add_augmix(batch: LazyBatch, plan: AugMixPlan, fill: PerChannel, interpolation: str) -> None:
    check_plan_type(plan, AugMixPlan)
    program = encode(plan.ops, plan.magnitudes, frame_shape(batch), fill, interpolation)
    add_program(batch, program, fixed_weights(plan.m, plan.weights))


@functools.lru_cache(maxsize=256)
def _magnitude_table(names: tuple[str, ...], height: int, width: int) -> Array:
    """Return a row for each operation: its code, base and slope, and whether its magnitude is an integer.

    Each operation appears twice, once for each sign. At level ℓ the magnitude is base +
    slope·ℓ. For an integer magnitude, slope·ℓ is truncated towards zero.
    """
    base_and_slope = {
        Op.POSTERIZE: (4, -4),
        Op.SOLARIZE: (256, -256),
        Op.ROTATE: (0, 30),
        Op.SHEAR_X: (0, 0.3),
        Op.SHEAR_Y: (0, 0.3),
        Op.TRANSLATE_X: (0, width / 3),
        Op.TRANSLATE_Y: (0, height / 3),
        **{Op[name.upper()]: (0.1, 1.8) for name in ENHANCEMENTS},
    }
    codes = op_codes(names).repeat(2)
    base, slope = np.array([base_and_slope.get(code, (0, 0)) for code in codes], float).T.copy()
    slope[1::2] *= np.where(codes[1::2] >= Op.ROTATE, -1, 1)
    return np.column_stack([codes, base, slope, HAS_INTEGER_MAGNITUDE[codes] | (codes == Op.ROTATE)])


@compiled
def _draw_chains(table: Array, severity: float, draws: Array, lengths: Array) -> tuple[Array, Array]:
    _, count, chains, depth = draws.shape
    ops, magnitudes = np.zeros((count, chains, depth), np.int64), np.zeros((count, chains, depth))
    for n in range(count):
        for k in range(chains):
            for d in range(lengths[n, k]):
                row = table[int(draws[0, n, k, d] * len(table))]
                change = row[2] * (0.01 + draws[1, n, k, d] * ((severity - 0.1) / 10))
                ops[n, k, d], magnitudes[n, k, d] = row[0], row[1] + (np.trunc(change) if row[3] else change)
    return ops, magnitudes


def draw_chains(
    names: tuple[str, ...], shape: tuple[int, ...], severity: float, draws: Array, lengths: Array
) -> tuple[Array, Array]:
    """Turn uniform random numbers into chains of AugMix operations and their magnitudes.

    Args:
        names: The operations to choose from.
        shape: The shape of the batch, `(N, ..., H, W)`.
        severity: The highest level, out of 10.
        draws: Numbers in [0, 1) of shape `(2, N, chains, depth)`. The first half chooses each operation and its sign,
            and the second its level.
        lengths: The number of operations in each chain, int64 of shape `(N, chains)`. The rest are the identity.

    Returns:
        The int64 `Op` codes and the float64 magnitudes, both of shape `(N, chains, depth)`.
    """
    return _draw_chains(_magnitude_table(names, *image_size(shape)), float(severity), draws, lengths)


class AugMix(ImageTransform[AugMixPlan]):
    """Mix each image with the results of its own random chains of operations. Labels pass through.

    It accepts one `(C, H, W)` image, a `(N, C, H, W)` batch or `(N, T, C, H, W)` clips, as uint8 or as floats in [0,
    1]. It also accepts PIL images and NumPy HWC arrays. For the consistency loss, use it with `js_divergence` or
    through `Objective`.

    Args:
        severity: The highest level of an operation, out of 10. Each level is drawn uniformly from 0.1 to this.
        width: The number of chains.
        depth: The number of operations in a chain, or a (min, max) range to draw it from.
        alpha: The chains' weights follow Dirichlet(alpha), and the original image's follows Beta(alpha, alpha).
        ops: The names of the operations to draw from. Defaults to the paper's nine.
        all_ops: Whether to add color, contrast, brightness and sharpness, which resemble the test corruptions.
        fill: The colour of the area that a geometric operation uncovers, as one integer or one per channel. It is in
            [0, 255], also for float images.
        interpolation: How geometric operations resample, "bilinear" or "nearest".
        mean: The mean to subtract, on the scale of [0, 1], as one number or one per channel. Pass it together with
            `std` to normalise the output.
        std: The standard deviation to divide by, in the same form as `mean`.
    """

    no_masks_reason = "it blends shifted copies of the image, which no single mask or box describes"

    def __init__(
        self,
        *,
        severity: float = 3,
        width: int = 3,
        depth: int | tuple[int, int] = (1, 3),
        alpha: float = 1.0,
        ops: Sequence[str] = DEFAULT_OPS,
        all_ops: bool = False,
        fill: PerChannel = 0,
        interpolation: str = "bilinear",
        mean: PerChannel | None = None,
        std: PerChannel | None = None,
    ) -> None:
        super().__init__()
        self.severity = checks.number("severity", severity, 0.1, 10)
        self.width = checks.integer("width", width, 1, 64)
        self.depth = check_depth(depth)
        self.alpha = checks.positive("alpha", alpha)
        vars(self)["all_ops"] = False
        self.ops = check_ops(ops)
        self.all_ops = all_ops
        check_fill(fill)
        self.fill = fill
        self.interpolation = checks.choice("interpolation", interpolation, INTERPOLATIONS)
        self.mean, self.std = check_mean_std(mean, std)

    @property
    def all_ops(self) -> bool:
        """Whether the four enhancements have been added to `ops`. Changing it adds them or takes them out."""
        # It is stored under its own name, because run folders recognise a transform by a hash of its attributes.
        return vars(self)["all_ops"] and all(name in self.ops for name in ENHANCEMENTS)

    @all_ops.setter
    def all_ops(self, value: bool) -> None:
        if checks.flag("all_ops", value):
            self.ops = (*self.ops, *(name for name in ENHANCEMENTS if name not in self.ops))
        elif self.all_ops:
            self.ops = check_ops([name for name in self.ops if name not in ENHANCEMENTS])
        vars(self)["all_ops"] = value

    def _draw(self, shape: tuple[int, ...], rng: np.random.Generator) -> AugMixPlan:
        severity = checks.number("severity", self.severity, 0.1, 10)  # A schedule may have changed it.
        count, depths = shape[0], depth_range(self.depth)
        draws = rng.random((2, count, self.width, depths[1]))
        lengths = chain_lengths(rng.random((count, self.width)), *depths)
        ops, magnitudes = draw_chains(tuple(self.ops), shape, severity, draws, lengths)
        weights = draw_dirichlet(self.alpha, count, self.width, rng)
        return AugMixPlan._from_sampler(ops, magnitudes, weights, rng.beta(self.alpha, self.alpha, count))

    @property
    def resembles(self) -> Mapping[str, Sequence[str]]:
        return resemblances(self.ops)

    def _apply_plan(self, batch: LazyBatch, plan: AugMixPlan) -> None:
        _add_augmix(batch, plan, self.fill, self.interpolation)


def augmix_property(name: str) -> Any:
    """Return a property that forwards the setting `name` to `self.augmix`, so that both always agree."""
    return property(lambda self: getattr(self.augmix, name), lambda self, value: setattr(self.augmix, name, value))
