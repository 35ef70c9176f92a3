"""Our own recipe for a time budget: each image gets one PRIME operation, or one AugMix chain."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

from mixwell import checks
from mixwell.checks import PerChannel
from mixwell.transforms.augmix import DEFAULT_OPS, AugMix, AugMixPlan, augmix_property
from mixwell.transforms.base import ImageTransform, Plan, check_plan_type
from mixwell.transforms.prime import PRIME, PrimePlan, authors_settings, prime

_STRENGTH = 0.5


@dataclass(frozen=True, eq=False)
class RobustPlan(Plan):
    """A plan of each kind for the whole batch. In one of the two, each image has no operations.

    `prime` is None if PRIME is turned off.
    """

    augmix: AugMixPlan
    prime: PrimePlan | None

    def __post_init__(self) -> None:
        for name, kind in ("augmix", AugMixPlan), ("prime", PrimePlan):
            if isinstance(given := getattr(self, name), dict):
                object.__setattr__(self, name, kind(**given))
        check_plan_type(self.augmix, AugMixPlan)

    def to_dict(self) -> dict[str, Any]:
        return {"augmix": self.augmix.to_dict(), "prime": self.prime and self.prime.to_dict()}


class Robust(ImageTransform[RobustPlan]):
    """Blend each image with one mild PRIME operation or one AugMix chain. It takes the inputs that `AugMix` takes.

    Args:
        prime: the chance that an image gets a PRIME operation.
        strength: of PRIME's colour maps and filters, where 1 is the authors'.
        severity, width, depth, alpha, ops, all_ops, fill, interpolation: for the other images, as in `AugMix`.
        mean, std: normalise the result, which is then float.
    """

    no_masks_reason = PRIME.no_masks_reason
    severity, width, depth, alpha, ops, all_ops, fill, interpolation = map(
        augmix_property, ("severity", "width", "depth", "alpha", "ops", "all_ops", "fill", "interpolation")
    )

    def __init__(
        self,
        *,
        prime: float = 2 / 3,
        strength: float = _STRENGTH,
        severity: float = 3,
        width: int = 1,
        depth: int | tuple[int, int] = (1, 3),
        alpha: float = 1.0,
        ops: Sequence[str] = DEFAULT_OPS,
        all_ops: bool = True,
        fill: PerChannel = 0,
        interpolation: str = "bilinear",
        mean: PerChannel | None = None,
        std: PerChannel | None = None,
    ) -> None:
        super().__init__()
        self.prime, self.strength = checks.number("prime", prime, 0, 1), checks.number("strength", strength, 0, 1)
        if not prime and strength != _STRENGTH:
            raise ValueError("strength is that of PRIME's operations, and prime is 0: raise prime too")
        self.augmix = AugMix(
            severity=severity,
            width=width,
            depth=depth,
            alpha=alpha,
            ops=ops,
            all_ops=all_ops,
            fill=fill,
            interpolation=interpolation,
            mean=mean,
            std=std,
        )
        self.mean, self.std = self.augmix.mean, self.augmix.std

    @property
    def resembles(self) -> Mapping[str, Sequence[str]]:
        return {**(PRIME().resembles if self.prime else {}), **(self.augmix.resembles if self.prime < 1 else {})}

    def _draw(self, shape: tuple[int, ...], rng: np.random.Generator) -> RobustPlan:
        if not self.prime:
            return RobustPlan(self.augmix._draw(shape, rng), None)
        variance = authors_settings(shape).color_variance * self.strength**2
        mild = PRIME(width=1, depth=1, color_variance=variance, filter_std=4 * self.strength)
        chain, other = self.augmix._draw(shape, rng), mild._draw(shape, rng)
        chosen = (rng.random(shape[0]) < self.prime)[:, None, None]
        return RobustPlan(
            AugMixPlan._from_sampler(chain.ops * ~chosen, chain.magnitudes * ~chosen, chain.weights, chain.m),
            PrimePlan._from_sampler(
                other.ops * chosen, other.entries, other.values, other.weights, other.m, other.bank
            ),
        )

    def _render(self, images: Tensor, plan: RobustPlan, mean: PerChannel | None, std: PerChannel | None) -> Tensor:
        check_plan_type(plan, RobustPlan)
        if plan.prime is None:
            return self.augmix._render(images, plan.augmix, mean, std)
        return prime(self.augmix._render(images, plan.augmix, None, None), plan.prime, mean=mean, std=std)
