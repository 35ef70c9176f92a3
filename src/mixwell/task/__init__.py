"""Kinds of label. A `Task` owns a kind's loss, calibration, decision rule, stratification and metrics.

To add a kind of label, subclass `Task` in this package and list it in `TASKS`.
"""

from mixwell.checks import Array
from mixwell.runs.data_records import DataSummary, SplitRecord
from mixwell.runs.scores import Scores
from mixwell.task.base import Outcomes, Task
from mixwell.task.multiclass import MultiClass
from mixwell.task.multilabel import MultiLabel

__all__ = ["MULTICLASS", "MULTILABEL", "TASKS", "Outcomes", "Task", "find_task", "stored_labels", "task_of"]

MULTICLASS, MULTILABEL = MultiClass(), MultiLabel()
TASKS: dict[str, Task] = {task.name: task for task in [MULTICLASS, MULTILABEL]}
"""Every task, by the name that a run folder stores."""


def find_task(is_multi_label: bool) -> Task:
    """Return the task for images that have any number of classes, or for those that have exactly one."""
    return next(task for task in TASKS.values() if task.is_multi_label == is_multi_label)


def task_of(scores: Scores) -> Task:
    """Return the task that some scores are for."""
    return TASKS[scores.protocol.get("task", MULTICLASS.name)]


def stored_labels(data: DataSummary, split: SplitRecord) -> Array:
    """Return the labels of a split that a run folder stores."""
    assert split.labels is not None, "a folder of an earlier format gets its labels when its command is run again"
    return TASKS[data.task].from_json(split.labels, len(data.classes))
