"""AugMix (Hendrycks et al. 2020): x̃ = m·x + (1 - m)·Σ wₖ·chainₖ(x)."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from mixwell import checks, kernels
from mixwell.checks import Array, PerChannel
from mixwell.kernels.program import HAS_INTEGER_MAGNITUDE, INTERPOLATIONS, Op, Program, check_fill, encode, linear_terms
from mixwell.pixels import Scale, check_mean_std
from mixwell.rng import draw_seed
from mixwell.transforms.base import ImageTransform, check_plan_type
from mixwell.transforms.chains import (
    ENHANCEMENTS,
    OP_NAMES,
    ChainPlan,
    check_depth,
    check_ops,
    draw_depths,
    render,
    resemblances,
)
from mixwell.transforms.cutmix import image_size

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
    check_plan_type(plan, AugMixPlan)
    m = plan.m[:, None]
    weights = np.concatenate([m, (1 - m) * plan.weights], axis=1)
    return render(images, plan, weights, fill=fill, interpolation=interpolation, mean=mean, std=std)


@functools.lru_cache(maxsize=256)
def _magnitude_table(names: tuple[str, ...], height: int, width: int) -> tuple[Array, Array, Array, Array]:
    """Return the code, base and slope of each operation, and whether its magnitude is an integer.

    Each operation appears twice, once for each sign, and the identity comes last. At level ℓ the magnitude is base +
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
    codes = np.array([*(Op[name.upper()] for name in names for _ in "+-"), Op.IDENTITY])
    base, slope = np.array([base_and_slope.get(code, (0, 0)) for code in codes], float).T.copy()
    slope[1::2] *= np.where(codes[1::2] >= Op.ROTATE, -1, 1)
    return codes, base, slope, HAS_INTEGER_MAGNITUDE[codes] | (codes == Op.ROTATE)


def draw_operations(
    names: tuple[str, ...], shape: tuple[int, ...], severity: float, op_draws: Array, level_draws: Array, is_used: Array
) -> tuple[Array, Array]:
    """Turn uniform random numbers into AugMix operations and their magnitudes.

    Args:
        names: The operations to choose from.
        shape: The shape of the batch, `(N, ..., H, W)`.
        severity: The highest level, out of 10.
        op_draws: Numbers in [0, 1), of any shape, that choose each operation and its sign.
        level_draws: Numbers in [0, 1), of the same shape, that choose each level.
        is_used: A bool array of the same shape. Where it is false, the operation is the identity.

    Returns:
        The int64 `Op` codes and the float64 magnitudes, both of that shape.
    """
    codes, base, slope, is_integer = _magnitude_table(names, *image_size(shape).tolist())
    rows = np.where(is_used, (op_draws * (len(codes) - 1)).astype(np.int64), len(codes) - 1)
    change = slope.take(rows) * (0.01 + level_draws * ((severity - 0.1) / 10))
    return codes.take(rows), base.take(rows) + np.where(is_integer.take(rows), np.trunc(change), change)


class _SamplerTables(NamedTuple):
    """The inputs of the Numba sampler and kernel that no draw changes. See `kernels.cpu.sampling`."""

    op_table: Array
    base_instructions: Array
    template: Program  # Supplies the fill and the interpolation. Its instructions are replaced.
    scale: Scale | None


@functools.lru_cache(maxsize=256)
def _sampler_tables(
    names: tuple[str, ...], shape: tuple[int, int, int], fill: PerChannel, interpolation: str, mean: Any, std: Any
) -> _SamplerTables:
    codes, *magnitude_columns = _magnitude_table(names, *shape[1:])
    bases, slopes = linear_terms(codes)
    degrees = np.arange(-30.0, 31)[None, None]
    rotations = encode(np.full(degrees.shape, Op.ROTATE), degrees, (1, *shape), fill, interpolation)
    mean, std = check_mean_std(mean, std)
    scale = None if mean is None else Scale.of(mean, std, shape[0])
    op_table = np.column_stack([*magnitude_columns, slopes])
    base_instructions = np.concatenate([bases, rotations.instructions[0, 0]])
    return _SamplerTables(op_table, base_instructions, rotations, scale)


_HASHABLE_TYPES = {int, float, tuple, type(None)}
_MIN_FUSED_ALPHA = 0.1  # Below this, NumPy does not draw a Dirichlet by normalising Gamma draws.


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
        count = shape[0]
        max_depth = self.depth[1] if type(self.depth) is tuple else check_depth(self.depth)[1]
        op_draws, level_draws = rng.random((2, count, self.width, max_depth))
        is_used = draw_depths(self.depth, count, self.width, rng)
        ops, magnitudes = draw_operations(tuple(self.ops), shape, severity, op_draws, level_draws, is_used)
        weights = rng.dirichlet([self.alpha] * self.width, count)
        return AugMixPlan._from_sampler(ops, magnitudes, weights, rng.beta(self.alpha, self.alpha, count))

    def _call(self, arguments: tuple[Any, ...], generator: torch.Generator | None, plan: AugMixPlan | None) -> Any:
        # Fast path: a single plain tensor needs no search for labels and masks.
        if plan is None and len(arguments) == 1 and type(arguments[0]) is Tensor:
            images = arguments[0]
            if images.ndim in (3, 4) and images.is_contiguous():
                out = self._augment_fused(images, generator, self.mean, self.std)
                if out is not None:
                    return out
        return super()._call(arguments, generator, plan)

    def augment(
        self,
        images: Tensor,
        generator: torch.Generator | None,
        mean: PerChannel | None = None,
        std: PerChannel | None = None,
    ) -> Tensor:
        out = self._augment_fused(images, generator, mean, std) if images.ndim == 4 else None
        return super().augment(images, generator, mean, std) if out is None else out

    def _augment_fused(
        self, images: Tensor, generator: torch.Generator | None, mean: PerChannel | None, std: PerChannel | None
    ) -> Tensor | None:
        """Sample and augment in compiled code, without building a plan.

        The result equals that of `_draw` followed by `_render`. Return None for the cases that only they support.
        """
        backend = kernels.numba_backend_for(images)
        shape, alpha = tuple(images.shape), self.alpha
        has_supported_settings = (
            type(self) is AugMix
            and alpha >= _MIN_FUSED_ALPHA
            and {type(self.fill), type(mean), type(std)} <= _HASHABLE_TYPES
        )
        if backend is None or not has_supported_settings or shape[-3] > 4 or 0 in (*shape, self.width):
            return None
        op_table, base_instructions, template, scale = _sampler_tables(
            tuple(self.ops), shape[-3:], self.fill, self.interpolation, mean, std
        )
        level_range = (checks.number("severity", self.severity, 0.1, 10) - 0.1) / 10
        min_depth, max_depth = self.depth if type(self.depth) is tuple else check_depth(self.depth)
        count, width = shape[0] if len(shape) == 4 else 1, self.width

        # The random numbers are drawn in the same order as in `_draw`.
        rng = backend.make_rng(draw_seed(generator))
        uniform = rng.random(count * width * (2 * max_depth + 1))
        gammas = rng.standard_gamma(alpha, (count, width))
        m = rng.beta(alpha, alpha, count)

        instructions = np.empty((count, width, max_depth, 7), np.int64)
        weights = np.empty((count, width + 1), np.int32)
        backend.sample(uniform, gammas, m, min_depth, level_range, op_table, base_instructions, instructions, weights)
        return backend.augment(images, Program(instructions, *template[1:]), weights, scale)

    @property
    def resembles(self) -> Mapping[str, Sequence[str]]:
        return resemblances(self.ops)

    def _render(self, images: Tensor, plan: AugMixPlan, mean: PerChannel | None, std: PerChannel | None) -> Tensor:
        return augmix(images, plan, fill=self.fill, interpolation=self.interpolation, mean=mean, std=std)


def augmix_property(name: str) -> Any:
    """Return a property that forwards the setting `name` to `self.augmix`, so that both always agree."""
    return property(lambda self: getattr(self.augmix, name), lambda self, value: setattr(self.augmix, name, value))
