"""A perceptual hash of an image: enough to recognise a near-duplicate by, and too little to see much in."""

from collections.abc import Iterator

import numpy as np
from scipy.fft import dct

from mixwell.checks import Array
from mixwell.data.image_info import THUMBNAIL_SIDE

_CHUNK_SIZE = 256

Window = tuple[float, float, float, float]
"""The top, bottom, left and right of a part of an image, as fractions of its sides."""
WHOLE: Window = (0.0, 1.0, 0.0, 1.0)
_MAX_SQUARE_FRACTION = 0.9  # An image whose central square takes more of its longer side than this counts as square.
_MIN_SQUARE_FRACTION = 0.3  # A narrower square covers too few of the thumbnail's pixels to be recognised.
_SQUARE_FRACTION_STEPS = 48


class LowFrequencies:
    """The DCT coefficients of a thumbnail whose two frequencies sum to between 1 and `max_frequency`.

    Attributes:
        basis: The first rows of the DCT matrix.
        mask: Which coefficients of the square that `basis` gives are kept.
        horizontal: The horizontal frequency of each kept coefficient.
        radius: The length of each kept coefficient's frequency vector.
    """

    def __init__(self, max_frequency: int) -> None:
        self.basis = dct(np.eye(THUMBNAIL_SIDE, dtype=np.float32), norm="ortho", axis=0)[: max_frequency + 1]
        vertical, horizontal = np.mgrid[: len(self.basis), : len(self.basis)]
        self.mask = (vertical + horizontal > 0) & (vertical + horizontal <= max_frequency)
        self.horizontal = horizontal[self.mask]
        self.radius = np.hypot(vertical, horizontal)[self.mask]

    def transform(self, thumbnails: Array, window: Window = WHOLE) -> Array:
        """Return the kept coefficients of a window of each thumbnail."""
        vertical, horizontal = self.basis @ _stretch(*window[:2]), self.basis @ _stretch(*window[2:])
        horizontal = np.ascontiguousarray(horizontal.T)
        spectra = (vertical @ chunk.astype(np.float32) @ horizontal for chunk in _chunks(thumbnails))
        return np.concatenate([spectrum[:, self.mask] for spectrum in spectra])


def _stretch(start: float, stop: float) -> Array:
    """Return the matrix that averages a span of a thumbnail's side onto a whole side."""
    edges = np.linspace(start, stop, THUMBNAIL_SIDE + 1) * THUMBNAIL_SIDE
    covered = (edges[:, None] - np.arange(THUMBNAIL_SIDE)).clip(0, 1)
    return (np.diff(covered, axis=0) / (stop - start)).astype(np.float32)


def square_windows(sizes: Array, zoom: float = 1.0) -> Iterator[tuple[Window, Array]]:
    """Yield the central squares of the images that are not square, each with the rows that it applies to.

    Args:
        sizes: The height and the width of each image.
        zoom: The square's side, as a fraction of the image's shorter side.
    """
    fractions = np.rint(_SQUARE_FRACTION_STEPS * sizes.min(1, keepdims=True) / sizes) / _SQUARE_FRACTION_STEPS
    shapes, shape_indices = np.unique(fractions, axis=0, return_inverse=True)
    for index, shape in enumerate(shapes):
        if _MIN_SQUARE_FRACTION <= shape.min() <= _MAX_SQUARE_FRACTION:
            top, left = ((1 - zoom * shape) / 2).tolist()
            yield (top, 1 - top, left, 1 - left), np.flatnonzero(shape_indices.ravel() == index)


class PerceptualHash:
    """A hash that holds a thumbnail's lowest frequencies as int8.

    Attributes:
        length: The number of bytes in a hash.
    """

    def __init__(self, max_frequency: int) -> None:
        self._frequencies = LowFrequencies(max_frequency)
        self._radius = self._frequencies.radius.astype(np.float32)
        # The highest frequencies fade. A hard edge would ring, and rings do not move with a crop.
        self._fade = np.exp(-((self._radius / max_frequency) ** 2))
        self.length = len(self._radius)

    def encode(self, thumbnails: Array, window: Window = WHOLE) -> Array:
        """Return the hash of a window of each thumbnail."""
        values = self._frequencies.transform(thumbnails, window) * self._radius
        return np.rint(127 * values / np.abs(values).max(1, keepdims=True).clip(8)).astype(np.int8)

    def decode(self, hashes: Array) -> Array:
        """Return the blurred thumbnail that each hash describes."""
        return np.concatenate([self._decode_chunk(chunk) for chunk in _chunks(hashes)])

    def _decode_chunk(self, hashes: Array) -> Array:
        basis, mask = self._frequencies.basis, self._frequencies.mask
        spectra = np.zeros((len(hashes), *mask.shape), np.float32)
        spectra[:, mask] = hashes / self._radius * self._fade
        pixels = basis.T @ spectra @ basis
        return np.rint(127.5 + 127.5 * pixels / np.abs(pixels).max((1, 2), keepdims=True).clip(1)).astype(np.uint8)


def _chunks(array: Array) -> list[Array]:
    """Divide an array along its first axis, to bound the memory that its floating-point copy takes."""
    return np.array_split(array, len(array) // _CHUNK_SIZE + 1)
