"""Train one method, score it, and write its report."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from mixwell.devices import choose_device
from mixwell.distributed import start_runtime
from mixwell.files import PathLike
from mixwell.methods.entries import Entry, check_options, entries, folder_name
from mixwell.progress import Progress
from mixwell.report.writing import write_run_report
from mixwell.runs import store
from mixwell.runs.settings import Settings
from mixwell.training.callbacks import Callback
from mixwell.training.config import Config, gather
from mixwell.training.preparing import prepare
from mixwell.training.resuming import stored_run
from mixwell.training.run import train_run


def train(
    data: Any = None,
    *,
    out: PathLike | None = None,
    config: PathLike | None = None,
    recipe: str | None = None,
    device: str | None = None,
    workers: int | None = None,
    progress: bool = True,
    callbacks: Sequence[Callback] = (),
    **settings: Any,
) -> dict[str, Any]:
    """Train one method, as `mixwell train` does, and return what it writes to `out/results.json`.

    `data` is a folder, a table, a name on the Hugging Face hub, a torch Dataset or a dict of them by split; None is
    the digits. `settings` are the fields of `Settings`, and override those of `config` and `recipe`. The `method`
    among them is anything that `Objective` takes, or a dict of one that names it. The `model` is a name, a module,
    a function from the number of classes to one, or an earlier run. `out` is `runs/<method>` by
    default. The same call again resumes from the last checkpoint.
    """
    asked, where = gather(settings, Config.read(config, data), recipe), choose_device(device)
    entry = the_one(asked.method)
    folder = Path(out or Path("runs", folder_name(entry.name)))
    with start_runtime(where, workers, progress) as runtime:
        world = runtime.world
        check_entries([entry], asked.settings, runtime.progress)
        job = prepare(data, asked.settings, asked.model, world.rank_zero(lambda: stored_run(folder)), runtime)
        job = dataclasses.replace(job, callbacks=checked(callbacks) if world.rank == 0 else ()).with_method(entry)
        results = train_run(job, folder)
        world.rank_zero(lambda: write_run_report(job, results))
    return store.as_stored(results)


def checked(callbacks: Sequence[Callback]) -> list[Callback]:
    """A list of `Callback`s."""
    if not isinstance(callbacks, Sequence) or not all(isinstance(own, Callback) for own in callbacks):
        raise TypeError(f"callbacks must be a list of mw.Callback objects, got {callbacks!r}")
    return list(callbacks)


def the_one(method: Any) -> Entry:
    """The `method` of the settings."""
    if not isinstance(method, Mapping):
        return Entry.of(method)
    if len(method) != 1:
        raise ValueError(f"method must be one method, got {len(method)}: compare takes several")
    return entries(method)[0]


def check_entries(among: Iterable[Entry], settings: Settings, progress: Progress) -> None:
    """Refuse a bad method before the images are read. Options for another method are no error."""
    check_options(settings.options, among := list(among))
    for entry in among:
        entry.build(settings.options)
    used = {name for entry in among for name in entry.own_options(settings.options)}
    if unused := [name for name in settings.options if name not in used]:
        progress.log(f"The options for {', '.join(unused)} are not used: no method of that name is run.")
