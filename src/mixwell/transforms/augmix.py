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
from mixwell.kernels.program import INTERPOLATIONS, WHOLE, Op, Program, check_fill, encode, linear_terms
from mixwell.pixels import Scale, check_statistics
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
    """Chains; their `(N, chains)` `weights`, which sum to 1; and `m`, `(N,)`, the weight of the image itself."""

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
    """Apply a plan to `(N, C, H, W)` images or `(N, T, C, H, W)` clips, uint8 or floats in [0, 1]."""
    check_plan_type(plan, AugMixPlan)
    m = plan.m[:, None]
    weights = np.concatenate([m, (1 - m) * plan.weights], axis=1)
    return render(images, plan, weights, fill=fill, interpolation=interpolation, mean=mean, std=std)


@functools.lru_cache(maxsize=256)
def _strengths(names: tuple[str, ...], height: int, width: int) -> tuple[Array, Array, Array, Array]:
    """Each operation twice, once for each sign, and identity last: code, base, slope, and whether it is whole.

    At level ℓ the magnitude is base + slope·ℓ, with slope·ℓ cut towards zero if it is whole.
    """
    lines = {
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
    base, slope = np.array([lines.get(code, (0, 0)) for code in codes], float).T.copy()
    slope[1::2] *= np.where(codes[1::2] >= Op.ROTATE, -1, 1)
    return codes, base, slope, WHOLE[codes] | (codes == Op.ROTATE)


def draw_operations(
    names: tuple[str, ...], shape: tuple[int, ...], severity: float, pick: Array, level: Array, used: Array
) -> tuple[Array, Array]:
    """Codes and magnitudes from two uniform draws for each, and the identity where one is not `used`."""
    codes, base, slope, whole = _strengths(names, *image_size(shape).tolist())
    pick = np.where(used, (pick * (len(codes) - 1)).astype(np.int64), len(codes) - 1)
    change = slope.take(pick) * (0.01 + level * ((severity - 0.1) / 10))
    return codes.take(pick), base.take(pick) + np.where(whole.take(pick), np.trunc(change), change)


class _Prepared(NamedTuple):
    """All that the compiled sampler and kernel need and that no draw changes. See `kernels.cpu.sampling`."""

    lines: Array
    rows: Array
    program: Program
    scale: Scale | None


@functools.lru_cache(maxsize=256)
def _prepared(
    names: tuple[str, ...], shape: tuple[int, int, int], fill: PerChannel, interpolation: str, mean: Any, std: Any
) -> _Prepared:
    codes, *lines = _strengths(names, *shape[1:])
    (bases, slopes), degrees = linear_terms(codes), np.arange(-30.0, 31)[None, None]
    turns = encode(np.full(degrees.shape, Op.ROTATE), degrees, (1, *shape), fill, interpolation)
    mean, std = check_statistics(mean, std)
    scale = None if mean is None else Scale.of(mean, std, shape[0])
    return _Prepared(np.column_stack([*lines, slopes]), np.concatenate([bases, turns.instructions[0, 0]]), turns, scale)


_HASHABLE = {int, float, tuple, type(None)}
_LEAST_ALPHA = 0.1  # Under it, NumPy's Dirichlet is not a normalised Gamma draw.


class AugMix(ImageTransform[AugMixPlan]):
    """Mix each image with chains of operations drawn for it alone. Labels pass through.

    Takes one `(C, H, W)` image, a `(N, C, H, W)` batch or `(N, T, C, H, W)` clips, uint8 or floats in [0, 1];
    also PIL images and NumPy HWC arrays. Pair it with `js_divergence`, or use `Objective`.

    Args:
        severity: each operation's level is uniform between 0.1 and this, out of 10.
        width: the number of chains.
        depth: operations in a chain: a number, or a (min, max) range to draw from.
        alpha: the chains' weights are Dirichlet(alpha) and the image's own is Beta(alpha, alpha).
        ops: the operations to draw from. `all_ops` adds color, contrast, brightness and sharpness to the
            default nine; they resemble the test corruptions.
        fill: the colour, in bytes, of what geometry uncovers.
        interpolation: "bilinear" or "nearest".
        mean, std: normalise the result, which is then float.
    """

    no_masks_reason = "it blends shifted copies of the image, which no one mask or box describes"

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
        self.all_ops = checks.flag("all_ops", all_ops)
        self.ops = check_ops(ops)
        if all_ops:
            self.ops += tuple(name for name in ENHANCEMENTS if name not in self.ops)
        check_fill(fill)
        self.fill = fill
        self.interpolation = checks.choice("interpolation", interpolation, INTERPOLATIONS)
        self.mean, self.std = check_statistics(mean, std)

    def _draw(self, shape: tuple[int, ...], rng: np.random.Generator) -> AugMixPlan:
        severity = checks.number("severity", self.severity, 0.1, 10)  # A schedule may have changed it.
        count, longest = shape[0], self.depth[1] if type(self.depth) is tuple else check_depth(self.depth)[1]
        pick, level = rng.random((2, count, self.width, longest))
        chains = draw_operations(
            tuple(self.ops), shape, severity, pick, level, draw_depths(self.depth, count, self.width, rng)
        )
        weights = rng.dirichlet([self.alpha] * self.width, count)
        return AugMixPlan._from_sampler(*chains, weights, rng.beta(self.alpha, self.alpha, count))

    def _call(self, arguments: tuple[Any, ...], generator: torch.Generator | None, plan: AugMixPlan | None) -> Any:
        is_bare = plan is None and len(arguments) == 1 and type(arguments[0]) is Tensor
        is_bare = is_bare and arguments[0].ndim in (3, 4) and arguments[0].is_contiguous()
        out = self._compiled(arguments[0], generator, self.mean, self.std) if is_bare else None
        return super()._call(arguments, generator, plan) if out is None else out

    def augment(
        self,
        images: Tensor,
        generator: torch.Generator | None,
        mean: PerChannel | None = None,
        std: PerChannel | None = None,
    ) -> Tensor:
        out = self._compiled(images, generator, mean, std) if images.ndim == 4 else None
        return super().augment(images, generator, mean, std) if out is None else out

    def _compiled(
        self, images: Tensor, generator: torch.Generator | None, mean: PerChannel | None, std: PerChannel | None
    ) -> Tensor | None:
        """The bytes of `_draw` and `_render`, with no plan made. None for the rarer cases, which those take."""
        backend, shape, alpha = kernels.compiled_for(images), tuple(images.shape), self.alpha
        is_usual = (
            type(self) is AugMix and alpha >= _LEAST_ALPHA and {type(self.fill), type(mean), type(std)} <= _HASHABLE
        )
        if backend is None or not is_usual or shape[-3] > 4 or 0 in (*shape, self.width):
            return None
        lines, rows, like, scale = _prepared(tuple(self.ops), shape[-3:], self.fill, self.interpolation, mean, std)
        spread = (checks.number("severity", self.severity, 0.1, 10) - 0.1) / 10
        shortest, longest = self.depth if type(self.depth) is tuple else check_depth(self.depth)
        rng, size = backend.seeded(draw_seed(generator)), (shape[0] if len(shape) == 4 else 1, self.width)
        instructions, weights = np.empty((*size, longest, 7), np.int64), np.empty((size[0], size[1] + 1), np.int32)
        uniform = rng.random(size[0] * size[1] * (2 * longest + 1))
        gammas, m = rng.standard_gamma(alpha, size), rng.beta(alpha, alpha, size[0])
        backend.sample(uniform, gammas, m, shortest, spread, lines, rows, instructions, weights)
        return backend.augment(images, Program(instructions, *like[1:]), weights, scale)

    @property
    def resembles(self) -> Mapping[str, Sequence[str]]:
        return resemblances(self.ops)

    def _render(self, images: Tensor, plan: AugMixPlan, mean: PerChannel | None, std: PerChannel | None) -> Tensor:
        return augmix(images, plan, fill=self.fill, interpolation=self.interpolation, mean=mean, std=std)


def augmix_property(name: str) -> Any:
    """A setting that lives in a transform's `augmix`, so that setting it on either takes effect."""
    return property(lambda self: getattr(self.augmix, name), lambda self, value: setattr(self.augmix, name, value))
