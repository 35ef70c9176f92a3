"""AugMax's training step, on a clean view, a random AugMix view, and an adversarial view with auxiliary norms."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor

from mixwell import checks
from mixwell.methods.augmentation import Views, with_consistency
from mixwell.methods.base import Batch, CachedBatch, Method, Stage, carried_values
from mixwell.methods.maxup import clean_and_hardest_loss
from mixwell.nn.dual_norm import auxiliary
from mixwell.pixels import normalise
from mixwell.transforms.augmax import AugMax

# One attack step, as a fraction of a baseline step: it needs no weight gradients, and some images stop early.
_ATTACK_STEP_COST = 0.55


class Adversarial(Method):
    """Train on the hardest AugMix mixture that AugMax finds for each image.

    The loss is (1 - hard_weight)·CE(clean) + hard_weight·CE(hard) + consistency·JS(clean, random, hard).

    Args:
        search: the transform that searches for the hard view.
        consistency: the weight of the Jensen-Shannon term, at least 0. At 0 the random view is not made.
        hard_weight: the fraction of the classification loss that is taken on the hard view, in [0, 1].
    """

    stage = Stage.VIEWS
    needs_dual_norm = True
    needs_several_views = True
    cached_views_note = "takes the hardest of each image's AugMix views at each step, and runs no search"

    def __init__(self, search: AugMax, *, consistency: float = 10.0, hard_weight: float = 0.5) -> None:
        self.search = search
        self.consistency = checks.number("consistency", consistency, 0)
        self.hard_weight = checks.number("hard_weight", hard_weight, 0, 1)

    @property
    def cost(self) -> float:  # type: ignore[override]
        return (3 if self.consistency else 2) + _ATTACK_STEP_COST * self.search.steps

    @property
    def resembles(self) -> Mapping[str, Sequence[str]]:  # type: ignore[override]
        return self.search.augmix.resembles

    def views(self, batch: Batch) -> Batch:
        """Return the batch with normalised views: clean, then random if there is a consistency loss, then hard."""
        images = batch.only_view
        views = [images]
        if self.consistency:
            views.append(self.search.augmix.augment(images, batch.generator))
        hard_view = self.search.hardest(
            batch.model, images, batch.targets, batch.criterion, batch.generator, None, batch.mean, batch.std
        )
        views = [normalise(view, batch.mean, batch.std) for view in views]
        return batch.replace(views=[*views, hard_view], is_normalised=True)

    def logits(self, batch: Batch) -> list[Tensor]:
        """Return each view's logits from a separate pass, as the authors do. The hard view uses the auxiliary norms."""
        logits = [batch.predict(view) for view in batch.views[:-1]]
        with auxiliary(batch.model):
            return [*logits, batch.predict(batch.views[-1])]

    def loss(self, logits: list[Tensor], batch: Batch) -> tuple[Tensor, dict[str, Tensor]]:
        """Return the loss, and its terms "classification", "hard" and, if it has a weight, "consistency"."""
        clean_loss = batch.criterion(logits[0], batch.targets)
        hard_loss = batch.criterion(logits[-1], batch.targets)
        loss = (1 - self.hard_weight) * clean_loss + self.hard_weight * hard_loss
        terms = {"classification": clean_loss, "hard": hard_loss}
        return with_consistency(loss, terms, logits, batch, self.consistency)

    def cached_views(self) -> Sequence[Method]:
        """Return AugMix. A search needs the backbone's gradients, so the hardest cached view stands in for it."""
        return [Views(self.search.augmix)]

    def cached_loss(self, batch: CachedBatch) -> tuple[Tensor, dict[str, Tensor]]:
        """Return the usual loss, with each image's hardest view as the hard one, and consistency over all views."""
        loss, terms = clean_and_hardest_loss(batch, self.hard_weight)
        return with_consistency(loss, terms, batch.logits, batch, self.consistency)

    def setting_values(self, setting: str) -> set[Any]:
        """Return the AugMax transform's value for `setting` in a set, which is empty if it has none."""
        return carried_values([self.search], setting)

    def for_preview(self) -> Method:
        """Return a copy without early stopping, so that the search also changes images that are misclassified."""
        search = copy.copy(self.search)
        search.tau = None
        return Adversarial(search, consistency=self.consistency, hard_weight=self.hard_weight)

    def __repr__(self) -> str:
        return " ".join(f"{self.search}, consistency={self.consistency:g}, hard_weight={self.hard_weight:g}".split())
