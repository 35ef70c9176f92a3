"""Kinds of label. A `Task` owns a kind's loss, decision rule, stratification and metrics.

To add a kind of label, subclass `Task` in this package and list it in `TASKS`.
"""

from collections.abc import Collection

from mixwell.task.base import Outcomes, Task
from mixwell.task.multiclass import MultiClass

__all__ = ["MULTICLASS", "TASKS", "Outcomes", "Task", "find_task"]

MULTICLASS = MultiClass()
TASKS: dict[str, Task] = {task.name: task for task in [MULTICLASS]}
"""Every task, by the name that a run folder stores."""


def find_task(classes_per_image: Collection[int]) -> Task | None:
    """Return the first task that accepts images with these numbers of classes, or None."""
    return next((task for task in TASKS.values() if task.accepts(classes_per_image)), None)
