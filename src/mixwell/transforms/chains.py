"""Chains of image operations, from which AugMix, AugMax, RandAugment and TrivialAugment are built."""

import functools
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

from mixwell import checks
from mixwell.checks import Array, PerChannel
from mixwell.compiled import compiled
from mixwell.kernels.program import Op, Program, check_operations, encode
from mixwell.kernels.stages import Chains
from mixwell.transforms.base import transform_tensor
from mixwell.transforms.batch import LazyBatch
from mixwell.transforms.plans import Plan, check_plan_type

OP_NAMES = tuple(op.name.lower() for op in Op)
_MIN_GAMMA_ALPHA = 0.1  # Below this, all of a row's Gamma draws may be 0.
ENHANCEMENTS = {
    "color": ("saturate",),
    "contrast": ("contrast", "fog"),
    "brightness": ("brightness",),
    "sharpness": ("defocus_blur", "gaussian_blur"),
}
"""The enhancement operations, each with the test corruptions that it resembles."""


def resemblances(ops: Collection[str]) -> dict[str, tuple[str, ...]]:
    """Return the entries of `ENHANCEMENTS` whose operation is named in `ops`."""
    return {name: corruptions for name, corruptions in ENHANCEMENTS.items() if name in ops}


@dataclass(frozen=True, eq=False)
class ChainPlan(Plan):
    """The chains of operations for one batch.

    A chain runs in order from depth 0. A chain that is shorter than `depth` is padded with `Op.IDENTITY`.

    Attributes:
        ops: The `Op` code of each operation, int64 of shape `(N, chains, depth)`.
        magnitudes: The magnitude of each operation, float64 of the same shape. `Op` gives the units.
    """

    ops: Array
    magnitudes: Array

    def __post_init__(self) -> None:
        self._freeze(ops=np.int64, magnitudes=np.float64)
        check_operations(self.ops, self.magnitudes)


def check_ops(ops: Iterable[str], known: Collection[str] = OP_NAMES) -> tuple[str, ...]:
    """Validate the `ops` argument of a transform.

    Args:
        ops: The names of one or more operations.
        known: The names that are allowed.

    Returns:
        The names as a tuple.
    """
    is_list = isinstance(ops, Iterable) and not isinstance(ops, str)
    names = tuple(ops) if is_list else ()
    if not names:
        raise ValueError(f"ops must be a list of one or more of {', '.join(known)}; got {ops!r}")
    return tuple(checks.choice("operation", name, known) for name in names)


@functools.lru_cache(maxsize=64)
def op_codes(names: tuple[str, ...]) -> Array:
    """Return the `Op` code of each name."""
    return np.array([OP_NAMES.index(name) for name in check_ops(names)])


def check_depth(depth: Any) -> tuple[int, int]:
    """Validate a chain depth, which is a number or a (min, max) range from 1 to 64, and return it as a range."""
    low, high = depth if isinstance(depth, tuple | list) and len(depth) == 2 else (depth, depth)
    return checks.integer("depth", low, 1, 64), checks.integer("depth", high, low, 64)


def depth_range(depth: int | Sequence[int]) -> tuple[int, int]:
    """Return a transform's `depth` as a range. A schedule may have set it to a number."""
    return depth if type(depth) is tuple else check_depth(depth)


@compiled
def chain_lengths(draws: Array, min_depth: int, max_depth: int) -> Array:
    """Turn uniform numbers of shape `(N, chains)` into lengths from `min_depth` to `max_depth`."""
    lengths = np.empty(draws.shape, np.int64)
    for chain in np.ndindex(draws.shape):
        lengths[chain] = min_depth + int(draws[chain] * (max_depth - min_depth + 1))
    return lengths


@compiled
def _normalise_rows(values: Array) -> None:
    for n in range(len(values)):
        total = 0.0
        for k in range(values.shape[1]):
            total += values[n, k]
        for k in range(values.shape[1]):
            values[n, k] *= 1 / total


def draw_dirichlet(alpha: float, count: int, width: int, rng: np.random.Generator) -> Array:
    """Return `rng.dirichlet([alpha] * width, count)`, without the time that it takes to check its argument."""
    if alpha < _MIN_GAMMA_ALPHA:
        return rng.dirichlet([alpha] * width, count)
    weights = rng.standard_gamma(alpha, (count, width))
    _normalise_rows(weights)
    return weights


def add_program(batch: LazyBatch, program: Program, weights: Array | None = None) -> None:
    """Add a program to a batch. It runs on every frame of a clip, and on floats after they are rounded to bytes.

    Args:
        batch: The images.
        program: The chains of each image.
        weights: The result of `fixed_weights`, which mixes each image with its chains. None takes the only chain.
    """
    if len(program.instructions) != batch.count:
        raise ValueError(f"this plan is for {len(program.instructions)} images, got {batch.count}")
    batch.add_on_bytes(Chains(program, weights, batch.channels))


def frame_shape(batch: LazyBatch) -> tuple[int, ...]:
    """Return the `(N, C, H, W)` of a batch of images, or of one frame from each clip."""
    return batch.count, *batch.shape[-3:]


def add_chain(batch: LazyBatch, plan: ChainPlan, fill: PerChannel, interpolation: str) -> None:
    """Add each image's one chain to a batch. `apply_chain` describes the arguments."""
    check_plan_type(plan, ChainPlan)
    if plan.ops.shape[1:2] != (1,):
        raise ValueError(f"the plan's ops must have shape (N, 1, depth), got {plan.ops.shape}")
    add_program(batch, encode(plan.ops, plan.magnitudes, frame_shape(batch), fill, interpolation))


def apply_chain(
    images: Tensor,
    plan: ChainPlan,
    *,
    fill: PerChannel = 0,
    interpolation: str = "bilinear",
    mean: PerChannel | None = None,
    std: PerChannel | None = None,
) -> Tensor:
    """Apply one chain of operations to each image, as RandAugment and TrivialAugment do.

    Args:
        images: Images of shape `(N, C, H, W)` or clips of shape `(N, T, C, H, W)`, as uint8 or as floats in [0, 1].
        plan: The chain of each image. Its arrays have shape `(N, 1, depth)`.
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
    return transform_tensor(images, lambda batch: add_chain(batch, plan, fill, interpolation), mean, std)


def apply_op(
    images: Tensor, op: str, magnitude: float = 0, *, fill: PerChannel = 0, interpolation: str = "bilinear"
) -> Tensor:
    """Apply one operation at one magnitude to every image of a batch.

    Args:
        images: Images of shape `(N, C, H, W)` or clips of shape `(N, T, C, H, W)`, as uint8 or as floats in [0, 1].
        op: The lower-case name of an `Op`, such as "rotate".
        magnitude: The magnitude of the operation. `Op` gives the units.
        fill: The colour of the area that a geometric operation uncovers, as one integer or one per channel. It is in
            [0, 255], also for float images.
        interpolation: How geometric operations resample, "bilinear" or "nearest".

    Returns:
        The transformed images, with the shape and dtype of the input.
    """
    shape = (len(images), 1, 1)
    code = OP_NAMES.index(checks.choice("operation", op, OP_NAMES))
    plan = ChainPlan(np.full(shape, code), np.full(shape, magnitude))
    return apply_chain(images, plan, fill=fill, interpolation=interpolation)
