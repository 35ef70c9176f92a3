"""Scores class by class, cut down to what a person can read, whether there are 2 classes or 1,000."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mixwell.runs.scores import PerClass, Scores

MAX_ROWS = 20


class Scored(NamedTuple):
    """A score and its 95% interval, as far as they were measured."""

    value: float | None = None
    interval: Sequence[float] | None = None


class ClassScores(NamedTuple):
    """One class's scores on one kind of image."""

    recall: Scored
    precision: float | None
    average_precision: Scored = Scored()
    auroc: Scored = Scored()
    f1: Scored = Scored()
    ece: float | None = None


class ClassRow(NamedTuple):
    """One class. `score` is its part of the main score, and `images` is None if the run did not count them."""

    name: str
    images: int | None
    score: Scored
    clean: ClassScores
    corrupted: ClassScores


class Confusion(NamedTuple):
    """How many images of one class are predicted as another, and what share of the class that is."""

    label: str
    predicted: str
    images: int
    share: float


def class_rows(scores: Scores, classes: Sequence[str], max_rows: int = MAX_ROWS) -> list[ClassRow]:
    """Return every class in order or, if there are too many, those with the lowest scores."""
    counts: Sequence[int | None] = scores.images_per_class or [None] * len(classes)
    rows = []
    for index, (name, count) in enumerate(zip(classes, counts, strict=True)):
        clean = _class_scores(index, scores.recall, scores.precision, scores.per_class)
        corrupted = _class_scores(
            index, scores.corrupted_recall, scores.corrupted_precision, scores.corrupted_per_class
        )
        score = clean.average_precision if scores.balanced_accuracy is None else clean.recall
        rows.append(ClassRow(name, count, score, clean, corrupted))
    if len(rows) <= max_rows:
        return rows
    return sorted((row for row in rows if row.score.value is not None), key=lambda row: row.score.value or 0)[:max_rows]


def _class_scores(
    index: int, recall: Sequence[float | None] | None, precision: Sequence[float | None] | None, ranked: PerClass | None
) -> ClassScores:
    if recall is None or precision is None:
        return ClassScores(Scored(), None)
    if ranked is None:
        return ClassScores(Scored(recall[index]), precision[index])
    return ClassScores(
        recall=Scored(recall[index], ranked.recall_interval[index]),
        precision=precision[index],
        average_precision=Scored(ranked.average_precision[index], ranked.average_precision_interval[index]),
        auroc=Scored(ranked.auroc[index], ranked.auroc_interval[index]),
        f1=Scored(ranked.f1[index], ranked.f1_interval[index]),
        ece=ranked.ece[index],
    )


def largest_confusions(scores: Scores, classes: Sequence[str]) -> list[Confusion]:
    """Return the largest cells off the diagonal of the confusion matrix."""
    counts = np.array(scores.confusion or [[0]])
    errors = counts * ~np.eye(len(counts), dtype=bool)
    largest = np.argsort(-errors, axis=None, kind="stable")[: min(MAX_ROWS, np.count_nonzero(errors))]
    return [
        Confusion(classes[row], classes[column], int(errors[row, column]), errors[row, column] / counts[row].sum())
        for row, column in zip(*np.unravel_index(largest, errors.shape), strict=True)
    ]
