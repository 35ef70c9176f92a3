"""Find near-duplicates: resized, recompressed, cropped, brightened or mirrored copies, and adjacent frames.

`neighbours` proposes a few pairs for each image, and `alignment` measures them. A pair is linked if its distance is
below the limits of both its classes. A class whose different images look alike gets a lower limit.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from mixwell.checks import Array
from mixwell.data.alignment import aligned_distances
from mixwell.data.image_info import THUMBNAIL_SIDE
from mixwell.data.neighbours import NUM_NEIGHBOURS, NeighbourIndex, Neighbours
from mixwell.data.perceptual_hash import WHOLE

DUPLICATE_DISTANCE = 0.15
"""Two images of a class that are closer than this are near-duplicates, unless the class is look-alike."""
CROSS_LABEL_SCALE = 0.5
"""Images with different labels are seldom copies, so their limit is multiplied by this."""
MIN_LIMIT = 0.002
"""Little but a copy is this close. A limit that has come below it is lowered only for a cluster that is too large."""

# An image is borderline if it is less than twice its limit from another cluster. Unrelated photographs hardly ever
# are, whereas handwritten digits mostly are.
_MAX_BORDERLINE_FRACTION = 0.25
# A lowered limit needs a wider gap above it, with few doubtful images: this share of the class, and of its linked ones.
_LOWERED_GAP = 4
_MAX_DOUBTFUL_FRACTION = 0.01
_MAX_DOUBTFUL_PER_LINKED = 0.1
# A cluster is too large if it takes more of a class than this. One with a single label may well be a long burst.
_MAX_MIXED_CLUSTER_FRACTION = 0.45
_MAX_PURE_CLUSTER_FRACTION = 0.8
_MAX_SMALL_CLUSTER = 12
# A crowd is a cluster of several images. Its suspects are symmetric, or have a closest match with another label. Crowds
# count as parts if their labels differ nearly as by chance, or if they have many suspects and fade into other images.
_MIN_CROWD_SIZE = 4
_MIN_CROWDED_FRACTION = 0.1
_MIN_SUSPECTS = 5
_NEARLY_CHANCE = 0.7
_MAX_VAGUE_SUSPECTS = 0.12
_MIN_VAGUE_BORDERLINE = 0.03
_MAX_VAGUE_CROWDED = 0.9
_REQUERY_STRIDE = 4  # One image in this many searches again for its cluster.


class Comparison(NamedTuple):
    """How thumbnails are compared.

    Attributes:
        side: The number of cells along a side.
        scale: A factor on the distances. Blurred thumbnails are more alike, so their distances count for more.
    """

    side: int
    scale: float

    def distances(self, queries: Array, indexed: Array, neighbours: Neighbours) -> Array:
        """Return the distance of each pair that a search among the `indexed` thumbnails has proposed."""
        return self.scale * aligned_distances(queries, indexed, *neighbours, self.side)


SHARP = Comparison(THUMBNAIL_SIDE, scale=1.0)


class NearDuplicates(NamedTuple):
    """The result of a search.

    Attributes:
        pairs: The `(N, 2)` positions of near-duplicates.
        limits: For each stratum, the distance below which its images are linked.
    """

    pairs: Array
    limits: Array

    @property
    def look_alike(self) -> Array:
        """The strata whose images are so alike that only the closest duplicates can be recognised."""
        return np.flatnonzero(self.limits < DUPLICATE_DISTANCE)


def cluster_ids(count: int, pairs: Array) -> Array:
    """Return a number for each of `count` positions, which it shares with all that `pairs` connect it to."""
    graph = coo_array((np.ones(len(pairs), bool), pairs.reshape(-1, 2).T), (count, count))
    return connected_components(graph, directed=False)[1]


def find_near_duplicates(
    thumbnails: Array, sizes: Array, strata: Array, comparison: Comparison = SHARP
) -> NearDuplicates:
    """Search the thumbnails of distinct images.

    The frames of a burst are each other's nearest neighbours, and hide all others. So images whose neighbours have
    all been linked to them search again outside their cluster, until no such image is left (as in Borůvka's method).

    Args:
        thumbnails: The `(N, S, S)` grey thumbnails.
        sizes: Each image's height and width.
        strata: Each image's stratum, which for one label is its class.
        comparison: How to compare them.
    """
    count, index = len(strata), NeighbourIndex(thumbnails)
    pairs, distances = np.empty((0, 2), np.int64), np.empty(0)
    clusters = queries = np.arange(count)
    with_own_mirror = Neighbours(np.stack([queries, queries], 1), np.tile(WHOLE, (count, 1)), np.ones(count, bool))
    is_symmetric = comparison.distances(thumbnails, thumbnails, with_own_mirror) < DUPLICATE_DISTANCE
    while True:
        neighbours = index.search(thumbnails[queries], sizes[queries], (clusters[queries], clusters))
        found = neighbours.pairs
        found[:, 0] = queries[found[:, 0]]
        pairs = np.concatenate([pairs, found])
        distances = np.concatenate([distances, comparison.distances(thumbnails, thumbnails, neighbours)])
        limits = _choose_limits(pairs, distances, strata, is_symmetric)
        linked = pairs[distances < _pair_limits(strata[pairs], limits)]
        clusters = cluster_ids(count, linked)
        queries = _rows_to_search_again(found, clusters)
        if not len(queries):
            return NearDuplicates(np.unique(np.sort(linked, axis=1), axis=0), limits)


def _rows_to_search_again(found: Array, clusters: Array) -> Array:
    """Return some images of each cluster that has swallowed most of the neighbours just found for one of them."""
    is_inside = clusters[found[:, 0]] == clusters[found[:, 1]]
    is_saturated = np.bincount(found[is_inside, 0], minlength=len(clusters)) > NUM_NEIGHBOURS // 2
    rows = np.flatnonzero(np.isin(clusters, clusters[is_saturated]))
    rows = rows[np.argsort(clusters[rows], kind="stable")]
    rank_in_cluster = np.arange(len(rows)) - np.searchsorted(clusters[rows], clusters[rows])
    return rows[rank_in_cluster % _REQUERY_STRIDE == 0]


def _pair_limits(pair_strata: Array, limits: Array) -> Array:
    return limits[pair_strata].min(1) * np.where(pair_strata[:, 0] == pair_strata[:, 1], 1, CROSS_LABEL_SCALE)


def _choose_limits(pairs: Array, distances: Array, strata: Array, is_symmetric: Array) -> Array:
    """Return each stratum's limit. That of a look-alike stratum is halved until it lies in a gap."""
    is_close = distances < 2 * DUPLICATE_DISTANCE
    pairs, distances = pairs[is_close], distances[is_close]
    sizes = np.bincount(strata)
    limits = np.full(len(sizes), DUPLICATE_DISTANCE)
    limits[_find_strata_of_parts(pairs, distances, strata, is_symmetric)] /= 2
    while True:
        is_lowered = limits < DUPLICATE_DISTANCE
        clusters = cluster_ids(len(strata), pairs[distances < _pair_limits(strata[pairs], limits)])
        gap_ends = limits * np.where(is_lowered, _LOWERED_GAP, 2)
        is_borderline = _nearest_other_cluster(pairs, distances, clusters) < gap_ends[strata]

        # For each image: the size of its cluster, and how much of that lies in its own stratum.
        cluster_sizes = np.bincount(clusters)[clusters]
        _, parts, counts = np.unique(clusters * len(sizes) + strata, return_inverse=True, return_counts=True)
        sizes_in_stratum = counts[parts]
        is_mixed = sizes_in_stratum < cluster_sizes
        max_sizes = np.where(is_mixed, _MAX_MIXED_CLUSTER_FRACTION, _MAX_PURE_CLUSTER_FRACTION) * sizes[strata]
        has_large_cluster = np.bincount(strata, sizes_in_stratum > np.maximum(max_sizes, _MAX_SMALL_CLUSTER)) > 0

        is_look_alike = np.bincount(strata, is_borderline) > _MAX_BORDERLINE_FRACTION * sizes
        num_linked = np.bincount(strata, cluster_sizes > 1)
        max_doubtful = _MAX_DOUBTFUL_FRACTION * sizes + _MAX_DOUBTFUL_PER_LINKED * num_linked
        has_no_gap = np.bincount(strata, is_borderline | is_mixed) > max_doubtful
        is_too_high = has_large_cluster | np.where(is_lowered, has_no_gap & (limits > MIN_LIMIT), is_look_alike)
        if not is_too_high.any():
            return limits
        limits[is_too_high] = np.where(limits > MIN_LIMIT, limits / 2, 0)[is_too_high]


def _find_strata_of_parts(pairs: Array, distances: Array, strata: Array, is_symmetric: Array) -> Array:
    """Return the strata whose images seem to be different parts of a few designs, such as solar cells.

    Such parts form crowds, as the frames of a few videos do. But a frame's closest match mostly has its label, and a
    scene seldom matches its own mirror image.
    """
    clusters = cluster_ids(len(strata), pairs[distances < DUPLICATE_DISTANCE])
    is_crowded = np.bincount(clusters)[clusters] >= _MIN_CROWD_SIZE
    is_mismatched = strata[_closest_rows(pairs, distances, len(strata))] != strata
    is_suspect = is_crowded & (is_mismatched | is_symmetric)
    if is_suspect.sum() <= _MIN_SUSPECTS or is_crowded.mean() < _MIN_CROWDED_FRACTION:
        return np.empty(0, np.int64)

    chance_rate = 1 - np.sum((np.bincount(strata[is_crowded]) / is_crowded.sum()) ** 2)
    labels_ignore_crowds = is_mismatched[is_crowded].mean() > _NEARLY_CHANCE * chance_rate
    is_borderline = _nearest_other_cluster(pairs, distances, clusters) < 2 * DUPLICATE_DISTANCE
    has_vague_crowds = is_borderline.mean() > _MIN_VAGUE_BORDERLINE and is_crowded.mean() < _MAX_VAGUE_CROWDED
    if labels_ignore_crowds or (has_vague_crowds and is_suspect[is_crowded].mean() > _MAX_VAGUE_SUSPECTS):
        return np.unique(strata[is_suspect])
    return np.empty(0, np.int64)


def _nearest_other_cluster(pairs: Array, distances: Array, clusters: Array) -> Array:
    """Return each image's distance from the closest image in another cluster, as far as it was measured."""
    crosses_clusters = clusters[pairs[:, 0]] != clusters[pairs[:, 1]]
    nearest = np.full(len(clusters), np.inf)
    np.minimum.at(nearest, pairs[crosses_clusters].ravel(), distances[crosses_clusters].repeat(2))
    return nearest


def _closest_rows(pairs: Array, distances: Array, count: int) -> Array:
    """Return the closest partner of each of `count` positions, or the position itself if it is in no pair."""
    ordered = pairs[np.argsort(distances, kind="stable")]
    rows, first = np.unique(ordered, return_index=True)
    closest = np.arange(count)
    closest[rows] = ordered[:, ::-1].ravel()[first]
    return closest
