"""Perceptual hashes of some images, by which copies and crops of them are recognised when the images are gone."""

from typing import NamedTuple, Self

import numpy as np

from mixwell.checks import Array
from mixwell.data.dataset import ImageSet
from mixwell.data.dedup import Comparison, find_near_duplicates
from mixwell.data.neighbours import NeighbourIndex
from mixwell.data.perceptual_hash import PerceptualHash, square_windows

HASH = PerceptualHash(max_frequency=20)
COARSE_HASH = PerceptualHash(max_frequency=14)
"""The hash that run folders before format 5 store."""
_COMPARISONS = {HASH: Comparison(side=22, scale=2.4), COARSE_HASH: Comparison(side=16, scale=3.3)}
_ROUNDING_DISTANCE = 0.007  # Rounding to bytes can put the hash of a resized copy this far from its original's.


class HashedImages(NamedTuple):
    """The hashes of images and of their central squares.

    Attributes:
        hashes: A hash in each row.
        limits: For each, the distance below which an image is its copy. It is low if its class is look-alike.
    """

    hashes: Array = np.empty((0, HASH.length), np.int8)
    limits: Array = np.empty(0, np.float32)

    @classmethod
    def of(cls, images: ImageSet) -> Self:
        """Hash scanned images."""
        hashes, rows = _hash_with_squares(images, HASH)
        limits = _find_limits(hashes[: len(images)], images.strata, HASH)
        return cls(hashes, limits[rows].astype(np.float32))

    def union(self, other: Self) -> Self:
        """Return the distinct hashes of both."""
        hashes, rows = np.unique(np.concatenate([other.hashes, self.hashes]), axis=0, return_index=True)
        return type(self)(hashes, np.concatenate([other.limits, self.limits])[rows])

    def match(self, images: ImageSet, hash_kind: PerceptualHash = HASH) -> Array:
        """Return whether each scanned image is a near-duplicate of a hashed one. Either may be the other's crop."""
        if not len(self.hashes):
            return np.zeros(len(images), bool)
        hashes, rows = _hash_with_squares(images, hash_kind)
        thumbnails, recorded = hash_kind.decode(hashes), hash_kind.decode(self.hashes)
        pairs, distances = _measure(thumbnails, recorded, hash_kind)
        reverse_pairs, reverse_distances = _measure(recorded, thumbnails, hash_kind)
        pairs = np.concatenate([pairs, reverse_pairs[:, ::-1]])
        is_close = np.concatenate([distances, reverse_distances]) < self.limits[pairs[:, 1]]
        return np.isin(np.arange(len(images)), rows[pairs[is_close, 0]])


def match_coarse_hashes(hashes: Array, images: ImageSet) -> Array:
    """Match images with an earlier run's coarse hashes. It stored no limits or labels, so both sides set one limit."""
    if not len(hashes):
        return np.zeros(len(images), bool)
    recorded_limits = _find_limits(hashes, np.zeros(len(hashes), np.int64), COARSE_HASH)
    image_limits = _find_limits(COARSE_HASH.encode(images.thumbnails), images.strata, COARSE_HASH)
    return HashedImages(hashes, np.minimum(recorded_limits, np.median(image_limits))).match(images, COARSE_HASH)


def _hash_with_squares(images: ImageSet, hash_kind: PerceptualHash) -> tuple[Array, Array]:
    """Return the hashes of the images and then of their central squares, and the row of each hash's image."""
    hashes, rows = [hash_kind.encode(images.thumbnails)], [np.arange(len(images))]
    for window, window_rows in square_windows(np.array(images.sizes)):
        hashes.append(hash_kind.encode(images.thumbnails[window_rows], window))
        rows.append(window_rows)
    return np.concatenate(hashes), np.concatenate(rows)


def _find_limits(hashes: Array, strata: Array, hash_kind: PerceptualHash) -> Array:
    """Return each image's limit, as a search among the hashes themselves sets it."""
    thumbnails, sizes = hash_kind.decode(hashes), np.ones((len(hashes), 2))
    limits = find_near_duplicates(thumbnails, sizes, strata, _COMPARISONS[hash_kind]).limits[strata]
    return np.where(limits > 0, np.maximum(limits, _ROUNDING_DISTANCE), 0)


def _measure(queries: Array, indexed: Array, hash_kind: PerceptualHash) -> tuple[Array, Array]:
    """Return pairs of a query and an indexed thumbnail that may be a crop of it, and their distances."""
    neighbours = NeighbourIndex(indexed).search(queries, np.ones((len(queries), 2)))
    return neighbours.pairs, _COMPARISONS[hash_kind].distances(queries, indexed, neighbours)
