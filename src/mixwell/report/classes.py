"""Scores class by class, cut down to what a person can read, whether there are 2 classes or 1,000."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mixwell.runs.scores import Scores

MAX_ROWS = 20


class ClassRow(NamedTuple):
    """One class's scores. `images` is None if there is no confusion matrix to count them in."""

    name: str
    images: int | None
    recall: float | None
    precision: float | None
    corrupted_recall: float | None
    corrupted_precision: float | None


class Confusion(NamedTuple):
    """How many images of one class are predicted as another, and what share of the class that is."""

    label: str
    predicted: str
    images: int
    share: float


def class_rows(scores: Scores, classes: Sequence[str], max_rows: int = MAX_ROWS) -> list[ClassRow]:
    """Return every class in order or, if there are too many, those with the lowest recall."""
    unknown = [None] * len(classes)
    counts = [sum(row) for row in scores.confusion] if scores.confusion else unknown
    columns = (scores.recall, scores.precision, scores.corrupted_recall, scores.corrupted_precision)
    rows = [ClassRow(*row) for row in zip(classes, counts, *(column or unknown for column in columns), strict=True)]
    if len(rows) <= max_rows:
        return rows
    return sorted((row for row in rows if row.recall is not None), key=lambda row: row.recall or 0)[:max_rows]


def largest_confusions(scores: Scores, classes: Sequence[str]) -> list[Confusion]:
    """Return the largest cells off the diagonal of the confusion matrix."""
    counts = np.array(scores.confusion or [[0]])
    errors = counts * ~np.eye(len(counts), dtype=bool)
    largest = np.argsort(-errors, axis=None, kind="stable")[: min(MAX_ROWS, np.count_nonzero(errors))]
    return [
        Confusion(classes[row], classes[column], int(errors[row, column]), errors[row, column] / counts[row].sum())
        for row, column in zip(*np.unravel_index(largest, errors.shape), strict=True)
    ]
