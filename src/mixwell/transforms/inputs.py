"""Find the images, labels and masks among a transform's inputs, and rebuild the same structure afterwards."""

import copy
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from typing import Any, NamedTuple

from torch import Tensor
from torch.utils.data import default_collate

from mixwell.pixels import check_images
from mixwell.transforms.conversions import kind_of, restore_type, to_tensor

_IMAGE_KINDS = {"Tensor", "NumPy", "PIL", "Image", "Video"}
_COORDINATE_KINDS = {"BoundingBoxes", "KeyPoints"}
_IMAGE_KEYS = {"image", "images", "img", "pixel_values", "video"}


class Inputs:
    """The inputs of one call, flattened into a list of leaves.

    The images are the first item or, in a dict, the item under a common key such as "image". Any other image-like item
    is a mask. `images` and `masks` are plain tensors with a batch dimension.

    Args:
        inputs: The positional arguments of the call.
        method: The name of the transform, for error messages.
        takes_one_image: Whether the transform accepts a single image as well as a batch.
    """

    def __init__(self, inputs: tuple[Any, ...], method: str, *, takes_one_image: bool) -> None:
        self.method = method
        self._tree: Any = inputs[0] if len(inputs) == 1 else inputs
        is_sample_list = _is_list_of_samples(self._tree)
        if is_sample_list:
            self._tree = default_collate(list(self._tree))
        self._leaves = [_Leaf(key, value, kind_of(value)) for key, value in _flatten(self._tree, "")]
        self._image_index = self._find_image()
        _, image, kind = self._leaves[self._image_index]
        if kind == "PIL" and image.mode not in ("L", "RGB"):
            raise ValueError(
                f'{method} takes PIL images of mode L or RGB, got mode {image.mode}. Call convert("RGB") first.'
            )
        tensor = to_tensor(image)
        is_one_image = tensor.ndim == 3 and (takes_one_image or kind != "Tensor")
        is_one_clip = kind == "Video" and tensor.ndim == 4
        self.is_single = not is_sample_list and (is_one_image or is_one_clip)
        if not takes_one_image and (self.is_single or kind in ("PIL", "NumPy")):
            raise TypeError(f"{method} mixes a batch of tensors, got a {kind} input. Use it after the DataLoader.")
        check_images(tensor)
        self.images = tensor[None] if self.is_single else tensor
        self._other_indices = [index for index in range(len(self._leaves)) if index != self._image_index]
        self._mask_indices = [index for index in self._other_indices if self._is_mask(self._leaves[index])]

    def _find_image(self) -> int:
        """Return the index of the leaf that holds the images."""
        candidates = [
            (index, leaf)
            for index, leaf in enumerate(self._leaves)
            if leaf.kind in _IMAGE_KINDS and "mask" not in leaf.key
        ]
        if not candidates:
            got = ", ".join(type(leaf.value).__name__ for leaf in self._leaves[:3]) or "nothing"
            raise TypeError(f"{self.method} needs images (a tensor, PIL image or NumPy array), got {got}")
        for index, leaf in candidates:
            if leaf.key in _IMAGE_KEYS:
                return index
        for index, leaf in candidates:
            if getattr(leaf.value, "ndim", 2) > 1:  # A PIL image has no ndim.
                return index
        return candidates[0][0]

    def _is_mask(self, leaf: "_Leaf") -> bool:
        """Return whether a leaf other than the images is a mask, judging by its type, key and shape."""
        if leaf.kind not in ("Tensor", "NumPy"):
            return leaf.kind in ("Mask", "PIL", "Image", "Video")
        if leaf.value.ndim < (2 if self.is_single else 3):
            return False
        size, shape = self.images.shape[-2:], leaf.value.shape
        is_positional_image = not leaf.key and len(shape) > 2
        has_image_size = size in (shape[-2:], shape[-3:-1])
        return "mask" in leaf.key or is_positional_image or has_image_size

    @property
    def masks(self) -> list[Tensor]:
        """The masks, each as a tensor of shape `(N, ..., H, W)`."""
        masks = []
        for index in self._mask_indices:
            mask = to_tensor(self[index], batched=not self.is_single, mask=True)
            masks.append(mask[None] if self.is_single else mask)
            if len(masks[-1]) != len(self.images) or masks[-1].shape[-2:] != self.images.shape[-2:]:
                raise ValueError(
                    f"masks must match the images in batch size, height and width, "
                    f"got masks of shape {tuple(masks[-1].shape)} for images of shape {tuple(self.images.shape)}"
                )
        return masks

    @property
    def has_other_tensors(self) -> bool:
        """Whether there is a tensor besides the images and masks, which could be the labels."""
        return any(isinstance(self[index], Tensor) for index in self._other_indices if index not in self._mask_indices)

    def reject_spatial_targets(self, reason: str, *, masks: bool = True, labels_index: int | None = None) -> None:
        """Raise a TypeError for targets that the transform cannot keep aligned with the images.

        Bounding boxes and key points are always rejected.

        Args:
            reason: The clause that follows "because" in the error message.
            masks: Whether to reject masks too.
            labels_index: The index of the labels, which may have the shape of a mask unless they are a `Mask`.
        """
        for index, leaf in enumerate(self._leaves):
            if leaf.kind in _COORDINATE_KINDS:
                raise TypeError(f"{self.method} does not take {leaf.kind}, because {reason}")
            if masks and index in self._mask_indices and (index != labels_index or leaf.kind == "Mask"):
                raise TypeError(f"{self.method} does not take masks or a second image, because {reason}")

    def find_labels(self, *, dense: bool = False) -> int | None:
        """Find the labels, which are under a key that contains "label" or "target", or follow the images.

        Args:
            dense: Whether the labels may have the shape of a mask, as regression targets may.

        Returns:
            The index of the leaf that holds the labels, or None if there is none.
        """
        named, positional = [], []
        for index in self._other_indices:
            if not dense and index in self._mask_indices:
                continue
            key, value, _ = self._leaves[index]
            if not key:
                positional.append(index)
            elif ("label" in key or "target" in key) and not isinstance(value, str):
                named.append(index)
        if len(named) > 1:
            keys = sorted({self._leaves[index].key for index in named})
            raise ValueError(f"{self.method} needs one tensor of labels, got {len(named)} items under the keys {keys}")
        candidates = named or positional
        return candidates[0] if candidates else None

    def __getitem__(self, index: int) -> Any:
        return self._leaves[index].value

    def rebuild(
        self, images: Tensor, *, masks: list[Tensor] | None = None, replace: dict[int, Tensor] | None = None
    ) -> Any:
        """Rebuild the inputs with new images, masks and labels. All other items pass through.

        Args:
            images: The transformed batch, of the shape of `self.images`.
            masks: The transformed masks, in the order of `self.masks`. None keeps the original masks.
            replace: New values for other leaves, such as the labels, by index.

        Returns:
            The inputs in their original structure and types.
        """
        leaves = [leaf.value for leaf in self._leaves]
        for index, batch in zip([self._image_index, *self._mask_indices], [images, *(masks or [])], strict=False):
            leaves[index] = restore_type(batch[0] if self.is_single else batch, leaves[index])
        for index, value in (replace or {}).items():
            leaves[index] = value
        return _unflatten(self._tree, iter(leaves).__next__)


class _Leaf(NamedTuple):
    """One item of the inputs, with its lower-case dict key (empty outside a dict) and its `kind_of`."""

    key: str
    value: Any
    kind: str


def _is_list_of_samples(item: Any) -> bool:
    """Return whether this is what a DataLoader passes to `collate_fn`. `[images, labels]` is a batch instead."""
    if not isinstance(item, list) or not item:
        return False
    if all(isinstance(sample, tuple | list | Mapping) for sample in item):
        for _, leaf in _flatten(item[0], ""):
            kind = kind_of(leaf)
            # Collating would turn these into plain tensors, which would be mistaken for labels or NCHW images.
            if kind in _COORDINATE_KINDS or (kind == "NumPy" and leaf.ndim > 2):
                raise TypeError(f"as a collate_fn, a transform takes (C, H, W) tensors and their labels, got {kind}")
        return True
    first = item[0]
    for sample in item:
        if kind_of(sample) not in ("Tensor", "Image", "Video"):
            return False
        if (sample.ndim, sample.dtype) != (first.ndim, first.dtype):
            return False
    if first.ndim != 3:
        return False
    shapes = {tuple(image.shape) for image in item}
    if len(shapes) > 1:
        raise ValueError(
            f"the images in a list must have the same shape, got {sorted(shapes)}. Pass them one at a time instead."
        )
    return True


def _flatten(tree: Any, key: str) -> Iterator[tuple[str, Any]]:
    """Yield each leaf of nested tuples, lists and mappings, with the key of the innermost mapping around it."""
    if isinstance(tree, tuple | list):
        for item in tree:
            yield from _flatten(item, key)
    elif not isinstance(tree, Tensor) and isinstance(tree, Mapping):
        for name, item in tree.items():
            yield from _flatten(item, str(name).lower())
    else:
        yield key, tree


def _unflatten(tree: Any, next_leaf: Callable[[], Any]) -> Any:
    """Return a copy of `tree` in which each leaf is replaced by the result of `next_leaf()`."""
    if isinstance(tree, tuple | list):
        items = [_unflatten(item, next_leaf) for item in tree]
        return type(tree)(*items) if hasattr(tree, "_fields") else type(tree)(items)
    if not isinstance(tree, Tensor) and isinstance(tree, Mapping):
        mapping = copy.copy(tree) if isinstance(tree, MutableMapping) else {}
        mapping.update({name: _unflatten(item, next_leaf) for name, item in tree.items()})
        return mapping
    return next_leaf()
