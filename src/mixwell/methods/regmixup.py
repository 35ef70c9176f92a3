"""RegMixup (Pinto et al. 2022): train on the clean images and on their Mixup together."""

from collections.abc import Sequence

from torch import Tensor

from mixwell.methods.base import Batch, Method, Stage
from mixwell.methods.mixing import Mixing
from mixwell.transforms.mixup import Mixup


class RegMixup(Method):
    """Train on each batch and on its Mixup, with the mean of the two losses.

    The clean half keeps the model confident on real images, which Mixup alone does not.

    Args:
        alpha: the parameter of λ ~ Beta(alpha, alpha), at least 0. The authors use 20 on CIFAR-10 and 10 on CIFAR-100.
    """

    stage = Stage.VIEWS
    cost = 2
    regulariser = True
    mixes = True
    cached_views_note = "is Mixup with its own alpha, since every method trains on the clean images too"

    def __init__(self, *, alpha: float = 20.0) -> None:
        self.mixup = Mixup(alpha=alpha)

    def last(self, batch: Batch) -> Batch:
        """Return the batch with its Mixup as a second view, and that view's targets as the plan."""
        if not batch.mixing:
            return batch
        mixed = Mixing(self.mixup).views(batch)
        return batch.replace(views=[batch.only_view, mixed.only_view], plan=mixed.targets)

    def loss(self, logits: list[Tensor], batch: Batch) -> tuple[Tensor, dict[str, Tensor]]:
        """Return the loss, and its terms "classification" and, while it mixes, "mixed"."""
        clean_loss, terms = super().loss(logits, batch)
        if not batch.mixing:
            return clean_loss, terms
        mixed_loss = batch.criterion(logits[1], batch.plan)
        return (clean_loss + mixed_loss) / 2, terms | {"mixed": mixed_loss}

    def cached_views(self) -> Sequence[Method]:
        """Return Mixup."""
        return [Mixing(self.mixup)]

    def for_preview(self) -> Method:
        """Return the Mixup that makes the second view."""
        return Mixing(self.mixup).for_preview()

    def __repr__(self) -> str:
        return f"RegMixup(alpha={self.mixup.alpha!r})"
