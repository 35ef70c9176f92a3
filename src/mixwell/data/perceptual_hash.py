"""A perceptual hash of an image: enough to recognise a near-duplicate by, and too little to see much in."""

import numpy as np
from scipy.fft import dct

from mixwell.checks import Array
from mixwell.data.image_info import THUMBNAIL_SIDE

_MAX_FREQUENCY = 14
_FADE_FREQUENCY = 8  # Frequencies fade out around this one. A hard edge would ring, and rings do not move with a crop.
_CHUNK_SIZE = 4096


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

    def transform(self, thumbnails: Array) -> Array:
        """Return the kept coefficients of each thumbnail."""
        spectra = (self.basis @ chunk.astype(np.float32) @ self.basis.T for chunk in _chunks(thumbnails))
        return np.concatenate([spectrum[:, self.mask] for spectrum in spectra])


_FREQUENCIES = LowFrequencies(_MAX_FREQUENCY)
_RADIUS = _FREQUENCIES.radius.astype(np.float32)
HASH_LENGTH = len(_RADIUS)


def perceptual_hash(thumbnails: Array) -> Array:
    """Return the 119 lowest frequencies of each thumbnail as int8."""
    values = _FREQUENCIES.transform(thumbnails) * _RADIUS
    return np.rint(127 * values / np.abs(values).max(1, keepdims=True).clip(8)).astype(np.int8)


def reconstruct_thumbnails(hashes: Array) -> Array:
    """Return the blurred thumbnail that each hash describes."""
    return np.concatenate([_reconstruct(chunk) for chunk in _chunks(hashes)])


def _reconstruct(hashes: Array) -> Array:
    spectra = np.zeros((len(hashes), *_FREQUENCIES.mask.shape), np.float32)
    spectra[:, _FREQUENCIES.mask] = hashes / _RADIUS * np.exp(-((_RADIUS / _FADE_FREQUENCY) ** 2))
    pixels = _FREQUENCIES.basis.T @ spectra @ _FREQUENCIES.basis
    return np.rint(127.5 + 127.5 * pixels / np.abs(pixels).max((1, 2), keepdims=True).clip(1)).astype(np.uint8)


def _chunks(array: Array) -> list[Array]:
    """Divide an array along its first axis, to bound the memory that its floating-point copy takes."""
    return np.array_split(array, len(array) // _CHUNK_SIZE + 1)
