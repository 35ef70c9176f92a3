"""Convert PIL images, NumPy arrays and tv_tensors to plain tensors, and back."""

import functools
import sys
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mixwell.checks import Array
from mixwell.kernels.stages import Interleaved


def kind_of(leaf: Any) -> str:
    """Return the name of an input's type.

    This imports neither torchvision nor Pillow. If one of them made the object, it is imported already.

    Args:
        leaf: One item of a transform's inputs.

    Returns:
        "Tensor", "NumPy", "PIL", the class name of a tv_tensor, or "other".
    """
    cls: Any = type(leaf)
    return _kind_of_type(cls)


@functools.lru_cache(maxsize=256)
def _kind_of_type(cls: type) -> str:
    if issubclass(cls, Tensor):
        tv_tensors = sys.modules.get("torchvision.tv_tensors")
        if tv_tensors is not None:
            for name in ("Image", "Video", "Mask", "BoundingBoxes", "KeyPoints"):
                if issubclass(cls, getattr(tv_tensors, name)):
                    return name
        return "Tensor"
    if issubclass(cls, np.ndarray):
        return "NumPy"
    pil = sys.modules.get("PIL.Image")
    if pil is not None and issubclass(cls, pil.Image):
        return "PIL"
    return "other"


def array_as_interleaved(array: Array, *, mask: bool = False) -> Interleaved:
    """Return a view of an array of shape `(H, W)`, `(H, W, C)` or `(N, H, W, C)` as a batch.

    Args:
        array: The image or the images.
        mask: Whether this is a mask. Only images are rejected for looking channels-first.

    Returns:
        The batch, which holds one image unless the array has four dimensions.
    """
    shape = array.shape
    looks_channels_first = len(shape) > 2 and shape[-3] <= 4 < shape[-1]
    if len(shape) not in (2, 3, 4) or (looks_channels_first and not mask):
        raise ValueError(f"NumPy images must have shape (H, W), (H, W, C) or (N, H, W, C), got {shape}")
    if len(shape) == 2:
        return Interleaved(array[None, :, :, None], 1)
    return Interleaved(array[None] if len(shape) == 3 else array, shape[-1])


def to_tensor(leaf: Any, *, batched: bool = False, mask: bool = False) -> Tensor:
    """Convert an image or a mask to a plain tensor with its channels before H and W.

    Args:
        leaf: A tensor, a PIL image, or an array of shape `(H, W)`, `(H, W, C)` or `(N, H, W, C)`.
        batched: Whether a 3-D array is a batch of masks, `(N, H, W)`, rather than one image.
        mask: Whether this is a mask. Only images are rejected for looking channels-first.

    Returns:
        A `(C, H, W)` or `(N, C, H, W)` tensor of the same dtype. A tensor input keeps its shape.
    """
    if isinstance(leaf, Tensor):
        return leaf if kind_of(leaf) == "Tensor" else leaf.as_subclass(Tensor)
    array = np.require(leaf, requirements=["C", "W"])
    if batched and array.ndim == 3:  # Masks with no channels.
        array = array[..., None]
    batch = torch.from_numpy(array_as_interleaved(array, mask=mask).array).movedim(-1, -3)
    return batch if array.ndim == 4 else batch[0]


def restore_type(tensor: Tensor, original: Any) -> Any:
    """Convert a tensor back to the type of the input that it came from.

    Args:
        tensor: The transformed image or mask, of shape `(..., C, H, W)`.
        original: The tensor, tv_tensor, array or PIL image that was passed to the transform.

    Returns:
        An object of the type of `original`. A float result stays a tensor if `original` is a PIL image.
    """
    kind = kind_of(original)
    if kind == "Tensor" or (kind == "PIL" and tensor.is_floating_point()):  # PIL cannot hold normalised floats.
        return tensor
    if kind == "NumPy":
        array = np.ascontiguousarray(tensor.movedim(-3, -1).numpy())
        return array if array.ndim == original.ndim else array[..., 0]
    if kind == "PIL":
        image = original.crop((0, 0, tensor.shape[-1], tensor.shape[-2]))  # Keeps the mode and any palette.
        image.frombytes(tensor.movedim(-3, -1).numpy().tobytes(), "raw", "1;8" if image.mode == "1" else image.mode)
        return image
    return sys.modules["torchvision.tv_tensors"].wrap(tensor, like=original)
