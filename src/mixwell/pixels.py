"""Convert and check pixel values. uint8 images are in [0, 255], float images in [0, 1], and normalisation is last."""

import functools
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from mixwell import checks
from mixwell.checks import Array, PerChannel

SMALL_IMAGE_MAX_SIDE = 64
"""The largest side of a small image. Small images get a small network and the 32 px defaults, and stay in memory."""
RANGE_TOLERANCE = 0.5 / 255
"""Floats this close to [0, 1] still round to a byte."""


class Scale(NamedTuple):
    """The normalisation of uint8 pixel values, (value - offset) / divisor for each channel.

    Attributes:
        offset: 255 times the mean, float32 of shape `(C,)`.
        divisor: 255 times the standard deviation, float32 of shape `(C,)`.
    """

    offset: Array
    divisor: Array

    @classmethod
    def of(cls, mean: PerChannel | None, std: PerChannel | None, channels: int) -> "Scale":
        """Return the normalisation for a mean and a standard deviation.

        Args:
            mean: One number or one per channel, on the scale of [0, 1]. None means 0.
            std: One number or one per channel, on the same scale. None means 1.
            channels: The number of channels of the images.

        Returns:
            The normalisation. Without `mean` and `std`, it maps [0, 255] to [0, 1].
        """
        means = checks.per_channel("mean", 0.0 if mean is None else mean, channels)
        stds = checks.per_channel("std", 1.0 if std is None else std, channels)
        return cls(*(np.array([means, stds]) * 255).astype(np.float32))

    def apply(self, values: Tensor) -> Tensor:
        """Normalise pixel values.

        Args:
            values: A uint8 or float32 tensor of shape `(..., C, H, W)`, on the scale of [0, 255].

        Returns:
            A float32 tensor of the same shape.
        """
        offset, divisor = to_device(np.stack(self), values.device)[:, :, None, None]
        return (values - offset).div_(divisor)


def to_device(array: Array, device: torch.device) -> Tensor:
    """Copy a NumPy array to a device without waiting for the work that is queued there.

    Args:
        array: An array of any shape and dtype.
        device: The target device.

    Returns:
        A contiguous tensor with the array's shape and dtype, which shares no memory with it.
    """
    return move(torch.from_numpy(np.array(array, order="C")), device)


def move(tensor: Tensor, device: torch.device) -> Tensor:
    """Move a tensor to a device. A copy from the CPU to CUDA goes through pinned memory, so that it does not block.

    Args:
        tensor: A tensor of any shape and dtype.
        device: The target device.

    Returns:
        The same result as `tensor.to(device)`.
    """
    if tensor.is_cpu and device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def check_mean_std(
    mean: PerChannel | None, std: PerChannel | None
) -> tuple[tuple[float, ...] | None, tuple[float, ...] | None]:
    """Validate the `mean` and `std` arguments of a transform.

    Args:
        mean: One number or one per channel, in [0, 1], or None.
        std: One positive number or one per channel, or None.

    Returns:
        Both as tuples of floats, or `(None, None)` if neither was given.
    """
    if mean is None and std is None:
        return None, None
    if mean is None or std is None:
        raise ValueError(f"mean and std must be given together, got mean={mean!r} and std={std!r}")
    means = tuple(
        checks.number("mean (on the scale of [0, 1])", value, 0, 1) for value in checks.per_channel("mean", mean)
    )
    return means, tuple(checks.positive("std", value) for value in checks.per_channel("std", std))


@functools.lru_cache(maxsize=256)
def fill_values(name: str, fill: PerChannel, channels: int, dtype: torch.dtype) -> Array:
    """Validate a colour that is in the units of the images.

    Args:
        name: The argument's name, for the error message.
        fill: One number, or a tuple with one per channel.
        channels: The number of channels of the images.
        dtype: The dtype of the images, which must be able to hold the colour.

    Returns:
        float64 of shape `(C,)`. The array is shared, and must not be changed.
    """
    values = checks.per_channel(name, fill, channels)
    if not dtype.is_floating_point:
        low, high = (0, 1) if dtype == torch.bool else (torch.iinfo(dtype).min, torch.iinfo(dtype).max)
        if not all(value.is_integer() and low <= value <= high for value in values):
            raise ValueError(f"{name} must be integers from {low} to {high} for {dtype} images, got {fill!r}")
    return np.array(values)


def check_images(images: Tensor, ndims: tuple[int, ...] | None = None, shapes: str = "") -> None:
    """Raise an error unless `images` is a uint8 or float tensor with an accepted number of dimensions.

    Args:
        images: The value to check.
        ndims: The accepted numbers of dimensions. None accepts any shape.
        shapes: The accepted shapes as the error message shows them, such as "(N, C, H, W)".
    """
    if not isinstance(images, Tensor):
        raise TypeError(f"images must be a torch.Tensor, got {type(images).__name__}")
    if images.dtype != torch.uint8 and not images.is_floating_point():
        raise TypeError(f"images must be uint8 or floating point, got {images.dtype}")
    if ndims is not None and (images.ndim not in ndims or 0 in images.shape[-3:]):
        raise ValueError(f"images must have shape {shapes}, got {tuple(images.shape)}")


def check_channels_first(images: Tensor) -> None:
    """Raise an error if the shape can only be `(..., H, W, C)`.

    Such a tensor would otherwise be read as a very narrow image with many channels.

    Args:
        images: A tensor with at least three dimensions.
    """
    if images.shape[-3] > 4 and images.shape[-1] in (1, 3, 4):
        raise ValueError(
            f"image tensors must have shape (..., C, H, W), got {tuple(images.shape)}. "
            "If the channels are last, permute them to come before H and W."
        )


def check_unit_range(images: Tensor, tolerance: float = RANGE_TOLERANCE) -> None:
    """Raise an error if float images have values outside [0, 1].

    Checking float images on a GPU synchronises with the device. uint8 images are not read.

    Args:
        images: A uint8 or float tensor of any shape.
        tolerance: How far outside a value may lie.
    """
    if images.dtype == torch.uint8 or images.numel() == 0:
        return
    low, high = torch.stack(torch.aminmax(images.detach())).tolist()
    if not (low >= -tolerance and high <= 1 + tolerance):
        raise ValueError(
            f"float images must lie in [0, 1], got values from {low:.3g} to {high:.3g}. If they are "
            "normalised, pass them before normalisation and give mean= and std= here. If they are on the "
            "scale of 0 to 255, pass uint8. If a resize overshot, clamp them."
        )


def to_uint8(images: Tensor, tolerance: float = RANGE_TOLERANCE) -> Tensor:
    """Convert images to uint8.

    Args:
        images: A tensor of any shape, as uint8 or as floats in [0, 1].
        tolerance: How far outside [0, 1] a float may lie. It is then clamped.

    Returns:
        uint8 input itself, or float input multiplied by 255 and rounded to the nearest integer.
    """
    if images.dtype == torch.uint8:
        return images
    check_unit_range(images, tolerance)
    return round_to_uint8(images)


def round_to_uint8(images: Tensor) -> Tensor:
    """Convert floats to uint8, clamping any outside [0, 1]. With no check of the range, it never waits for a GPU."""
    return (images.detach().float() * 255).round_().clamp_(0, 255).to(torch.uint8)


def normalise(images: Tensor, mean: PerChannel | None = None, std: PerChannel | None = None) -> Tensor:
    """Convert images to floats and apply (x - mean) / std, where x is in [0, 1].

    Args:
        images: Images of shape `(..., C, H, W)`, as uint8 or as floats in [0, 1].
        mean: The mean to subtract, on the scale of [0, 1], as one number or one per channel. Pass it together with
            `std` to normalise the output.
        std: The standard deviation to divide by, in the same form as `mean`.

    Returns:
        A tensor of the same shape, which is float32 for uint8 input and otherwise has the input's dtype. Without `mean`
            and `std`, it holds x itself.
    """
    if images.dtype == torch.uint8:
        return Scale.of(mean, std, images.shape[-3]).apply(images)
    if mean is None:
        return images
    check_unit_range(images)
    return Scale.of(mean, std, images.shape[-3]).apply(images.float() * 255).to(images.dtype)


def is_channels_last(images: Tensor) -> bool:
    """Return whether a 4-D batch is contiguous in NHWC order and not also in NCHW order."""
    return images.ndim == 4 and not images.is_contiguous() and images.is_contiguous(memory_format=torch.channels_last)
