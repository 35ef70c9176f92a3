"""The images that a model was trained or tuned on, so that it is never scored on them or their near-duplicates."""

from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np

from mixwell.checks import Array
from mixwell.data.dataset import ImageSet
from mixwell.data.dedup import find_near_duplicates
from mixwell.data.perceptual_hash import HASH_LENGTH, perceptual_hash, reconstruct_thumbnails


class SeenImages(NamedTuple):
    """A record of images by which they can be recognised.

    Attributes:
        digests: The hashes of their pixels.
        perceptual_hashes: Their perceptual hashes, one in each row.
        test_digests: The digests of a run's test images, which are known not to be near-duplicates of them.
    """

    digests: frozenset[str] = frozenset()
    perceptual_hashes: Array = np.empty((0, HASH_LENGTH), np.int8)
    test_digests: frozenset[str] = frozenset()

    def including(self, sets: Iterable[ImageSet]) -> Self:
        """Return the record with these scanned images added."""
        sets = list(sets)
        hashes = np.concatenate([self.perceptual_hashes, *(perceptual_hash(images.thumbnails) for images in sets)])
        digests = self.digests.union(*(images.digests for images in sets))
        return self._replace(
            digests=digests, perceptual_hashes=np.unique(hashes, axis=0), test_digests=self.test_digests - digests
        )

    def contains(self, images: ImageSet) -> Array:
        """Return whether each scanned image is one of the recorded images or a near-duplicate of one."""
        is_seen = np.array([digest in self.digests for digest in images.digests], bool)
        is_test = np.array([digest in self.test_digests for digest in images.digests], bool)
        rows = np.flatnonzero(~is_seen & ~is_test)
        if not len(rows) or not len(self.perceptual_hashes):
            return is_seen
        hashes = np.concatenate([perceptual_hash(images.thumbnails[rows]), self.perceptual_hashes])
        # The labels of the recorded images are unknown, so they form one more class.
        strata = np.concatenate([images.strata[rows], np.full(len(self.perceptual_hashes), images.strata.max() + 1)])
        pairs = find_near_duplicates(reconstruct_thumbnails(hashes), strata, num_queries=len(rows), blurred=True).pairs
        matches_recorded = pairs[:, 1] >= len(rows)
        is_seen[rows[pairs[matches_recorded, 0]]] = True
        return is_seen
