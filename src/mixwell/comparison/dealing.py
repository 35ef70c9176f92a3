"""Share a comparison's work among the ranks. A run that one rank trains is the run that one process would train."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from mixwell.comparison.grid import Column
from mixwell.comparison.scoring import Exam, score_runs
from mixwell.distributed import World
from mixwell.runs import store
from mixwell.training.run import train_run


def deal(costs: Mapping[Path, float], ranks: int) -> dict[Path, int]:
    """The costliest first, each to the rank that has the least to do."""
    loads, owners = [0.0] * ranks, {}
    for folder in sorted(costs, key=lambda folder: -costs[folder]):
        owners[folder] = rank = loads.index(min(loads))
        loads[rank] += costs[folder]
    return owners


def train_and_score(columns: Sequence[Column], exams: Sequence[Exam], world: World) -> None:
    """Afterwards each run's folder holds its scores.

    A job whose own runtime has several ranks is trained by them all.
    """
    runs = {folder: job for column in columns for folder, job in column.runs.items()}

    def cost(folder: Path) -> float:
        return (
            0 if (folder / store.RESULTS).exists() else 1 if runs[folder].settings.minutes else runs[folder].method.cost
        )

    owners = world.rank_zero(lambda: deal({folder: cost(folder) for folder in runs}, world.size))
    with world.barrier():
        for folder, job in runs.items():
            if job.runtime.world.size > 1 or owners[folder] == world.rank:
                train_run(job, folder)
    with world.barrier():
        for column, exam in zip(columns, exams, strict=True):
            score_runs(exam, dict(list(column.runs.items())[world.rank :: world.size]))
