"""Find near-duplicates: resized, recompressed, slightly cropped, brightened or mirrored copies, and adjacent frames.

A k-d tree over each thumbnail's lowest frequencies proposes a few neighbours, and `alignment` measures each pair.
"""

from typing import NamedTuple

import numpy as np
import torch
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from mixwell.checks import Array
from mixwell.data.alignment import aligned_distances
from mixwell.data.perceptual_hash import LowFrequencies

NUM_NEIGHBOURS = 8
DUPLICATE_DISTANCE = 0.15
"""Two images that are closer than this are near-duplicates."""
SIMILAR_DISTANCE = 0.3
"""Unrelated photographs are hardly ever this close, whereas handwritten digits mostly are."""
MAX_SIMILAR_FRACTION = 0.25
"""A class is look-alike if more of its images than this are similar to an image that is not their duplicate."""
MAX_CLUSTER_FRACTION = 0.45
"""A class is also look-alike if the near-duplicates of one image would make up more of it than this."""
MAX_SMALL_CLUSTER = 12
"""A cluster of at most this many images never makes its class look-alike."""
RATIO_TEST = 6
"""In a look-alike class, a duplicate must be this many times closer than the image's neighbours are on average."""
_LOOK_ALIKE_DUPLICATE_DISTANCE = DUPLICATE_DISTANCE / 5
_BLURRED_DISTANCE_SCALE = 2
_FREQUENCIES = LowFrequencies(max_frequency=6)


class NearDuplicates(NamedTuple):
    """The result of a search.

    Attributes:
        pairs: The `(N, 2)` positions of near-duplicates.
        look_alike: The strata whose images are so alike that only the closest duplicates can be recognised.
    """

    pairs: Array
    look_alike: Array


def cluster_ids(count: int, pairs: Array) -> Array:
    """Return a number for each of `count` positions, which it shares with all that `pairs` connect it to."""
    graph = coo_array((np.ones(len(pairs), bool), pairs.reshape(-1, 2).T), (count, count))
    return connected_components(graph, directed=False)[1]


def find_near_duplicates(
    thumbnails: Array, strata: Array, *, num_queries: int | None = None, blurred: bool = False
) -> NearDuplicates:
    """Search the thumbnails of distinct images.

    Args:
        thumbnails: The `(N, S, S)` grey thumbnails.
        strata: Each image's stratum, which for one label is its class.
        num_queries: If given, only the near-duplicates of this many first images are sought.
        blurred: Whether the thumbnails are blurred. They are then more alike, so their distances count for more.
    """
    count = len(strata)
    pairs, distances = _measure_neighbours(thumbnails, num_queries or count)
    if blurred:
        distances *= _BLURRED_DISTANCE_SCALE
    is_look_alike = _find_look_alike_strata(pairs, distances, strata)
    summed_distances = np.bincount(pairs.ravel(), distances.clip(max=0.5).repeat(2), count)
    mean_distances = summed_distances / np.bincount(pairs.ravel(), minlength=count).clip(1)
    strict_limits = np.minimum(mean_distances / RATIO_TEST, _LOOK_ALIKE_DUPLICATE_DISTANCE)
    limits = np.where(is_look_alike[strata], strict_limits, DUPLICATE_DISTANCE)
    return NearDuplicates(pairs[distances < limits[pairs].min(1)], np.flatnonzero(is_look_alike))


def _find_look_alike_strata(pairs: Array, distances: Array, strata: Array) -> Array:
    """Return for each stratum whether its images look too much alike for the usual threshold."""
    sizes = np.bincount(strata)
    clusters = cluster_ids(len(strata), pairs[distances < DUPLICATE_DISTANCE])
    crosses_clusters = clusters[pairs[:, 0]] != clusters[pairs[:, 1]]
    similar_rows = np.unique(pairs[(distances < SIMILAR_DISTANCE) & crosses_clusters])
    is_look_alike = np.bincount(strata[similar_rows], minlength=len(sizes)) > MAX_SIMILAR_FRACTION * sizes

    keys, cluster_sizes = np.unique(clusters * len(sizes) + strata, return_counts=True)
    cluster_strata = keys % len(sizes)
    is_too_large = (cluster_sizes > MAX_CLUSTER_FRACTION * sizes[cluster_strata]) & (cluster_sizes > MAX_SMALL_CLUSTER)
    is_look_alike[cluster_strata[is_too_large]] = True
    return is_look_alike


def _measure_neighbours(thumbnails: Array, num_queries: int) -> tuple[Array, Array]:
    """Return the pairs of queries and their neighbours, with the smaller position first, and their distances."""
    descriptors = _FREQUENCIES.transform(thumbnails) * _FREQUENCIES.radius**0.25
    descriptors = descriptors / (np.linalg.norm(descriptors, axis=1, keepdims=True) + 1e-3)
    rows = np.flatnonzero(np.linalg.norm(descriptors, axis=1) > 0.5)  # A blank image has nothing to match.
    if len(rows) < 2:
        return np.empty((0, 2), np.int64), np.empty(0)

    # Odd horizontal frequencies change their sign in a mirror, so the search ignores their signs.
    is_odd = _FREQUENCIES.horizontal % 2 == 1
    points = np.where(is_odd, np.abs(descriptors), descriptors)[rows]
    is_query, k = rows < num_queries, min(NUM_NEIGHBOURS + 1, len(rows))
    # A duplicate is far closer than anything else, so an approximate search finds it, in time that hardly grows.
    _, neighbours = KDTree(points, leafsize=32).query(points[is_query], k, eps=3, workers=torch.get_num_threads())

    first, second = np.sort([np.repeat(rows[is_query], k), rows[neighbours].ravel()], axis=0)
    pair_keys = np.unique((first * len(descriptors) + second)[first != second])
    pairs = np.stack(np.divmod(pair_keys, len(descriptors)), axis=1)
    odd_parts = descriptors[:, is_odd]
    mirrored = np.einsum("ij,ij->i", odd_parts[pairs[:, 0]], odd_parts[pairs[:, 1]]) < 0
    return pairs, aligned_distances(thumbnails, pairs, mirrored)
