"""Stream batches through models."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import torch
from torch import Tensor, nn

from mixwell.checks import PerChannel
from mixwell.data.batches import Batches, stream
from mixwell.pixels import normalise
from mixwell.transforms.branches import evaluating
from mixwell.world import World

T = TypeVar("T")


def over_batches(
    batches: Batches, function: Callable[[int, Tensor, Tensor], T], workers: int | None, world: World
) -> list[T]:
    """`function(number, images, labels)` of every batch, in order. Ranks share the batches, with none twice."""
    numbers = range(world.rank, len(batches), world.size)
    mine = [function(number, *batch) for number, batch in zip(numbers, stream(batches, numbers, workers), strict=True)]
    shares = world.gather(mine)
    return [shares[number % world.size][number // world.size] for number in range(len(batches))]


@dataclass(frozen=True)
class Runner:
    """A model as a function from uint8 batches to logits on the host. The model's mode is left as it was."""

    model: nn.Module
    mean: PerChannel | None
    std: PerChannel | None
    device: torch.device
    batch_size: int | None = None

    def __call__(self, images: Tensor) -> Tensor:
        dtype = next((p.dtype for p in self.model.parameters() if p.is_floating_point()), torch.float32)
        with torch.no_grad(), evaluating(self.model):
            parts: Sequence[Tensor] = images.to(self.device).split(self.batch_size or len(images))
            outputs = [self.model(normalise(part, self.mean, self.std).to(dtype)) for part in parts]
        if not isinstance(outputs[0], Tensor):
            raise TypeError(f"the model must return a tensor of logits, got {type(outputs[0]).__name__}")
        return torch.cat(outputs).float().cpu()

    def logits(self, batches: Batches, workers: int | None, world: World) -> tuple[Tensor, Tensor]:
        """The logits and labels of a whole set."""
        logits = over_batches(batches, lambda _, images, __: self(images), workers, world)
        return torch.cat(logits), torch.from_numpy(batches.images.labels)
