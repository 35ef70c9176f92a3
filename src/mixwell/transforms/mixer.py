"""What the methods that mix two samples share: partners, probability, and the targets."""

from typing import Any, ClassVar, Protocol

import numpy as np
from torch import Tensor

from mixwell import checks, kernels
from mixwell.checks import Array
from mixwell.nn.targets import check_labels, to_targets
from mixwell.transforms.base import P, Transform
from mixwell.transforms.inputs import Inputs

PARTNERS = ("derangement", "permutation", "pairs")


class Pairing(Protocol):
    """A plan that gives each sample a partner, and λ: the weight of its own image and label."""

    @property
    def partners(self) -> Array: ...
    @property
    def lam(self) -> Array: ...


def mix_targets(
    labels: Tensor, plan: Pairing, *, num_classes: int | None = None, label_smoothing: float = 0.0
) -> Tensor:
    """The `(N, K)` float32 targets that go with the images of a mixer's plan."""
    if not hasattr(plan, "lam"):
        raise TypeError(
            f"plan must be a MixupPlan, a BoxPlan or a MaskPlan, got {type(plan).__name__}: replay it with plan="
        )
    check_labels(labels, len(plan.partners))
    return kernels.mixup(to_targets(labels, num_classes, label_smoothing=label_smoothing), plan.partners, plan.lam)


class Mixer(Transform[P]):
    """A transform of a batch and its labels. `images, targets = mixer(images, labels)`.

    Args:
        num_classes: needed for class indices; label rows carry their own.
        p: the chance of mixing, for the batch or for each image. Set `mixer.p = 0` to turn mixing off.
        per_sample: one draw for each image in place of one for the batch.
        partners: "derangement" gives every image another one. "permutation" is the plain shuffle, which pairs
            one image with itself on average. "pairs" mixes image i and image N - 1 - i with one shared draw.
        label_smoothing: the share of each label that is spread over all classes.
    """

    takes_one_image: ClassVar[bool] = False
    moves_masks: bool = True
    regression: bool = False

    def __init__(
        self, *, num_classes: int | None, p: float, per_sample: bool, partners: str, label_smoothing: float
    ) -> None:
        super().__init__()
        self.num_classes = None if num_classes is None else checks.integer("num_classes", num_classes, 1)
        self.p = checks.number("p", p, 0, 1)
        self.per_sample = checks.flag("per_sample", per_sample)
        self.partners = checks.choice("partners", partners, PARTNERS)
        self.label_smoothing = checks.number("label_smoothing", label_smoothing, 0, 1)

    def mix_images(self, images: Tensor, plan: P) -> Tensor:
        """Apply `plan` to a batch."""
        raise NotImplementedError

    def mix_masks(self, masks: Tensor, plan: P) -> Tensor:
        """Move `(N, ..., H, W)` masks as `plan` moves the pixels."""
        return self.mix_images(masks, plan)

    def mix_targets(self, targets: Tensor, plan: Any) -> Tensor:
        """Apply `plan` to float32 targets."""
        return kernels.mixup(targets, plan.partners, plan.lam)

    def _draw_pairs(self, count: int, rng: np.random.Generator) -> tuple[Array, Array, Array]:
        """Each image's partner, which of the draws it uses, and for each draw whether it is applied."""
        index = np.arange(count)
        if self.partners == "pairs":
            partners = count - 1 - index
        elif self.partners == "permutation":
            partners = rng.permutation(count)
        else:  # One random cycle has no fixed point, and gives each image a uniformly drawn other.
            order, partners = rng.permutation(count), np.empty(count, np.int64)
            partners[order[index - 1]] = order
        if not self.per_sample:
            index = index * 0
        elif self.partners == "pairs":
            index = np.minimum(index, partners)
        return partners, index, rng.random(count if self.per_sample else 1) < self.p

    def _transform(self, inputs: Inputs, plan: P) -> Any:
        why = "a blend of two has no meaning. CutMix moves masks" if not self.moves_masks else "it would cut them"
        where = inputs.find_labels(dense=self.regression)
        inputs.refuse_geometry(why, masks=not self.moves_masks, but=where)
        masks = inputs.masks if self.moves_masks else []
        if where is None and (not masks or (self.num_classes and inputs.has_other_tensors)):
            raise ValueError(
                f"{inputs.method} needs labels: pass them after the images, or in a dict under 'labels'. "
                "To mix images alone, draw() a plan and use mixwell.functional"
            )
        images, replace = self.mix_images(inputs.images, plan), {}
        if where is not None:
            labels = inputs[where]
            check_labels(labels, len(images))
            if not self.regression:
                labels = to_targets(labels, self.num_classes, label_smoothing=self.label_smoothing)
            replace[where] = self.mix_targets(labels.float(), plan)
        return inputs.rebuild(images, masks=[self.mix_masks(mask, plan) for mask in masks], replace=replace)


def draw_lam(alpha: float, applied: Array, rng: np.random.Generator) -> Array:
    """λ ~ Beta(α, α) where a draw is applied, and 1 elsewhere or if α = 0."""
    return np.where(applied, rng.beta(alpha, alpha, len(applied)) if alpha else 1.0, 1.0)
