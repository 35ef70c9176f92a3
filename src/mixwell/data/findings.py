"""What `mixwell check` reports."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mixwell.data.opening import open_data
from mixwell.data.scan import scan
from mixwell.progress import Progress


@dataclass(frozen=True)
class Findings:
    """`counts` is by split, then class. `sizes` are the smallest, median and largest (height, width) by area.

    The three lists of copies hold groups of names: within a split, across splits, and under different labels.
    """

    counts: dict[str, dict[str, int]]
    sizes: list[tuple[int, int]]
    unreadable: list[str]
    duplicates: list[list[str]]
    leaks: list[list[str]]
    disputed: list[list[str]]
    notes: list[str]


def check(source: Any, progress: Progress) -> Findings:
    """Read every image of the data as training would."""
    found = scan(open_data(source), progress)
    classes, splits = found.data.classes, found.data.splits
    sizes = sorted((size for images in splits.values() for size in images.sizes), key=lambda s: s[0] * s[1])
    copies = [([name for _, name, _ in g], {s for s, _, _ in g}, {k for _, _, k in g}) for g in found.copies()]
    return Findings(
        counts={
            split: dict(zip(classes, np.bincount(images.labels, minlength=len(classes)).tolist(), strict=True))
            for split, images in splits.items()
        },
        sizes=[sizes[0], sizes[len(sizes) // 2], sizes[-1]],
        unreadable=found.unreadable,
        duplicates=[names for names, in_splits, _ in copies if len(in_splits) == 1],
        leaks=[names for names, in_splits, _ in copies if len(in_splits) > 1],
        disputed=[names for names, _, labels in copies if len(labels) > 1],
        notes=found.data.notes,
    )
