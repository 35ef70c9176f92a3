"""Generated data and a small network, so that the examples need no download."""

import torch
from torch import nn
from torch.utils.data import TensorDataset


def bars(count: int = 256) -> TensorDataset:
    """Generate noisy images with a bright bar, which is horizontal in class 0 and vertical in class 1.

    Args:
        count: the number of images.

    Returns:
        A dataset of `(3, 24, 24)` uint8 images and int64 labels.
    """
    images, labels = torch.randint(100, (count, 3, 24, 24), dtype=torch.uint8), torch.arange(count) % 2
    for image, label, start in zip(images, labels, torch.randint(4, 16, (count,)), strict=True):
        image.narrow(1 + label, start, 4).add_(150)
    return TensorDataset(images, labels)


def network() -> nn.Module:
    """Return a small two-class network with one BatchNorm layer."""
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
    """Print a model's accuracy on newly generated images.

    Args:
        model: a network that takes floats in [0, 1]. It is moved to the CPU and put in eval mode.
    """
    images, labels = bars().tensors
    predictions = model.cpu().eval()(images / 255).argmax(1)
    accuracy = (predictions == labels).float().mean()
    print(f"accuracy {accuracy:.2f}")
