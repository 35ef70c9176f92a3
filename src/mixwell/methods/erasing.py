"""Cutout's training step."""

import torch

from mixwell import checks
from mixwell.checks import PerChannel
from mixwell.methods.base import Batch, Method, Stage
from mixwell.pixels import normalise
from mixwell.transforms.cutout import Cutout, cutout


class Erasing(Method):
    """Cut the same holes in every view, after normalisation as in the Cutout paper.

    Args:
        transform: the transform that draws the holes and gives their fill colour.
    """

    stage = Stage.NORMALISED
    regulariser = True

    def __init__(self, transform: Cutout) -> None:
        self.transform = transform

    def views(self, batch: Batch) -> Batch:
        """Return the batch with one draw of holes cut out of all its views."""
        plan = self.transform.draw(batch.views[0].shape, generator=batch.generator)
        fill = self._normalised_fill(batch)
        return batch.replace(views=[cutout(view, plan, fill=fill) for view in batch.views])

    def _normalised_fill(self, batch: Batch) -> PerChannel:
        """Return the fill in normalised units. 0 is the mean colour, as in the paper; others are input colours."""
        colour = checks.per_channel("fill", self.transform.fill, batch.views[0].shape[-3])
        if not any(colour):
            return 0
        max_value = 255 if batch.images.dtype == torch.uint8 else 1
        pixel = torch.tensor(colour, device="cpu").view(-1, 1, 1) / max_value
        return normalise(pixel, batch.mean, batch.std).flatten().tolist()

    def __repr__(self) -> str:
        return repr(self.transform)
