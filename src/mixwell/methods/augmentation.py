"""Methods that change each image and keep its label, with or without a consistency loss."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch import Tensor

from mixwell import checks
from mixwell.methods.base import Batch, Method, Stage
from mixwell.methods.combination import all_resemblances
from mixwell.nn.losses import js_divergence
from mixwell.pixels import normalise
from mixwell.transforms.base import ImageTransform
from mixwell.transforms.callables import PerImage


class Augmentation(Method):
    """Train on augmented images: `Augmentation(v2.ColorJitter(0.5), consistency=12)`.

    Args:
        transforms: our transforms, or any callables on one image, applied in order.
        consistency: the weight of the Jensen-Shannon term between the clean image and two augmented views, as in
            AugMix. The classification loss is then on the clean image. At 0 there is one view, the augmented one.
        resembles: the test corruptions that the callables are like, or `[]` for none.
    """

    def __init__(
        self,
        *transforms: Callable[..., Any] | PerImage,
        consistency: float = 0.0,
        resembles: Sequence[str] | None = None,
    ) -> None:
        checks.integer("the number of transforms", len(transforms), 1)
        self.transforms = [
            t if isinstance(t, ImageTransform | PerImage) else PerImage(t, resembles) for t in transforms
        ]
        self.consistency = checks.number("consistency", consistency, 0)

    @property
    def stage(self) -> Stage:  # type: ignore[override]
        return Stage.VIEWS if self.consistency else Stage.IMAGES

    @property
    def cost(self) -> float:  # type: ignore[override]
        return 3 if self.consistency else 1

    @property
    def resembles(self) -> Mapping[str, Sequence[str]] | None:  # type: ignore[override]
        return all_resemblances(transform.resembles for transform in self.transforms)

    def views(self, batch: Batch) -> Batch:
        if self.stage == Stage.IMAGES:
            return batch.replace(views=[self._augment(view, batch, last=False) for view in batch.views])
        images = batch.only_view
        clean = [normalise(images, batch.mean, batch.std)] if self.consistency else []
        augmented = [self._augment(images, batch, last=True) for _ in range(2 if self.consistency else 1)]
        return batch.replace(views=[*clean, *augmented], is_normalised=True)

    def _augment(self, images: Tensor, batch: Batch, *, last: bool) -> Tensor:
        """If nothing comes between this and normalisation, the last transform does both in one pass."""
        *first, final = self.transforms
        for transform in first:
            images = transform.augment(images, batch.generator)
        if last and batch.mean:
            return final.augment(images, batch.generator, batch.mean, batch.std)
        images = final.augment(images, batch.generator)
        return normalise(images) if last else images

    def loss(self, logits: list[Tensor], batch: Batch) -> tuple[Tensor, dict[str, Tensor]]:
        loss, terms = super().loss(logits, batch)
        return with_consistency(loss, terms, logits, batch, self.consistency)

    def join(self, other: Method) -> Method | None:
        """So that one consistency loss covers them all."""
        if type(self) is Augmentation and type(other) is Augmentation and self.stage == other.stage == Stage.IMAGES:
            return Augmentation(*self.transforms, *other.transforms)
        return None

    def carried(self, setting: str) -> set[Any]:
        return {value for transform in self.transforms if (value := getattr(transform, setting, None))}

    def __repr__(self) -> str:
        return " + ".join(map(repr, self.transforms)) + (f", consistency={self.consistency:g}" * bool(self.consistency))


class Views(Augmentation):
    """An augmentation that comes after all others, and takes the consistency loss for itself alone."""

    stage = Stage.VIEWS


def with_consistency(
    loss: Tensor, terms: dict[str, Tensor], logits: list[Tensor], batch: Batch, weight: float
) -> tuple[Tensor, dict[str, Tensor]]:
    """Add `weight` times the Jensen-Shannon divergence of the views."""
    if not weight:
        return loss, terms
    divergence = js_divergence(*logits, multi_label=batch.multi_label)
    return loss + weight * divergence, terms | {"consistency": divergence}
