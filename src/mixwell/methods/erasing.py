"""Cutout's training step."""

import torch

from mixwell import checks
from mixwell.checks import PerChannel
from mixwell.methods.base import Batch, Method, Stage
from mixwell.pixels import normalise
from mixwell.transforms.cutout import Cutout, cutout


class Erasing(Method):
    """The same holes in every view, cut after normalisation as in the paper."""

    stage = Stage.NORMALISED
    regulariser = True

    def __init__(self, transform: Cutout) -> None:
        self.transform = transform

    def views(self, batch: Batch) -> Batch:
        plan, fill = self.transform.draw(batch.views[0].shape, generator=batch.generator), self._fill(batch)
        return batch.replace(views=[cutout(view, plan, fill=fill) for view in batch.views])

    def _fill(self, batch: Batch) -> PerChannel:
        """The paper's 0 is the mean colour. Any other fill is a colour of the images as they came."""
        colour = checks.per_channel("fill", self.transform.fill, batch.views[0].shape[-3])
        if not any(colour):
            return 0
        pixel = torch.tensor(colour, device="cpu").view(-1, 1, 1) / (255 if batch.images.dtype == torch.uint8 else 1)
        return normalise(pixel, batch.mean, batch.std).flatten().tolist()

    def __repr__(self) -> str:
        return repr(self.transform)
