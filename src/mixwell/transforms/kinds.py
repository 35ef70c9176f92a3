"""PIL images, NumPy arrays and tv_tensors as plain tensors, and back."""

import sys
from typing import Any

import numpy as np
import torch
from torch import Tensor


def kind_of(leaf: Any) -> str:
    """Name the type without importing torchvision or Pillow: if one made the object, it is loaded."""
    if isinstance(leaf, Tensor):
        if type(leaf) is not Tensor and (tv := sys.modules.get("torchvision.tv_tensors")):
            names = ("Image", "Video", "Mask", "BoundingBoxes", "KeyPoints")
            return next((name for name in names if isinstance(leaf, getattr(tv, name))), "Tensor")
        return "Tensor"
    if isinstance(leaf, np.ndarray):
        return "NumPy"
    return "PIL" if (pil := sys.modules.get("PIL.Image")) and isinstance(leaf, pil.Image) else "other"


def to_tensor(leaf: Any, *, batched: bool = False, mask: bool = False) -> Tensor:
    """A tensor as it is; a PIL image or an HW, HWC or NHWC array with its channels before H and W."""
    if isinstance(leaf, Tensor):
        return leaf if kind_of(leaf) == "Tensor" else leaf.as_subclass(Tensor)
    array = np.require(leaf, requirements=["C", "W"])
    if batched and array.ndim == 3:  # Masks with no channels.
        array = array[..., None]
    if array.ndim not in (2, 3, 4) or (not mask and array.ndim > 2 and array.shape[-3] <= 4 < array.shape[-1]):
        raise ValueError(f"NumPy images must be (H, W), (H, W, C) or (N, H, W, C), got {array.shape}")
    return torch.from_numpy(array[..., None] if array.ndim == 2 else array).movedim(-1, -3)


def like(tensor: Tensor, given: Any) -> Any:
    """`tensor` as the kind of thing that `given` is."""
    kind = kind_of(given)
    if kind == "Tensor" or (kind == "PIL" and tensor.is_floating_point()):  # PIL cannot hold normalised floats.
        return tensor
    if kind == "NumPy":
        return np.ascontiguousarray(tensor.movedim(-3, -1).numpy()).reshape(given.shape)
    if kind == "PIL":
        image = given.copy()  # Keeps the mode and any palette.
        image.frombytes(tensor.movedim(-3, -1).numpy().tobytes())
        return image
    return sys.modules["torchvision.tv_tensors"].wrap(tensor, like=given)
