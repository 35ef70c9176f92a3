"""The inputs of one call of a transform, which the transforms of a pipeline change in turn."""

import enum
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import default_collate

from mixwell.nn.targets import check_labels
from mixwell.pixels import check_channels_first, check_images
from mixwell.transforms.batch import LazyBatch
from mixwell.transforms.conversions import array_as_interleaved, kind_of, restore_type, to_tensor
from mixwell.transforms.image_list import ImageList


class Forms(enum.Enum):
    """The forms in which a transform takes its images."""

    BATCH = enum.auto()  # A tensor, which is a batch whatever its dimensions.
    ONE_OR_BATCH = enum.auto()  # Also one image of any type.
    ANY = enum.auto()  # Also a list of images of any types and sizes.


class Inputs:
    """Images alone, or images and their labels. `NestedInputs` reads everything else, which takes longer.

    Args:
        arguments: The positional arguments of the call.
        method: The name of the transform, for error messages.
        forms: The forms in which the transform takes its images.

    Attributes:
        batch: The images.
        views: Several results that stand in for the images, or None.
        is_single: Whether the images are one image or one clip, without a batch dimension.
    """

    is_plain = True
    """Whether there is certain to be nothing but the images and their labels."""
    views: list[LazyBatch] | None = None

    def __init__(self, arguments: tuple[Any, ...], method: str, forms: Forms) -> None:
        self.method, self._values = method, list(arguments)
        images = arguments[0]
        if type(images) is list or type(images) is tuple:
            images = ImageList(images)
            if len(arguments) == 2:
                self._values[1] = torch.as_tensor(arguments[1])
                check_labels(self._values[1], len(images))
        self._read_images(images, forms)

    @staticmethod
    def are_plain(arguments: tuple[Any, ...], forms: Forms) -> bool:
        """Return whether the arguments of a call are images, and at most labels beside them."""
        if len(arguments) not in (1, 2):
            return False
        images, labels = arguments[0], arguments[1] if len(arguments) == 2 else 0
        label_dimensions = labels.ndim if type(labels) is Tensor else 0 if type(labels) is int else None
        if type(images) is Tensor:
            is_single = images.ndim == 3 and forms is not Forms.BATCH
            return images.ndim > 1 and label_dimensions is not None and label_dimensions < (2 if is_single else 3)
        if type(images) is list or (type(images) is tuple and len(arguments) == 2):
            has_plain_labels = len(arguments) == 1 or label_dimensions in (1, 2) or _are_class_indices(labels)
            return forms is Forms.ANY and has_plain_labels and are_single_images(images)
        if isinstance(images, ImageList):
            return True
        return label_dimensions is not None and label_dimensions < 2 and kind_of(images) in ("PIL", "NumPy")

    def _read_images(self, images: Any, forms: Forms, *, is_collated: bool = False) -> None:
        self._original, kind = images, "List" if isinstance(images, ImageList) else kind_of(images)
        source: Any
        if forms is Forms.BATCH and kind not in ("Tensor", "Image", "Video"):
            raise TypeError(f"{self.method} mixes a batch of tensors, got a {kind} input. Use it after the DataLoader.")
        if kind == "List":
            self.is_single, source = False, images
        elif kind == "NumPy" and images.ndim == 4:
            self.is_single, source = False, array_as_interleaved(images)
        elif kind == "PIL" or kind == "NumPy":
            self.is_single, source = True, ImageList([images])
        else:
            source = images if kind == "Tensor" else to_tensor(images)
            check_images(source)
            if source.ndim == 0:
                raise ValueError("images must have shape (N, ...), got a scalar")
            if source.ndim < 3 and forms is not Forms.BATCH:
                raise ValueError(f"images must have shape (C, H, W) or (N, ..., H, W), got {tuple(source.shape)}")
            is_one_image = source.ndim == 3 and (forms is not Forms.BATCH or kind != "Tensor")
            self.is_single = not is_collated and (is_one_image or (kind == "Video" and source.ndim == 4))
            if self.is_single and forms is not Forms.BATCH:
                check_channels_first(source)
            if self.is_single and source.ndim == 4:
                source = source[None]
        self._kind = kind
        self.batch = LazyBatch(source, is_single=self.is_single and isinstance(source, Tensor) and source.ndim == 3)
        if kind == "Image" or (kind == "List" and images.are_tv_images):
            self.batch.is_tv_image = True

    def __getitem__(self, index: int) -> Any:
        return self._values[index]

    def __setitem__(self, index: int, value: Any) -> None:
        self._values[index] = value

    @property
    def masks(self) -> list[LazyBatch]:
        """The masks, each of shape `(N, ..., H, W)`."""
        return []

    def finish_masks(self) -> None:
        """Put the results of the masks so far in place of their items."""

    @property
    def has_other_tensors(self) -> bool:
        """Whether there is a tensor besides the images and masks, which could be the labels."""
        return len(self._values) == 2

    def find_labels(self, *, dense: bool = False) -> int | None:
        """Find the labels, which are under a key that contains "label" or "target", or follow the images.

        Args:
            dense: Whether the labels may have the shape of a mask, as regression targets may.

        Returns:
            The index of the item that holds the labels, or None if there is none.
        """
        return 1 if len(self._values) == 2 else None

    def take_other_images(self, labels_index: int, *, blend: bool) -> dict[int, Tensor]:
        """Find any further batches of images. From then on they count neither as masks nor as unmixed rows.

        Args:
            labels_index: The index of the labels, which are never taken.
            blend: Whether the transform blends pixels, which is valid for floats with any number of channels.

        Returns:
            Each batch as a plain tensor, by its index.
        """
        return {}

    def reject_second_image(self) -> None:
        """Raise a TypeError for a second colour image, which could be an image to transform alike or a mask."""

    def reject_spatial_targets(self, reason: str, *, masks: bool = True, labels_index: int | None = None) -> None:
        """Raise a TypeError for targets that the transform cannot keep aligned with the images.

        Bounding boxes and key points are always rejected, whether their type or their key shows what they are.

        Args:
            reason: The clause that follows "because" in the error message.
            masks: Whether to reject masks too.
            labels_index: The index of the labels, which may have the shape of a mask unless they are a `Mask`.
        """

    def reject_unmixed_rows(self, labels_index: int | None, constants: set[Any]) -> None:
        """Raise a ValueError if anything but the images, masks and labels has numbers for each image.

        Args:
            labels_index: The index of the labels, or None if there are none.
            constants: The inputs that earlier calls showed not to follow the batch size, which this call adds to. An
                epoch's last batch may then happen to have their length.
        """

    def rebuild(self) -> Any:
        """Finish the work, and return the results in the structure and the types of the inputs."""
        return self._result() if len(self._values) == 1 else (self._result(), self._values[1])

    def _result(self) -> Any:
        if self.views is None:
            return self._finish(self.batch)
        return [self._finish(view) for view in self.views]

    def _finish(self, batch: LazyBatch) -> Any:
        if not batch.is_tensor:
            if self.is_single:
                return batch.images()[0]
            if batch.holds_other_objects:
                return default_collate(batch.images(may_share=True))
            if self._kind == "NumPy" and batch.kind == "NumPy":
                return batch.array()
        result = batch.only_tensor() if self.is_single else batch.tensor()
        return restore_type(result, self._original) if self._kind in ("Image", "Video") else result


def are_single_images(items: Sequence[Any]) -> bool:
    """Return whether a list holds one or more images, and not batches, masks or labels."""
    tensor_dtypes = set()
    for item in items:
        kind = kind_of(item)
        if kind in ("Tensor", "Image", "Video") and item.ndim == 3:
            tensor_dtypes.add(item.dtype)
        elif kind != "PIL" and not (kind == "NumPy" and item.ndim in (2, 3)):
            return False
    return len(items) > 0 and len(tensor_dtypes) <= 1


def _are_class_indices(labels: Any) -> bool:
    if isinstance(labels, np.ndarray):
        return labels.ndim == 1 and labels.dtype.kind in "iu"
    return isinstance(labels, list | tuple) and all(isinstance(label, int | np.integer) for label in labels)
