"""NoisyMix (Erichson et al. 2022): AugMix's three views and its consistency loss, under noisy Manifold Mixup."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from mixwell import checks
from mixwell.methods.augmentation import with_consistency
from mixwell.methods.base import Batch
from mixwell.methods.manifold import ManifoldMixup
from mixwell.pixels import SMALL, normalise
from mixwell.transforms.augmix import AugMix


class NoisyMix(ManifoldMixup):
    """Mix the clean and two AugMix views at the input or after one of three stages, and add noise there.

    View v = 1, 2, 3 becomes (1 + multiplicative·b₁·ξ)·h + v·additive·b₂·ε, with b ~ Beta(2, 5),
    ξ ~ U(-1, 1) and ε ~ N(0, 1).

    Args:
        alpha, places: as in `ManifoldMixup`.
        additive, multiplicative: by default 0.5 up to a shorter side of 64, and 0.1 above.
        sparsity: the chance that an element of ξ or ε is 0.
        severity: of AugMix.
        consistency: the weight of the Jensen-Shannon term. At 0 there is one view, an augmented one.
    """

    stages = 3
    regulariser = False
    resembles: Mapping[str, Sequence[str]] = {
        "added noise": ("gaussian_noise", "shot_noise", "impulse_noise", "speckle_noise")
    }

    def __init__(
        self,
        *,
        alpha: float = 1.0,
        places: Sequence[str] | None = None,
        additive: float | None = None,
        multiplicative: float | None = None,
        sparsity: float = 0.65,
        severity: float = 3,
        consistency: float = 12.0,
    ) -> None:
        super().__init__(alpha=alpha, places=places)
        self.additive = None if additive is None else checks.number("additive", additive, 0)
        self.multiplicative = None if multiplicative is None else checks.number("multiplicative", multiplicative, 0)
        self.sparsity = checks.number("sparsity", sparsity, 0, 1)
        self.severity = checks.number("severity", severity, 0.1, 10)
        self.consistency = checks.number("consistency", consistency, 0)

    @property
    def cost(self) -> float:  # type: ignore[override]
        return 3.5 if self.consistency else 1.2

    def views(self, batch: Batch) -> Batch:
        images, augmix = batch.only_view, AugMix(severity=self.severity)
        views = [augmix.augment(images, batch.generator) for _ in range(2 if self.consistency else 1)]
        views = [images] * bool(self.consistency) + views
        return batch.replace(views=[normalise(view, batch.mean, batch.std) for view in views], is_normalised=True)

    def mix(self, features: Tensor, batch: Batch) -> Tensor:
        mixed, count = super().mix(features, batch), len(batch.views)
        usual = 0.5 if min(batch.views[0].shape[-2:]) <= SMALL else 0.1
        additive, multiplicative = (usual if own is None else own for own in (self.additive, self.multiplicative))
        if batch.plan.place is None:  # The authors' levels are for images scaled to [-1, 1].
            additive *= 0.5 / float(np.mean(batch.std or 1))
        generator = torch.Generator(mixed.device).manual_seed(batch.plan.seed)
        levels = np.random.default_rng(batch.plan.seed).beta(2, 5, (count, 2)).tolist()

        def noisy(view: Tensor, number: int) -> Tensor:
            def draw() -> Tensor:
                return torch.empty_like(view, dtype=torch.float32)

            scaling = draw().uniform_(-1, 1, generator=generator)
            kept = draw().uniform_(generator=generator) >= self.sparsity
            gain = scaling.mul_(kept).mul_(multiplicative * levels[number][0]).add_(1)
            shift = (
                draw().normal_(0, 1, generator=generator).mul_(draw().uniform_(generator=generator) >= self.sparsity)
            )
            return torch.addcmul(
                shift.mul_((number + 1) * additive * levels[number][1]).to(view.dtype), gain.to(view.dtype), view
            )

        return torch.cat([noisy(view, number) for number, view in enumerate(mixed.tensor_split(count))])

    def loss(self, logits: list[Tensor], batch: Batch) -> tuple[Tensor, dict[str, Tensor]]:
        return with_consistency(*super().loss(logits, batch), logits, batch, self.consistency)
