"""AFA's training step (Vaish et al. 2024): a second view of the image as it came, through norms of its own."""

from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor

from mixwell import checks
from mixwell.methods.augmentation import Augmentation, Views, with_consistency
from mixwell.methods.base import Batch, Method, Stage
from mixwell.methods.combination import all_resemblances
from mixwell.nn.dual_norm import auxiliary
from mixwell.transforms.base import ImageTransform


class Auxiliary(Method):
    """½·[CE(f(A(x))) + CE(f_aux(x̃))], where A is any other augmentation, and x̃ is made from x and not from A(x).

    With `consistency` it is CE(f(x)) + consistency·JS(f(x), f(A(x)), f_aux(x̃)).
    """

    stage = Stage.VIEWS
    needs_dual_norm = True
    decays_norms = False

    def __init__(
        self, transform: ImageTransform[Any], other: Augmentation | None = None, *, consistency: float = 0.0
    ) -> None:
        self.transform, self.other = transform, other
        self.consistency = checks.number("consistency", consistency, 0)

    @property
    def cost(self) -> float:  # type: ignore[override]
        return 3 if self.consistency else 2

    @property
    def resembles(self) -> Mapping[str, Sequence[str]] | None:  # type: ignore[override]
        return all_resemblances([self.transform.resembles, self.other.resembles if self.other else {}])

    def views(self, batch: Batch) -> Batch:
        main = batch.only_view
        for transform in self.other.transforms if self.other else ():
            main = transform.augment(main, batch.generator)
        clean = [batch.images] * bool(self.consistency and main is not batch.images)
        return batch.replace(views=[*clean, main, self.transform.augment(batch.images, batch.generator)])

    def logits(self, batch: Batch) -> list[Tensor]:
        logits = super().logits(batch.replace(views=batch.views[:-1]))
        with auxiliary(batch.model):
            return [*logits, batch.predict(batch.views[-1])]

    def loss(self, logits: list[Tensor], batch: Batch) -> tuple[Tensor, dict[str, Tensor]]:
        loss, terms = super().loss(logits, batch)
        if self.consistency:
            return with_consistency(loss, terms, logits, batch, self.consistency)
        other = batch.criterion(logits[-1], batch.targets)
        return (loss + other) / 2, terms | {"auxiliary": other}

    def join(self, other: Method) -> Method | None:
        """An augmentation that would make views of its own becomes A."""
        if self.other or not isinstance(other, Augmentation) or type(other) not in (Augmentation, Views):
            return None
        if other.stage != Stage.VIEWS:
            return None
        return Auxiliary(self.transform, other, consistency=self.consistency or other.consistency)

    def carried(self, setting: str) -> set[Any]:
        return Augmentation(self.transform).carried(setting) | (self.other.carried(setting) if self.other else set())

    def __repr__(self) -> str:
        return f"{self.transform}{f' beside {self.other}' if self.other else ''}, consistency={self.consistency:g}"
