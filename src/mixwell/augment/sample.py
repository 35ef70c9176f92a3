"""Find the images, labels and masks in whatever a pipeline passes, and give the same kinds back."""

import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import default_collate

from mixwell.pixels import check_images

_IMAGE_KEYS = {"image", "images", "img", "pixel_values", "video"}


class Sample:
    """The inputs of one call, taken apart.

    The images are the first item, or in a dict the one under a usual key. A mask is any other item of the
    same height and width. `images` and `masks` are plain batched tensors.
    """

    def __init__(self, inputs: tuple[Any, ...], method: str, *, takes_one_image: bool) -> None:
        self.method = method
        self._tree = _collated(inputs[0]) if len(inputs) == 1 else inputs
        self._leaves = list(_leaves(self._tree, ""))
        self._image = self._find_image()
        image = self._leaves[self._image][1]
        kind = _kind(image)
        if kind == "PIL" and image.mode not in ("L", "RGB", "RGBA"):
            raise ValueError(f'{method} takes L, RGB and RGBA images, got mode {image.mode}: convert("RGB") first')
        tensor = _to_tensor(image)
        self.single = (kind, tensor.ndim) == ("Video", 4) or (
            tensor.ndim == 3 and (takes_one_image or kind != "Tensor")
        )
        if not takes_one_image and (self.single or kind in ("PIL", "NumPy")):
            raise TypeError(f"{method} mixes a batch of tensors, got a {kind} input: use it after the DataLoader")
        check_images(tensor)
        self.images = tensor[None] if self.single else tensor
        self._masks = [i for i in range(len(self._leaves)) if i != self._image and self._is_mask(i)]

    def _find_image(self) -> int:
        candidates = [i for i, (_, leaf) in enumerate(self._leaves) if _kind(leaf) in _PICTURES]
        named = [i for i in candidates if self._leaves[i][0] in _IMAGE_KEYS]
        if not candidates:
            got = ", ".join(type(leaf).__name__ for _, leaf in self._leaves[:3]) or "nothing"
            raise TypeError(f"{self.method} needs images (a tensor, PIL image or NumPy array), got {got}")
        return (named or candidates)[0]

    def _is_mask(self, index: int) -> bool:
        key, leaf = self._leaves[index]
        kind = _kind(leaf)
        if kind in ("Tensor", "NumPy") and leaf.ndim >= (2 if self.single else 3):
            size = self.images.shape[-2:]
            return "mask" in key or leaf.shape[-2:] == size or (kind == "NumPy" and leaf.shape[-3:-1] == size)
        return kind in ("Mask", "PIL", "Image", "Video")

    @property
    def masks(self) -> list[Tensor]:
        """The masks, each `(N, ..., H, W)`."""
        masks = []
        for index in self._masks:
            leaf = self._leaves[index][1]
            mask = _to_tensor(leaf, mask=True)
            masks.append(mask[None] if self.single else mask)
            if len(masks[-1]) != len(self.images) or masks[-1].shape[-2:] != self.images.shape[-2:]:
                raise ValueError(
                    f"masks must match the images' count, height and width {tuple(self.images.shape)}, "
                    f"got {tuple(masks[-1].shape)}"
                )
        return masks

    def refuse_geometry(self, why: str, *, masks: bool = True) -> None:
        """Refuse boxes and key points, and by default masks, which the method could not keep right."""
        for index, (_, leaf) in enumerate(self._leaves):
            if _kind(leaf) in ("BoundingBoxes", "KeyPoints"):
                raise TypeError(f"{self.method} does not take {_kind(leaf)}: {why}")
            if masks and index in self._masks:
                raise TypeError(f"{self.method} does not take masks or a second image: {why}")

    def find_labels(self, *, dense: bool = False) -> int | None:
        """Where the labels are: under a key with "label" or "target" in it, or next after the images."""
        others = [i for i in range(len(self._leaves)) if i != self._image and (dense or i not in self._masks)]
        named = [i for i in others if "label" in self._leaves[i][0] or "target" in self._leaves[i][0]]
        named = [i for i in named if not isinstance(self[i], str)]
        if len(named) > 1:
            keys = sorted({self._leaves[i][0] for i in named})
            raise ValueError(f"{self.method} needs one tensor of labels, got {len(named)} items under {keys}")
        return next(iter(named or [i for i in others if not self._leaves[i][0]]), None)

    def __getitem__(self, index: int) -> Any:
        return self._leaves[index][1]

    def rebuild(
        self, images: Tensor, *, masks: list[Tensor] | None = None, replace: dict[int, Tensor] | None = None
    ) -> Any:
        """The inputs again, with new images, masks and labels. All else passes through."""
        leaves = [leaf for _, leaf in self._leaves]
        for index, batch in zip([self._image, *self._masks], [images, *(masks or [])], strict=False):
            leaves[index] = _like(batch[0] if self.single else batch, leaves[index])
        for index, value in (replace or {}).items():
            leaves[index] = value
        return _refill(self._tree, iter(leaves).__next__)


_PICTURES = {"Tensor", "NumPy", "PIL", "Image", "Video"}


def _kind(leaf: Any) -> str:
    """Name the type without importing torchvision or Pillow: if one made the object, it is loaded."""
    if isinstance(leaf, Tensor):
        if type(leaf) is not Tensor and (tv := sys.modules.get("torchvision.tv_tensors")):
            names = ("Image", "Video", "Mask", "BoundingBoxes", "KeyPoints")
            return next((name for name in names if isinstance(leaf, getattr(tv, name))), "Tensor")
        return "Tensor"
    if isinstance(leaf, np.ndarray):
        return "NumPy"
    return "PIL" if (pil := sys.modules.get("PIL.Image")) and isinstance(leaf, pil.Image) else "other"


def _collated(item: Any) -> Any:
    """Collate a DataLoader's list of samples. `[images, labels]` is a batch already."""
    if not isinstance(item, list) or not item:
        return item
    samples = all(isinstance(x, tuple | list | Mapping) for x in item)
    pictures = all(
        _kind(x) in ("Tensor", "Image") and x.ndim == 3 and (x.shape, x.dtype) == (item[0].shape, item[0].dtype)
        for x in item
    )
    if samples and any(_kind(leaf) == "NumPy" and leaf.ndim > 2 for _, leaf in _leaves(item[0], "")):
        raise TypeError("as a collate_fn, mixwell takes (C, H, W) tensors, got NumPy images: convert them first")
    return default_collate(item) if samples or pictures else item


def _leaves(tree: Any, key: str) -> Iterator[tuple[str, Any]]:
    if isinstance(tree, tuple | list):
        for item in tree:
            yield from _leaves(item, key)
    elif not isinstance(tree, Tensor) and isinstance(tree, Mapping):
        for name, item in tree.items():
            yield from _leaves(item, str(name).lower())
    else:
        yield key, tree


def _refill(tree: Any, take: Callable[[], Any]) -> Any:
    if isinstance(tree, tuple | list):
        items = [_refill(item, take) for item in tree]
        return type(tree)(*items) if hasattr(tree, "_fields") else type(tree)(items)
    if not isinstance(tree, Tensor) and isinstance(tree, Mapping):
        return {name: _refill(item, take) for name, item in tree.items()}
    return take()


def _to_tensor(leaf: Any, *, mask: bool = False) -> Tensor:
    """A tensor as it is; a PIL image or an HW, HWC or NHWC array with its channels before H and W."""
    if isinstance(leaf, Tensor):
        return leaf if _kind(leaf) == "Tensor" else leaf.as_subclass(Tensor)
    array = np.require(leaf, requirements=["C", "W"])
    if array.ndim not in (2, 3, 4) or (not mask and array.ndim > 2 and array.shape[-3] <= 4 < array.shape[-1]):
        raise ValueError(f"NumPy images must be (H, W), (H, W, C) or (N, H, W, C), got {array.shape}")
    return torch.from_numpy(array[..., None] if array.ndim == 2 else array).movedim(-1, -3)


def _like(tensor: Tensor, given: Any) -> Any:
    kind = _kind(given)
    if kind == "Tensor" or (kind == "PIL" and tensor.is_floating_point()):  # PIL cannot hold normalised floats.
        return tensor
    if kind == "NumPy":
        return np.ascontiguousarray(tensor.movedim(-3, -1).numpy()).reshape(given.shape)
    if kind == "PIL":
        image = given.copy()  # Keeps the mode and any palette.
        image.frombytes(tensor.movedim(-3, -1).numpy().tobytes())
        return image
    return sys.modules["torchvision.tv_tensors"].wrap(tensor, like=given)
