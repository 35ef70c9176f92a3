"""Chains of image operations: what AugMix, AugMax, RandAugment and TrivialAugment are built from."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mixwell import checks, kernels
from mixwell.checks import Array, PerChannel
from mixwell.kernels.program import Op, Program, check_operations, check_size, encode
from mixwell.pixels import Scale, check_channels_first, check_images, check_statistics, to_bytes
from mixwell.transforms.base import Plan, check_plan_type

OP_NAMES = tuple(op.name.lower() for op in Op)
ENHANCEMENTS = {
    "color": ("saturate",),
    "contrast": ("contrast", "fog"),
    "brightness": ("brightness",),
    "sharpness": ("defocus_blur", "gaussian_blur"),
}
"""The operations that resemble test corruptions, and which."""


def resemblances(ops: Collection[str]) -> dict[str, tuple[str, ...]]:
    """The part of `ENHANCEMENTS` that is among `ops`."""
    return {name: corruptions for name, corruptions in ENHANCEMENTS.items() if name in ops}


@dataclass(frozen=True, eq=False)
class ChainPlan(Plan):
    """`ops` holds `Op` codes and `magnitudes` their strengths, both `(N, chains, depth)`.

    A chain runs from depth 0 up. `Op.IDENTITY` pads a short one.
    """

    ops: Array
    magnitudes: Array

    def __post_init__(self) -> None:
        self._freeze(ops=np.int64, magnitudes=np.float64)
        check_operations(self.ops, self.magnitudes)


def check_ops(ops: Iterable[str], known: Collection[str] = OP_NAMES) -> tuple[str, ...]:
    """A list of at least one operation's name."""
    if isinstance(ops, str) or not isinstance(ops, Iterable) or not (names := tuple(ops)):
        raise ValueError(f"ops must be a list of one or more of {', '.join(known)}; got {ops!r}")
    return tuple(checks.choice("operation", name, known) for name in names)


def check_depth(depth: Any) -> tuple[int, int]:
    """A number, or a (min, max) range."""
    low, high = depth if isinstance(depth, tuple | list) and len(depth) == 2 else (depth, depth)
    return checks.integer("depth", low, 1, 64), checks.integer("depth", high, low, 64)


def draw_depths(depth: int | Sequence[int], count: int, width: int, rng: np.random.Generator) -> Array:
    """Which of `(count, width, longest)` positions hold an operation."""
    shortest, longest = depth if type(depth) is tuple else check_depth(depth)  # A schedule may have set a number.
    return np.arange(longest) <= shortest - 1 + rng.random((count, width, 1)) * (longest - shortest + 1)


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
    """Run a plan's one chain, or its mix by `weights`."""
    return run_program(
        images, lambda shape: encode(plan.ops, plan.magnitudes, shape, fill, interpolation), weights, mean, std
    )


def run_program(
    images: Tensor,
    program_for: Callable[[tuple[int, ...]], Program],
    weights: Array | None,
    mean: PerChannel | None,
    std: PerChannel | None,
) -> Tensor:
    """On `(N, C, H, W)` images, or on every frame of `(N, T, C, H, W)` clips. The program is made for `(N, C, H, W)`.

    Floats are rounded to bytes on the way in. The result has the input's dtype, or with `mean` and `std` is
    normalised, and float32 if the input is uint8.
    """
    check_images(images, (4, 5), "(N, C, H, W) or (N, T, C, H, W)")
    check_channels_first(images)
    check_size(*images.shape[-2:])
    mean, std = check_statistics(mean, std)
    if images.ndim == 5 and images.shape[1] in (1, 3) and images.shape[2] > 4:
        raise ValueError(f"clips must be (N, T, C, H, W), got {tuple(images.shape)}: swap C and T")
    frames, program = to_bytes(images), program_for((images.shape[0], *images.shape[-3:]))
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
    """Run one chain on each of a batch of images or clips. The plan's arrays are `(N, 1, depth)`."""
    check_plan_type(plan, ChainPlan)
    if plan.ops.shape[1:2] != (1,):
        raise ValueError(f"the plan's ops must have shape (N, 1, depth), got {plan.ops.shape}")
    return render(images, plan, None, fill=fill, interpolation=interpolation, mean=mean, std=std)


def apply_op(
    images: Tensor, op: str, magnitude: float = 0, *, fill: PerChannel = 0, interpolation: str = "bilinear"
) -> Tensor:
    """One named operation at one magnitude (see `Op`) on a whole batch."""
    shape, code = (len(images), 1, 1), OP_NAMES.index(checks.choice("operation", op, OP_NAMES))
    plan = ChainPlan(np.full(shape, code), np.full(shape, magnitude))
    return apply_chain(images, plan, fill=fill, interpolation=interpolation)
