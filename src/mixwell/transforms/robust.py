"""mixwell's recipe for a limited training time, in which each image gets one PRIME operation or one AugMix chain."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from mixwell import checks
from mixwell.checks import PerChannel
from mixwell.transforms.augmix import DEFAULT_OPS, AugMix, AugMixPlan, augmix_property
from mixwell.transforms.base import ImageTransform
from mixwell.transforms.batch import LazyBatch
from mixwell.transforms.plans import Plan, check_plan_type
from mixwell.transforms.prime import OPS, PRIME, PrimePlan, add_prime, author_defaults, draw_prime

_DEFAULT_STRENGTH = 0.5


@dataclass(frozen=True, eq=False)
class RobustPlan(Plan):
    """The random choices of `Robust` for one batch. Each image has operations in only one of the two plans.

    Attributes:
        augmix: The AugMix plan for the whole batch, or the dict from its `to_dict()`.
        prime: The PRIME plan for the whole batch or its dict, or None if PRIME is turned off.
    """

    augmix: AugMixPlan
    prime: PrimePlan | None

    def __post_init__(self) -> None:
        for name, plan_type in ("augmix", AugMixPlan), ("prime", PrimePlan):
            value = getattr(self, name)
            if isinstance(value, dict):
                object.__setattr__(self, name, plan_type(**value))
        check_plan_type(self.augmix, AugMixPlan)


class Robust(ImageTransform[RobustPlan]):
    """Blend each image with the result of one mild PRIME operation or of one AugMix chain.

    It accepts the same inputs as `AugMix`.

    Args:
        prime: The probability that an image gets a PRIME operation instead of an AugMix chain.
        strength: The strength of PRIME's colour maps and filters, in [0, 1], where 1 is the authors' setting.
        severity: The highest level of an AugMix operation, out of 10.
        width: The number of AugMix chains.
        depth: The number of operations in an AugMix chain, or a (min, max) range to draw it from.
        alpha: The concentration of AugMix's Dirichlet and Beta mixing weights.
        ops: The names of the AugMix operations to draw from. Defaults to all 13.
        all_ops: Whether to add color, contrast, brightness and sharpness to `ops`. By default they are added only if
            `ops` is not given.
        fill: The colour of the area that a geometric operation uncovers, as one integer or one per channel. It is in
            [0, 255], also for float images.
        interpolation: How geometric operations resample, "bilinear" or "nearest".
        mean: The mean to subtract, on the scale of [0, 1], as one number or one per channel. Pass it together with
            `std` to normalise the output.
        std: The standard deviation to divide by, in the same form as `mean`.
    """

    no_masks_reason = PRIME.no_masks_reason
    severity, width, depth, alpha, ops, all_ops, fill, interpolation = map(
        augmix_property, ("severity", "width", "depth", "alpha", "ops", "all_ops", "fill", "interpolation")
    )

    def __init__(
        self,
        *,
        prime: float = 2 / 3,
        strength: float = _DEFAULT_STRENGTH,
        severity: float = 3,
        width: int = 1,
        depth: int | tuple[int, int] = (1, 3),
        alpha: float = 1.0,
        ops: Sequence[str] | None = None,
        all_ops: bool | None = None,
        fill: PerChannel = 0,
        interpolation: str = "bilinear",
        mean: PerChannel | None = None,
        std: PerChannel | None = None,
    ) -> None:
        super().__init__()
        self.prime = checks.number("prime", prime, 0, 1)
        self.strength = checks.number("strength", strength, 0, 1)
        if not prime and strength != _DEFAULT_STRENGTH:
            raise ValueError(
                f"strength={strength!r} has no effect with prime=0, since it applies only to PRIME's operations. "
                "Set prime above 0, or leave strength out."
            )
        self.augmix = AugMix(
            severity=severity,
            width=width,
            depth=depth,
            alpha=alpha,
            ops=DEFAULT_OPS if ops is None else ops,
            all_ops=ops is None if all_ops is None else all_ops,
            fill=fill,
            interpolation=interpolation,
            mean=mean,
            std=std,
        )
        self.mean, self.std = self.augmix.mean, self.augmix.std

    @property
    def resembles(self) -> Mapping[str, Sequence[str]]:
        similar_corruptions: dict[str, Sequence[str]] = {}
        if self.prime:
            similar_corruptions.update(PRIME().resembles)
        if self.prime < 1:
            similar_corruptions.update(self.augmix.resembles)
        return similar_corruptions

    def _draw(self, shape: tuple[int, ...], rng: np.random.Generator) -> RobustPlan:
        if not self.prime:
            return RobustPlan(self.augmix._draw(shape, rng), None)
        augmix_plan, (cutoff, band, variance) = self.augmix._draw(shape, rng), author_defaults(shape)
        prime_plan = draw_prime(
            shape,
            rng,
            width=1,
            depth=(1, 1),
            ops=OPS,
            bank=(cutoff, cutoff, band),
            color_variance=variance * self.strength**2,
            filter_std=4 * self.strength,
        )
        uses_prime = (rng.random(shape[0]) < self.prime)[:, None, None]
        uses_augmix = ~uses_prime
        # Multiplying by False turns an image's operations in the other plan into the identity.
        return RobustPlan(
            AugMixPlan._from_sampler(
                augmix_plan.ops * uses_augmix, augmix_plan.magnitudes * uses_augmix, augmix_plan.weights, augmix_plan.m
            ),
            PrimePlan._from_sampler(
                prime_plan.ops * uses_prime,
                prime_plan.entries,
                prime_plan.values,
                prime_plan.weights,
                prime_plan.m,
                prime_plan.bank,
            ),
        )

    def _apply_plan(self, batch: LazyBatch, plan: RobustPlan) -> None:
        check_plan_type(plan, RobustPlan)
        self.augmix._apply_plan(batch, plan.augmix)
        if plan.prime is not None:
            add_prime(batch, plan.prime)
