"""The Fourier noise of AFA (Vaish et al. 2024): one plane wave added to each channel."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from mixwell import checks
from mixwell.checks import Array, PerChannel
from mixwell.kernels.extended import Code
from mixwell.kernels.program import Program
from mixwell.pixels import check_statistics
from mixwell.transforms.base import ImageTransform, Plan, check_plan_type
from mixwell.transforms.chains import run_program
from mixwell.transforms.cutmix import image_size

_ANGLES = 448


@dataclass(frozen=True, eq=False)
class FourierPlan(Plan):
    """All `(N, C)`: `frequencies` in cycles across the image, `angles` in radians, and `strengths`.

    A wave's root mean square is its strength / 32.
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
    """Add sin(2π·(k/n)·(u·cos θ + v·sin θ) - π/4) to `(N, C, H, W)` images or `(N, T, C, H, W)` clips.

    u runs from -H/2 to H/2 down the rows, v likewise along the columns, and n is √(H·W).
    """
    check_plan_type(plan, FourierPlan)

    def encode(shape: tuple[int, ...]) -> Program:
        count, channels, height, width = shape
        checks.shaped("the plan's strengths", plan.strengths, (count, channels))
        turns, numbers = plan.frequencies * (2.0**32 / (height * width) ** 0.5), np.empty((count, channels, 4))
        down, across = turns * np.cos(plan.angles), turns * np.sin(plan.angles)
        numbers[..., 0] = down * (-height / 2) - across * (width / 2) - 2.0**29
        numbers[..., 1], numbers[..., 2] = across * (width / max(width - 1, 1)), down * (height / max(height - 1, 1))
        # On a grid that is symmetric about 0, sin² has the mean ½ exactly, so the amplitude is √2 times the RMS.
        numbers[..., 3] = np.minimum(plan.strengths * (255 * 2**0.5) + 0.5, 32767)
        instructions = np.zeros((count, 1, 1, 7), np.int64)
        instructions[:, 0, 0, 0], instructions[:, 0, 0, 1] = Code.WAVE, np.arange(0, numbers.size, 4 * channels)
        return Program.extended(instructions, numbers.astype(np.int64) & 0xFFFFFFFF)

    return run_program(images, encode, None, mean, std)


class FourierNoise(ImageTransform[FourierPlan]):
    """Add a wave of random frequency, direction and strength to each channel. It takes the inputs that `AugMix` takes.

    Args:
        strength: the mean of the exponential distribution of strengths. A wave's root mean square is its strength / 32.
        p: the chance for each image.
        mean, std: normalise the result, which is then float.
    """

    no_masks_reason = "pass the image alone, since nothing moves"

    def __init__(
        self, *, strength: float = 10.0, p: float = 1.0, mean: PerChannel | None = None, std: PerChannel | None = None
    ) -> None:
        super().__init__()
        self.strength, self.p = checks.number("strength", strength, 0), checks.number("p", p, 0, 1)
        self.mean, self.std = check_statistics(mean, std)

    @property
    def resembles(self) -> Mapping[str, Sequence[str]]:
        return {"fine waves": ("gaussian_noise", "shot_noise", "impulse_noise", "speckle_noise")}

    def _draw(self, shape: tuple[int, ...], rng: np.random.Generator) -> FourierPlan:
        side, size = round(image_size(shape).prod() ** 0.5), (shape[0], shape[-3])
        frequencies, angles = np.floor(rng.random((2, *size)) * [[[side]], [[_ANGLES]]])
        strengths = rng.exponential(self.strength, size)
        strengths = strengths if self.p == 1 else strengths * (rng.random((shape[0], 1)) < self.p)
        return FourierPlan._from_sampler(frequencies + 1, angles * (-np.pi / (_ANGLES - 1)), strengths)

    def _render(self, images: Tensor, plan: FourierPlan, mean: PerChannel | None, std: PerChannel | None) -> Tensor:
        return fourier_noise(images, plan, mean=mean, std=std)
