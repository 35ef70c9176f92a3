"""Methods that mix samples and their labels."""

import copy
from typing import Any

from mixwell.methods.base import Batch, Method, Stage
from mixwell.transforms.mixer import Mixer
from mixwell.transforms.oneof import OneOf


class _Turns(OneOf):
    """`Objective` makes the targets, so these mixers need not all carry the settings for them."""

    agreed = ()


class Mixing(Method):
    """One draw mixes every view, so that a consistency loss compares like with like. Several mixers take turns."""

    stage = Stage.NORMALISED
    regulariser = True
    mixes = True

    def __init__(self, *mixers: Mixer[Any]) -> None:
        if any(mixer.regression for mixer in mixers):
            raise ValueError("Objective is for classifiers: for regression, call Mixup yourself")
        self.mixers = mixers

    def views(self, batch: Batch) -> Batch:
        if not batch.mixing:
            return batch
        mixer = _Turns(self.mixers) if len(self.mixers) > 1 else self.mixers[0]
        plan = mixer.draw(batch.views[0].shape, generator=batch.generator)
        views = [mixer.mix_images(view, plan) for view in batch.views]
        return batch.replace(views=views, targets=mixer.mix_targets(batch.targets, plan))

    def join(self, other: Method) -> Method | None:
        return Mixing(*self.mixers, *other.mixers) if isinstance(other, Mixing) else None

    def carried(self, setting: str) -> set[Any]:
        return {value for mixer in self.mixers if (value := getattr(mixer, setting, None))}

    def for_display(self) -> Method:
        """With a draw for each image."""
        mixers = [copy.copy(mixer) for mixer in self.mixers]
        for mixer in mixers:
            mixer.per_sample = True
        return Mixing(*mixers)

    def __repr__(self) -> str:
        return " or ".join(map(repr, self.mixers))
