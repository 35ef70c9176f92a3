"""What a model was trained or tuned on, so that it is never scored on those pictures or their near-duplicates."""

from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np
from scipy.fft import dct

from mixwell.checks import Array
from mixwell.data.dataset import ImageSet
from mixwell.data.dedup import find_copies
from mixwell.data.inspection import THUMBNAIL

_FREQUENCIES = 14
_SOFT = 8  # Frequencies fade out around this one. A hard edge would ring, and rings do not move with a crop.
_BASIS = dct(np.eye(THUMBNAIL, dtype=np.float32), norm="ortho", axis=0)[: _FREQUENCIES + 1]
_DOWN, _ACROSS = np.mgrid[: len(_BASIS), : len(_BASIS)]
_KEPT = (_DOWN + _ACROSS > 0) & (_DOWN + _ACROSS <= _FREQUENCIES)
_RADIUS = np.hypot(_DOWN, _ACROSS)[_KEPT].astype(np.float32)


def sketch(thumbnails: Array) -> Array:
    """Each thumbnail's 119 lowest frequencies as int8: enough to know a copy by, and too little to see much in."""
    parts = np.array_split(thumbnails, len(thumbnails) // 4096 + 1)
    values = np.concatenate([(_BASIS @ part.astype(np.float32) @ _BASIS.T)[:, _KEPT] for part in parts]) * _RADIUS
    return np.rint(127 * values / np.abs(values).max(1, keepdims=True).clip(8)).astype(np.int8)


def _drawn(sketches: Array) -> Array:
    values = np.zeros((len(sketches), *_KEPT.shape), np.float32)
    values[:, _KEPT] = sketches / _RADIUS * np.exp(-((_RADIUS / _SOFT) ** 2))
    pixels = _BASIS.T @ values @ _BASIS
    return np.rint(127.5 + 127.5 * pixels / np.abs(pixels).max((1, 2), keepdims=True).clip(1)).astype(np.uint8)


class SeenImages(NamedTuple):
    """`digests` and `sketches` of those pictures. `cleared` are digests known to be none of them: a run's own test."""

    digests: frozenset[str] = frozenset()
    perceptual_hashes: Array = np.empty((0, _KEPT.sum()), np.int8)
    test_digests: frozenset[str] = frozenset()

    def including(self, sets: Iterable[ImageSet]) -> Self:
        """With these scanned images too."""
        sets = list(sets)
        sketches = np.unique(
            np.concatenate([self.perceptual_hashes, *(sketch(own.thumbnails) for own in sets)]), axis=0
        )
        digests = self.digests.union(*(own.digests for own in sets))
        return self._replace(digests=digests, perceptual_hashes=sketches, test_digests=self.test_digests - digests)

    def contains(self, images: ImageSet) -> Array:
        """For each scanned image, whether it is one of them."""
        found = np.array([digest in self.digests for digest in images.digests], bool)
        rows = np.flatnonzero(~found & [digest not in self.test_digests for digest in images.digests])
        if len(rows) and len(self.perceptual_hashes):
            both = np.concatenate([sketch(images.thumbnails[rows]), self.perceptual_hashes])
            labels = np.concatenate(
                [images.labels[rows], np.full(len(self.perceptual_hashes), images.labels.max() + 1)]
            )
            drawn = np.concatenate([_drawn(part) for part in np.array_split(both, len(both) // 4096 + 1)])
            pairs = find_copies(drawn, labels, asked=len(rows), blurred=True).pairs
            found[rows[pairs[pairs[:, 1] >= len(rows), 0]]] = True
        return found
