"""The crops, flips and resize that a batch has asked for since its last stage."""

import functools

import numpy as np

from mixwell.checks import Array
from mixwell.kernels import windows
from mixwell.kernels.stages import Resample, Size, Take
from mixwell.kernels.windows import Filter, Padding


@functools.lru_cache(maxsize=64)
def _constant(count: int, value: int | float, dtype: type) -> Array:
    return np.full(count, value, dtype)


class Window:
    """Geometric steps that together are one stage, and give the same values as they would one after another.

    Args:
        sizes: The height and width of each image, int64 of shape `(N, 2)`.
    """

    _sampling: Filter | None = None
    _padding = Padding.CONSTANT
    _fill: Array | None = None
    _is_cropped = False
    _is_flipped = False

    def __init__(self, sizes: Array) -> None:
        self._windows = windows.whole(sizes)

    def flip(self, flipped: Array, axis: int) -> None:
        """Reverse one axis of the images for which `flipped` is true."""
        windows.flip(self._windows, flipped, axis)
        self._is_flipped = True

    def crop(self, boxes: Array) -> None:
        """Keep a box of each image. It must lie inside the image, unless `pad` has just been called."""
        windows.crop(self._windows, boxes)
        self._is_cropped = True

    @property
    def can_pad(self) -> bool:
        """Whether `pad` may be called. Only the source's own border can be padded."""
        return not self._is_cropped and self._sampling is None

    def pad(self, padding: Padding, fill: Array) -> None:
        """Say what lies outside the images. `fill` is float64 of shape `(C,)`."""
        self._padding, self._fill = padding, fill

    def can_resize(self, sampling: Filter) -> bool:
        """Return whether `resize` may be called. The nearest pixel is not the same in a mirror image."""
        is_asymmetric = self._is_flipped and sampling <= Filter.NEAREST_EXACT
        return self._sampling is None and self._fill is None and not is_asymmetric

    def resize(self, sizes: Array, sampling: Filter) -> None:
        """Resize each image to its row of `sizes`."""
        windows.resize(self._windows, sizes)
        self._sampling = sampling

    def stage(self, size: Size, channels: int) -> Take | Resample:
        """Return the stage, for images that come out at this size."""
        sampling = int(self._sampling or Filter.NEAREST)
        if sampling > Filter.NEAREST_EXACT:
            return Resample(self._windows, size, sampling, _constant(len(self._windows), 1, np.int64))
        fill = _constant(channels, 0, np.float64) if self._fill is None else self._fill
        return Take(self._windows, size, sampling, int(self._padding), fill)
