"""Pick one of several mixers for each batch, or for each image."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mixwell import checks
from mixwell.checks import Array
from mixwell.pixels import to_device
from mixwell.transforms.base import Plan, expect_plan
from mixwell.transforms.mixer import Mixer


@dataclass(frozen=True, eq=False)
class OneOfPlan(Plan):
    """`choices` is `(N,)`: the position of each image's mixer, or -1 for none. `plans` has one for each mixer."""

    choices: Array
    plans: Sequence[Any]

    def __post_init__(self) -> None:
        self._freeze(choices=np.int64)
        plans = [_from_dict(p) if isinstance(p, dict) else p for p in self.plans]
        object.__setattr__(self, "plans", tuple(plans))

    def to_dict(self) -> dict[str, Any]:
        return {"choices": self.choices.tolist(), "plans": [plan.to_dict() for plan in self.plans]}


def _from_dict(fields: dict[str, Any]) -> Plan:
    """The plan that has just these fields."""
    kinds = [kind for kind in Plan.__subclasses__() if kind.__dataclass_fields__.keys() == fields.keys()]
    if not kinds:
        raise ValueError(f"no plan has the fields {', '.join(fields)}")
    return kinds[0](**fields)


class OneOf(Mixer[OneOfPlan]):
    """Apply one of `mixers`, chosen with the chances in `weights` (equal by default).

    If the weights sum to less than 1, the rest of the batches stay unmixed; their labels still become target
    rows. The choice is made for each image if all the mixers are `per_sample`. `p` is the chance of making
    a choice at all. The mixers must agree on `num_classes` and `label_smoothing`.
    """

    agreed: tuple[str, ...] = ("num_classes", "label_smoothing", "regression")

    def __init__(self, mixers: Sequence[Mixer[Any]], *, weights: Sequence[float] | None = None, p: float = 1.0) -> None:
        if not isinstance(mixers, Sequence) or not mixers or not all(isinstance(m, Mixer) for m in mixers):
            raise TypeError(f"mixers must be a list of mixers, such as Mixup and CutMix, got {mixers!r}")
        for name in self.agreed:
            if len(values := {getattr(mixer, name) for mixer in mixers}) > 1:
                raise ValueError(f"the mixers must agree on {name}, got {values}")
        super().__init__(
            num_classes=mixers[0].num_classes,
            p=p,
            per_sample=all(mixer.per_sample for mixer in mixers),
            partners="pairs" if all(mixer.partners == "pairs" for mixer in mixers) else "derangement",
            label_smoothing=mixers[0].label_smoothing,
        )
        self.mixers = tuple(mixers)
        self.moves_masks = all(mixer.moves_masks for mixer in mixers)
        self.regression = mixers[0].regression
        weights = [1 / len(mixers)] * len(mixers) if weights is None else weights
        self.weights = tuple(checks.number("weights", weight, 0, 1) for weight in weights)
        if len(self.weights) != len(mixers) or sum(self.weights) > 1 + 1e-9:
            raise ValueError(f"weights must be {len(mixers)} chances that sum to at most 1, got {self.weights}")

    def _draw(self, shape: tuple[int, ...], rng: np.random.Generator) -> OneOfPlan:
        plans = [mixer._draw(shape, rng) for mixer in self.mixers]
        _, index, applied = self._draw_pairs(shape[0], rng)
        picks = np.searchsorted(np.cumsum(self.weights), rng.random(len(applied)), side="right")
        return OneOfPlan(np.where(applied & (picks < len(plans)), picks, -1)[index], plans)

    def _select(self, batch: Tensor, plan: OneOfPlan, functions: list[Callable[..., Tensor]]) -> Tensor:
        expect_plan(plan, OneOfPlan)
        checks.shaped("the plan's choices", plan.choices, (len(batch),))
        checks.within("the plan's choices", plan.choices, -1, len(self.mixers) - 1)
        mixed = [functools.partial(f, batch, part) for f, part in zip(functions, plan.plans, strict=True)]
        out = batch
        for pick in np.unique(plan.choices[plan.choices >= 0]):
            if (rows := plan.choices == pick).all():
                return mixed[pick]()
            out = torch.where(to_device(rows, batch.device).view(-1, *[1] * (batch.ndim - 1)), mixed[pick](), out)
        return batch.clone() if out is batch else out

    def mix_images(self, images: Tensor, plan: OneOfPlan) -> Tensor:
        return self._select(images, plan, [mixer.mix_images for mixer in self.mixers])

    def mix_masks(self, masks: Tensor, plan: OneOfPlan) -> Tensor:
        return self._select(masks, plan, [mixer.mix_masks for mixer in self.mixers])

    def mix_targets(self, targets: Tensor, plan: OneOfPlan) -> Tensor:
        return self._select(targets, plan, [mixer.mix_targets for mixer in self.mixers])
