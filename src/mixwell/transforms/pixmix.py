"""PixMix (Hendrycks et al. 2022): blend an image repeatedly with fractals and with augmented copies of itself."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from mixwell import checks
from mixwell.checks import Array, PerChannel
from mixwell.compiled import compiled
from mixwell.files import PathLike
from mixwell.kernels.extended import ExtendedOp
from mixwell.kernels.program import ONE, Program, check_operations, encode
from mixwell.pixels import SMALL_IMAGE_MAX_SIDE, check_mean_std
from mixwell.transforms.augmix import ALL_OPS, draw_chains
from mixwell.transforms.base import ImageTransform, transform_tensor
from mixwell.transforms.batch import LazyBatch
from mixwell.transforms.boxes import image_size
from mixwell.transforms.chains import add_program, check_ops, frame_shape, resemblances
from mixwell.transforms.mixing_images import list_images, load_bank
from mixwell.transforms.plans import Plan, check_plan_type


@dataclass(frozen=True, eq=False)
class PixMixPlan(Plan):
    """The random choices of PixMix for one batch, with up to k blends for each image.

    Attributes:
        ops: `Op` codes, int64 of shape `(N, 1 + k)`. The first gives the starting image, and the others give the
            augmented copy for each blend.
        magnitudes: The magnitude of each operation, float64 of the same shape.
        blends: The type of each blend, int64 of shape `(N, k)`. 0 is none, 1 is additive and 2 is multiplicative.
        weights: The weights a in [0, 2] and b in [-1, 1] of each blend, float64 of shape `(N, k, 2)`.
        with_picture: bool of shape `(N, k)`. It is true where a blend uses the mixing image instead of an augmented
            copy.
        picture: float64 of shape `(N, 3)` in [0, 1), which chooses the mixing image and the top and left of its crop.
    """

    ops: Array
    magnitudes: Array
    blends: Array
    weights: Array
    with_picture: Array
    picture: Array

    def __post_init__(self) -> None:
        self._freeze(
            ops=np.int64,
            magnitudes=np.float64,
            blends=np.int64,
            weights=np.float64,
            with_picture=np.bool_,
            picture=np.float64,
        )
        check_operations(self.ops, self.magnitudes)
        count, max_blends = (*self.blends.shape, 0, 0)[:2]  # Too few dimensions are reported below.
        shapes = {
            "ops": (count, max_blends + 1),
            "blends": (count, max_blends),
            "weights": (count, max_blends, 2),
            "with_picture": (count, max_blends),
            "picture": (count, 3),
        }
        for name, shape in shapes.items():
            checks.shaped(f"the plan's {name}", getattr(self, name), shape)
        checks.within("the plan's blends", self.blends, 0, 2)
        checks.within("the plan's a", self.weights[..., 0], 0, 2)
        checks.within("the plan's b", self.weights[..., 1], -1, 1)
        checks.within("the plan's picture", self.picture, 0, 1 - 1e-12)


def pixmix(
    images: Tensor,
    plan: PixMixPlan,
    *,
    pictures: PathLike | int = 0,
    mean: PerChannel | None = None,
    std: PerChannel | None = None,
) -> Tensor:
    """Blend each image with a mixing image and with augmented copies of itself.

    Args:
        images: Images of shape `(N, C, H, W)` or clips of shape `(N, T, C, H, W)`, as uint8 or as floats in [0, 1].
        plan: The operations and blends of each image.
        pictures: A folder of mixing images, or the seed of the fractals that mixwell generates.
        mean: The mean to subtract, on the scale of [0, 1], as one number or one per channel. Pass it together with
            `std` to normalise the output.
        std: The standard deviation to divide by, in the same form as `mean`.

    Returns:
        The augmented images, with the shape and dtype of the input. With `mean` and `std` they are normalised, and
            uint8 input gives float32.
    """
    return transform_tensor(images, lambda batch: _add_blends(batch, plan, _check_source(pictures)), mean, std)


def _add_blends(batch: LazyBatch, plan: PixMixPlan, source: str | int) -> None:
    check_plan_type(plan, PixMixPlan)
    _, channels, height, width = shape = frame_shape(batch)
    operations = encode(plan.ops[..., None], plan.magnitudes[..., None], shape, 0, "bilinear")
    # The mixing images are stored a little larger than the input, and cropped at random.
    enlargement = 9 / 8 if min(height, width) <= SMALL_IMAGE_MAX_SIDE else 8 / 7
    bank_shape = channels, round(height * enlargement), round(width * enlargement)
    indices = _pictures_in_use(plan.blends, plan.with_picture, plan.picture, len(list_images(source)))
    banks, positions = load_bank(source, indices, bank_shape)
    instructions, weights = _encode(
        operations.instructions,
        plan.blends,
        plan.weights,
        plan.with_picture,
        plan.picture,
        positions,
        bank_shape,
        shape,
    )
    add_program(batch, Program(instructions, *operations[1:4], banks=banks), weights)


@compiled
def _pictures_in_use(blends: Array, with_picture: Array, picture: Array, num_pictures: int) -> Array:
    """Return the index of each image's mixing image, or -1 if none of its blends uses one."""
    indices = np.full(len(blends), -1)
    for n, k in np.ndindex(blends.shape):
        if blends[n, k] and with_picture[n, k]:
            indices[n] = int(picture[n, 0] * num_pictures)
    return indices


@compiled
def _encode(
    operations: Array,
    blends: Array,
    weights: Array,
    with_picture: Array,
    picture: Array,
    positions: Array,
    bank_shape: tuple[int, int, int],
    shape: tuple[int, ...],
) -> tuple[Array, Array]:
    """Return the instructions, whose columns `kernels.extended` defines, and weights that select the last chain.

    Chain 0 crops the mixing image, the next k make the augmented copies, and the last does the blends.
    """
    (count, max_blends), (channels, bank_height, bank_width) = blends.shape, bank_shape
    instructions = np.zeros((count, max_blends + 2, max_blends + 1, 7), np.int64)
    last_chain_only = np.zeros((count, max_blends + 3), np.int32)
    for n in range(count):
        last_chain_only[n, -1] = ONE
        for i in range(7):
            instructions[n, -1, 0, i] = operations[n, 0, 0, i]
        for k in range(max_blends):
            if not blends[n, k]:
                continue
            blend, crop = instructions[n, -1, 1 + k], instructions[n, 0, 0]
            blend[0] = ExtendedOp.ADD if blends[n, k] == 1 else ExtendedOp.MULTIPLY
            blend[3], blend[4] = np.rint(weights[n, k, 0] * 2048), np.rint(weights[n, k, 1] * 2048)
            if with_picture[n, k]:
                top = int(picture[n, 1] * (bank_height - shape[2] + 1))
                left = int(picture[n, 2] * (bank_width - shape[3] + 1))
                crop[0], crop[3], crop[4] = ExtendedOp.MIXING_IMAGE, bank_width, bank_height * bank_width
                crop[2] = (positions[n] * channels * bank_height + top) * bank_width + left
            else:
                blend[2] = 1 + k
                for i in range(7):
                    instructions[n, 1 + k, 0, i] = operations[n, 1 + k, 0, i]
    return instructions, last_chain_only


@compiled
def _draw_blends(draws: Array, starts: Array, num_blends: Array, beta: float) -> tuple[Array, Array, Array, Array]:
    """Return the blends, their weights, whether they use the mixing image, and the length of each operation's chain."""
    _, count, max_blends = draws.shape
    blends, weights = np.zeros((count, max_blends), np.int64), np.empty((count, max_blends, 2))
    with_picture, lengths = np.empty((count, max_blends), np.bool_), np.ones((count, max_blends + 1), np.int64)
    for n in range(count):
        lengths[n, 0] = starts[n] < 0.5  # Half of the images start unaugmented.
        for k in range(max_blends):
            if k < num_blends[n]:
                blends[n, k] = 2 if draws[0, n, k] < 0.5 else 1
            with_picture[n, k] = draws[1, n, k] < 0.5
            a, b = draws[3, n, k] ** (1 / beta), 1 - draws[4, n, k] ** (1 / beta)  # Beta(β, 1) and Beta(1, β).
            weights[n, k, 0], weights[n, k, 1] = (a, b) if draws[2, n, k] < 0.5 else (2 - a, -b)
    return blends, weights, with_picture, lengths


def _check_source(pictures: Any) -> str | int:
    """Validate the `pictures` argument, and return it as the path of a folder or as a seed."""
    if isinstance(pictures, str | os.PathLike):
        return os.fspath(pictures)
    return checks.integer("pictures, unless it is a folder,", pictures, 0)


class PixMix(ImageTransform[PixMixPlan]):
    """Blend each image up to `k` times with a mixing image or with an augmented copy of itself.

    It accepts the same inputs as `AugMix`. A setting that is None takes the authors' value for 32 px if the shorter
    side is at most 64 pixels, and their value for 224 px otherwise.

    Args:
        pictures: A folder of mixing images, or the seed of 500 fractals that mixwell generates. The generated fractals
            are not the authors' mixing set.
        k: The maximum number of blends.
        beta: The β of the blend weights. A larger value keeps more of the image. The authors use 3 at 32 px and 4 at
            224 px.
        severity: The highest level of an operation, out of 10. The authors use 3 at 32 px and 1 at 224 px.
        ops: The names of the operations to draw from. Defaults to all 13, as in the authors' commands.
        mean: The mean to subtract, on the scale of [0, 1], as one number or one per channel. Pass it together with
            `std` to normalise the output.
        std: The standard deviation to divide by, in the same form as `mean`.
    """

    def __init__(
        self,
        *,
        pictures: PathLike | int = 0,
        k: int = 4,
        beta: float | None = None,
        severity: float | None = None,
        ops: Sequence[str] = ALL_OPS,
        mean: PerChannel | None = None,
        std: PerChannel | None = None,
    ) -> None:
        super().__init__()
        self.pictures = _check_source(pictures)
        self.k = checks.integer("k", k, 0, 16)
        self.ops = check_ops(ops)
        if isinstance(self.pictures, str) and not os.path.isdir(self.pictures):  # noqa: PTH112
            raise ValueError(f"pictures must be an existing folder or an integer seed, got {pictures!r}")
        self.beta = None if beta is None else checks.positive("beta", beta)
        self.severity = None if severity is None else checks.number("severity", severity, 0.1, 10)
        self.mean, self.std = check_mean_std(mean, std)

    @property
    def input_files(self) -> tuple[Path, ...]:
        """The files of the user's own mixing images. A run folder recognises the method by their content too."""
        if not isinstance(self.pictures, str):
            return ()
        return tuple(file for file in list_images(self.pictures) if isinstance(file, Path))

    @property
    def resembles(self) -> Mapping[str, Sequence[str]]:
        return resemblances(self.ops) | {"overlaid images": ("fog", "frost", "snow", "spatter")}

    def _draw(self, shape: tuple[int, ...], rng: np.random.Generator) -> PixMixPlan:
        count = shape[0]
        default_beta, default_severity = (3, 3) if min(image_size(shape)) <= SMALL_IMAGE_MAX_SIDE else (4, 1)
        beta, severity = self.beta or default_beta, self.severity or default_severity

        op_draws, blend_draws = rng.random((2, count, self.k + 1, 1)), rng.random((5, count, self.k))
        starts, num_blends = rng.random(count), rng.integers(self.k + 1, size=count)
        blends, weights, with_picture, lengths = _draw_blends(blend_draws, starts, num_blends, float(beta))
        ops, magnitudes = draw_chains(tuple(self.ops), shape, severity, op_draws, lengths)
        picture = rng.random((count, 3))
        return PixMixPlan._from_sampler(ops[..., 0], magnitudes[..., 0], blends, weights, with_picture, picture)

    def _apply_plan(self, batch: LazyBatch, plan: PixMixPlan) -> None:
        _add_blends(batch, plan, _check_source(self.pictures))
