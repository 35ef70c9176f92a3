"""Pick one of several mixers for each batch, or for each image."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mixwell import checks
from mixwell.checks import Array
from mixwell.pixels import to_device
from mixwell.transforms.mixer import Mixer, check_passthrough
from mixwell.transforms.plans import Plan, check_plan_type


@dataclass(frozen=True, eq=False)
class OneOfPlan(Plan):
    """The random choices of `OneOf` for one batch.

    Attributes:
        choices: The index of each sample's mixer, or -1 for no mixing, int64 of shape `(N,)`.
        plans: One plan for each mixer, or the dict from its `to_dict()`.
    """

    choices: Array
    plans: Sequence[Any]

    def __post_init__(self) -> None:
        self._freeze(choices=np.int64)
        self._freeze_plans("plans")


class OneOf(Mixer[OneOfPlan]):
    """Apply one of several mixers, chosen at random.

    The choice is made for each sample if all the mixers are `per_sample`, and otherwise once for the batch. The labels
    of unmixed samples are still converted to `(N, K)` targets.

    Args:
        mixers: The mixers to choose from. They must agree on `num_classes`, `label_smoothing`, `multi_label` and
            `regression`.
        weights: The probability of each mixer, equal by default. If they sum to less than 1, the remainder is the
            probability of no mixing.
        p: The probability of choosing a mixer at all.
        passthrough: The keys or positions of inputs to return unmixed, besides those that the mixers name.
    """

    agreed: tuple[str, ...] = ("num_classes", "label_smoothing", "multi_label", "regression")

    def __init__(
        self,
        mixers: Sequence[Mixer[Any]],
        *,
        weights: Sequence[float] | None = None,
        p: float = 1.0,
        passthrough: Sequence[str | int] = (),
    ) -> None:
        if not isinstance(mixers, Sequence) or not mixers or not all(isinstance(m, Mixer) for m in mixers):
            raise TypeError(f"mixers must be a list of mixers, such as Mixup and CutMix, got {mixers!r}")
        for name in self.agreed:
            values = {getattr(mixer, name) for mixer in mixers}
            if len(values) > 1:
                raise ValueError(f"the mixers must agree on {name}, got {values}")
        super().__init__(
            num_classes=mixers[0].num_classes,
            p=p,
            per_sample=all(mixer.per_sample for mixer in mixers),
            partners="pairs" if all(mixer.partners == "pairs" for mixer in mixers) else "derangement",
            label_smoothing=mixers[0].label_smoothing,
            multi_label=mixers[0].multi_label,
            passthrough=[*check_passthrough(passthrough), *(name for mixer in mixers for name in mixer.passthrough)],
        )
        self.mixers = tuple(mixers)
        self.moves_masks = all(mixer.moves_masks for mixer in mixers)
        self.regression = mixers[0].regression
        weights = [1 / len(mixers)] * len(mixers) if weights is None else weights
        self.weights = tuple(checks.number("weights", weight, 0, 1) for weight in weights)
        if len(self.weights) != len(mixers) or sum(self.weights) > 1 + 1e-9:
            raise ValueError(f"weights must be {len(mixers)} probabilities that sum to at most 1, got {self.weights}")

    def _draw(self, shape: tuple[int, ...], rng: np.random.Generator) -> OneOfPlan:
        plans = [mixer._draw(shape, rng) for mixer in self.mixers]
        _, draw_index, applied = self._draw_pairs(shape[0], rng)
        choices = np.searchsorted(np.cumsum(self.weights), rng.random(len(applied)), side="right")
        return OneOfPlan(np.where(applied & (choices < len(plans)), choices, -1)[draw_index], plans)

    def _select(self, batch: Tensor, plan: OneOfPlan, functions: list[Callable[..., Tensor]]) -> Tensor:
        """Mix `batch` with each chosen mixer's function, and take each sample from the result of its mixer."""
        check_plan_type(plan, OneOfPlan)
        checks.shaped("the plan's choices", plan.choices, (len(batch),))
        checks.within("the plan's choices", plan.choices, -1, len(self.mixers) - 1)
        functions_and_plans = list(zip(functions, plan.plans, strict=True))
        out = batch
        for choice in np.unique(plan.choices[plan.choices >= 0]):
            mix, mixer_plan = functions_and_plans[choice]
            is_chosen = plan.choices == choice
            if is_chosen.all():
                return mix(batch, mixer_plan)
            sample_mask = to_device(is_chosen, batch.device).view(-1, *[1] * (batch.ndim - 1))
            out = torch.where(sample_mask, mix(batch, mixer_plan), out)
        return batch.clone() if out is batch else out

    def mix_images(self, images: Tensor, plan: OneOfPlan) -> Tensor:
        return self._select(images, plan, [mixer.mix_images for mixer in self.mixers])

    def _mix_in_place(self, images: Tensor, plan: OneOfPlan) -> Tensor:
        if self.per_sample or not len(images):
            return self.mix_images(images, plan)
        choice = plan.choices[0]
        return images if choice < 0 else self.mixers[choice]._mix_in_place(images, plan.plans[choice])

    def mix_masks(self, masks: Tensor, plan: OneOfPlan) -> Tensor:
        return self._select(masks, plan, [mixer.mix_masks for mixer in self.mixers])

    def mix_targets(self, targets: Tensor, plan: OneOfPlan) -> Tensor:
        return self._select(targets, plan, [mixer.mix_targets for mixer in self.mixers])
