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
from mixwell.files import PathLike
from mixwell.kernels.extended import ExtendedOp
from mixwell.kernels.program import Program, check_operations, encode
from mixwell.pixels import SMALL_IMAGE_MAX_SIDE, check_mean_std
from mixwell.transforms.augmix import ALL_OPS, draw_operations
from mixwell.transforms.base import ImageTransform, Plan, check_plan_type
from mixwell.transforms.chains import check_ops, resemblances, run_program
from mixwell.transforms.cutmix import image_size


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
    from mixwell.transforms.mixing_images import list_images, load_bank

    check_plan_type(plan, PixMixPlan)
    source = _check_source(pictures)
    count, max_blends = plan.blends.shape

    def build_program(shape: tuple[int, ...]) -> Program:
        """Chain 0 crops the mixing image, the next k make the augmented copies, and the last does the blends."""
        _, channels, height, width = shape
        # The mixing images are stored a little larger than the input, and cropped at random.
        enlargement = 9 / 8 if min(height, width) <= SMALL_IMAGE_MAX_SIDE else 8 / 7
        bank_height, bank_width = round(height * enlargement), round(width * enlargement)
        operations = encode(plan.ops[..., None], plan.magnitudes[..., None], shape, 0, "bilinear")
        ranges = [len(list_images(source)), bank_height - height + 1, bank_width - width + 1]
        indices, top, left = (plan.picture * ranges).astype(np.int64).T
        banks, positions = load_bank(source, indices, (channels, bank_height, bank_width))

        # Multiplying an instruction by False turns it into the identity. `kernels.extended` defines the columns.
        is_used = plan.blends > 0
        instructions = np.zeros((count, max_blends + 2, max_blends + 1, 7), np.int64)
        crop, blends = instructions[:, 0, 0], instructions[:, -1, 1:]
        crop[:, 0] = ExtendedOp.MIXING_IMAGE * (is_used & plan.with_picture).any(1)
        crop[:, 2] = (positions * channels * bank_height + top) * bank_width + left
        crop[:, 3] = bank_width
        crop[:, 4] = bank_height * bank_width
        instructions[:, 1:-1, 0] = operations.instructions[:, 1:, 0] * (is_used & ~plan.with_picture)[..., None]
        instructions[:, -1, 0] = operations.instructions[:, 0, 0]
        blends[..., 0] = (plan.blends + (ExtendedOp.ADD - 1)) * is_used
        blends[..., 2] = np.arange(1, max_blends + 1) * ~plan.with_picture
        blends[..., 3:5] = np.rint(plan.weights * 2048)
        return operations._replace(instructions=instructions, banks=banks, arguments=np.zeros(1, np.int64))

    last_chain_only = np.eye(max_blends + 3)[[-1]].repeat(count, 0)
    return run_program(images, build_program, last_chain_only, mean, std)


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
        from mixwell.transforms.mixing_images import list_images

        if not isinstance(self.pictures, str):
            return ()
        return tuple(file for file in list_images(self.pictures) if isinstance(file, Path))

    @property
    def resembles(self) -> Mapping[str, Sequence[str]]:
        return resemblances(self.ops) | {"overlaid images": ("fog", "frost", "snow", "spatter")}

    def _draw(self, shape: tuple[int, ...], rng: np.random.Generator) -> PixMixPlan:
        count = shape[0]
        default_beta, default_severity = (3, 3) if image_size(shape).min() <= SMALL_IMAGE_MAX_SIDE else (4, 1)
        beta, severity = self.beta or default_beta, self.severity or default_severity

        op_draws, level_draws = rng.random((2, count, self.k + 1))
        blend_draws, partner_draws, sign_draws, a_draws, b_draws = rng.random((5, count, self.k))
        is_used = np.ones(op_draws.shape, bool)
        is_used[:, 0] = rng.random(count) < 0.5  # Half of the images start unaugmented.
        ops, magnitudes = draw_operations(tuple(self.ops), shape, severity, op_draws, level_draws, is_used)

        num_blends = rng.integers(self.k + 1, size=(count, 1))
        blends = (1 + (blend_draws < 0.5)) * (np.arange(self.k) < num_blends)
        a, b = a_draws ** (1 / beta), 1 - b_draws ** (1 / beta)  # These follow Beta(β, 1) and Beta(1, β).
        is_positive = sign_draws < 0.5
        weights = np.stack([np.where(is_positive, a, 2 - a), np.where(is_positive, b, -b)], axis=2)
        return PixMixPlan._from_sampler(ops, magnitudes, blends, weights, partner_draws < 0.5, rng.random((count, 3)))

    def _render(self, images: Tensor, plan: PixMixPlan, mean: PerChannel | None, std: PerChannel | None) -> Tensor:
        return pixmix(images, plan, pictures=self.pictures, mean=mean, std=std)
