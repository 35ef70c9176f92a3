"""Run a method on cached views: make one view of one image, and turn the views' features into a loss."""

from contextlib import suppress
from typing import Any, NoReturn

import torch
from torch import Tensor, nn

from mixwell.methods.base import Batch, CachedBatch, Method
from mixwell.methods.combination import Combination
from mixwell.methods.objective import Objective
from mixwell.methods.step import Step, make_step
from mixwell.nn.logits import expand_binary_logits, read_logits
from mixwell.nn.losses import Criterion
from mixwell.nn.targets import smoothed, to_targets
from mixwell.rng import fork_global_rngs


class _NeedsNetworkError(ValueError):
    def __init__(self) -> None:
        super().__init__(
            "this method uses the network to make its views, so they cannot be cached. Return None from its "
            "cached_views(), or pass --views 0"
        )


class _NoNetwork(nn.Module):
    """Stands for `batch.model` while views are made, which is before there is a head."""

    def forward(self, *_: Any, **__: Any) -> NoReturn:
        raise _NeedsNetworkError

    def __getattr__(self, name: str) -> NoReturn:
        raise _NeedsNetworkError


class CachedObjective:
    """The two halves of an `Objective` whose model is a head: making a view, and the loss on the views' features."""

    def __init__(self, objective: Objective) -> None:
        self.objective = objective
        self._criterion = Criterion(objective.loss, indices=not objective.multi_label)
        self._criterion.smoothing, self._criterion.priors = objective.setting("label_smoothing") or 0, objective.priors
        self._criterion.multi_label = objective.multi_label

    def targets(self, labels: Tensor) -> Tensor:
        """Return the labels as `(N, K)` targets, before smoothing."""
        return to_targets(labels, self.objective.setting("num_classes"), multi_label=self.objective.multi_label)

    def make_view(self, maker: Method, images: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """Return the first uint8 image's normalised view and its target. The others are there to be mixed in."""
        batch = Batch(
            views=[images],
            targets=self.targets(labels),
            model=_NoNetwork(),
            criterion=self._criterion,
            generator=None,
            mean=self.objective.setting("mean"),
            std=self.objective.setting("std"),
            images=images,
            mixing=True,
            multi_label=self.objective.multi_label,
        )
        batch = maker.views(batch)
        return batch.views[0][0], batch.targets[0]

    def __call__(self, features: Tensor, targets: Tensor) -> Step:
        """Compute the loss from `(views, N, ...)` features and `(views, N, K)` targets. The first view is clean."""
        objective, criterion = self.objective, self._criterion
        logits = read_logits(objective.model(features.flatten(0, 1)))
        if targets.shape[2] == 2 and not objective.multi_label:
            logits = expand_binary_logits(logits)
        batch = CachedBatch(
            logits=list(criterion.mask_unknown(logits, targets.flatten(0, 1)).tensor_split(len(features))),
            targets=[smoothed(view, criterion.smoothing, criterion.priors, criterion.multi_label) for view in targets],
            criterion=criterion,
            multi_label=objective.multi_label,
        )
        method = objective.method if len(features) > 1 else Method()
        loss, terms = method.cached_loss(batch)
        return make_step(loss, logits[: features.shape[1]], batch.targets[0], terms, criterion)


def needs_network(method: Combination) -> bool:
    """Return whether a method cannot train on cached views: because it says so, or because its views call the model."""
    makers = method.cached_views()
    if makers is None:
        return True
    modules = {type(part).views.__module__ for maker in makers for part in maker.parts}
    if all(module.startswith(f"{__package__}.") for module in modules):  # A trial would only wait for Numba to compile.
        return False
    with fork_global_rngs(torch.device("cpu")), suppress(Exception):  # Any other fault shows on the real images.
        objective = CachedObjective(Objective(nn.Identity(), "none", num_classes=2))
        images = torch.randint(256, (2, 3, 64, 64), dtype=torch.uint8)
        try:
            for maker in makers:
                objective.make_view(maker, images, torch.arange(2))
        except _NeedsNetworkError:
            return True
    return False
