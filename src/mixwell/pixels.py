"""Value ranges. uint8 means 0 to 255, floats mean [0, 1], and normalisation comes last."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from mixwell import checks
from mixwell.checks import Array, PerChannel

SMALL = 64
"""Images up to this side are small: they get a small network and the constants for 32 px, and stay in memory."""
_SLACK = 0.5 / 255  # Floats this close to [0, 1] still round to a byte.


class Scale(NamedTuple):
    """The map from bytes to the floats that a network reads: (byte - offset) / divisor, for each channel."""

    offset: Array
    divisor: Array

    @classmethod
    def of(cls, mean: PerChannel | None, std: PerChannel | None, channels: int) -> "Scale":
        """With no `mean` and `std`, the map to [0, 1]."""
        means = checks.per_channel("mean", 0.0 if mean is None else mean, channels)
        stds = checks.per_channel("std", 1.0 if std is None else std, channels)
        return cls(*(np.array([means, stds]) * 255).astype(np.float32))

    def apply(self, values: Tensor) -> Tensor:
        """Map `(..., C, H, W)` values on the scale of bytes to float32."""
        offset, divisor = to_device(np.stack(self), values.device)[:, :, None, None]
        return (values - offset).div_(divisor)


def to_device(array: Array, device: torch.device) -> Tensor:
    """Copy a host array to `device` without waiting for the work queued there."""
    return move(torch.from_numpy(np.array(array, order="C")), device)


def move(tensor: Tensor, device: torch.device) -> Tensor:
    """`tensor.to(device)`. From the host to CUDA it goes through pinned memory, and so does not wait."""
    if tensor.is_cpu and device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def check_statistics(
    mean: PerChannel | None, std: PerChannel | None
) -> tuple[tuple[float, ...] | None, tuple[float, ...] | None]:
    """Check a `mean=`, `std=` pair of arguments."""
    if mean is None and std is None:
        return None, None
    if mean is None or std is None:
        raise ValueError(f"mean and std go together, got mean={mean!r} and std={std!r}")
    means = tuple(checks.number("mean (on the scale of [0, 1])", m, 0, 1) for m in checks.per_channel("mean", mean))
    return means, tuple(checks.positive("std", s) for s in checks.per_channel("std", std))


def check_images(images: Tensor, ndims: tuple[int, ...] | None = None, shapes: str = "") -> None:
    """`images` is a uint8 or float tensor with one of `ndims` dimensions, as described by `shapes`."""
    if not isinstance(images, Tensor):
        raise TypeError(f"images must be a torch.Tensor, got {type(images).__name__}")
    if images.dtype != torch.uint8 and not images.is_floating_point():
        raise TypeError(f"images must be uint8 or floating point, got {images.dtype}")
    if ndims is not None and (images.ndim not in ndims or 0 in images.shape[-3:]):
        raise ValueError(f"images must have shape {shapes}, got {tuple(images.shape)}")


def check_channels_first(images: Tensor) -> None:
    """Refuse what can only be `(..., H, W, C)`, which would otherwise pass as many channels of a thin image."""
    if images.shape[-3] > 4 and images.shape[-1] in (1, 3, 4):
        raise ValueError(f"tensors must be (..., C, H, W), got {tuple(images.shape)}: permute the channels forward")


def check_unit_range(images: Tensor) -> None:
    """Float images lie in [0, 1]. On a GPU this waits for the device; uint8 images never do."""
    if images.dtype == torch.uint8 or images.numel() == 0:
        return
    low, high = torch.stack(torch.aminmax(images.detach())).tolist()
    if not (low >= -_SLACK and high <= 1 + _SLACK):
        raise ValueError(
            f"float images must lie in [0, 1], got values from {low:.3g} to {high:.3g}. If they are "
            "normalised, pass them before normalisation and give mean= and std= here. If they are on the "
            "scale of 0 to 255, pass uint8. If a resize overshot, clamp them."
        )


def to_bytes(images: Tensor) -> Tensor:
    """uint8 images as they are; floats in [0, 1] rounded to the nearest byte."""
    if images.dtype == torch.uint8:
        return images
    check_unit_range(images)
    return (images.detach().float() * 255).round_().clamp_(0, 255).to(torch.uint8)


def normalise(images: Tensor, mean: PerChannel | None = None, std: PerChannel | None = None) -> Tensor:
    """uint8 or [0, 1] images `(..., C, H, W)` as floats: (x - mean) / std, or x itself with neither."""
    if images.dtype == torch.uint8:
        return Scale.of(mean, std, images.shape[-3]).apply(images)
    if mean is None:
        return images
    check_unit_range(images)
    return Scale.of(mean, std, images.shape[-3]).apply(images.float() * 255).to(images.dtype)


def is_channels_last(images: Tensor) -> bool:
    """Whether a batch is dense in NHWC order, and that differs from NCHW."""
    return images.ndim == 4 and not images.is_contiguous() and images.is_contiguous(memory_format=torch.channels_last)
