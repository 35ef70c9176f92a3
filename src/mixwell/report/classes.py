"""Scores class by class, cut down to what a person can read, whether there are 2 classes or 1,000."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mixwell.runs.scores import Scores

MOST_SHOWN = 20


class ClassRow(NamedTuple):
    """One class's scores. `images` is None where there is no confusion matrix to count them in."""

    name: str
    images: int | None
    recall: float | None
    precision: float | None
    corrupted_recall: float | None
    corrupted_precision: float | None


class Confused(NamedTuple):
    """How often one class is taken for another, and what share of its images that is."""

    label: str
    predicted: str
    images: int
    share: float


def class_rows(scores: Scores, classes: Sequence[str], most: int = MOST_SHOWN) -> list[ClassRow]:
    """Every class in order, or if there are over `most`, those with the lowest recall."""
    nothing = [None] * len(classes)
    counts = [sum(row) for row in scores.confusion] if scores.confusion else nothing
    columns = (scores.recall, scores.precision, scores.corrupted_recall, scores.corrupted_precision)
    rows = [ClassRow(*own) for own in zip(classes, counts, *(column or nothing for column in columns), strict=True)]
    if len(rows) <= most:
        return rows
    return sorted((row for row in rows if row.recall is not None), key=lambda row: row.recall or 0)[:most]


def most_confused(scores: Scores, classes: Sequence[str]) -> list[Confused]:
    """The largest cells off the diagonal."""
    counts = np.array(scores.confusion or [[0]])
    wrong = counts * ~np.eye(len(counts), dtype=bool)
    cells = zip(*np.unravel_index(np.argsort(-wrong, axis=None, kind="stable")[:MOST_SHOWN], wrong.shape), strict=True)
    return [
        Confused(classes[a], classes[b], int(wrong[a, b]), wrong[a, b] / counts[a].sum())
        for a, b in cells
        if wrong[a, b]
    ]
