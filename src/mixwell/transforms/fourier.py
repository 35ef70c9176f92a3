"""The Fourier noise of AFA (Vaish et al. 2024): one plane wave added to each channel."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from mixwell import checks
from mixwell.checks import Array, PerChannel
from mixwell.kernels.extended import ExtendedOp
from mixwell.kernels.program import Program
from mixwell.pixels import check_mean_std
from mixwell.transforms.base import ImageTransform, Plan, check_plan_type
from mixwell.transforms.chains import run_program
from mixwell.transforms.cutmix import image_size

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
    check_plan_type(plan, FourierPlan)

    def build_program(shape: tuple[int, ...]) -> Program:
        count, channels, height, width = shape
        checks.shaped("the plan's strengths", plan.strengths, (count, channels))
        # Phases are in 1/2³² of a turn, so π/4 is 2²⁹. See WAVE in `kernels.extended` for the four arguments.
        phase_per_pixel = plan.frequencies * (2.0**32 / (height * width) ** 0.5)
        step_y, step_x = phase_per_pixel * np.cos(plan.angles), phase_per_pixel * np.sin(plan.angles)
        arguments = np.empty((count, channels, 4))
        arguments[..., 0] = step_y * (-height / 2) - step_x * (width / 2) - 2.0**29
        arguments[..., 1] = step_x * (width / max(width - 1, 1))
        arguments[..., 2] = step_y * (height / max(height - 1, 1))
        # On a grid that is symmetric about 0, sin² has the mean ½ exactly, so the amplitude is √2 times the RMS.
        arguments[..., 3] = np.minimum(plan.strengths * (255 * 2**0.5) + 0.5, 32767)
        instructions = np.zeros((count, 1, 1, 7), np.int64)
        instructions[:, 0, 0, 0] = ExtendedOp.WAVE
        instructions[:, 0, 0, 1] = np.arange(0, arguments.size, 4 * channels)
        return Program.extended(instructions, arguments.astype(np.int64) & 0xFFFFFFFF)

    return run_program(images, build_program, None, mean, std)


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
        side = round(image_size(shape).prod() ** 0.5)
        size = (shape[0], shape[-3])  # One wave for each channel of each image.
        frequencies, angles = np.floor(rng.random((2, *size)) * [[[side]], [[_NUM_ANGLES]]])
        strengths = rng.exponential(self.strength, size)
        if self.p != 1:
            applied = rng.random((shape[0], 1)) < self.p
            strengths = strengths * applied
        return FourierPlan._from_sampler(frequencies + 1, angles * (-np.pi / (_NUM_ANGLES - 1)), strengths)

    def _render(self, images: Tensor, plan: FourierPlan, mean: PerChannel | None, std: PerChannel | None) -> Tensor:
        return fourier_noise(images, plan, mean=mean, std=std)
