"""Manifold Mixup (Verma et al. 2019): Mixup of the features at a random depth."""

import copy
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from mixwell import checks
from mixwell.methods.base import Batch, Method, Stage
from mixwell.nn.modules import outside_graph
from mixwell.nn.stages import find_mixing_layers
from mixwell.pixels import to_device
from mixwell.rng import draw_rng
from mixwell.transforms.mixup import Mixup, MixupPlan

INPUT = "input"


class FeaturePlan(NamedTuple):
    """The module after which all views are mixed, or None for the input; how; and a seed for any noise."""

    place: nn.Module | None
    mix: MixupPlan
    seed: int


class ManifoldMixup(Method):
    """For each batch, mix the input or the features after one of the first two stages, and the labels likewise.

    The model is not edited: a hook is there for the one pass. A compiled model runs uncompiled in those passes.

    Args:
        alpha: λ ~ Beta(alpha, alpha) is the weight of a sample's own features and label.
        places: the modules after which to mix, by name, and "input". By default they are found in the model.
    """

    stage = Stage.VIEWS
    regulariser = True
    mixes = True
    stages = 2

    def __init__(self, *, alpha: float = 2.0, places: Sequence[str] | None = None) -> None:
        self.alpha = checks.number("alpha", alpha, 0)
        if places is not None and (
            isinstance(places, str) or not places or not all(isinstance(own, str) for own in places)
        ):
            raise TypeError(f"places must be a list of modules' names, got {places!r}")
        self.places = places

    def last(self, batch: Batch) -> Batch:
        if not batch.mixing:
            return batch
        mixup, rng = Mixup(alpha=self.alpha), draw_rng(batch.generator)
        named = self.places and [name for name in self.places if name != INPUT]
        with torch.compiler.set_stance("force_eager"):
            model = getattr(batch.model, "_orig_mod", batch.model)
            places: list[nn.Module | None] = [None] * (self.places is None or INPUT in self.places)
            places += [] if named == [] else find_mixing_layers(model, batch.views[0], named, self.stages)
        mix = mixup.draw(batch.views[0].shape, generator=batch.generator)
        plan = FeaturePlan(places[rng.integers(len(places))], mix, int(rng.integers(2**63)))
        batch = batch.replace(targets=mixup.mix_targets(batch.targets, mix), plan=plan)
        if plan.place is not None:
            return batch
        return batch.replace(views=self.mix(torch.cat(list(batch.views)), batch).tensor_split(len(batch.views)))

    def mix(self, features: Tensor, batch: Batch) -> Tensor:
        """The views' features, one view after another, each mixed within itself."""
        views, lam = features.unflatten(0, (len(batch.views), -1)), float(batch.plan.mix.lam.min(initial=1))
        partners = views.index_select(1, to_device(batch.plan.mix.partners, features.device))
        return partners.lerp(views, lam).flatten(0, 1)

    def logits(self, batch: Batch) -> list[Tensor]:
        if batch.plan is None or batch.plan.place is None:
            return super().logits(batch)
        return outside_graph(self._hooked_logits)(batch)

    def _hooked_logits(self, batch: Batch) -> list[Tensor]:
        """Compiled code does not notice a new hook, and would leave the features unmixed."""
        with_gradients, calls = torch.is_grad_enabled(), []

        def hook(_: nn.Module, __: Any, features: Tensor) -> Tensor:
            calls.append(torch.is_grad_enabled() == with_gradients and not _is_checkpointed())
            return self.mix(features, batch)

        with torch.compiler.set_stance("force_eager"), batch.plan.place.register_forward_hook(hook):
            logits = Method.logits(self, batch)
        if calls != [True]:
            raise ValueError(
                "features cannot be mixed inside gradient checkpointing, which would run again without the mix"
            )
        return logits

    def for_display(self) -> Method:
        """Mixed features cannot be shown."""
        shown = copy.copy(self)
        shown.places = [INPUT]
        return shown

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in vars(self).items())})"


def _is_checkpointed() -> bool:
    hooks = torch._C._autograd._top_saved_tensors_default_hooks(False)
    return hooks is not None and "checkpoint" in getattr(hooks[0], "__module__", "")
