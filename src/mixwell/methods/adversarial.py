"""AugMax's training step: a clean view, a random one, and the hardest one, which has norms of its own."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor

from mixwell import checks
from mixwell.methods.augmentation import with_consistency
from mixwell.methods.base import Batch, Method, Stage
from mixwell.nn.dual_norm import auxiliary
from mixwell.pixels import normalise
from mixwell.transforms.augmax import AugMax

_SEARCH_STEP = 0.55  # Of a baseline step: no weight gradients, and some images have stopped.


class Adversarial(Method):
    """(1 - hard_weight)·CE(clean) + hard_weight·CE(hard) + consistency·JS(clean, random, hard)."""

    stage = Stage.VIEWS
    needs_dual_norm = True

    def __init__(self, search: AugMax, *, consistency: float = 10.0, hard_weight: float = 0.5) -> None:
        self.search = search
        self.consistency = checks.number("consistency", consistency, 0)
        self.hard_weight = checks.number("hard_weight", hard_weight, 0, 1)

    @property
    def cost(self) -> float:  # type: ignore[override]
        return (3 if self.consistency else 2) + _SEARCH_STEP * self.search.steps

    @property
    def resembles(self) -> Mapping[str, Sequence[str]]:  # type: ignore[override]
        return self.search.augmix.resembles

    def views(self, batch: Batch) -> Batch:
        images = batch.only_view
        random = [self.search.augmix.augment(images, batch.generator)] if self.consistency else []
        hard = self.search.hardest(
            batch.model, images, batch.targets, batch.criterion, batch.generator, None, batch.mean, batch.std
        )
        views = [normalise(view, batch.mean, batch.std) for view in (images, *random)]
        return batch.replace(views=[*views, hard], is_normalised=True)

    def logits(self, batch: Batch) -> list[Tensor]:
        """Separate passes, as the authors make them."""
        logits = [batch.predict(view) for view in batch.views[:-1]]
        with auxiliary(batch.model):
            return [*logits, batch.predict(batch.views[-1])]

    def loss(self, logits: list[Tensor], batch: Batch) -> tuple[Tensor, dict[str, Tensor]]:
        clean, hard = (batch.criterion(own, batch.targets) for own in (logits[0], logits[-1]))
        loss = (1 - self.hard_weight) * clean + self.hard_weight * hard
        return with_consistency(loss, {"classification": clean, "hard": hard}, logits, batch, self.consistency)

    def carried(self, setting: str) -> set[Any]:
        return {value} if (value := getattr(self.search, setting, None)) else set()

    def for_display(self) -> Method:
        """The search goes on even where the network is wrong from the start."""
        search = copy.copy(self.search)
        search.tau = None
        return Adversarial(search, consistency=self.consistency)

    def __repr__(self) -> str:
        return " ".join(f"{self.search}, consistency={self.consistency:g}, hard_weight={self.hard_weight:g}".split())
