"""The test images that a person should look at."""

from collections.abc import Sequence
from pathlib import PurePath
from typing import NamedTuple

import numpy as np

from mixwell.checks import Array
from mixwell.report.examples import Example, to_pil
from mixwell.training.job import Job

_MOST = 18


class Answers(NamedTuple):
    """A model's class for each test image, and its calibrated probability."""

    predicted: Array
    confidence: Array


class Mistake(NamedTuple):
    """A picture as the model saw it, with its name in the caption."""

    picture: Example
    label: str
    predicted: str
    confidence: float


def most_confident(job: Job, answers: Answers) -> list[Mistake]:
    """The surest mistakes, taken from each class in turn so that a rare class is not crowded out."""
    labels = job.data.splits["test"].labels
    wrong = np.flatnonzero(answers.predicted != labels)
    wrong = wrong[np.argsort(-answers.confidence[wrong], kind="stable")]
    turn = np.zeros(len(wrong), int)
    for label in np.unique(labels[wrong]):
        turn[labels[wrong] == label] = np.arange(np.sum(labels[wrong] == label))
    return _mistakes(job, wrong[np.sort(np.argsort(turn, kind="stable")[:_MOST])], answers)


def suspects(job: Job, runs: Sequence[Answers]) -> list[Mistake]:
    """Pictures that every run gives to the same other class, surest first. Their labels may be what is wrong."""
    predicted, confidence = np.array([own.predicted for own in runs]), np.mean([own.confidence for own in runs], axis=0)
    rows = np.flatnonzero((predicted == predicted[0]).all(0) & (predicted[0] != job.data.splits["test"].labels))
    return _mistakes(job, rows[np.argsort(-confidence[rows], kind="stable")][:_MOST], Answers(predicted[0], confidence))


def _mistakes(job: Job, rows: Array, answers: Answers) -> list[Mistake]:
    test, classes = job.data.splits["test"], job.data.classes
    return [
        Mistake(
            Example(to_pil(test.read(row, job.preprocessing)), "/".join(PurePath(test.names[row]).parts[-2:])),
            classes[test.labels[row]],
            classes[answers.predicted[row]],
            float(answers.confidence[row]),
        )
        for row in rows
    ]
