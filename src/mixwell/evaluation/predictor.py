"""A model as a function from uint8 batches to logits."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import torch
from torch import Tensor, nn

from mixwell.checks import PerChannel
from mixwell.data.loader import EvalLoader, stream
from mixwell.devices import cuda_settings
from mixwell.distributed import Runtime
from mixwell.nn.logits import expand_binary_logits, is_softmax, read_logits
from mixwell.nn.modules import eval_mode
from mixwell.pixels import move, normalise

T = TypeVar("T")
_NEVER = -1e4  # The logit of a class that does not compete.
_RESHAPES = ("View", "UnsafeView", "Reshape", "Squeeze", "Unsqueeze", "Select", "Slice", "ToCopy")


def over_batches(batches: EvalLoader, function: Callable[[int, Tensor, Tensor], T], runtime: Runtime) -> list[T]:
    """`function(number, images, labels)` of every batch, in order. Ranks share the batches, with none twice."""
    world = runtime.world
    numbers = range(world.rank, len(batches), world.size)
    loaded = zip(numbers, stream(batches, numbers, runtime.workers), strict=True)
    shares = world.gather([function(number, *batch) for number, batch in loaded])
    return [shares[number % world.size][number // world.size] for number in range(len(batches))]


@dataclass
class Predictor:
    """Gives float32 logits on the host, and leaves the model's mode as it was.

    A model that ends in a softmax or a sigmoid is scored by the logits behind it, and one logit z as (0, z).
    `batch_size` is the most images in one pass. If `competing` lists some outputs, no other is ever predicted.
    """

    model: nn.Module
    mean: PerChannel | None
    std: PerChannel | None
    device: torch.device
    batch_size: int | None = None
    competing: Sequence[int] | None = None
    _sigmoid: bool | None = None

    def __call__(self, images: Tensor) -> Tensor:
        with torch.no_grad(), eval_mode(self.model), cuda_settings(tf32=False):
            parts = move(images, self.device).split(self.batch_size or len(images))
            outputs = torch.cat([read_logits(self.model(self._input(part))) for part in parts]).float().cpu()
            if outputs.shape[1] == 1 and self._sigmoid is None:
                self._sigmoid = bool(((outputs >= 0) & (outputs <= 1)).all()) and self._ends_in_sigmoid(parts[0][:1])
        if self._sigmoid:
            outputs = torch.cat([1 - outputs, outputs], dim=1)
        logits = outputs.clamp(min=1e-30).log() if is_softmax(outputs) else expand_binary_logits(outputs)
        if self.competing is None:
            return logits
        kept = torch.as_tensor(self.competing)
        return torch.full_like(logits, _NEVER).index_copy_(1, kept, logits[:, kept])

    def _input(self, images: Tensor) -> Tensor:
        dtype = next((p.dtype for p in self.model.parameters() if p.is_floating_point()), torch.float32)
        return normalise(images, self.mean, self.std).to(dtype).contiguous()

    def _ends_in_sigmoid(self, image: Tensor) -> bool:
        """Its values cannot tell a probability from a small logit, but the last operation in its graph can."""
        with torch.enable_grad():
            node = read_logits(self.model(self._input(image).requires_grad_())).grad_fn
        while node is not None and node.name().startswith(_RESHAPES):
            node = node.next_functions[0][0]
        return node is not None and node.name().startswith("Sigmoid")
