"""A frozen backbone and its heads as separate steps, so that many heads share one pass of the backbone."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from mixwell.checks import PerChannel
from mixwell.devices import autocast, cuda_settings
from mixwell.models.features import CachedFeatures
from mixwell.nn.logits import read_logits
from mixwell.nn.modules import eval_mode
from mixwell.pixels import move, normalise
from mixwell.task import Task


@dataclass(frozen=True, eq=False)
class Encoder:
    """Maps uint8 images to the features that a frozen backbone gives its head, as float32 on the CPU.

    Attributes:
        backbone: The network, with its cache.
        mean: With `std`, how its input is normalised.
        std: See `mean`.
        device: The network's device.
        precision: "fp32", "bf16" or "fp16".
        batch_size: The most images in one forward pass.
    """

    backbone: CachedFeatures
    mean: PerChannel
    std: PerChannel
    device: torch.device
    precision: str
    batch_size: int

    def __call__(self, images: Tensor) -> Tensor:
        return self.encode_normalised(normalise(move(images, self.device), self.mean, self.std))

    def encode_normalised(self, inputs: Tensor) -> Tensor:
        """Return the features of `(N, 3, H, W)` images that are normalised already."""
        chunks = []
        with (
            torch.no_grad(),
            eval_mode(self.backbone),
            cuda_settings(tf32=False),
            autocast(self.device, self.precision),
        ):
            for chunk in inputs.split(self.batch_size):
                features = self.backbone.features(move(chunk, self.device).contiguous())
                if features is None:
                    raise ValueError(
                        "cached views need a network whose logits are its head's output for one tensor of features, "
                        "and this one's are not. Name the head with --head, or pass --views 0"
                    )
                chunks.append(features.float().cpu())
        return torch.cat(chunks)


@dataclass(frozen=True)
class HeadPredictor:
    """Maps an `Encoder`'s features to float32 logits. The head is on the CPU."""

    head: nn.Module
    task: Task

    def __call__(self, features: Tensor) -> Tensor:
        with torch.no_grad(), eval_mode(self.head):
            return self.task.to_logits(read_logits(self.head(features)))
