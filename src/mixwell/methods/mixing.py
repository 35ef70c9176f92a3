"""Methods that mix samples and their labels."""

import copy
from typing import Any

from mixwell.methods.base import Batch, Method, Stage, carried_values
from mixwell.transforms.mixer import Mixer, warn_if_never_mixed
from mixwell.transforms.oneof import OneOf


class _OneOfMixers(OneOf):
    """A `OneOf` whose mixers need not agree on label settings, because `Objective` builds the targets."""

    agreed = ()


class Mixing(Method):
    """Mix the images and targets of a batch, as Mixup and CutMix do.

    All views are mixed with the same random draw, so that a consistency loss compares views of the same mixture.

    Args:
        *mixers: the mixing transforms. With several, one is chosen at random for each batch.
    """

    stage = Stage.NORMALISED
    regulariser = True
    mixes = True

    def __init__(self, *mixers: Mixer[Any]) -> None:
        if any(mixer.regression for mixer in mixers):
            raise ValueError(
                "Objective supports only classification, got a mixer with regression=True: "
                "for regression, call Mixup directly in your training loop"
            )
        self.mixers = mixers

    def views(self, batch: Batch) -> Batch:
        """Return the batch with mixed views and targets, or unchanged if mixing is turned off."""
        if not batch.mixing:
            return batch
        mixer = self.mixers[0]
        if len(self.mixers) > 1:
            mixer = _OneOfMixers(self.mixers)
            warn_if_never_mixed(self, len(batch.targets))  # This mixer lives for one batch, so it cannot count them.
        plan = mixer.draw(batch.views[0].shape, generator=batch.generator)
        views = [mixer.mix_images(view, plan) for view in batch.views]
        return batch.replace(views=views, targets=mixer.mix_targets(batch.targets, plan))

    def join(self, other: Method) -> Method | None:
        """Return one method that chooses among the mixers of both, or None if `other` is not a `Mixing`."""
        return Mixing(*self.mixers, *other.mixers) if isinstance(other, Mixing) else None

    def setting_values(self, setting: str) -> set[Any]:
        """Return the distinct values that the mixers hold for `setting`."""
        return carried_values(self.mixers, setting)

    def for_preview(self) -> Method:
        """Return a copy that draws separately for each image, so that one batch shows many different mixes."""
        mixers = [copy.copy(mixer) for mixer in self.mixers]
        for mixer in mixers:
            mixer.per_sample = True
        return Mixing(*mixers)

    def __repr__(self) -> str:
        return " or ".join(map(repr, self.mixers))
