"""Chains of image operations, from which AugMix, AugMax, RandAugment and TrivialAugment are built."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mixwell import checks, kernels
from mixwell.checks import Array, PerChannel
from mixwell.kernels.program import Op, Program, check_operations, check_size, encode
from mixwell.pixels import Scale, check_channels_first, check_images, check_mean_std, to_uint8
from mixwell.transforms.base import Plan, check_plan_type

OP_NAMES = tuple(op.name.lower() for op in Op)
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


def check_depth(depth: Any) -> tuple[int, int]:
    """Validate a chain depth, which is a number or a (min, max) range from 1 to 64, and return it as a range."""
    low, high = depth if isinstance(depth, tuple | list) and len(depth) == 2 else (depth, depth)
    return checks.integer("depth", low, 1, 64), checks.integer("depth", high, low, 64)


def draw_depths(depth: int | Sequence[int], count: int, width: int, rng: np.random.Generator) -> Array:
    """Draw the length of each chain uniformly.

    Args:
        depth: The number of operations in a chain, or its inclusive (min, max) range.
        count: The number of images.
        width: The number of chains for each image.
        rng: The source of randomness.

    Returns:
        A bool array of shape `(count, width, max depth)`, which is true where a chain has an operation.
    """
    min_depth, max_depth = depth if type(depth) is tuple else check_depth(depth)  # A schedule may have set a number.
    return np.arange(max_depth) <= min_depth - 1 + rng.random((count, width, 1)) * (max_depth - min_depth + 1)


def render(
    images: Tensor,
    plan: ChainPlan,
    weights: Array | None,
    *,
    fill: PerChannel,
    interpolation: str,
    mean: PerChannel | None,
    std: PerChannel | None,
) -> Tensor:
    """Apply the chains of a plan, and mix their results if there are weights.

    Args:
        images: Images of shape `(N, C, H, W)` or clips of shape `(N, T, C, H, W)`, as uint8 or as floats in [0, 1].
        plan: The chains of each image.
        weights: The weights of each image and its chains, of shape `(N, 1 + chains)`, whose rows sum to 1. None returns
            the result of the plan's only chain.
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
    return run_program(
        images, lambda shape: encode(plan.ops, plan.magnitudes, shape, fill, interpolation), weights, mean, std
    )


def run_program(
    images: Tensor,
    build_program: Callable[[tuple[int, ...]], Program],
    weights: Array | None,
    mean: PerChannel | None,
    std: PerChannel | None,
) -> Tensor:
    """Run a kernel program on a batch of images, or on every frame of a batch of clips.

    Float input is rounded to uint8 first.

    Args:
        images: Images of shape `(N, C, H, W)` or clips of shape `(N, T, C, H, W)`, as uint8 or as floats in [0, 1].
        build_program: A function that returns the program for a shape `(N, C, H, W)`.
        weights: The weights of each image and its chains, of shape `(N, 1 + chains)`, whose rows sum to 1. None returns
            the result of the program's only chain.
        mean: The mean to subtract, on the scale of [0, 1], as one number or one per channel. Pass it together with
            `std` to normalise the output.
        std: The standard deviation to divide by, in the same form as `mean`.

    Returns:
        The augmented images, with the shape and dtype of the input. With `mean` and `std` they are normalised, and
            uint8 input gives float32.
    """
    check_images(images, (4, 5), "(N, C, H, W) or (N, T, C, H, W)")
    check_channels_first(images)
    check_size(*images.shape[-2:])
    mean, std = check_mean_std(mean, std)
    if images.ndim == 5 and images.shape[1] in (1, 3) and images.shape[2] > 4:
        raise ValueError(f"clips must have shape (N, T, C, H, W), got {tuple(images.shape)}. Swap the C and T axes.")
    frames = to_uint8(images)
    program = build_program((images.shape[0], *images.shape[-3:]))
    if len(program.instructions) != images.shape[0]:
        raise ValueError(f"this plan is for {len(program.instructions)} images, got {len(images)}")
    if images.ndim == 5:
        frames = frames.flatten(0, 1)
        program = program._replace(instructions=program.instructions.repeat(images.shape[1], 0))
        weights = None if weights is None else weights.repeat(images.shape[1], 0)
    scale = None if images.dtype == torch.uint8 and mean is None else Scale.of(mean, std, frames.shape[1])
    if weights is None:
        out = kernels.chains(frames, program, scale)
    else:
        out = kernels.mix_chains(frames, program, weights, scale)
    out = out.view(images.shape) if images.ndim == 5 else out
    return out.to(images.dtype) if images.is_floating_point() else out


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
    check_plan_type(plan, ChainPlan)
    if plan.ops.shape[1:2] != (1,):
        raise ValueError(f"the plan's ops must have shape (N, 1, depth), got {plan.ops.shape}")
    return render(images, plan, None, fill=fill, interpolation=interpolation, mean=mean, std=std)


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
