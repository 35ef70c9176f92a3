"""NoisyMix (Erichson et al. 2022): AugMix's three views and its consistency loss, under noisy Manifold Mixup."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from mixwell import checks
from mixwell.methods.augmentation import with_consistency
from mixwell.methods.base import Batch
from mixwell.methods.manifold import ManifoldMixup
from mixwell.pixels import SMALL_IMAGE_MAX_SIDE, normalise
from mixwell.transforms.augmix import AugMix


class NoisyMix(ManifoldMixup):
    """Mix the clean view and two AugMix views at the input or after one of three stages, and add noise there.

    The mixed features h of view v = 1, 2, 3 become (1 + multiplicative·b₁·ξ)·h + v·additive·b₂·ε, with b ~ Beta(2, 5),
    ξ ~ U(-1, 1) and ε ~ N(0, 1).

    Args:
        alpha: the parameter of λ ~ Beta(alpha, alpha), at least 0, as in `ManifoldMixup`.
        places: the names of the modules whose outputs may be mixed, and "input", as in `ManifoldMixup`.
        additive: the level of the additive noise, at least 0. By default it is 0.5 for images whose shorter side is
            at most 64 pixels, and 0.1 for larger ones.
        multiplicative: the level of the multiplicative noise, with the same defaults.
        sparsity: the probability that an element of ξ or ε is set to 0, in [0, 1].
        severity: the severity of the AugMix operations, from 0.1 to 10.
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
        """Return the batch with normalised views: the clean one and two from AugMix, or just one from AugMix."""
        images = batch.only_view
        augmix = AugMix(severity=self.severity)
        views = [augmix.augment(images, batch.generator) for _ in range(2 if self.consistency else 1)]
        if self.consistency:
            views.insert(0, images)
        return batch.replace(views=[normalise(view, batch.mean, batch.std) for view in views], is_normalised=True)

    def mix(self, features: Tensor, batch: Batch) -> Tensor:
        """Return the `(V·N, ...)` features mixed as by `ManifoldMixup.mix`, with noise added to each view."""
        mixed = super().mix(features, batch)
        num_views = len(batch.views)
        default_level = 0.5 if min(batch.views[0].shape[-2:]) <= SMALL_IMAGE_MAX_SIDE else 0.1
        additive = default_level if self.additive is None else self.additive
        multiplicative = default_level if self.multiplicative is None else self.multiplicative
        if batch.plan.place is None:  # The authors' levels are for images scaled to [-1, 1].
            additive *= 0.5 / float(np.mean(batch.std or 1))
        generator = torch.Generator(mixed.device).manual_seed(batch.plan.seed)
        beta_draws = np.random.default_rng(batch.plan.seed).beta(2, 5, (num_views, 2)).tolist()

        def add_noise(view: Tensor, index: int) -> Tensor:
            def empty() -> Tensor:
                return torch.empty_like(view, dtype=torch.float32)

            def draw_keep_mask() -> Tensor:
                return empty().uniform_(generator=generator) >= self.sparsity

            b1, b2 = beta_draws[index]
            gain = empty().uniform_(-1, 1, generator=generator)
            gain.mul_(draw_keep_mask()).mul_(multiplicative * b1).add_(1)
            shift = empty().normal_(0, 1, generator=generator)
            shift.mul_(draw_keep_mask()).mul_((index + 1) * additive * b2)
            return torch.addcmul(shift.to(view.dtype), gain.to(view.dtype), view)

        return torch.cat([add_noise(view, index) for index, view in enumerate(mixed.tensor_split(num_views))])

    def loss(self, logits: list[Tensor], batch: Batch) -> tuple[Tensor, dict[str, Tensor]]:
        """Return the first view's classification loss plus any consistency loss, and those terms by name."""
        loss, terms = super().loss(logits, batch)
        return with_consistency(loss, terms, logits, batch, self.consistency)
