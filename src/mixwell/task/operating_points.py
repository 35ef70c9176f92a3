"""Operating points: thresholds that give a class the recall, specificity or precision that the user asks for."""

import math
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np

from mixwell import checks
from mixwell.checks import Array
from mixwell.runs.records import ClassPriors
from mixwell.runs.scores import OperatingPoint
from mixwell.task.base import Task
from mixwell.text import count_of, join_words

_REQUEST = re.compile(r"(?:(.+):)?\s*(recall|sensitivity|specificity|precision)\s*>?=\s*(\d*\.?\d+)(%?)\s*", re.S)
_MAX_MARGIN = 80  # Its exponential is still a float32.


class Requirement(NamedTuple):
    """What the user asks of the class at `class_index`. If it `is_named`, the validation images must have it."""

    class_index: int
    label: str
    metric: str
    target: float
    is_named: bool


def parse_requirements(given: Any, classes: Sequence[str], task: Task) -> list[Requirement]:
    """Read one text such as "defect:recall=0.95", or a list of them. Of two for one class, the later counts."""
    texts = [given] if isinstance(given, str) else given
    if not isinstance(texts, list | tuple) or not all(isinstance(text, str) for text in texts):
        raise TypeError(f'operating_point must be text such as "{classes[-1]}:recall=0.95", or a list, got {given!r}')
    by_class = {}
    for text in texts:
        match = _REQUEST.fullmatch(text)
        if match is None or (match[1] is None and not task.is_multi_label):
            raise ValueError(
                f'an operating point is a class and its recall, specificity or precision, such as "{classes[-1]}:'
                f'recall=0.95", got {text!r}'
            )
        name, metric, number, per_cent = match.groups()
        target = float(number) / (100 if per_cent else 1)
        if not 0 < target <= 1:
            raise ValueError(f"the {metric} of an operating point is a fraction, such as 0.95, got {text!r}")
        labels = classes if name is None else [checks.choice("the class of an operating point", name, classes)]
        metric = "recall" if metric == "sensitivity" else metric
        for label in labels:
            by_class[label] = Requirement(classes.index(label), label, metric, target, name is not None)
    if len(by_class) > 1 and not task.is_multi_label:
        raise ValueError("classes that exclude each other can have only one operating point, for one of them")
    return list(by_class.values())


def check_reachable(requirements: Sequence[Requirement], labels: Array | None, task: Task) -> list[Requirement]:
    """Return the requirements for which validation images with these labels have both positives and negatives."""
    if requirements and labels is None:
        raise ValueError("an operating point is chosen on validation images, and there are none")
    usable = []
    for requirement in requirements:
        assert labels is not None
        truth = _truth(task, labels, requirement.class_index)
        if (truth == 1).any() and (truth == 0).any():
            usable.append(requirement)
        elif requirement.is_named:
            raise ValueError(
                f"an operating point for {requirement.label!r} needs validation images with it and without it. Add "
                "images, or raise --val-fraction"
            )
    return usable


def with_operating_points(
    priors: ClassPriors, requirements: Sequence[Requirement], log_odds: Array, labels: Array, task: Task
) -> ClassPriors:
    """Change the decision weights so that they meet the requirements, given the validation images' `log_odds`."""
    weights = np.array(priors.decision_weights or [1.0] * log_odds.shape[1])
    points = {point.class_index: point for point in priors.operating_points if task.is_multi_label}
    for requirement in check_reachable(requirements, labels, task):
        index = requirement.class_index
        if not task.is_multi_label:  # Only the weights' ratios count, and so the threshold is a probability.
            weights /= np.delete(weights, index).max()
        truth = _truth(task, labels, index)
        is_known = ~np.isnan(truth)
        margins = task.margins(log_odds, weights, index)[is_known].astype(float).clip(-_MAX_MARGIN, _MAX_MARGIN)
        cut, points[index] = _choose_cut(margins, truth[is_known] == 1, requirement)
        weights[index] = math.exp(-cut)
    return msgspec.structs.replace(priors, decision_weights=weights.tolist(), operating_points=list(points.values()))


def describe_rule(priors: ClassPriors | None, task: Task) -> str:
    """Say how a run decides, or nothing if it simply predicts the most probable class."""
    priors = priors or ClassPriors(shares=[])
    return describe_operating_points(priors.operating_points) or task.describe_decision(priors.decision_weights or [1])


def describe_operating_points(points: Sequence[OperatingPoint]) -> str:
    """Say in a sentence what the thresholds were chosen for, or nothing if there are none."""
    clauses = [f"“{point.label}” is set for a {point.metric} of {point.target:.1%}" for point in points[:3]]
    if len(points) > 3:
        clauses.append(f"{count_of(len(points) - 3, 'more label')} likewise")
    return f"The threshold of {join_words(clauses)}, on the validation images." if points else ""


def _truth(task: Task, labels: Array, index: int) -> Array:
    return task.indicators(labels, range(index, index + 1))[0]


def _choose_cut(margins: Array, is_positive: Array, requirement: Requirement) -> tuple[float, OperatingPoint]:
    """Of the cuts between the margins that meet the requirement, take the best in the other respect.

    A cut meets it if it would with one more image that is wrong. For recall and specificity that is the conformal
    quantile, under which new images reach the target on average.
    """
    values, levels = np.unique(margins, return_inverse=True)
    cuts = np.concatenate([[values[0] - 1], (values[1:] + values[:-1]) / 2, [values[-1] + 1]])
    missed = np.append(0, np.cumsum(np.bincount(levels, is_positive)))
    rejected = np.append(0, np.cumsum(np.bincount(levels, ~is_positive)))
    found, false_alarms = missed[-1] - missed, rejected[-1] - rejected
    right, wrong, other_respect = {
        "recall": (found, missed, rejected),
        "specificity": (rejected, false_alarms, found),
        "precision": (found, false_alarms, found),
    }[requirement.metric]

    supported = right / (right + wrong + 1)
    candidates = np.flatnonzero(supported >= min(requirement.target - 1e-9, supported.max()))
    best = max(candidates, key=lambda cut: (other_respect[cut], supported[cut]))
    num_images, note = int(right[best] + wrong[best]), ""
    if supported[best] < requirement.target - 1e-9:
        note = (
            f"The validation images cannot support a {requirement.metric} of {requirement.target:.4g}: the most is "
            f"{supported[best]:.3f}, from {count_of(num_images, 'image')}, and the threshold is set for that."
        )
    return float(cuts[best]), OperatingPoint(
        label=requirement.label,
        class_index=requirement.class_index,
        metric=requirement.metric,
        target=requirement.target,
        threshold=1 / (1 + math.exp(-cuts[best])),
        validation_value=float(right[best] / num_images),
        validation_images=num_images,
        note=note,
    )
