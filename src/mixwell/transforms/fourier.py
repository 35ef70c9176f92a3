"""The Fourier noise of AFA (Vaish et al. 2024): one plane wave added to each channel."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from mixwell import checks
from mixwell.checks import Array, PerChannel
from mixwell.compiled import compiled
from mixwell.kernels.extended import ExtendedOp
from mixwell.kernels.program import Program, check_size
from mixwell.pixels import check_mean_std
from mixwell.transforms.base import ImageTransform, transform_tensor
from mixwell.transforms.batch import LazyBatch
from mixwell.transforms.boxes import image_size
from mixwell.transforms.chains import add_program
from mixwell.transforms.plans import Plan, check_plan_type

_NUM_ANGLES = 448


@dataclass(frozen=True, eq=False)
class FourierPlan(Plan):
    """The random choices of Fourier noise for one batch. Each field is float64 of shape `(N, C)`.

    Attributes:
        frequencies: The frequency of each wave, in cycles across the image.
        angles: The direction of each wave, in radians.
        strengths: The strength of each wave, at least 0. Its root mean square is strength / 32 on the scale of [0, 1].
    """

    frequencies: Array
    angles: Array
    strengths: Array

    def __post_init__(self) -> None:
        self._freeze(frequencies=np.float64, angles=np.float64, strengths=np.float64)
        for name in "frequencies", "angles", "strengths":
            checks.shaped(f"the plan's {name}", getattr(self, name), self.strengths.shape)
            checks.within(f"the plan's {name}", getattr(self, name), 0 if name == "strengths" else -1e6, 1e6)


def fourier_noise(
    images: Tensor, plan: FourierPlan, *, mean: PerChannel | None = None, std: PerChannel | None = None
) -> Tensor:
    """Add a plane wave to each channel, and clamp the result.

    The wave is proportional to sin(2π·(k/n)·(u·cos θ + v·sin θ) - π/4), where k is its frequency, θ is its angle and n
    is √(H·W). u runs from -H/2 to H/2 down the image, and v from -W/2 to W/2 across it.

    Args:
        images: Images of shape `(N, C, H, W)` or clips of shape `(N, T, C, H, W)`, as uint8 or as floats in [0, 1].
        plan: The wave of each channel of each image.
        mean: The mean to subtract, on the scale of [0, 1], as one number or one per channel. Pass it together with
            `std` to normalise the output.
        std: The standard deviation to divide by, in the same form as `mean`.

    Returns:
        The augmented images, with the shape and dtype of the input. With `mean` and `std` they are normalised, and
            uint8 input gives float32.
    """
    return transform_tensor(images, lambda batch: _add_waves(batch, plan), mean, std)


def _add_waves(batch: LazyBatch, plan: FourierPlan) -> None:
    check_plan_type(plan, FourierPlan)
    checks.shaped("the plan's strengths", plan.strengths, (batch.count, batch.channels))
    check_size(*batch.shape[-2:])
    add_program(batch, Program.extended(*_encode(plan.frequencies, plan.angles, plan.strengths, *batch.shape[-2:])))


@compiled
def _encode(frequencies: Array, angles: Array, strengths: Array, height: int, width: int) -> tuple[Array, Array]:
    """Return the instructions and their arguments. See WAVE in `kernels.extended`."""
    count, channels = strengths.shape
    instructions, arguments = np.zeros((count, 1, 1, 7), np.int64), np.empty((count, channels, 4), np.int64)
    for n in range(count):
        instructions[n, 0, 0, 0], instructions[n, 0, 0, 1] = ExtendedOp.WAVE, 4 * channels * n
        for c in range(channels):
            phase_per_pixel = frequencies[n, c] * (2.0**32 / math.sqrt(height * width))  # π/4 is 2²⁹ in these units.
            step_y, step_x = phase_per_pixel * math.cos(angles[n, c]), phase_per_pixel * math.sin(angles[n, c])
            arguments[n, c, 0] = int(step_y * (-height / 2) - step_x * (width / 2) - 2.0**29) & 0xFFFFFFFF
            arguments[n, c, 1] = int(step_x * (width / max(width - 1, 1))) & 0xFFFFFFFF
            arguments[n, c, 2] = int(step_y * (height / max(height - 1, 1))) & 0xFFFFFFFF
            # On a grid that is symmetric about 0, sin² has the mean ½ exactly, so the amplitude is √2 times the RMS.
            arguments[n, c, 3] = int(min(strengths[n, c] * (255 * math.sqrt(2)) + 0.5, 32767))
    return instructions, arguments


@compiled
def _draw_waves(draws: Array, side: int) -> tuple[Array, Array]:
    frequencies, angles = np.empty(draws.shape[1:]), np.empty(draws.shape[1:])
    for wave in np.ndindex(angles.shape):
        frequencies[wave] = int(draws[0][wave] * side) + 1
        angles[wave] = int(draws[1][wave] * _NUM_ANGLES) * (-math.pi / (_NUM_ANGLES - 1))
    return frequencies, angles


class FourierNoise(ImageTransform[FourierPlan]):
    """Add a plane wave of random frequency, direction and strength to each channel.

    It accepts the same inputs as `AugMix`.

    Args:
        strength: The mean of the exponential distribution from which strengths are drawn. A wave's root mean square is
            its strength / 32, on the scale of [0, 1].
        p: The probability that an image gets noise.
        mean: The mean to subtract, on the scale of [0, 1], as one number or one per channel. Pass it together with
            `std` to normalise the output.
        std: The standard deviation to divide by, in the same form as `mean`.
    """

    no_masks_reason = "it moves no pixels and would leave them unchanged. Pass the image alone."

    def __init__(
        self, *, strength: float = 10.0, p: float = 1.0, mean: PerChannel | None = None, std: PerChannel | None = None
    ) -> None:
        super().__init__()
        self.strength = checks.number("strength", strength, 0)
        self.p = checks.number("p", p, 0, 1)
        self.mean, self.std = check_mean_std(mean, std)

    @property
    def resembles(self) -> Mapping[str, Sequence[str]]:
        return {"fine waves": ("gaussian_noise", "shot_noise", "impulse_noise", "speckle_noise")}

    def _draw(self, shape: tuple[int, ...], rng: np.random.Generator) -> FourierPlan:
        side = round(math.sqrt(math.prod(image_size(shape))))
        size = (shape[0], shape[-3])  # One wave for each channel of each image.
        frequencies, angles = _draw_waves(rng.random((2, *size)), side)
        strengths = rng.exponential(self.strength, size)
        if self.p != 1:
            applied = rng.random((shape[0], 1)) < self.p
            strengths = strengths * applied
        return FourierPlan._from_sampler(frequencies, angles, strengths)

    def _apply_plan(self, batch: LazyBatch, plan: FourierPlan) -> None:
        _add_waves(batch, plan)
