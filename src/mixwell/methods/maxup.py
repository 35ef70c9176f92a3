"""MaxUp's training step (Gong et al. 2021): each image is trained on the hardest of a few random views."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch import Tensor

from mixwell import checks
from mixwell.methods.augmentation import Views
from mixwell.methods.base import Batch, CachedBatch, Method, Stage
from mixwell.methods.combination import all_resemblances
from mixwell.nn.losses import hardest_logits
from mixwell.transforms.augmix import AugMix
from mixwell.transforms.fourier import FourierNoise
from mixwell.transforms.prime import PRIME
from mixwell.transforms.robust import Robust

_Transform = Callable[..., Any]


class MaxUp(Method):
    """Train on each clean image and on whichever of its views has the largest loss.

    The loss is (1 - hard_weight)·CE(clean) + hard_weight·CE(hardest view).

    Args:
        *augmentations: what makes each view: a transform, a callable on one image, or a list of those to apply in
            order. By default there are three views: PRIME followed by mild Fourier noise, `Robust`, and AugMix.
        hard_weight: the fraction of the loss that is taken on the hardest view, in [0, 1]. It is 1 in the paper.
    """

    stage = Stage.VIEWS
    needs_several_views = True

    def __init__(self, *augmentations: _Transform | Sequence[_Transform], hard_weight: float = 0.5) -> None:
        augmentations = augmentations or ([PRIME(), FourierNoise(strength=5)], Robust(), AugMix())
        self.augmentations = [Views(given) if callable(given) else Views(*given) for given in augmentations]
        self.hard_weight = checks.number("hard_weight", hard_weight, 0, 1)

    @property
    def cost(self) -> float:  # type: ignore[override]
        return 1 + len(self.augmentations)

    @property
    def resembles(self) -> Mapping[str, Sequence[str]] | None:  # type: ignore[override]
        return all_resemblances(augmentation.resembles for augmentation in self.augmentations)

    def views(self, batch: Batch) -> Batch:
        """Return the batch with normalised views: the clean one, and then one for each augmentation."""
        augmented = [augmentation.views(batch).only_view for augmentation in self.augmentations]
        return batch.replace(views=[batch.normalised().only_view, *augmented], is_normalised=True)

    def loss(self, logits: list[Tensor], batch: Batch) -> tuple[Tensor, dict[str, Tensor]]:
        """Return the loss, and its terms "classification" and "hard"."""
        return self.cached_loss(CachedBatch(logits, [batch.targets] * len(logits), batch.criterion, batch.multi_label))

    def cached_views(self) -> Sequence[Method]:
        """Return the augmentations, which take turns."""
        return self.augmentations

    def cached_loss(self, batch: CachedBatch) -> tuple[Tensor, dict[str, Tensor]]:
        """Return the same loss on cached views."""
        return clean_and_hardest_loss(batch, self.hard_weight)

    def setting_values(self, setting: str) -> set[Any]:
        """Return the distinct values that the transforms hold for `setting`."""
        return set().union(*(augmentation.setting_values(setting) for augmentation in self.augmentations))

    def for_preview(self) -> Method:
        """Return the first augmentation."""
        return self.augmentations[0]

    def __repr__(self) -> str:
        return f"the hardest of {' and '.join(map(repr, self.augmentations))}, hard_weight={self.hard_weight:g}"


def clean_and_hardest_loss(batch: CachedBatch, hard_weight: float) -> tuple[Tensor, dict[str, Tensor]]:
    """Weigh the loss on the clean images against that on each one's hardest view.

    Args:
        batch: the logits of the clean images and of their views, which all have the same targets.
        hard_weight: the fraction of the loss that is taken on the hardest view.

    Returns:
        The scalar loss, and its terms "classification" and "hard".
    """
    (clean, *views), targets = batch.logits, batch.targets[0]
    clean_loss = batch.criterion(clean, targets)
    hard_loss = batch.criterion(hardest_logits(views, targets, multi_label=batch.multi_label), targets)
    return (1 - hard_weight) * clean_loss + hard_weight * hard_loss, {"classification": clean_loss, "hard": hard_loss}
