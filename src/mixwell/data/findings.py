"""What is wrong with data as the user split and labelled it."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from mixwell.data.dedup import components
from mixwell.data.grouping import Links
from mixwell.data.scan import ScanResult
from mixwell.data.split import leaks


@dataclass(frozen=True)
class Findings:
    """`counts` is by split, then class. `sizes` are the smallest, median and largest (height, width) by area.

    The lists of copies hold a line for each group, in which = joins equal pictures and ≈ near-duplicates.
    """

    counts: dict[str, dict[str, int]]
    sizes: list[tuple[int, int]]
    unreadable: list[str]
    duplicates: list[str]
    leaks: list[str]
    disputed: list[str]


def find(found: ScanResult, links: Links) -> Findings:
    """For scanned data and the links among its images."""
    (pool, splits), classes = found.data.pooled(), found.data.classes
    sizes = sorted(pool.sizes, key=lambda size: size[0] * size[1])

    def line(rows: list[int]) -> str:
        signs = ("=" if pool.digests[a] == pool.digests[b] else "≈" for a, b in pairwise(rows))
        return pool.names[rows[0]] + "".join(
            f" {sign} {pool.names[row]}" for sign, row in zip(signs, rows[1:], strict=True)
        )

    def together(*ties: np.ndarray) -> list[list[int]]:
        pairs = np.concatenate(ties)
        rows, cluster = np.unique(pairs), components(len(pool), pairs)
        rows = rows[np.argsort(cluster[rows], kind="stable")]
        return [own.tolist() for own in np.split(rows, np.flatnonzero(np.diff(cluster[rows])) + 1) if len(own)]

    return Findings(
        counts={
            split: dict(zip(classes, np.bincount(images.labels, minlength=len(classes)).tolist(), strict=True))
            for split, images in found.data.splits.items()
        },
        sizes=[sizes[0], sizes[len(sizes) // 2], sizes[-1]],
        unreadable=found.unreadable,
        duplicates=[line(rows) for rows in together(links.equal, links.near) if len(set(splits[rows])) == 1],
        leaks=[line(pair) for pair in leaks(pool, splits, links).tolist()],
        disputed=[line(rows) for rows in together(links.equal) if len(set(pool.labels[rows])) > 1],
    )
