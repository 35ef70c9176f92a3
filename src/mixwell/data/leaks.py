"""Find what the splits of a data set share: images, near-duplicates and groups."""

import numpy as np

from mixwell.checks import Array
from mixwell.data.dataset import ImageSet
from mixwell.data.dedup import cluster_ids
from mixwell.data.grouping import Links
from mixwell.data.words import SPLITS


def find_leaks(pool: ImageSet, splits: Array, links: Links) -> Array:
    """Return the `(N, 2)` pairs in which the first image is a copy of the second, which lies in a later split.

    A near-duplicate counts only under the same label. Under another label, telling the two apart is the task.
    """
    similar = np.concatenate([links.near_duplicates, links.variants])
    return _pair_with_later_split(splits, np.concatenate([links.duplicates, similar[pool.have_same_label(similar)]]))


def find_group_leaks(splits: Array, links: Links) -> Array:
    """Return the `(N, 2)` pairs in which the first image is in the group of the second, which lies in a later split.

    All pairs of one group have the same second image. Copies do not join groups here, since a blank image that every
    patient has would otherwise make one group of them all.
    """
    return _pair_with_later_split(splits, links.groups)


def _pair_with_later_split(splits: Array, links: Array) -> Array:
    """Pair each image that the `(N, 2)` links connect to a later split with one image of its cluster's last split."""
    clusters = cluster_ids(len(splits), links)
    split_ranks = np.array([SPLITS.index(split) for split in splits])
    order = np.argsort(split_ranks, kind="stable")
    last_rows = np.zeros(clusters.max() + 1, np.int64)
    last_rows[clusters[order]] = order  # Each cluster keeps the row that is assigned last, which is in its last split.
    rows = np.flatnonzero(split_ranks < split_ranks[last_rows[clusters]])
    return np.stack([rows, last_rows[clusters[rows]]], axis=1)
