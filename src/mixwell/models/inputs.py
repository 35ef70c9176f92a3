"""List the images that a user hands to `predict` or `explain`."""

import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image
from torch import Tensor

from mixwell.data.open import find_image_files


class GivenImage(NamedTuple):
    """One image, in any form that `Preprocessing` takes, and its file if it was given as one."""

    image: Any
    path: str | None


def list_images(images: Any) -> list[GivenImage]:
    """List the images in a file, a folder, encoded bytes, a PIL image, an array, a tensor, a batch or a list of those.

    An array or a tensor with four dimensions is a batch, and any other is one image.
    """
    return list(_iterate_images(images))


def _iterate_images(images: Any) -> Iterator[GivenImage]:
    if isinstance(images, str | os.PathLike):
        yield from (GivenImage(str(file), str(file)) for file in _list_files(Path(images)))
    elif isinstance(images, Tensor | np.ndarray) and _holds_pixels(images):
        batch = images if images.ndim == 4 else [images]
        yield from (GivenImage(image, None) for image in batch)
    elif isinstance(images, Image.Image | bytes):
        yield GivenImage(images, None)
    elif isinstance(images, Iterable) and not isinstance(images, Mapping):
        for item in images:
            yield from _iterate_images(item)
    else:
        raise TypeError(
            "the images must be files, folders, PIL images, arrays or tensors, without their labels, got "
            f"{type(images).__name__}"
        )


def _holds_pixels(array: Tensor | np.ndarray) -> bool:
    """A table's column of paths or of images is an array too."""
    return isinstance(array, Tensor) or array.dtype.kind in "biuf"


def _list_files(path: Path) -> list[Path]:
    if not path.exists():
        raise ValueError(f"there is no file or folder {str(path)!r}")
    files = find_image_files(path) if path.is_dir() else [path]
    if not files:
        raise ValueError(f"{path} holds no images")
    return files
