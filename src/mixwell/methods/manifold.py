"""Manifold Mixup (Verma et al. 2019): Mixup of the features at a random depth."""

import copy
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from mixwell import checks
from mixwell.methods.base import Batch, Method, Stage
from mixwell.nn.modules import run_eagerly, unwrap_compiled
from mixwell.nn.stages import find_mixing_layers
from mixwell.pixels import to_device
from mixwell.rng import draw_rng
from mixwell.transforms.mixer import warn_if_never_mixed
from mixwell.transforms.mixup import Mixup, MixupPlan

INPUT = "input"


class FeaturePlan(NamedTuple):
    """The random draws of Manifold Mixup for one batch.

    Attributes:
        place: the module whose output is mixed in all views, or None to mix the input.
        mix: each sample's partner and λ.
        seed: the seed of any noise that a subclass adds to the features.
    """

    place: nn.Module | None
    mix: MixupPlan
    seed: int


class ManifoldMixup(Method):
    """For each batch, mix the input or the features after one of the first two stages, and mix the labels to match.

    The model is not modified: a forward hook is registered for a single pass. A compiled model runs eagerly in the
    passes that use the hook.

    Args:
        alpha: the parameter of λ ~ Beta(alpha, alpha), at least 0. λ weights a sample's own features and label, and
            1 - λ its partner's.
        places: the names of the modules whose outputs may be mixed, and "input" for the images. By default they are
            the input and the ends of the model's stages, which are found automatically.
    """

    stage = Stage.VIEWS
    regulariser = True
    mixes = True
    stages = 2

    def __init__(self, *, alpha: float = 2.0, places: Sequence[str] | None = None) -> None:
        self.alpha = checks.number("alpha", alpha, 0)
        if places is not None and not _is_list_of_names(places):
            raise TypeError(f"places must be a non-empty list of module names, got {places!r}")
        self.places = places

    def last(self, batch: Batch) -> Batch:
        """Return the batch with mixed targets and a `FeaturePlan`. If the plan mixes the input, the views are mixed."""
        if not batch.mixing:
            return batch
        warn_if_never_mixed(self, len(batch.targets))
        mixup = Mixup(alpha=self.alpha)
        rng = draw_rng(batch.generator)
        places = self._candidate_places(batch)
        mix = mixup.draw(batch.views[0].shape, generator=batch.generator)
        plan = FeaturePlan(places[rng.integers(len(places))], mix, int(rng.integers(2**63)))
        batch = batch.replace(targets=mixup.mix_targets(batch.targets, mix), plan=plan)
        if plan.place is not None:
            return batch
        mixed = self.mix(torch.cat(list(batch.views)), batch)
        return batch.replace(views=mixed.tensor_split(len(batch.views)))

    def _candidate_places(self, batch: Batch) -> list[nn.Module | None]:
        """Return the modules whose outputs may be mixed, where None stands for the input."""
        places: list[nn.Module | None] = []
        if self.places is None or INPUT in self.places:
            places.append(None)
        layer_names = None if self.places is None else [name for name in self.places if name != INPUT]
        with torch.compiler.set_stance("force_eager"):
            if layer_names is None or layer_names:
                places += find_mixing_layers(unwrap_compiled(batch.model), batch.views[0], layer_names, self.stages)
        return places

    def mix(self, features: Tensor, batch: Batch) -> Tensor:
        """Mix each sample's features with those of its partner in the same view.

        Args:
            features: `(V·N, ...)` float features of the V views, concatenated along the batch dimension.
            batch: the batch, whose `plan` is a `FeaturePlan`.

        Returns:
            λ·features + (1 - λ)·partner's features, with the shape and dtype of `features`.
        """
        views = features.unflatten(0, (len(batch.views), -1))
        # The batch has one λ, but the plan holds 1 for a sample that is its own partner, so take the minimum.
        lam = float(batch.plan.mix.lam.min(initial=1))
        partners = views.index_select(1, to_device(batch.plan.mix.partners, features.device))
        return partners.lerp(views, lam).flatten(0, 1)

    def logits(self, batch: Batch) -> list[Tensor]:
        """Return the logits of each view, with the features mixed at the planned module if there is one."""
        if batch.plan is None or batch.plan.place is None:
            return super().logits(batch)
        return run_eagerly(self._hooked_logits)(batch)

    def _hooked_logits(self, batch: Batch) -> list[Tensor]:
        """Run the model eagerly with a hook that mixes features. Compiled code would ignore a new hook."""
        grad_enabled = torch.is_grad_enabled()
        calls_outside_checkpoint = []

        def hook(_: nn.Module, __: Any, features: Tensor) -> Tensor:
            # Reentrant checkpointing turns gradients off, and the other kind installs saved-tensor hooks.
            calls_outside_checkpoint.append(torch.is_grad_enabled() == grad_enabled and not _is_checkpointed())
            return self.mix(features, batch)

        with torch.compiler.set_stance("force_eager"), batch.plan.place.register_forward_hook(hook):
            logits = Method.logits(self, batch)
        if calls_outside_checkpoint != [True]:
            raise ValueError(
                "features cannot be mixed inside gradient checkpointing, because the backward pass would recompute "
                "them unmixed: turn checkpointing off, or set places to modules outside it"
            )
        return logits

    def for_preview(self) -> Method:
        """Return a copy that always mixes the input, since mixed features cannot be shown as images."""
        method = copy.copy(self)
        method.places = [INPUT]
        return method

    def __repr__(self) -> str:
        settings = ", ".join(f"{name}={value!r}" for name, value in vars(self).items())
        return f"{type(self).__name__}({settings})"


def _is_list_of_names(places: Sequence[str]) -> bool:
    """Return whether `places` is a non-empty sequence of strings, and not a single string."""
    if isinstance(places, str) or not places:
        return False
    return all(isinstance(name, str) for name in places)


def _is_checkpointed() -> bool:
    """Return whether the caller is running inside non-reentrant gradient checkpointing."""
    hooks = torch._C._autograd._top_saved_tensors_default_hooks(False)
    return hooks is not None and "checkpoint" in getattr(hooks[0], "__module__", "")
