"""Which runs a comparison makes, and where each is kept."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from mixwell.data.prepare import PreparedData
from mixwell.distributed import Runtime
from mixwell.methods.entries import Entry, folder_name
from mixwell.models.providers import FINE_TUNED, FROZEN, Provider
from mixwell.runs import store
from mixwell.runs.records import Grid, Results, Setup
from mixwell.runs.settings import OF_THE_MODEL, Settings
from mixwell.training.job import Job
from mixwell.training.preparing import choose_provider, make_job
from mixwell.training.resuming import Stored, check_same, of_model
from mixwell.transforms.callables import callable_name


class Model(NamedTuple):
    """One of a comparison's models, as the user `named` it, with any earlier work of its own in the folder."""

    named: str | None
    provider: Provider | None
    stored: Stored | None
    baseline_only: bool = False


class Column(NamedTuple):
    """One model's baseline `job`, and its runs by folder."""

    job: Job
    runs: dict[Path, Job]


def named_models(given: Any) -> dict[str, Any]:
    """From text with commas, a list, or a dict by name."""
    if isinstance(given, Mapping):
        return {str(name): model for name, model in given.items()}
    models = [part.strip() for part in given.split(",") if part.strip()] if isinstance(given, str) else list(given)
    found = {
        os.fspath(model) if isinstance(model, str | os.PathLike) else callable_name(model): model for model in models
    }
    if not found or len(found) < len(models):
        raise ValueError("models must be one or more with different names: give a dict with a name for each")
    return found


def model_of(name: str | None, given: Any, first: bool, asked: Settings, earlier: Sequence[Stored]) -> Model:
    """With its earlier runs, if there are any."""
    stored = of_model(earlier, "" if first else folder_name(str(name)))
    return Model(name, choose_provider(given, asked, stored), stored)


def wants_the_frozen_model(job: Job, asked: Settings) -> bool:
    """On photographs the backbone matters more than any method, so a default comparison shows the best one too."""
    return job.settings.model == FINE_TUNED and all(getattr(asked, key) is None for key in OF_THE_MODEL)


def frozen_model(asked: Settings, earlier: Sequence[Stored]) -> Model:
    """It enters with the baseline alone."""
    return model_of(FROZEN, FROZEN, False, asked, earlier)._replace(baseline_only=True)


def job_for(
    model: Model, first: bool, prepared: PreparedData, asked: Settings, any_stored: Stored | None, runtime: Runtime
) -> Job:
    """A model that is new to the folder takes from it only the settings of the data."""
    settings = model.stored.fill(asked) if model.stored else any_stored.fill_data(asked) if any_stored else asked
    job = make_job(prepared, settings, model.provider, model.stored, runtime, comparing=True)
    return dataclasses.replace(job, model_name=model.named, is_first_model=first)


def lay_out(job: Job, methods: Sequence[Entry], seeds: int, folder: Path) -> Column:
    """A run for each seed and method. The first seed's come first, for an early look at every method."""
    each = [job.with_method(entry) for entry in methods]
    for own in each:
        own.try_method()
    suffix = "" if job.is_first_model else f"@{folder_name(job.model)}"
    runs = {
        folder / (folder_name(own.entry.name) + suffix) / f"seed-{seed}": own.with_seed(seed)
        for seed in range(job.settings.seed, job.settings.seed + seeds)
        for own in each
    }
    return Column(job, runs)


def setup_of(first: Column, grid: Grid) -> Setup:
    """What the comparison's `settings.json` holds: the first model's, with every method's options and definition."""
    setups = [own.setup() for own in first.runs.values()]
    options = {name: own for setup in setups for name, own in setup.settings.options.items()}
    return msgspec.structs.replace(
        first.job.setup(),
        kind="comparison",
        settings=first.job.settings.replace(options=options),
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
    results = store.read(folder / store.RESULTS, Results)
    seeds = sorted({run.seed for run in results.runs})
    reported = [f"{row.folder}/seed-{seed}" for row in results.methods for seed in seeds]
    if dropped := [name for name in reported if folder / name not in runs]:
        raise ValueError(
            f"the report in {folder} also covers {', '.join(dropped[:3])}, which this command would drop from it. "
            "Ask for those too, or choose another folder with --out"
        )
