"""Which runs a comparison makes, and where each is kept."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import msgspec

from mixwell.methods.entries import Entry, folder_name
from mixwell.results import store
from mixwell.results.records import Grid, Results, Setup
from mixwell.training.job import Job
from mixwell.training.resuming import check_same


def lay_out(job: Job, methods: Sequence[Entry], seeds: int, folder: Path) -> dict[Path, Job]:
    """A run for each seed and method, by its folder. The first seed's come first, for an early look at every method."""
    each = [job.with_method(entry) for entry in methods]
    return {
        folder / folder_name(own.entry.name) / f"seed-{seed}": own.with_seed(seed)
        for seed in range(job.settings.seed, job.settings.seed + seeds)
        for own in each
    }


def setup_of(job: Job, runs: Mapping[Path, Job], grid: Grid) -> Setup:
    """What the comparison's own `settings.json` holds: the options and definitions of all its methods."""
    setups = [own.setup() for own in runs.values()]
    options = {name: own for setup in setups for name, own in setup.settings.options.items()}
    return msgspec.structs.replace(
        job.setup(),
        kind="comparison",
        settings=job.settings.replace(options=options),
        definitions={name: own for setup in setups for name, own in setup.definitions.items()},
        grid=grid,
    )


def check_folder(folder: Path, setup: Setup, runs: Mapping[Path, Job]) -> None:
    """Before anything is trained: what the folder holds is part of this comparison, and none of it would be lost."""
    check_same(folder, setup)
    for path, job in runs.items():
        check_same(path, job.setup())
    if not (folder / store.RESULTS).exists():
        return
    reported = [
        f"{folder_name(run.method)}/seed-{run.seed}" for run in store.read(folder / store.RESULTS, Results).runs
    ]
    if dropped := [name for name in reported if folder / name not in runs]:
        raise ValueError(
            f"the report in {folder} also covers {', '.join(dropped[:3])}, which this command would drop from it. "
            "Ask for those too, or choose another folder with --out"
        )
