"""Separate images of any sizes, which are converted one at a time when they are due."""

import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from mixwell.checks import Array
from mixwell.kernels.stages import Images, Interleaved, Size
from mixwell.pixels import check_channels_first, check_images
from mixwell.transforms.conversions import array_as_interleaved, kind_of

_DTYPES = {"B": torch.uint8, "e": torch.float16, "f": torch.float32, "d": torch.float64}


class Description(NamedTuple):
    """What some images have in common, and their sizes.

    Attributes:
        sizes: The height and width of each.
        channels: The number of channels. Grey images among colour ones count as colour.
        dtype: Their dtype.
    """

    sizes: list[Size]
    channels: int
    dtype: torch.dtype


class ImageList:
    """PIL images, HWC arrays or CHW tensors. They are checked when a transform first needs them to be images.

    Args:
        images: One or more images. After a user's own transform, they may be anything.
    """

    can_reduce = False
    """Whether `load` is faster for smaller images."""
    is_shared = False
    """Whether several views will ask for the images."""

    def __init__(self, images: Sequence[Any]) -> None:
        self.images = images

    def __len__(self) -> int:
        return len(self.images)

    @property
    def kind(self) -> str:
        """The type in which a user's own transform gets the images: "PIL", "NumPy" or "Tensor"."""
        kinds = set(map(kind_of, self.images))
        return kind_of(self.images[0]) if kinds <= {"PIL", "NumPy"} else "Tensor"

    @property
    def are_tv_images(self) -> bool:
        """Whether they are torchvision's `tv_tensors.Image`."""
        return kind_of(self.images[0]) == "Image"

    def describe(self) -> Description:
        """Return the sizes, channels and dtype, or raise an error if these are not images of one kind."""
        if len(self.images) == 1:
            size, channels, dtype = _describe(self.images[0])
            return Description([size], channels, dtype)
        sizes, all_channels, dtypes = zip(*map(_describe, self.images), strict=True)
        if len(set(dtypes)) > 1:
            raise TypeError(f"the images in a list must have one dtype, got {sorted(map(str, set(dtypes)))}")
        if len(set(all_channels)) > 1 and set(all_channels) != {1, 3}:
            raise ValueError(f"the images in a list must have the same channels, got {sorted(set(all_channels))}")
        return Description(list(sizes), max(all_channels), dtypes[0])

    def load(self, max_reductions: Array | None) -> tuple[Sequence[Any], Array | None]:
        """Return the images.

        Args:
            max_reductions: The factor by which each image may be smaller than its size without a loss of detail in the
                result, or None if all must have their full size.

        Returns:
            The images, and the whole factor by which each was reduced, or None if none was.
        """
        return self.images, None


class MaskList(ImageList):
    """Separate `(C, H, W)` masks of any dtype."""

    def describe(self) -> Description:
        return Description([tuple(mask.shape[1:]) for mask in self.images], len(self.images[0]), self.images[0].dtype)


def _describe(image: Any) -> tuple[Size, int, torch.dtype]:
    kind, shape = kind_of(image), (0, 0, 0)
    if kind == "PIL":
        mode, (width, height) = image.mode, image.size
        if mode != "RGB" and mode != "L":
            raise ValueError(f'PIL images must have mode L or RGB, got mode {mode}. Call convert("RGB") first.')
        shape, dtype = (3 if mode == "RGB" else 1, height, width), torch.uint8
    elif kind == "NumPy":
        array, channels = array_as_interleaved(image)
        if image.ndim == 4:
            raise ValueError(f"an array in a list must be one image of shape (H, W) or (H, W, C), got {image.shape}")
        shape, dtype = (channels, array.shape[1], array.shape[2]), dtype_of(array)
    elif isinstance(image, Tensor):
        check_images(image, (3,), "(C, H, W)")
        check_channels_first(image)
        shape, dtype = image.shape, image.dtype  # type: ignore[assignment]
    else:
        raise TypeError(f"an image must be a tensor, a PIL image or a NumPy array, got {type(image).__name__}")
    if 0 in shape:
        raise ValueError(f"an image must have at least one pixel, got the shape (C, H, W) = {tuple(shape)}")
    return (shape[1], shape[2]), shape[0], dtype


def is_image(item: Any) -> bool:
    """Return whether an object has the type, the dimensions and the dtype of one image."""
    if isinstance(item, Tensor):
        return item.ndim == 3 and (item.dtype == torch.uint8 or item.is_floating_point())
    return item.ndim in (2, 3) if isinstance(item, np.ndarray) else kind_of(item) == "PIL"


def dtype_of(array: Array) -> torch.dtype:
    """Return the torch dtype of an array of images, which must be uint8 or floating point."""
    if array.dtype.char not in _DTYPES or not array.dtype.isnative:
        raise TypeError(f"images must be uint8 or floating point, got {array.dtype}")
    return _DTYPES[array.dtype.char]


def as_batch(image: Any, channels: int) -> Any:
    """Return one image that `ImageList.describe` accepts as a batch of one, with grey repeated to `channels`."""
    if isinstance(image, Tensor):
        batch = image.as_subclass(Tensor)[None] if type(image) is not Tensor else image[None]
        return batch if batch.shape[1] == channels else batch.expand(-1, channels, -1, -1)
    if isinstance(image, np.ndarray):
        interleaved = array_as_interleaved(image)
    else:
        (width, height), is_grey = image.size, image.mode == "L"
        content = image.tobytes("raw", "L" if is_grey else "RGBX")  # That is how Pillow holds them, so this is a copy.
        interleaved = Interleaved(
            np.ndarray((1, height, width, 1 if is_grey else 4), np.uint8, content), 1 if is_grey else 3
        )
    if interleaved.channels == channels:
        return interleaved
    return Interleaved(interleaved.array.repeat(channels, 3), channels)


def stack_alike(images: Sequence[Any]) -> Images | None:
    """Return tensors, or else arrays, of one shape as a batch. Return None for any other images."""
    if len({(type(image), getattr(image, "shape", None)) for image in images}) > 1:
        return None
    if isinstance(images[0], Tensor):
        return torch.stack(list(images)).as_subclass(Tensor)
    if isinstance(images[0], np.ndarray):
        array = np.array(images)
        return array_as_interleaved(array if array.ndim == 4 else array[..., None])
    return None


def as_pil(image: Interleaved) -> Any:
    """Return a batch of one uint8 image, which is grey or RGB, as a PIL image."""
    pil = sys.modules["PIL.Image"]  # The image came from Pillow.
    _, height, width, values_per_pixel = image.array.shape
    mode, raw_mode = ("L", "L") if image.channels == 1 else ("RGB", "RGBX"[:values_per_pixel])
    result = pil.new(mode, (width, height), None)  # Unlike `Image.frombytes`, this does not first paint it black.
    result.frombytes(np.ascontiguousarray(image.array), "raw", raw_mode)
    return result
