"""AFA's training step (Vaish et al. 2024), which sends a second view of each input image through auxiliary norms."""

from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor

from mixwell import checks
from mixwell.methods.augmentation import Augmentation, Views, cached_consistency_loss, with_consistency
from mixwell.methods.base import Batch, CachedBatch, Method, Stage
from mixwell.methods.combination import all_resemblances
from mixwell.nn.dual_norm import auxiliary
from mixwell.transforms.base import ImageTransform


class Auxiliary(Method):
    """Train on a main view A(x) and an auxiliary view x̃, which is made from the input x and not from A(x).

    The loss is ½·[CE(f(A(x))) + CE(f_aux(x̃))], where f_aux is the network with its auxiliary norms. With
    `consistency` it is CE(f(x)) + consistency·JS(f(x), f(A(x)), f_aux(x̃)).

    Args:
        transform: the transform that makes the auxiliary view x̃.
        other: the augmentation A, which follows any others in the combination, or None.
        consistency: the weight of the Jensen-Shannon term, at least 0.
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
    def needs_several_views(self) -> bool:  # type: ignore[override]
        return bool(self.consistency or self.other)

    @property
    def resembles(self) -> Mapping[str, Sequence[str]] | None:  # type: ignore[override]
        return all_resemblances([self.transform.resembles, self.other.resembles if self.other else {}])

    def views(self, batch: Batch) -> Batch:
        """Return the batch with the main and auxiliary views, after the clean one if the consistency loss needs it."""
        main_view = batch.only_view
        if self.other:
            for transform in self.other.transforms:
                main_view = transform.augment(main_view, batch.generator)
        views = [main_view, self.transform.augment(batch.images, batch.generator)]
        if self.consistency and main_view is not batch.images:
            views.insert(0, batch.images)
        return batch.replace(views=views)

    def logits(self, batch: Batch) -> list[Tensor]:
        """Return the logits of each view. The last view has a separate pass, through the auxiliary norms."""
        logits = super().logits(batch.replace(views=batch.views[:-1]))
        with auxiliary(batch.model):
            return [*logits, batch.predict(batch.views[-1])]

    def loss(self, logits: list[Tensor], batch: Batch) -> tuple[Tensor, dict[str, Tensor]]:
        """Return the loss, and its terms: "classification", and either "consistency" or "auxiliary"."""
        loss, terms = super().loss(logits, batch)
        if self.consistency:
            return with_consistency(loss, terms, logits, batch, self.consistency)
        auxiliary_loss = batch.criterion(logits[-1], batch.targets)
        return (loss + auxiliary_loss) / 2, terms | {"auxiliary": auxiliary_loss}

    def cached_views(self) -> Sequence[Method]:
        """Return the auxiliary view and the main one, which take turns. A frozen backbone has no auxiliary norms."""
        return [Views(self.transform), Views(*self.other.transforms)] if self.other else [Views(self.transform)]

    def cached_loss(self, batch: CachedBatch) -> tuple[Tensor, dict[str, Tensor]]:
        """Return the mean loss of the images and the views, or the consistency loss if there is one."""
        return cached_consistency_loss(batch, self.consistency) if self.consistency else super().cached_loss(batch)

    def join(self, other: Method) -> Method | None:
        """Return this method with `other` as A, if `other` is an augmentation at `Stage.VIEWS`. Otherwise None."""
        if self.other or not isinstance(other, Augmentation) or type(other) not in (Augmentation, Views):
            return None
        if other.stage != Stage.VIEWS:
            return None
        return Auxiliary(self.transform, other, consistency=self.consistency or other.consistency)

    def setting_values(self, setting: str) -> set[Any]:
        """Return the distinct values that the transforms of both views hold for `setting`."""
        values = Augmentation(self.transform).setting_values(setting)
        if self.other:
            values |= self.other.setting_values(setting)
        return values

    def __repr__(self) -> str:
        transforms = f"{self.transform} beside {self.other}" if self.other else f"{self.transform}"
        return f"{transforms}, consistency={self.consistency:g}"
