"""The problems that `mixwell check` lists, in the data as the user split and labelled it."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from mixwell.checks import Array
from mixwell.data.dataset import ImageSet
from mixwell.data.dedup import cluster_ids
from mixwell.data.grouping import Links
from mixwell.data.leaks import find_group_leaks, find_leaks
from mixwell.data.scan import ScanResult
from mixwell.data.schema.samples import GROUP_SEPARATOR
from mixwell.data.words import SPLITS
from mixwell.text import join_words


@dataclass(frozen=True)
class Findings:
    """Statistics and problems of a data set. In a line that lists images, = joins duplicates and ≈ near-duplicates.

    Attributes:
        counts: The number of images by split, and then by class.
        totals: The number of images by split. An image with several labels counts once here.
        sizes: The height and width of the smallest, the median and the largest image by area.
        label_conflicts: A line for each set of duplicates or near-duplicates with different labels.
        leaks: A line for each group that is in several splits, and for each image that has a copy in a later split.
        unreadable: An error message for each image that cannot be read.
        duplicates: A line for each set of duplicates or near-duplicates with one label, within one split.
    """

    counts: dict[str, dict[str, int]]
    totals: dict[str, int]
    sizes: list[tuple[int, int]]
    label_conflicts: list[str]
    leaks: list[str]
    unreadable: list[str]
    duplicates: list[str]


def find_problems(scanned: ScanResult, links: Links) -> Findings:
    """Return the findings for scanned data, given the links among its pooled images."""
    pool, splits = scanned.data.pooled()
    classes = scanned.data.classes
    sizes = sorted(pool.sizes, key=lambda size: size[0] * size[1])
    conflicts, duplicates = find_copies(pool, links)
    shared_images = [_format_copies(pool, pair) for pair in find_leaks(pool, splits, links).tolist()]
    return Findings(
        counts={
            split: dict(zip(classes, images.class_counts(len(classes)).tolist(), strict=True))
            for split, images in scanned.data.splits.items()
        },
        totals={split: len(images) for split, images in scanned.data.splits.items()},
        sizes=[sizes[0], sizes[len(sizes) // 2], sizes[-1]],
        label_conflicts=[_format_conflict(pool, rows, classes) for rows in conflicts],
        leaks=_format_shared_groups(pool, splits, links) + shared_images,
        unreadable=scanned.unreadable,
        duplicates=[_format_copies(pool, rows) for rows in duplicates if len(set(splits[rows])) == 1],
    )


def find_copies(pool: ImageSet, links: Links) -> tuple[list[list[int]], list[list[int]]]:
    """Return the rows of each set of duplicates and near-duplicates: those with different labels, and the others."""
    conflicts, others = [], []
    for rows in _connected_rows(len(pool), np.concatenate([links.duplicates, links.near_duplicates])):
        if pool.have_same_label(np.array(list(pairwise(rows)))).all():
            others.append(rows)
        else:
            conflicts.append(rows)
    return conflicts, others


def _connected_rows(count: int, pairs: Array) -> list[list[int]]:
    """Return the rows of each cluster that the pairs form."""
    clusters, rows = cluster_ids(count, pairs), np.unique(pairs)
    rows = rows[np.argsort(clusters[rows], kind="stable")]
    boundaries = np.flatnonzero(np.diff(clusters[rows])) + 1
    return [part.tolist() for part in np.split(rows, boundaries) if len(part)]


def _format_copies(pool: ImageSet, rows: Sequence[int]) -> str:
    line = pool.names[rows[0]]
    for previous, row in pairwise(rows):
        sign = "=" if pool.digests[previous] == pool.digests[row] else "≈"
        line += f" {sign} {pool.names[row]}"
    return line


def _format_conflict(pool: ImageSet, rows: Sequence[int], classes: Sequence[str]) -> str:
    """Return a line such as "cat / cat / dog: a.jpg = b.jpg ≈ c.jpg". A table's labels do not show in the paths."""
    labels = [pool.task.format_label(pool.labels[row], classes) or "no label" for row in rows]
    return f"{' / '.join(labels)}: {_format_copies(pool, rows)}"


def _format_shared_groups(pool: ImageSet, splits: Array, links: Links) -> list[str]:
    """Return lines such as "Group patient=7 has images in train (12) and test (1), such as a.jpg and b.jpg"."""
    earlier_rows = defaultdict(list)
    for row, later_row in find_group_leaks(splits, links).tolist():
        earlier_rows[later_row].append(row)
    lines = []
    for rows in _connected_rows(len(pool), links.groups):
        later_row = next((row for row in rows if row in earlier_rows), None)
        if later_row is None:
            continue
        counts = Counter(splits[rows].tolist())
        places = join_words([f"{split} ({counts[split]:,})" for split in SPLITS if split in counts])
        group = str(pool.groups[later_row]).replace(GROUP_SEPARATOR, ", ")
        examples = f"{pool.names[earlier_rows[later_row][0]]} and {pool.names[later_row]}"
        lines.append(f"The group {group} has images in {places}, such as {examples}")
    return lines
