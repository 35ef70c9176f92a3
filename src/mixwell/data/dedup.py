"""Near-duplicates: resized, recompressed, slightly cropped, brightened or mirrored copies, and neighbouring frames.

A k-d tree over each thumbnail's lowest frequencies proposes a few neighbours, and `alignment` measures each pair.
"""

from typing import NamedTuple

import numpy as np
import torch
from scipy.fft import dct
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from mixwell.checks import Array
from mixwell.data.alignment import distances
from mixwell.data.inspection import THUMBNAIL

_NEIGHBOURS = 8
_FREQUENCIES = 6  # Across and down together.
_COPY = 0.15  # The distance under which two pictures are one.
_ALIKE = 0.3  # Unrelated photographs are hardly ever this close, and handwritten digits mostly are.
_CROWDED = 0.25  # A class is look-alike if this share of it is that close to something other than its copies,
_SWALLOWED, _FEW = 0.45, 12  # or if copies of one picture would make up this share of it, and more than so many.
_BLURRED = 2
_STANDS_OUT = 6  # There, a copy must be this many times closer than a picture's other neighbours.


class Copies(NamedTuple):
    """`pairs` is `(N, 2)` positions. `look_alike` lists the classes in which only the closest copies can be told."""

    pairs: Array
    look_alike: Array


def components(count: int, pairs: Array) -> Array:
    """For each of `count` positions, a number that it shares with all that `pairs` link it to."""
    graph = coo_array((np.ones(len(pairs), bool), pairs.reshape(-1, 2).T), (count, count))
    return connected_components(graph, directed=False)[1]


def _describe(thumbnails: Array) -> tuple[Array, Array]:
    """Low frequencies at unit length, and which of them change sign in a mirror."""
    basis = dct(np.eye(THUMBNAIL, dtype=np.float32), norm="ortho", axis=0)[: _FREQUENCIES + 1]
    down, across = np.mgrid[: len(basis), : len(basis)]
    kept = (down + across > 0) & (down + across <= _FREQUENCIES)
    parts = [
        (basis @ part.astype(np.float32) @ basis.T)[:, kept]
        for part in np.array_split(thumbnails, len(thumbnails) // 4096 + 1)
    ]
    values = np.concatenate(parts) * np.hypot(down, across)[kept] ** 0.25
    return values / (np.linalg.norm(values, axis=1, keepdims=True) + 1e-3), across[kept] % 2 == 1


def _measured(thumbnails: Array, asked: int) -> tuple[Array, Array]:
    """Pairs of neighbours, and their distances."""
    values, odd = _describe(thumbnails)
    rows = np.flatnonzero(np.linalg.norm(values, axis=1) > 0.5)  # A blank picture has nothing to match.
    if len(rows) < 2:
        return np.empty((0, 2), np.int64), np.empty(0)
    points, count = np.where(odd, np.abs(values), values)[rows], min(_NEIGHBOURS + 1, len(rows))
    # A copy is far closer than anything else, so an approximate search finds it, in time that hardly grows.
    found = KDTree(points, leafsize=32).query(points[rows < asked], count, eps=3, workers=torch.get_num_threads())[1]
    first, second = np.sort([np.repeat(rows[rows < asked], count), rows[found].ravel()], axis=0)
    pairs = np.stack(np.divmod(np.unique((first * len(values) + second)[first != second]), len(values)), axis=1)
    mirrored = np.einsum("ij,ij->i", values[:, odd][pairs[:, 0]], values[:, odd][pairs[:, 1]]) < 0
    return pairs, distances(thumbnails, pairs, mirrored)


def find_copies(thumbnails: Array, labels: Array, *, asked: int | None = None, blurred: bool = False) -> Copies:
    """Among the thumbnails of distinct pictures, or with `asked` only the copies of the first so many.

    Thumbnails that are `blurred` are more alike, so their distances count for more.
    """
    count, sizes = len(labels), np.bincount(labels)
    pairs, distance = _measured(thumbnails, asked or count)
    distance *= _BLURRED if blurred else 1
    cluster = components(count, pairs[distance < _COPY])
    crowded = np.unique(pairs[(distance < _ALIKE) & (cluster[pairs[:, 0]] != cluster[pairs[:, 1]])])
    look_alike = np.bincount(labels[crowded], minlength=len(sizes)) > _CROWDED * sizes
    keys, members = np.unique(cluster * len(sizes) + labels, return_counts=True)
    owners = keys % len(sizes)
    look_alike[owners[(members > _SWALLOWED * sizes[owners]) & (members > _FEW)]] = True

    usual = np.bincount(pairs.ravel(), distance.clip(max=0.5).repeat(2), count) / np.bincount(
        pairs.ravel(), minlength=count
    ).clip(1)
    limit = np.where(look_alike[labels], np.minimum(usual / _STANDS_OUT, _COPY / 5), _COPY)
    return Copies(pairs[distance < limit[pairs].min(1)], np.flatnonzero(look_alike))
