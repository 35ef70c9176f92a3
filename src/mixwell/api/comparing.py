"""Train every method alike, score them on the same images, and write the report."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from mixwell import checks
from mixwell.api.training import check_entries, checked, the_one
from mixwell.comparison import grid as layout
from mixwell.comparison.dealing import train_and_score
from mixwell.comparison.estimate import measure_model, seconds_left
from mixwell.comparison.scoring import Exam, read_scored
from mixwell.comparison.summary import summarise
from mixwell.config import LayoutSettings
from mixwell.data.dataset import ImageSet
from mixwell.data.loader import EvalLoader
from mixwell.data.open import dataset_name
from mixwell.devices import choose_device
from mixwell.distributed import Runtime, World, start_runtime
from mixwell.evaluation.conditions import Corruptions, corrupters
from mixwell.evaluation.corruptions import NAMES
from mixwell.evaluation.scoring import ShiftedImages
from mixwell.evaluation.selection import Classes, Opener, named_sources
from mixwell.evaluation.suites import Samples, check_samples
from mixwell.files import PathLike
from mixwell.methods.entries import Entry, entries
from mixwell.methods.registry import DEFAULT_METHODS
from mixwell.models.providers import names_code
from mixwell.report.writing import write_comparison_report
from mixwell.runs import store
from mixwell.runs.records import Grid, Results, Setup, fields_of
from mixwell.runs.settings import Settings
from mixwell.text import format_duration
from mixwell.training.callbacks import Callback
from mixwell.training.config import Asked, Config, gather
from mixwell.training.job import Job
from mixwell.training.preparing import announce, prepare_data
from mixwell.training.resuming import claim, stored_runs


def compare(
    data: Any = None,
    *,
    methods: Any = None,
    models: Any = None,
    seeds: int | None = None,
    samples: Samples = None,
    corruptions: Corruptions | None = None,
    shifted: Any = None,
    out: PathLike | None = None,
    config: PathLike | None = None,
    recipe: str | None = None,
    device: str | None = None,
    workers: int | None = None,
    progress: bool = True,
    callbacks: Sequence[Callback] = (),
    **settings: Any,
) -> dict[str, Any]:
    """Compare methods, as `mixwell compare` does, and return what it writes to `out/results.json`.

    `methods` is text such as "none,mixup(alpha=0.2)", a list, or a dict whose keys name the runs and whose values
    are anything that `Objective` takes. By default they are the baseline and the five, or the baseline and the
    `method` of the settings. Each is trained with `seeds` seeds (one by default), counting up from `seed`.
    `models`, given in the same ways, are each trained with every method. `samples`, `corruptions` and `shifted` are
    as for `evaluate`. `out` is `runs/compare-<data>` by default. The rest is as for `train`. The same call again, or
    one with more methods, models or seeds, skips what is finished.
    """
    file, where = Config.read(config, data), choose_device(device)
    asked = gather(settings, file, recipe)
    folder = Path(out or Path("runs", f"compare-{Path(dataset_name(data)).resolve().stem}"))
    among = _methods(methods, asked, file)
    scoring = _scoring(folder, file, samples=samples, corruptions=corruptions, shifted=shifted)
    seeds = checks.integer("seeds", file.values.get("seeds", 1) if seeds is None else seeds, 1)
    check_samples(scoring["samples"])
    chosen = None if scoring["corruptions"] is None else corrupters(scoring["corruptions"])
    checks.integer("the number of corruptions", 1 if chosen is None else len(chosen), 1)
    sources = named_sources(scoring["shifted"])
    if models is None and settings.get("model") is None:
        models = file.values.get("models")
        if file.stored and any(map(names_code, models or ())):
            raise ValueError("the stored settings name a network of your own: pass models again")
    if models is not None:
        if settings.get("model") is not None:
            raise ValueError("give model or models, not both")
        models = layout.named_models(models)
    grid = Grid(
        models=models and list(models),
        methods=[entry.name for entry in among],
        seeds=seeds,
        samples=scoring["samples"],
        corruptions=None if chosen is None else list(chosen),
        shifted={name: os.fspath(own) if isinstance(own, str | os.PathLike) else None for name, own in sources.items()},
    )
    # One method's stored steps would not be equal time for the others.
    shared = asked.settings.replace(steps=None) if asked.settings.minutes else asked.settings
    with start_runtime(where, workers, progress) as runtime:
        world = runtime.world
        check_entries(among, shared, runtime.progress)
        is_default = (
            methods is None and asked.method is None and asked.model is None and not (config or recipe or models)
        )
        # Whole runs need no gradient traffic. Ranks share each run only if half of them would otherwise stand idle.
        team = world if world.size >= 2 * len(among) * seeds * len(models or [None]) else World()
        jobs = _jobs(data, shared, models or {None: asked.model}, is_default, folder, runtime, team)
        columns = [
            layout.lay_out(
                dataclasses.replace(job, callbacks=checked(callbacks) if team.rank == 0 else ()),
                [Entry.of(None)] if alone else among,
                seeds,
                folder,
            )
            for job, alone in jobs
        ]
        grid = msgspec.structs.replace(grid, baseline_only=[job.model for job, alone in jobs if alone])
        shifted_sets = _open_shifted([column.job for column in columns], sources)
        exams = [Exam.of(column.job, chosen, grid.samples, _for(column.job, shifted_sets)) for column in columns]
        return store.as_stored(_compare(columns, exams, grid, folder, world))


def _jobs(
    data: Any, asked: Settings, given: Mapping[Any, Any], is_default: bool, folder: Path, runtime: Runtime, team: World
) -> list[tuple[Job, bool]]:
    """A job for each model, and whether it enters with the baseline alone. The ranks of `team` share each run."""
    earlier = stored_runs(folder)
    models = [layout.model_of(name, own, k == 0, asked, earlier) for k, (name, own) in enumerate(given.items())]
    stored = models[0].stored or next(iter(earlier), None)
    prepared = prepare_data(data, asked, [model.provider for model in models], stored, runtime)
    runtime = dataclasses.replace(runtime, world=team)
    jobs = [layout.job_for(model, k == 0, prepared, asked, stored, runtime) for k, model in enumerate(models)]
    grid = _stored_grid(folder)
    if grid.baseline_only if grid else is_default and not earlier and layout.wants_the_frozen_model(jobs[0], asked):
        models.append(layout.frozen_model(asked, earlier))
        jobs += (
            [] if models[-1].named in given else [layout.job_for(models[-1], False, prepared, asked, stored, runtime)]
        )
    announce(jobs, stored)
    return [(job, model.baseline_only) for job, model in zip(jobs, models, strict=False)]


def _stored_grid(folder: Path) -> Grid | None:
    """That of a comparison that has trained something."""
    has_work = (folder / store.SETTINGS).exists() and any(folder.rglob("*.safetensors"))
    return store.read(folder / store.SETTINGS, Setup).grid if has_work else None


def _methods(given: Any, asked: Asked, file: Config) -> list[Entry]:
    if given is not None:
        return entries(given)
    if "methods" in file.values:
        return entries(file.methods(file.values["methods"]))
    one, baseline = the_one(asked.method), Entry.of(None)
    return entries(DEFAULT_METHODS) if one.text == baseline.text else entries(dict([baseline, one]))


def _scoring(folder: Path, file: Config, **given: Any) -> dict[str, Any]:
    """As given, or else the file's, or else the folder's: adding seeds must not mean scoring on other images."""
    kept = fields_of(grid) if (grid := _stored_grid(folder)) else {}
    for key, value in (kept | file.values).items():
        if key in given and given[key] is None:
            given[key] = value
            in_python = [name for name in value or () if name not in NAMES] if key == "corruptions" and grid else []
            in_python += [name for name, own in value.items() if own is None] if isinstance(value, Mapping) else []
            if in_python and value == kept.get(key):
                raise ValueError(
                    f"{folder} was scored on {in_python[0]!r}, which was given in Python: pass {key}= again"
                )
    return given


def _open_shifted(jobs: Sequence[Job], sources: Mapping[str, Any]) -> dict[str, tuple[ImageSet, list[str]]]:
    """Without what any of the models has seen, so that all are scored on the same pictures."""
    job, found = jobs[0], {}
    for name, source in sources.items():
        seen = job.seen._replace(
            digests=job.seen.digests.union(*(own.provider.seen.digests for own in jobs)),
            perceptual_hashes=np.concatenate(
                [job.seen.perceptual_hashes, *(own.provider.seen.perceptual_hashes for own in jobs[1:])]
            ),
        )
        opener = Opener(
            job.runtime,
            job.settings.skip_unreadable,
            job.preprocessing.decode_options,
            seen,
            LayoutSettings.from_values(job.settings.to_dict()),
        )
        images, notes = found[name] = opener.shifted(source, Classes.of(job.data.classes))
        job.runtime.progress.log(" ".join([f"Shifted: {name}, {len(images):,} pictures.", *notes]))
    return found


def _for(job: Job, shifted: Mapping[str, tuple[ImageSet, list[str]]]) -> dict[str, ShiftedImages]:
    return {
        name: ShiftedImages(EvalLoader(images, job.preprocessing), notes) for name, (images, notes) in shifted.items()
    }


def _compare(columns: list[layout.Column], exams: list[Exam], grid: Grid, folder: Path, world: World) -> Results:
    setup, progress = layout.setup_of(columns[0], grid), columns[0].job.runtime.progress
    runs = {path: job for column in columns for path, job in column.runs.items()}
    with ExitStack() as stack:

        def start() -> None:
            layout.check_folder(folder, setup, runs)
            stack.enter_context(claim(folder, setup))
            store.write(folder / store.SETTINGS, setup)  # The grid may have grown.
            if seconds := sum(seconds_left(*column, exam) for column, exam in zip(columns, exams, strict=True)):
                progress.log(f"Comparing {len(runs)} runs will take about {format_duration(seconds / world.size)}.")

        def finish() -> Results:
            scored = [
                run for column, exam in zip(columns, exams, strict=True) for run in read_scored(exam, column.runs)
            ]
            summary = summarise(scored, folder, chosen_conditions=grid.corruptions is not None)
            models = [measure_model(column.job) for column in columns]
            results = Results(**fields_of(setup), folder=str(folder), models=models, **summary._asdict())
            write_comparison_report(scored, results)
            store.write(folder / store.RESULTS, results)
            return results

        world.gather(None)  # No rank is still reading the folder.
        world.rank_zero(start)
        if not all(world.gather((folder / store.SETTINGS).exists())):
            raise ValueError(f"some ranks cannot see {folder}: give --out a folder that all nodes share")
        train_and_score(columns, exams, world)
        return world.rank_zero(finish)
