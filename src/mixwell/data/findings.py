"""The problems that `mixwell check` lists, in the data as the user split and labelled it."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from mixwell.checks import Array
from mixwell.data.dataset import ImageSet
from mixwell.data.dedup import cluster_ids
from mixwell.data.grouping import Links
from mixwell.data.leaks import find_leaks
from mixwell.data.scan import ScanResult


@dataclass(frozen=True)
class Findings:
    """Statistics and problems of a data set. In a line that lists images, = joins duplicates and ≈ near-duplicates.

    Attributes:
        counts: The number of images by split, and then by class.
        sizes: The height and width of the smallest, the median and the largest image by area.
        unreadable: An error message for each image that cannot be read.
        duplicates: A line for each set of duplicates or near-duplicates within one split.
        leaks: A line for each image that has a copy in a later split.
        label_conflicts: A line for each set of duplicates with conflicting labels.
    """

    counts: dict[str, dict[str, int]]
    sizes: list[tuple[int, int]]
    unreadable: list[str]
    duplicates: list[str]
    leaks: list[str]
    label_conflicts: list[str]


def find_problems(scanned: ScanResult, links: Links) -> Findings:
    """Return the findings for scanned data, given the links among its pooled images."""
    pool, splits = scanned.data.pooled()
    classes = scanned.data.classes
    sizes = sorted(pool.sizes, key=lambda size: size[0] * size[1])
    copies = _connected_rows(len(pool), np.concatenate([links.duplicates, links.near_duplicates]))
    duplicates = _connected_rows(len(pool), links.duplicates)
    return Findings(
        counts={
            split: dict(zip(classes, images.class_counts(len(classes)).tolist(), strict=True))
            for split, images in scanned.data.splits.items()
        },
        sizes=[sizes[0], sizes[len(sizes) // 2], sizes[-1]],
        unreadable=scanned.unreadable,
        duplicates=[_format_copies(pool, rows) for rows in copies if len(set(splits[rows])) == 1],
        leaks=[_format_copies(pool, pair) for pair in find_leaks(pool, splits, links).tolist()],
        label_conflicts=[_format_copies(pool, rows) for rows in duplicates if _have_conflicting_labels(pool, rows)],
    )


def _connected_rows(count: int, pairs: Array) -> list[list[int]]:
    """Return the rows of each cluster that the pairs form."""
    clusters, rows = cluster_ids(count, pairs), np.unique(pairs)
    rows = rows[np.argsort(clusters[rows], kind="stable")]
    boundaries = np.flatnonzero(np.diff(clusters[rows])) + 1
    return [part.tolist() for part in np.split(rows, boundaries) if len(part)]


def _have_conflicting_labels(pool: ImageSet, rows: Sequence[int]) -> bool:
    return not pool.have_same_label(np.array(list(pairwise(rows)))).all()


def _format_copies(pool: ImageSet, rows: Sequence[int]) -> str:
    line = pool.names[rows[0]]
    for previous, row in pairwise(rows):
        sign = "=" if pool.digests[previous] == pool.digests[row] else "≈"
        line += f" {sign} {pool.names[row]}"
    return line
