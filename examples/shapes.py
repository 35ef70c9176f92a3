"""Generated data and a small network, so that the examples need no download."""

import torch
from torch import nn
from torch.utils.data import TensorDataset


def bars(count: int = 256) -> TensorDataset:
    """uint8 (3, 24, 24) noise with a bright bar: across for class 0, upright for class 1."""
    images, labels = torch.randint(100, (count, 3, 24, 24), dtype=torch.uint8), torch.arange(count) % 2
    for image, label, start in zip(images, labels, torch.randint(4, 16, (count,)), strict=True):
        image.narrow(1 + label, start, 4).add_(150)
    return TensorDataset(images, labels)


def network() -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(3, 16, 5, stride=2),
        nn.BatchNorm2d(16),
        nn.ReLU(),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(16, 2),
    )


@torch.no_grad()
def report(model: nn.Module) -> None:
    images, labels = bars().tensors
    print(f"accuracy {(model.cpu().eval()(images / 255).argmax(1) == labels).float().mean():.2f}")
