"""Find the images, labels and masks in whatever a pipeline passes, and give the same kinds back."""

import copy
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from typing import Any, NamedTuple

from torch import Tensor
from torch.utils.data import default_collate

from mixwell.pixels import check_images
from mixwell.transforms.kinds import kind_of, like, to_tensor

_PICTURES = {"Tensor", "NumPy", "PIL", "Image", "Video"}
_GEOMETRY = {"BoundingBoxes", "KeyPoints"}
_IMAGE_KEYS = {"image", "images", "img", "pixel_values", "video"}


class Inputs:
    """The inputs of one call, taken apart.

    The images are the first item, or in a dict the one under a usual key. A mask is any other item that is
    picture-like. `images` and `masks` are plain batched tensors.
    """

    def __init__(self, inputs: tuple[Any, ...], method: str, *, takes_one_image: bool) -> None:
        self.method = method
        self._tree: Any = inputs[0] if len(inputs) == 1 else inputs
        if collated := _is_list_of_samples(self._tree):
            self._tree = default_collate(list(self._tree))
        self._leaves = [_Leaf(key, value, kind_of(value)) for key, value in _leaves(self._tree, "")]
        self._image = self._find_image()
        _, image, kind = self._leaves[self._image]
        if kind == "PIL" and image.mode not in ("L", "RGB"):
            raise ValueError(f'{method} takes L and RGB images, got mode {image.mode}: convert("RGB") first')
        tensor = to_tensor(image)
        one_image = tensor.ndim == 3 and (takes_one_image or kind != "Tensor")
        self.single = not collated and (one_image or (kind, tensor.ndim) == ("Video", 4))
        if not takes_one_image and (self.single or kind in ("PIL", "NumPy")):
            raise TypeError(f"{method} mixes a batch of tensors, got a {kind} input: use it after the DataLoader")
        check_images(tensor)
        self.images = tensor[None] if self.single else tensor
        self._others = [index for index in range(len(self._leaves)) if index != self._image]
        self._masks = [index for index in self._others if self._is_mask(self._leaves[index])]

    def _find_image(self) -> int:
        found = [(i, leaf) for i, leaf in enumerate(self._leaves) if leaf.kind in _PICTURES and "mask" not in leaf.key]
        if not found:
            got = ", ".join(type(leaf.value).__name__ for leaf in self._leaves[:3]) or "nothing"
            raise TypeError(f"{self.method} needs images (a tensor, PIL image or NumPy array), got {got}")
        named = [i for i, leaf in found if leaf.key in _IMAGE_KEYS]
        return (named or [i for i, leaf in found if getattr(leaf.value, "ndim", 2) > 1] or [found[0][0]])[0]

    def _is_mask(self, leaf: "_Leaf") -> bool:
        if leaf.kind not in ("Tensor", "NumPy"):
            return leaf.kind in ("Mask", "PIL", "Image", "Video")
        if leaf.value.ndim < (2 if self.single else 3):
            return False
        size, shape = self.images.shape[-2:], leaf.value.shape
        return "mask" in leaf.key or (not leaf.key and len(shape) > 2) or size in (shape[-2:], shape[-3:-1])

    @property
    def masks(self) -> list[Tensor]:
        """The masks, each `(N, ..., H, W)`."""
        masks = []
        for index in self._masks:
            mask = to_tensor(self[index], batched=not self.single, mask=True)
            masks.append(mask[None] if self.single else mask)
            if len(masks[-1]) != len(self.images) or masks[-1].shape[-2:] != self.images.shape[-2:]:
                raise ValueError(
                    f"masks must match the images' count, height and width {tuple(self.images.shape)}, "
                    f"got {tuple(masks[-1].shape)}"
                )
        return masks

    @property
    def has_other_tensors(self) -> bool:
        """Whether anything but the images and masks could be labels."""
        return any(isinstance(self[index], Tensor) for index in self._others if index not in self._masks)

    def refuse_geometry(self, why: str, *, masks: bool = True, but: int | None = None) -> None:
        """Refuse boxes and key points, and by default masks, which the method could not keep right."""
        for index, leaf in enumerate(self._leaves):
            if leaf.kind in _GEOMETRY:
                raise TypeError(f"{self.method} does not take {leaf.kind}: {why}")
            if masks and index in self._masks and (index != but or leaf.kind == "Mask"):
                raise TypeError(f"{self.method} does not take masks or a second image: {why}")

    def find_labels(self, *, dense: bool = False) -> int | None:
        """Where the labels are: under a key with "label" or "target" in it, or next after the images."""
        others = [(i, self._leaves[i].key) for i in self._others if dense or i not in self._masks]
        named = [(i, key) for i, key in others if ("label" in key or "target" in key) and not isinstance(self[i], str)]
        if len(named) > 1:
            keys = sorted({key for _, key in named})
            raise ValueError(f"{self.method} needs one tensor of labels, got {len(named)} items under {keys}")
        return named[0][0] if named else next((i for i, key in others if not key), None)

    def __getitem__(self, index: int) -> Any:
        return self._leaves[index].value

    def rebuild(
        self, images: Tensor, *, masks: list[Tensor] | None = None, replace: dict[int, Tensor] | None = None
    ) -> Any:
        """The inputs again, with new images, masks and labels. All else passes through."""
        leaves = [leaf.value for leaf in self._leaves]
        for index, batch in zip([self._image, *self._masks], [images, *(masks or [])], strict=False):
            leaves[index] = like(batch[0] if self.single else batch, leaves[index])
        for index, value in (replace or {}).items():
            leaves[index] = value
        return _refill(self._tree, iter(leaves).__next__)


class _Leaf(NamedTuple):
    key: str
    value: Any
    kind: str


def _is_list_of_samples(item: Any) -> bool:
    """Whether this is what a DataLoader gives its `collate_fn`. `[images, labels]` is a batch already."""
    if not isinstance(item, list) or not item:
        return False
    if all(isinstance(x, tuple | list | Mapping) for x in item):
        for _, leaf in _leaves(item[0], ""):  # Collating would turn these into tensors that look like others.
            if (kind := kind_of(leaf)) in _GEOMETRY or (kind == "NumPy" and leaf.ndim > 2):
                raise TypeError(f"as a collate_fn, mixwell takes (C, H, W) tensors and their labels, got {kind}")
        return True
    if not all(
        kind_of(x) in ("Tensor", "Image", "Video") and (x.ndim, x.dtype) == (item[0].ndim, item[0].dtype) for x in item
    ):
        return False
    if item[0].ndim == 3 and len(shapes := {tuple(x.shape) for x in item}) > 1:
        raise ValueError(f"a list of images must be of one shape, got {sorted(shapes)}: pass them one at a time")
    return item[0].ndim == 3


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
        filled = copy.copy(tree) if isinstance(tree, MutableMapping) else {}
        filled.update({name: _refill(item, take) for name, item in tree.items()})
        return filled
    return take()
