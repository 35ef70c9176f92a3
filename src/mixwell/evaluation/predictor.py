"""Run a model on uint8 batches."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeVar

import torch
from torch import Tensor, nn

from mixwell.checks import PerChannel
from mixwell.data.batches import Batch, EvalLoader, iterate_batches
from mixwell.devices import cuda_settings, is_out_of_memory
from mixwell.distributed import Runtime
from mixwell.nn.logits import ends_in_sigmoid, read_logits
from mixwell.nn.modules import eval_mode
from mixwell.pixels import move, normalise
from mixwell.task import MULTICLASS, Task

T = TypeVar("T")
_EXCLUDED_LOGIT = -1e4


def share_of_batches(loader: EvalLoader, runtime: Runtime) -> Iterator[tuple[int, Batch]]:
    """Yield this rank's batches, each with its index."""
    indices = range(runtime.world.rank, len(loader), runtime.world.size)
    return zip(indices, iterate_batches(loader, indices, runtime.workers), strict=True)


def map_batches(loader: EvalLoader, function: Callable[[int, Tensor, Tensor], T], runtime: Runtime) -> list[T]:
    """Return `function(batch index, images, labels)` for every batch, in order. The ranks share the batches."""
    world, batches = runtime.world, share_of_batches(loader, runtime)
    by_rank = world.gather([function(index, images, labels) for index, (images, labels) in batches])
    return [by_rank[index % world.size][index // world.size] for index in range(len(loader))]


class LogitFunction(Protocol):
    """Maps a batch to float32 logits on the CPU, for a kind of label."""

    @property
    def task(self) -> Task: ...
    def __call__(self, inputs: Tensor, /) -> Tensor: ...


@dataclass
class Predictor:
    """Maps uint8 images to float32 logits on the CPU, and leaves the model's mode as it was.

    A model that ends in a softmax or a sigmoid is scored by the logits behind it.

    Attributes:
        model: The network.
        mean: With `std`, how its input is normalised. None leaves it in [0, 1].
        std: See `mean`.
        device: The model's device.
        task: The kind of label that the model predicts.
        batch_size: The most images in one forward pass. It is halved whenever the device runs out of memory.
        allowed_classes: If given, no other output is ever predicted.
    """

    model: nn.Module
    mean: PerChannel | None
    std: PerChannel | None
    device: torch.device
    task: Task = MULTICLASS
    batch_size: int | None = None
    allowed_classes: Sequence[int] | None = None
    _has_sigmoid: bool | None = None

    def __call__(self, images: Tensor) -> Tensor:
        with torch.no_grad(), eval_mode(self.model), cuda_settings(tf32=False):
            outputs = self._outputs(images)
            if self._has_sigmoid is None and (outputs.shape[1] == 1 or self.task.is_multi_label):
                may_be_probabilities = bool(((outputs >= 0) & (outputs <= 1)).all())
                self._has_sigmoid = may_be_probabilities and self._ends_in_sigmoid(images[:1])
        logits = self.task.to_logits(outputs, ends_in_sigmoid=bool(self._has_sigmoid))
        if self.allowed_classes is None:
            return logits
        allowed = torch.as_tensor(self.allowed_classes)
        return torch.full_like(logits, _EXCLUDED_LOGIT).index_copy_(1, allowed, logits[:, allowed])

    def count_outputs(self, loader: EvalLoader) -> int:
        """Return the number of logits that the model gives for one of these images."""
        images, _ = loader[0]
        try:
            return self(images[:1]).shape[1]
        except RuntimeError as error:
            if "channels" not in str(error):
                raise
            raise ValueError(
                f"the model cannot take images of {images.shape[1]} channels ({error}). For a model of one channel, "
                "pass preprocess=torchvision.transforms.v2.Grayscale()"
            ) from error

    def _outputs(self, images: Tensor) -> Tensor:
        while True:
            chunks = images.split(self.batch_size or len(images))
            try:
                return torch.cat([read_logits(self.model(self._input(chunk))) for chunk in chunks]).float().cpu()
            except RuntimeError as error:  # The next try is outside this block, since the error holds the activations.
                if not is_out_of_memory(error) or len(chunks[0]) <= 1:
                    raise
                self.batch_size = len(chunks[0]) // 2

    def _input(self, images: Tensor) -> Tensor:
        float_parameters = (parameter for parameter in self.model.parameters() if parameter.is_floating_point())
        dtype = next((parameter.dtype for parameter in float_parameters), torch.float32)
        return normalise(move(images, self.device), self.mean, self.std).to(dtype).contiguous()

    def _ends_in_sigmoid(self, image: Tensor) -> bool:
        with torch.enable_grad():
            return ends_in_sigmoid(read_logits(self.model(self._input(image).requires_grad_())))
