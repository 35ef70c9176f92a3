"""Methods that change each image and keep its label, with or without a consistency loss."""

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch import Tensor

from mixwell import checks
from mixwell.methods.base import Batch, CachedBatch, Method, Stage, carried_values
from mixwell.methods.combination import all_resemblances
from mixwell.nn.losses import js_divergence
from mixwell.pixels import normalise
from mixwell.transforms.base import ImageTransform
from mixwell.transforms.callables import PerImage


class Augmentation(Method):
    """Train on augmented images: `Augmentation(v2.ColorJitter(0.5), consistency=12)`.

    Args:
        *transforms: mixwell transforms, or any callables on one `(C, H, W)` image. They are applied in order.
        consistency: the weight of the Jensen-Shannon term between the clean image and two augmented views, as in
            AugMix. The classification loss is then on the clean image. At 0 there is one view, the augmented one.
        resembles: the names of the test corruptions that the callables resemble, or `[]` for none. None means that
            this is unknown.
    """

    def __init__(
        self,
        *transforms: Callable[..., Any] | PerImage,
        consistency: float = 0.0,
        resembles: Sequence[str] | None = None,
    ) -> None:
        checks.integer("the number of transforms", len(transforms), 1)
        self.transforms = [
            transform if isinstance(transform, ImageTransform | PerImage) else PerImage(transform, resembles)
            for transform in transforms
        ]
        self.consistency = checks.number("consistency", consistency, 0)

    @property
    def stage(self) -> Stage:  # type: ignore[override]
        return Stage.VIEWS if self.consistency else Stage.IMAGES

    @property
    def cost(self) -> float:  # type: ignore[override]
        return 3 if self.consistency else 1

    @property
    def needs_several_views(self) -> bool:  # type: ignore[override]
        return bool(self.consistency)

    @property
    def resembles(self) -> Mapping[str, Sequence[str]] | None:  # type: ignore[override]
        return all_resemblances(transform.resembles for transform in self.transforms)

    def views(self, batch: Batch) -> Batch:
        """Return the batch with augmented views. With a consistency loss, the clean view comes before two of them."""
        if self.stage == Stage.IMAGES:
            return batch.replace(views=[self._augment(view, batch, then_normalise=False) for view in batch.views])
        images = batch.only_view
        clean = [normalise(images, batch.mean, batch.std)] if self.consistency else []
        augmented = [self._augment(images, batch, then_normalise=True) for _ in range(2 if self.consistency else 1)]
        return batch.replace(views=[*clean, *augmented], is_normalised=True)

    def _augment(self, images: Tensor, batch: Batch, *, then_normalise: bool) -> Tensor:
        """Apply the transforms in order. With `then_normalise`, the last one also normalises in the same pass."""
        *earlier_transforms, last_transform = self.transforms
        for transform in earlier_transforms:
            images = transform.augment(images, batch.generator)
        if then_normalise and batch.mean:
            return last_transform.augment(images, batch.generator, batch.mean, batch.std)
        images = last_transform.augment(images, batch.generator)
        return normalise(images) if then_normalise else images

    def loss(self, logits: list[Tensor], batch: Batch) -> tuple[Tensor, dict[str, Tensor]]:
        """Return the first view's classification loss plus any consistency loss, and those terms by name."""
        loss, terms = super().loss(logits, batch)
        return with_consistency(loss, terms, logits, batch, self.consistency)

    def cached_views(self) -> Sequence[Method] | None:
        """Return the same augmentation without a consistency loss, which makes one view."""
        maker = copy.copy(self)
        maker.consistency = 0.0
        return [maker]

    def cached_loss(self, batch: CachedBatch) -> tuple[Tensor, dict[str, Tensor]]:
        """Return the usual loss, with any consistency term over the clean image and all its cached views."""
        return cached_consistency_loss(batch, self.consistency) if self.consistency else super().cached_loss(batch)

    def join(self, other: Method) -> Method | None:
        """Return two plain augmentations as one, so that a single consistency loss covers both. Otherwise None."""
        if type(self) is Augmentation and type(other) is Augmentation and self.stage == other.stage == Stage.IMAGES:
            return Augmentation(*self.transforms, *other.transforms)
        return None

    def setting_values(self, setting: str) -> set[Any]:
        """Return the distinct values that the transforms hold for `setting`."""
        return carried_values(self.transforms, setting)

    def __repr__(self) -> str:
        text = " + ".join(map(repr, self.transforms))
        if self.consistency:
            text += f", consistency={self.consistency:g}"
        return text


class Views(Augmentation):
    """An augmentation that runs after all others, such as AugMix. Its consistency loss covers only its own transforms.

    It takes the same arguments as `Augmentation`.
    """

    stage = Stage.VIEWS


def cached_consistency_loss(batch: CachedBatch, weight: float) -> tuple[Tensor, dict[str, Tensor]]:
    """Add the Jensen-Shannon term between the clean images and all their cached views to the clean images' loss.

    Args:
        batch: the logits of the clean images and of their views.
        weight: the weight of the Jensen-Shannon term.

    Returns:
        The scalar loss, and its terms "classification" and "consistency".
    """
    loss = batch.criterion(batch.logits[0], batch.targets[0])
    return with_consistency(loss, {"classification": loss}, batch.logits, batch, weight)


def with_consistency(
    loss: Tensor, terms: dict[str, Tensor], logits: list[Tensor], batch: Batch | CachedBatch, weight: float
) -> tuple[Tensor, dict[str, Tensor]]:
    """Add the Jensen-Shannon consistency term to a loss.

    Args:
        loss: the scalar loss so far.
        terms: the terms of that loss by name.
        logits: one `(N, K)` float tensor for each view.
        batch: the batch, which says whether the task is multi-label.
        weight: the weight of the new term, at least 0. At 0 the term is not computed.

    Returns:
        `loss + weight * divergence`, and `terms` with the unweighted divergence under "consistency".
    """
    if not weight:
        return loss, terms
    divergence = js_divergence(*logits, multi_label=batch.multi_label)
    return loss + weight * divergence, terms | {"consistency": divergence}
