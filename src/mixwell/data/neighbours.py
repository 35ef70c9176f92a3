"""Propose, for each thumbnail, the few others that look most like it or like a crop of it.

A thumbnail is described by its lowest frequencies. Those change with a crop, so each query is described through
several windows. The index is an inverted file: a query is compared only with the descriptors near one centroid.
"""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mixwell.checks import Array
from mixwell.data.perceptual_hash import WHOLE, LowFrequencies, Window, square_windows
from mixwell.kernels.cpu.jit import kernel

NUM_NEIGHBOURS = 5
_MIN_SIMILARITY = 0.8
_FREQUENCIES = LowFrequencies(max_frequency=6)
_WEIGHTS = (_FREQUENCIES.radius**0.5).astype(np.float32)
_MIRROR_SIGNS = np.where(_FREQUENCIES.horizontal % 2, -1, 1).astype(np.float32)
_MARGINS = (0.025, 0.125)  # Any margin up to 15% is within 5% of one of these.
_CROP_WINDOWS = [
    (0.075, 0.925, 0.075, 0.925),
    *((top, 1 - bottom, left, 1 - right) for top, bottom, left, right in itertools.product(_MARGINS, repeat=4)),
]
_SQUARE_ZOOMS = (1.0, 0.85)
_MAX_EXHAUSTIVE = 2000  # With at most this many descriptors, a query is compared with all of them.
_CELLS_PER_DESCRIPTOR = 4
_KMEANS_STEPS = 3
_KMEANS_POINTS_PER_CELL = 32
_CHUNK_SIZE = 512


class Neighbours(NamedTuple):
    """Pairs of images that may be near-duplicates.

    Attributes:
        pairs: The `(N, 2)` positions of a query and of an indexed image.
        windows: For each pair, the window of the query that the indexed image resembles.
        mirrored: For each pair, whether it does so in a mirror.
    """

    pairs: Array
    windows: Array
    mirrored: Array


class NeighbourIndex:
    """An index of thumbnails and their mirror images."""

    def __init__(self, thumbnails: Array) -> None:
        descriptors = _describe(thumbnails, WHOLE)
        self._descriptors = np.concatenate([descriptors, descriptors * _MIRROR_SIGNS])
        self._num_images = len(thumbnails)
        self._centroids = _find_centroids(self._descriptors)
        # A descriptor is listed in several cells, so that it is found from across a cell's border.
        cells = _nearest_centroids(self._descriptors, self._centroids, _CELLS_PER_DESCRIPTOR)
        self._members = [rows // cells.shape[1] for rows in _rows_by_cell(cells.ravel(), len(self._centroids))]

    def search(self, thumbnails: Array, sizes: Array, exclude: tuple[Array, Array] | None = None) -> Neighbours:
        """Return up to `NUM_NEIGHBOURS` indexed images for each query.

        Args:
            thumbnails: The queries.
            sizes: The height and the width of each query's image.
            exclude: A cluster for each query and one for each indexed image. A query skips its own cluster.
        """
        query_clusters, clusters = exclude or (np.full(len(thumbnails), -1), np.zeros(self._num_images))
        query_clusters, clusters = query_clusters.astype(np.int64), np.tile(clusters, 2).astype(np.int64)
        similarities = np.full((len(thumbnails), NUM_NEIGHBOURS), _MIN_SIMILARITY, np.float32)
        found, window_indices = np.full(similarities.shape, -1), np.zeros(similarities.shape, np.int64)
        windows: list[Window] = []
        for window, rows in _windows(sizes):
            queries = _describe(thumbnails[rows], window)
            cells = _nearest_centroids(queries, self._centroids, 1).ravel()
            for members, positions in zip(self._members, _rows_by_cell(cells, len(self._members)), strict=True):
                for start in range(0, len(positions), _CHUNK_SIZE):
                    chunk = positions[start : start + _CHUNK_SIZE]
                    scores = queries[chunk] @ self._descriptors[members].T
                    best = (similarities, found, window_indices)
                    _keep_best(scores, rows[chunk], members, query_clusters, clusters, len(windows), *best)
            windows.append(window)
        is_found = found >= 0
        mirrored, neighbours = np.divmod(found[is_found], self._num_images)
        pairs = np.stack([np.nonzero(is_found)[0], neighbours], axis=1)
        return Neighbours(pairs, np.array(windows)[window_indices[is_found]], mirrored.astype(bool))


@kernel
def _keep_best(
    scores: Array,
    rows: Array,
    members: Array,
    query_clusters: Array,
    clusters: Array,
    window_index: int,
    similarities: Array,
    found: Array,
    window_indices: Array,
) -> None:
    """Let each member that a query scores higher than its worst neighbour so far take that neighbour's place."""
    for i in range(len(rows)):
        row = rows[i]
        worst = similarities[row, -1]
        for j in range(len(members)):
            if scores[i, j] <= worst or clusters[members[j]] == query_clusters[row]:
                continue
            slot = 0
            while slot < NUM_NEIGHBOURS - 1 and found[row, slot] != members[j]:
                slot += 1
            if scores[i, j] <= similarities[row, slot]:  # Another window has matched this member better.
                continue
            while slot and similarities[row, slot - 1] < scores[i, j]:
                similarities[row, slot], found[row, slot] = similarities[row, slot - 1], found[row, slot - 1]
                window_indices[row, slot] = window_indices[row, slot - 1]
                slot -= 1
            similarities[row, slot], found[row, slot] = scores[i, j], members[j]
            window_indices[row, slot] = window_index
            worst = similarities[row, -1]


def _windows(sizes: Array) -> Iterator[tuple[Window, Array]]:
    """Yield each window through which to look, with the rows of the images that it applies to."""
    for window in [WHOLE, *_CROP_WINDOWS]:
        yield window, np.arange(len(sizes))
    for zoom in _SQUARE_ZOOMS:
        yield from square_windows(sizes, zoom)


def _describe(thumbnails: Array, window: Window) -> Array:
    """Return a unit vector for each thumbnail. That of a blank one is short, so that it matches nothing."""
    values = _FREQUENCIES.transform(thumbnails, window) * _WEIGHTS
    return values / np.linalg.norm(values, axis=1, keepdims=True).clip(0.1)


def _find_centroids(descriptors: Array) -> Array:
    """Run spherical k-means on a sample of the descriptors."""
    if len(descriptors) <= _MAX_EXHAUSTIVE:
        return descriptors[:1]
    count = int((_CELLS_PER_DESCRIPTOR * len(descriptors)) ** 0.5)
    sample = descriptors[np.random.default_rng(0).permutation(len(descriptors))[: _KMEANS_POINTS_PER_CELL * count]]
    centroids = sample[:count].copy()
    for _ in range(_KMEANS_STEPS):
        np.add.at(centroids, _nearest_centroids(sample, centroids, 1).ravel(), sample)
        centroids /= np.linalg.norm(centroids, axis=1, keepdims=True).clip(0.1)
    return centroids


def _nearest_centroids(descriptors: Array, centroids: Array, count: int) -> Array:
    """Return the indices of up to `count` nearest centroids, in a row for each descriptor."""
    nearest = np.empty((len(descriptors), min(count, len(centroids))), np.int64)
    for start in range(0, len(descriptors), _CHUNK_SIZE):
        scores = descriptors[start : start + _CHUNK_SIZE] @ centroids.T
        for column in nearest[start : start + _CHUNK_SIZE].T:
            column[:] = scores.argmax(1)
            scores[np.arange(len(scores)), column] = -np.inf
    return nearest


def _rows_by_cell(cells: Array, num_cells: int) -> list[Array]:
    return np.split(np.argsort(cells, kind="stable"), np.bincount(cells, minlength=num_cells).cumsum()[:-1])
