"""Find the images, labels and masks in nested inputs, and rebuild the same structure afterwards."""

import functools
import os
import re
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import default_collate

from mixwell.transforms.batch import LazyBatch
from mixwell.transforms.conversions import kind_of, restore_type, to_tensor
from mixwell.transforms.image_list import ImageList
from mixwell.transforms.inputs import Forms, Inputs, are_single_images
from mixwell.transforms.structure import ItemPath, children, flatten, item_at, replace_at, unflatten

_IMAGE_KINDS = {"Tensor", "NumPy", "PIL", "Image", "Video", "List"}
_COORDINATE_KINDS = {"BoundingBoxes", "KeyPoints"}
_COORDINATE_WORD = re.compile(
    r"(b|bnd|bounding)?box(es)?|xyxy|xywh|(keypoint|kpt?|landmark|joint|point|polygon|roi)s?", re.I
)
_NON_SPATIAL_WORD = re.compile(r"(id|index|feature|feat|embedding|name|count|time)s?|indices", re.I)
_IMAGE_KEYS = {"image", "images", "img", "pixel_values", "video"}


class NestedInputs(Inputs):
    """Inputs of any structure, flattened into a list of leaves.

    The images are the first item or, in a dict, the item under a common key such as "image". Any other image-like item
    is a mask. The arguments are those of `Inputs`, and `passthrough`: the keys, and the positions in the outermost
    tuple or list, of the items to leave alone.
    """

    is_plain = False

    def __init__(
        self, arguments: tuple[Any, ...], method: str, forms: Forms, passthrough: Sequence[str | int] = ()
    ) -> None:
        self.method = method
        self._tree: Any = arguments[0] if len(arguments) == 1 else arguments
        is_sample_list = _is_list_of_samples(self._tree, forms)
        if is_sample_list:
            self._tree = _collate(list(self._tree))
        self._find_leaves(passthrough)
        if forms is Forms.ANY and not is_sample_list and self._gather_image_list():
            self._find_leaves(passthrough)
        self._values = [leaf.value for leaf in self._leaves]
        self._read_images(self[self._image_index], forms, is_collated=is_sample_list)
        self._other_indices = [index for index in self._indices if index != self._image_index]
        self._mask_indices = [index for index in self._other_indices if self._is_mask(self._leaves[index])]
        self._masks: dict[int, LazyBatch] = {}

    def _find_leaves(self, passthrough: Sequence[str | int]) -> None:
        self._leaves = [_Leaf.of(path, value) for path, value in flatten(self._tree)]
        self._indices = [index for index, leaf in enumerate(self._leaves) if not self._is_named(leaf, passthrough)]
        self._image_index = self._find_image()

    def _gather_image_list(self) -> bool:
        """If the image is one of a list of images, make that list one leaf, and return whether it is."""
        path = self._leaves[self._image_index].path[:-1]
        container = item_at(self._tree, path)
        if isinstance(container, list) and any(item is None for item in container):
            position = [item is None for item in container].index(True)
            raise TypeError(f"{self.method} got a list with None at position {position}, in place of an image")
        if not path or not isinstance(container, list | tuple) or not are_single_images(container):
            return False
        self._tree = replace_at(self._tree, path, ImageList(container))
        return True

    @property
    def _shape(self) -> tuple[int, ...]:
        """The shape of the images so far. Where they differ in size, it is that of the first."""
        self.batch.check()
        if self.batch.size is None:
            return self.batch.count, self.batch.channels, *self.batch.sizes[0].tolist()
        return self.batch.shape

    @property
    def _sizes(self) -> list[list[int]]:
        self.batch.check()
        return self.batch.sizes.tolist()

    def _is_named(self, leaf: "_Leaf", names: Sequence[str | int]) -> bool:
        """Return whether one of `names` is a key on the way to a leaf, or its position or field in the inputs."""
        if not names or not leaf.path:
            return False
        steps = [leaf.path[0], *leaf.keys]
        if hasattr(self._tree, "_fields"):
            steps.append(self._tree._fields[leaf.path[0]])
        return any(step in names for step in steps)

    def _find_image(self) -> int:
        """Return the index of the leaf that holds the images."""
        leaves = [(index, self._leaves[index]) for index in self._indices]
        candidates = [(index, leaf) for index, leaf in leaves if leaf.kind in _IMAGE_KINDS and "mask" not in leaf.key]
        if not candidates:
            got = ", ".join(type(leaf.value).__name__ for leaf in self._leaves[:3]) or "nothing"
            raise TypeError(f"{self.method} needs images (a tensor, PIL image or NumPy array), got {got}")
        for index, leaf in candidates:
            if leaf.key in _IMAGE_KEYS:
                return index
        for index, leaf in candidates:
            if getattr(leaf.value, "ndim", 2) > 1 and not leaf.has_coordinate_key:  # A PIL image has no ndim.
                return index
        return candidates[0][0]

    def _is_mask(self, leaf: "_Leaf") -> bool:
        """Return whether a leaf other than the images is a mask, judging by its type, key and shape."""
        if leaf.kind not in ("Tensor", "NumPy"):
            return leaf.kind in ("Mask", "PIL", "Image", "Video", "List")
        shape = tuple(leaf.value.shape)
        if len(shape) == 2 and not self.is_single:  # It may be one image's mask, in a list of them.
            is_in_list = len(leaf.path) > 1 and isinstance(leaf.path[-1], int)
            return is_in_list and ("mask" in leaf.key or list(shape) in self._sizes)
        if len(shape) < 2:
            return False
        is_positional_image = not leaf.key and len(shape) > 2
        return "mask" in leaf.key or is_positional_image or self._shape[-2:] in (shape[-2:], shape[-3:-1])

    def _is_coordinates(self, leaf: "_Leaf") -> bool:
        """Return whether a leaf is part of plain boxes or key points, and not one number such as their count."""
        if not leaf.has_coordinate_key or _is_text(leaf.value):
            return False
        is_in_list = isinstance(leaf.path[-1], int)
        shape = tuple(getattr(leaf.value, "shape", ()))
        is_one_number = not shape or (not self.is_single and shape == (self.batch.count,))
        return is_in_list or not is_one_number

    def _is_like_images(self, leaf: "_Leaf", *, any_floats: bool = False) -> bool:
        """Return whether a leaf is another batch of images, and not masks, whose values may be class indices."""
        if leaf.kind not in ("Tensor", "Image", "Video") or "mask" in leaf.key or leaf.has_coordinate_key:
            return False
        batch, shape = leaf.value, self._shape
        if batch.ndim != len(shape) or batch.ndim < 3 or len(batch) != shape[0]:
            return False
        channel_axis = -1 if batch.shape[-1] <= 4 < batch.shape[1] else 1
        is_alike = batch.shape[channel_axis] == shape[channel_axis] and batch.dtype == self.batch.dtype
        return leaf.kind != "Tensor" or is_alike or (any_floats and batch.is_floating_point())

    def take_other_images(self, labels_index: int, *, blend: bool) -> dict[int, Tensor]:
        batches = {}
        for index in self._other_indices:
            if index != labels_index and self._is_like_images(self._leaves[index], any_floats=blend):
                batches[index] = to_tensor(self[index])
        self._other_indices = [index for index in self._other_indices if index not in batches]
        self._mask_indices = [index for index in self._mask_indices if index not in batches]
        return batches

    @property
    def masks(self) -> list[LazyBatch]:
        for index in self._mask_indices:
            if index not in self._masks:
                self._masks[index] = self._read_mask(index)
        return [self._masks[index] for index in self._mask_indices]

    def _read_mask(self, index: int) -> LazyBatch:
        is_list = self._leaves[index].kind == "List" or (not self.is_single and getattr(self[index], "ndim", 2) == 2)
        if is_list or isinstance(self._leaves[self._image_index].value, ImageList):
            raise TypeError(
                f"{self.method} takes a mask beside one image, or a tensor of masks beside a batch tensor, but not "
                "lists of them. Call it on each image and its mask."
            )
        mask, shape = to_tensor(self[index], batched=not self.is_single, mask=True), self._shape
        mask = mask[None] if self.is_single else mask
        if len(mask) != shape[0] or mask.shape[-2:] != shape[-2:]:
            raise ValueError(
                f"masks must match the images in batch size, height and width, "
                f"got masks of shape {tuple(mask.shape)} for images of shape {shape}"
            )
        return LazyBatch(mask[:, None] if mask.ndim == 3 else mask, is_mask=True)

    def finish_masks(self) -> None:
        for index, masks in self._masks.items():
            original, result = self[index], masks.tensor()
            result = result[0] if self.is_single else result
            if isinstance(original, Tensor) and original.ndim < result.ndim:
                result = result.squeeze(-3)
            self[index] = restore_type(result, original)
        self._masks = {}

    @property
    def has_other_tensors(self) -> bool:
        return any(isinstance(self[index], Tensor) for index in self._other_indices if index not in self._mask_indices)

    def reject_second_image(self) -> None:
        for index in self._mask_indices:
            leaf = self._leaves[index]
            if leaf.kind != "Mask" and "mask" not in leaf.key and _is_colour_image(leaf, self.is_single):
                raise TypeError(
                    f"{self.method} got a second image. If it is a mask, wrap it in tv_tensors.Mask or put it under a "
                    "key that contains 'mask'. To transform two images alike, get a plan from draw() and pass it as "
                    "plan= to a call for each."
                )

    def reject_spatial_targets(self, reason: str, *, masks: bool = True, labels_index: int | None = None) -> None:
        for index in self._other_indices:
            leaf = self._leaves[index]
            if leaf.kind in _COORDINATE_KINDS:
                raise TypeError(f"{self.method} does not take {leaf.kind}, because {reason}")
            if index != labels_index and index not in self._mask_indices and self._is_coordinates(leaf):
                raise TypeError(
                    f"{self.method} does not take boxes or key points, such as those under {leaf.keys[-1]!r}, "
                    f"because {reason}"
                )
            if masks and index in self._mask_indices and (index != labels_index or leaf.kind == "Mask"):
                raise TypeError(f"{self.method} does not take masks or a second image, because {reason}")

    def reject_unmixed_rows(self, labels_index: int | None, constants: set[Any]) -> None:
        for index in self._other_indices:
            leaf = self._leaves[index]
            if index == labels_index or index in self._mask_indices or _is_text(leaf.value):
                continue
            signature = leaf.path, tuple(getattr(leaf.value, "shape", ()))
            if not _has_rows(leaf.value, self.batch.count) and not self._is_in_list_of_rows(leaf):
                constants.add(signature)
            if signature in constants:
                continue
            names = [leaf.name]
            if labels_index is not None and not leaf.keys and not self._leaves[labels_index].keys:
                names = sorted({self._leaves[labels_index].name, leaf.name}, key=str)  # Either could be the labels.
            raise ValueError(
                f"{self.method} mixes the images, their masks and one tensor of labels, but input {leaf.name!r} also "
                f"has a row for each image. Say which input stays unmixed, with "
                f"{' or '.join(f'passthrough=[{name!r}]' for name in names)}. To mix that input too, get a plan from "
                "draw(), pass it to the call as plan=, and call mix_targets(rows, plan) with floats or one-hot rows."
            )

    def _is_in_list_of_rows(self, leaf: "_Leaf") -> bool:
        """Return whether a leaf is inside a tuple or list with an item for each image, other than the batch itself."""
        image_path, container = self._leaves[self._image_index].path, self._tree
        for depth, step in enumerate(leaf.path):
            holds_images = image_path[:depth] == leaf.path[:depth]
            if isinstance(step, int) and len(container) == self.batch.count and not holds_images:
                return True
            container = item_at(container, (step,))
        return False

    def find_labels(self, *, dense: bool = False) -> int | None:
        named, positional = [], []
        for index in self._other_indices:
            if not dense and index in self._mask_indices:
                continue
            key = self._leaves[index].key
            if _is_text(self[index]) or (not dense and self._is_coordinates(self._leaves[index])):
                continue
            if not key:
                positional.append(index)
            elif "label" in key or "target" in key:
                named.append(index)
        if len(named) > 1 and any(isinstance(self[index], Tensor) for index in named):
            keys = sorted({self._leaves[index].keys[-1] for index in named})
            raise ValueError(
                f"{self.method} needs one tensor of labels, got {len(named)} items under the keys {keys}. "
                "Name those that should stay unmixed in passthrough=."
            )
        tensors = [index for index in positional if isinstance(self[index], Tensor)]
        # Regression targets may look like a second batch of images, but any other tensor is the likelier choice.
        likely = [index for index in tensors if not self._is_like_images(self._leaves[index], any_floats=True)]
        candidates = named or likely or tensors or positional
        return candidates[0] if candidates else None

    def rebuild(self) -> Any:
        self.finish_masks()
        values = list(self._values)
        for index in self._other_indices:
            if isinstance(values[index], ImageList):  # Collating left these images apart.
                values[index] = LazyBatch(values[index]).tensor()
        values[self._image_index] = self._result()
        return unflatten(self._tree, iter(values).__next__)


class _Leaf(NamedTuple):
    """One item of the inputs.

    Attributes:
        path: Where it is in the inputs.
        keys: The dict keys and field names in `path`.
        key: The last of them in lower case, or "" if there is none.
        value: The item.
        kind: Its `kind_of`, or "List" for separate images.
        has_coordinate_key: Whether one of `keys` names boxes or key points.
    """

    path: ItemPath
    keys: list[str]
    key: str
    value: Any
    kind: str
    has_coordinate_key: bool

    @classmethod
    def of(cls, path: ItemPath, value: Any) -> "_Leaf":
        keys = [step for step in path if isinstance(step, str)]
        return cls(
            path,
            keys,
            keys[-1].lower() if keys else "",
            value,
            "List" if isinstance(value, ImageList) else kind_of(value),
            any(map(_is_coordinate_key, keys)),
        )

    @property
    def name(self) -> str | int:
        """What `passthrough` calls the item: its key, or else its position in the outermost container."""
        return self.keys[-1] if self.keys else self.path[0]


def _is_colour_image(leaf: _Leaf, is_single: bool) -> bool:
    value = leaf.value.images[0] if leaf.kind == "List" else leaf.value
    if kind_of(value) == "PIL":
        return value.mode == "RGB"
    if leaf.kind in ("Image", "Video"):
        return True
    if value.ndim < (3 if is_single or leaf.kind == "List" else 4):
        return False
    if isinstance(value, Tensor):
        return value.shape[-3] == 3 and (value.dtype == torch.uint8 or value.is_floating_point())
    return value.shape[-1] == 3 and (value.dtype == np.uint8 or value.dtype.kind == "f")


def _is_list_of_samples(item: Any, forms: Forms) -> bool:
    """Return whether this is what a DataLoader passes to `collate_fn`. `[images, labels]` is a batch instead."""
    if not isinstance(item, list) or not item:
        return False
    if all(children(sample) is not None for sample in item):
        if isinstance(item[0], list) and len(item) == 2 and are_single_images(item[0]) and forms is Forms.ANY:
            return are_single_images(item[1])  # Otherwise they are a list of images and a list of labels.
        for _, leaf in flatten(item[0]):
            kind = kind_of(leaf)
            # Collating would turn these into plain tensors, which would be mistaken for labels or NCHW images.
            if kind in _COORDINATE_KINDS or (kind == "NumPy" and leaf.ndim > 2 and forms is not Forms.ANY):
                raise TypeError(f"as a collate_fn, a transform takes (C, H, W) tensors and their labels, got {kind}")
        return True
    if not all(isinstance(sample, Tensor) for sample in item) or not are_single_images(item):
        return False
    shapes = {tuple(image.shape) for image in item}
    if len(shapes) > 1:
        raise ValueError(
            f"the images in a list must have the same shape, got {sorted(shapes)}. Pass them one at a time instead."
        )
    return True


def _collate(samples: list[Any]) -> Any:
    """Collate as a DataLoader does, but keep apart the images that it cannot stack, or would stack channels-last."""
    image_lists = {}
    for path, leaf in flatten(samples[0]):
        if kind_of(leaf) == "PIL" or getattr(leaf, "ndim", 0) == 3:
            column = [item_at(sample, path) for sample in samples]
            if not isinstance(leaf, Tensor) or len({image.shape for image in column}) > 1:
                image_lists[path] = ImageList(column)
    for path in image_lists:
        samples = [replace_at(sample, path, 0) for sample in samples]
    batch = default_collate(samples)
    for path, images in image_lists.items():
        batch = replace_at(batch, path, images)
    return batch


@functools.lru_cache(maxsize=256)
def _is_coordinate_key(key: str) -> bool:
    """Return whether a key such as "gt_bboxes" or "keyPoints" names coordinates, which "roi_features" does not."""
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", key)
    if any(_NON_SPATIAL_WORD.fullmatch(word) for word in words):
        return False
    return any(_COORDINATE_WORD.fullmatch(word) for word in words)


def _is_text(value: Any) -> bool:
    """Return whether a leaf is text, an array of text, a file's path or None. No loss can read those."""
    if isinstance(value, np.ndarray):
        return all(map(_is_text, value.flat)) if value.dtype == object else value.dtype.kind in "SU"
    return value is None or isinstance(value, str | bytes | os.PathLike)


def _has_rows(value: Any, count: int) -> bool:
    """Return whether a leaf has `count` rows, or is an object that holds an array with so many."""
    if isinstance(value, Tensor | np.ndarray):
        return value.shape[:1] == (count,)
    if isinstance(value, Collection) and len(value) == count:  # Such as a pandas column.
        return not all(map(_is_text, value))
    attributes = getattr(value, "__dict__", {}).values()
    return any(isinstance(item, Tensor | np.ndarray) and _has_rows(item, count) for item in attributes)
