"""Read a data set's images for a pipeline: through the cache, and at the smallest scale that loses no detail.

A pipeline draws its crops from an image's full size. Only then is the image read, reduced by the power of two that the
crop at hand allows. A small crop of a large photograph therefore keeps its detail, and a large one is quick.
"""

import functools
import math
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch

from mixwell.checks import Array
from mixwell.data.dataset import ImageSet
from mixwell.data.decode import DEFAULT_OPTIONS, DecodeOptions, read_rgb
from mixwell.data.formats import jpeg_size
from mixwell.data.scan import MEMORY_BYTES
from mixwell.kernels.stages import Size
from mixwell.pixels import SMALL_IMAGE_MAX_SIDE
from mixwell.transforms.image_list import Description, ImageList

PIXELS_PER_GROUP = 1 << 22
"""A batch is read and cropped in groups of about this many pixels, so that its full-size images are never all held."""
_MIN_OVERSAMPLING = 1.5  # A crop keeps this many pixels along a side for each pixel of the output.


_options_lock = threading.Lock()


class _NeedsOptionsError(Exception):
    """An image has 16 bits, and the value that stands for white is not known yet."""


class ImageReader:
    """Reads the images of a set as uint8 `(H, W, 3)` arrays. Threads may share it if they may read the set.

    Args:
        images: The set. If it has not been scanned, each image's size is found when the image is first read.
        options: How stored pixel values become bytes, or a function that finds that out. The function is called at
            the first 16-bit image, since only those depend on it.
    """

    def __init__(self, images: ImageSet, options: DecodeOptions | Callable[[], DecodeOptions]) -> None:
        self.images, self._options = images, options
        self._sizes: list[Size | None] = list(images.sizes) or [None] * len(images)
        self._in_memory: dict[int, Array] = {}

    def groups(self, rows: Iterable[int]) -> Iterator["StoredImages"]:
        """Yield the images at these positions in order, a group at a time."""
        group, num_pixels = StoredImages(self), 0
        for row in rows:
            height, width = group.append(row)
            num_pixels += height * width
            if num_pixels >= PIXELS_PER_GROUP:
                yield group
                group, num_pixels = StoredImages(self), 0
        if len(group):
            yield group

    def find_size(self, row: int) -> tuple[Size, Array | None]:
        """Return an image's size, and its pixels if it had to be decoded to find that."""
        size, decoded = self._sizes[row], []

        def measure(item: Any) -> Array:
            size_in_header = jpeg_size(item)
            if size_in_header is not None:
                return np.array(size_in_header)
            image, peak = read_rgb(item, DEFAULT_OPTIONS if callable(self._options) else self._options)
            if peak is None:
                decoded.append(np.asarray(image))
            return np.array(image.size[::-1])

        if size is None:
            height, width = self.images.read(
                row, measure, "size", lambda size: not self._stays_in_memory(size)
            ).tolist()
            size = self._sizes[row] = height, width
        return size, decoded[0] if decoded else None

    def read(self, row: int, size: Size, reduction: int, decoded: Array | None = None) -> Array:
        """Return an image of a known size, with each side divided by its `reduction_for` and rounded up."""
        if not self._stays_in_memory(size):
            return self._read(row, size, reduction, decoded, is_cached=True)
        if row not in self._in_memory:
            self._in_memory[row] = self._read(row, size, 1, decoded, is_cached=False)
        return self._in_memory[row]

    def reduction_for(self, size: Size, max_reduction: float) -> int:
        """Return the power of two by which to reduce an image that the pipeline shrinks by `max_reduction`."""
        if max_reduction < 2 * _MIN_OVERSAMPLING or self._stays_in_memory(size):
            return 1
        return 2 ** int(math.log2(max_reduction / _MIN_OVERSAMPLING))

    def _stays_in_memory(self, size: Size | Array) -> bool:
        """Return whether an image is small enough to keep. A file in the cache would cost more than decoding it."""
        return max(size) <= SMALL_IMAGE_MAX_SIDE and 3 * size[0] * size[1] * len(self._sizes) <= MEMORY_BYTES

    def _read(self, row: int, size: Size, reduction: int, decoded: Array | None, *, is_cached: bool) -> Array:
        options = None if callable(self._options) else self._options
        decode = functools.partial(self._decode, size=size, reduction=reduction, decoded=decoded, options=options)
        try:
            pixels = self.images.read(row, decode, ("reduced", reduction, options) if is_cached else None)
        except _NeedsOptionsError:
            self._find_options()
            return self._read(row, size, reduction, decoded, is_cached=is_cached)
        if pixels.shape != (*_reduced_size(size, reduction), 3):
            raise ValueError(f"{self.images.names[row]} has changed its size since it was first read.")
        return pixels

    def _find_options(self) -> None:
        with _options_lock:
            if callable(self._options):
                self._options = self._options()

    def _decode(
        self, item: Any, size: Size, reduction: int, decoded: Array | None, options: DecodeOptions | None
    ) -> Array:
        if decoded is not None and reduction == 1:
            return decoded
        min_side = min(size) // reduction if reduction > 1 else None
        image, peak = read_rgb(item if decoded is None else decoded, options or DEFAULT_OPTIONS, min_side)
        if peak is not None and options is None:  # The result must not be cached as one that needs no options.
            raise _NeedsOptionsError
        while reduction > 1 and (image.height, image.width) != size:  # A JPEG comes reduced, by up to 8.
            size, reduction = _reduced_size(size, 2), reduction // 2
        return np.asarray(image.reduce(reduction) if reduction > 1 else image)


def _reduced_size(size: Size, reduction: int) -> Size:
    return -(-size[0] // reduction), -(-size[1] // reduction)


class StoredImages(ImageList):
    """Some images of a set, which are read when the pipeline has said how much of their detail it needs.

    Attributes:
        rows: Their positions in the set.
        sizes: Their full sizes.
    """

    can_reduce = True
    are_tv_images = False

    def __init__(self, reader: ImageReader) -> None:
        self._reader = reader
        self.rows: list[int] = []
        self.sizes: list[Size] = []
        self._decoded: list[Array | None] = []
        self._reductions: Array | None = None

    def append(self, row: int) -> Size:
        """Add an image, and return its size."""
        size, decoded = self._reader.find_size(row)
        self.rows.append(row)
        self.sizes.append(size)
        self._decoded.append(decoded)
        return size

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def kind(self) -> str:
        return "PIL"

    def describe(self) -> Description:
        return Description(self.sizes, 3, torch.uint8)

    def load(self, max_reductions: Array | None) -> tuple[Sequence[Any], Array | None]:
        """Return the images, each of which is read when it is due. Shared ones are read now, unless they have been."""
        reductions = np.ones(len(self), np.int64)
        if max_reductions is not None:
            reductions[:] = list(map(self._reader.reduction_for, self.sizes, max_reductions.tolist()))
        if self._reductions is None or (self._reductions > reductions).any():
            images = _OnDemand(self._reader.read, self.rows, self.sizes, reductions.tolist(), self._decoded)
            self.images, self._reductions = list(images) if self.is_shared else images, reductions
        return self.images, self._reductions if self._reductions.max() > 1 else None


class _OnDemand(Sequence[Any]):
    """Like `map`, with random access."""

    def __init__(self, function: Callable[..., Any], *columns: Sequence[Any]) -> None:
        self._function, self._arguments = function, list(zip(*columns, strict=True))

    def __len__(self) -> int:
        return len(self._arguments)

    def __getitem__(self, index: Any) -> Any:
        return self._function(*self._arguments[index])
