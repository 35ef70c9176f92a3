"""PixMix (Hendrycks et al. 2022): blend an image again and again with fractals, and with augmented copies of itself."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

from mixwell import checks
from mixwell.checks import Array, PerChannel
from mixwell.files import PathLike
from mixwell.kernels.extended import Code
from mixwell.kernels.program import Program, check_operations, encode
from mixwell.pixels import SMALL, check_statistics
from mixwell.transforms.augmix import ALL_OPS, draw_operations
from mixwell.transforms.base import ImageTransform, Plan, check_plan_type
from mixwell.transforms.chains import check_ops, resemblances, run_program
from mixwell.transforms.cutmix import image_size


@dataclass(frozen=True, eq=False)
class PixMixPlan(Plan):
    """`ops` and `magnitudes` are `(N, 1 + k)`: what is done to the image to give the start, and then each partner.

    `blends` is `(N, k)`: 0 for none, 1 to add and 2 to multiply. `weights` is `(N, k, 2)`: a and b. Where
    `with_picture`, `(N, k)`, is true, the partner is the picture. `picture` is `(N, 3)`, in [0, 1): which one, and how
    far down and across its crop lies.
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
        count, most = (*self.blends.shape, 0, 0)[:2]
        shapes = {
            "ops": (count, most + 1),
            "blends": (count, most),
            "weights": (count, most, 2),
            "with_picture": (count, most),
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
    """Apply a plan to `(N, C, H, W)` images or `(N, T, C, H, W)` clips. `pictures` is as in `PixMix`."""
    from mixwell.transforms import pictures as mixing

    check_plan_type(plan, PixMixPlan)
    source, (count, most) = _source(pictures), plan.blends.shape

    def program(shape: tuple[int, ...]) -> Program:
        """Chain 0 is the picture, the next k are the augmented partners, and the last blends them into the start."""
        _, channels, height, width = shape
        tall, wide = (round(side * (9 / 8 if min(height, width) <= SMALL else 8 / 7)) for side in (height, width))
        plain = encode(plan.ops[..., None], plan.magnitudes[..., None], shape, 0, "bilinear")
        ranges = [len(mixing.pictures(source)), tall - height + 1, wide - width + 1]
        which, top, left = (plan.picture * ranges).astype(np.int64).T
        banks, which = mixing.bank_of(source, which, (channels, tall, wide))
        instructions, is_used = np.zeros((count, most + 2, most + 1, 7), np.int64), plan.blends > 0
        picture, blends = instructions[:, 0, 0], instructions[:, -1, 1:]
        picture[:, 0] = Code.PICTURE * (is_used & plan.with_picture).any(1)
        picture[:, 2], picture[:, 3], picture[:, 4] = (which * channels * tall + top) * wide + left, wide, tall * wide
        instructions[:, 1:-1, 0] = plain.instructions[:, 1:, 0] * (is_used & ~plan.with_picture)[..., None]
        instructions[:, -1, 0] = plain.instructions[:, 0, 0]
        blends[..., 0] = (plan.blends + (Code.ADD - 1)) * is_used
        blends[..., 2] = np.arange(1, most + 1) * ~plan.with_picture
        blends[..., 3:5] = np.rint(plan.weights * 2048)
        return plain._replace(instructions=instructions, banks=banks, arguments=np.zeros(1, np.int64))

    return run_program(images, program, np.eye(most + 3)[[-1]].repeat(count, 0), mean, std)


def _source(pictures: Any) -> str | int:
    return (
        os.fspath(pictures)
        if isinstance(pictures, str | os.PathLike)
        else checks.integer("pictures (or a folder)", pictures, 0)
    )


class PixMix(ImageTransform[PixMixPlan]):
    """Blend each image up to `k` times with a picture or an augmented copy. It takes the inputs that `AugMix` takes.

    Settings that are None are the authors': those for 32 px up to a shorter side of 64, and for 224 px above.

    Args:
        pictures: a folder of your own, or the seed of 500 fractals that mixwell generates. They are not the authors'.
        k: the most blends.
        beta: a larger one keeps more of the image in each blend: 3 or 4.
        severity: of the operations, as in `AugMix`: 3 or 1.
        ops: those to draw from. By default all 13, as in the authors' commands.
        mean, std: normalise the result, which is then float.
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
        self.pictures, self.k, self.ops = _source(pictures), checks.integer("k", k, 0, 16), check_ops(ops)
        if isinstance(self.pictures, str) and not os.path.isdir(self.pictures):  # noqa: PTH112
            raise ValueError(f"pictures must be a folder or a seed, got {pictures!r}")
        self.beta = None if beta is None else checks.positive("beta", beta)
        self.severity = None if severity is None else checks.number("severity", severity, 0.1, 10)
        self.mean, self.std = check_statistics(mean, std)

    @property
    def resembles(self) -> Mapping[str, Sequence[str]]:
        return resemblances(self.ops) | {"overlaid pictures": ("fog", "frost", "snow", "spatter")}

    def _draw(self, shape: tuple[int, ...], rng: np.random.Generator) -> PixMixPlan:
        count, (beta, severity) = shape[0], (3, 3) if image_size(shape).min() <= SMALL else (4, 1)
        pick, level = rng.random((2, count, self.k + 1))
        kind, partner, style, first, second = rng.random((5, count, self.k))
        used = np.ones(pick.shape, bool)
        used[:, 0] = rng.random(count) < 0.5
        ops, magnitudes = draw_operations(tuple(self.ops), shape, self.severity or severity, pick, level, used)
        blends = (1 + (kind < 0.5)) * (np.arange(self.k) < rng.integers(self.k + 1, size=(count, 1)))
        a, b = first ** (1 / (self.beta or beta)), 1 - second ** (1 / (self.beta or beta))  # Beta(β, 1) and Beta(1, β).
        weights = np.stack([np.where(style < 0.5, a, 2 - a), np.where(style < 0.5, b, -b)], axis=2)
        return PixMixPlan._from_sampler(ops, magnitudes, blends, weights, partner < 0.5, rng.random((count, 3)))

    def _render(self, images: Tensor, plan: PixMixPlan, mean: PerChannel | None, std: PerChannel | None) -> Tensor:
        return pixmix(images, plan, pictures=self.pictures, mean=mean, std=std)
