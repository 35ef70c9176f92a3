"""Train every method alike, score them on the same images, and write the report."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mixwell import checks
from mixwell.api.training import check_entries, the_one
from mixwell.comparison.estimate import seconds_left
from mixwell.comparison.grid import check_folder, lay_out, setup_of
from mixwell.comparison.scoring import Exam, score_runs
from mixwell.comparison.summary import summarise
from mixwell.data.batches import Batches
from mixwell.data.opening import name_of_data
from mixwell.evaluation.conditions import Corruptions, corrupters
from mixwell.evaluation.corruptions import NAMES
from mixwell.evaluation.scoring import ShiftedImages
from mixwell.evaluation.selection import Classes, Opener, named_sources
from mixwell.evaluation.suites import Samples, check_samples
from mixwell.files import PathLike
from mixwell.methods.entries import Entry, entries
from mixwell.methods.table import DEFAULT_METHODS
from mixwell.progress import Progress, duration
from mixwell.report.writing import write_comparison_report
from mixwell.results import store
from mixwell.results.records import Grid, Results, Setup, fields_of
from mixwell.training.config import Asked, Config, gather
from mixwell.training.job import Job
from mixwell.training.preparing import prepare
from mixwell.training.resuming import claim, stored_runs
from mixwell.training.run import train_run
from mixwell.world import Runtime, choose_device, join


def compare(
    data: Any = None,
    *,
    methods: Any = None,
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
    **settings: Any,
) -> dict[str, Any]:
    """Compare methods, as `mixwell compare` does, and return what it writes to `out/results.json`.

    `methods` is text such as "none,mixup(alpha=0.2)", a list, or a dict whose keys name the runs and whose values
    are anything that `Objective` takes. By default they are the baseline and the five, or the baseline and the
    `method` of the settings. Each is trained with `seeds` seeds (one by default), counting up from `seed`.
    `samples`, `corruptions` and `shifted` are as for `evaluate`. `out` is `runs/compare-<data>` by default. The rest
    is as for `train`. The same call again, or one with more methods or seeds, skips what is finished.
    """
    file, where = Config.read(config, data), choose_device(device)
    asked, folder = (
        gather(settings, file, recipe),
        Path(out or Path("runs", f"compare-{Path(name_of_data(data)).resolve().stem}")),
    )
    among, scoring = (
        _methods(methods, asked, file),
        _scoring(folder, file, samples=samples, corruptions=corruptions, shifted=shifted),
    )
    seeds = checks.integer("seeds", file.values.get("seeds", 1) if seeds is None else seeds, 1)
    check_samples(scoring["samples"])
    chosen = None if scoring["corruptions"] is None else corrupters(scoring["corruptions"])
    checks.integer("the number of corruptions", 1 if chosen is None else len(chosen), 1)
    sources = named_sources(scoring["shifted"])
    grid = Grid(
        methods=[entry.name for entry in among],
        seeds=seeds,
        samples=scoring["samples"],
        corruptions=None if chosen is None else list(chosen),
        shifted={name: os.fspath(own) if isinstance(own, str | os.PathLike) else None for name, own in sources.items()},
    )
    # One method's stored steps would not be equal time for the others.
    shared = asked.settings.replace(steps=None) if asked.settings.minutes else asked.settings
    with join(where) as world:
        if world.size > 1:
            raise ValueError("compare runs in one process. Under torchrun, train each run into <out>/<method>/seed-<n>")
        runtime = Runtime(where, world, workers, Progress(progress))
        check_entries(among, shared, runtime.progress)
        job = prepare(data, shared, next(iter(stored_runs(folder)), None), runtime)
        exam = Exam.of(job, chosen, grid.samples, _open_shifted(job, sources))
        return store.as_stored(_compare(job, lay_out(job, among, seeds, folder), grid, exam, folder))


def _methods(given: Any, asked: Asked, file: Config) -> list[Entry]:
    if given is not None:
        return entries(given)
    if "methods" in file.values:
        return entries(file.methods(file.values["methods"]))
    one, baseline = the_one(asked.method), Entry.of(None)
    return entries(DEFAULT_METHODS) if one.text == baseline.text else entries(dict([baseline, one]))


def _scoring(folder: Path, file: Config, **given: Any) -> dict[str, Any]:
    """As given, or else the file's, or else the folder's: adding seeds must not mean scoring on other images."""
    grid = store.read(folder / store.SETTINGS, Setup).grid if (folder / store.SETTINGS).exists() else None
    kept = fields_of(grid) if grid and any(folder.rglob(store.RESULTS)) else {}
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


def _open_shifted(job: Job, sources: Mapping[str, Any]) -> dict[str, ShiftedImages]:
    opener, found = Opener(job.runtime, job.settings.skip_unreadable, job.preprocessing.reading, job.seen), {}
    for name, source in sources.items():
        images, notes = opener.shifted(source, Classes.of(job.data.classes))
        job.runtime.progress.note(" ".join([f"Shifted: {name}, {len(images):,} pictures.", *notes]))
        found[name] = ShiftedImages(Batches(images, job.preprocessing), notes)
    return found


def _compare(job: Job, runs: dict[Path, Job], grid: Grid, exam: Exam, folder: Path) -> Results:
    setup = setup_of(job, runs, grid)
    check_folder(folder, setup, runs)
    with claim(folder, setup):
        store.write(folder / store.SETTINGS, setup)  # The grid may have grown.
        if seconds := seconds_left(job, runs, exam):
            job.runtime.progress.note(f"Comparing {len(runs)} runs will take about {duration(seconds)}.")
        scored = score_runs(exam, {path: (own, train_run(own, path)) for path, own in runs.items()})
        summary = summarise(scored, folder, chosen_conditions=grid.corruptions is not None)
        results = Results(**fields_of(setup), folder=str(folder), **summary._asdict())
        write_comparison_report(scored, results)
        store.write(folder / store.RESULTS, results)
    return results
