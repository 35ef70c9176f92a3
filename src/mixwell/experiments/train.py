"""Train one method, score it, and write its report."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mixwell.config import Command, Options, merge, settings_of
from mixwell.devices import choose_device
from mixwell.distributed import start_runtime
from mixwell.experiments.gallery import make_gallery
from mixwell.experiments.keywords import takes_settings
from mixwell.experiments.prepare import (
    announce,
    check_methods,
    prepare_model,
    prepare_run,
    requested_provider,
)
from mixwell.experiments.prepare_data import prepare_data
from mixwell.experiments.request import read_request
from mixwell.experiments.run import train_run
from mixwell.experiments.stored import find_stored_run
from mixwell.methods.spec import parse_method
from mixwell.report.write import write_report
from mixwell.runs import RunDir
from mixwell.runs.records import Results
from mixwell.runs.storage import to_json_dict
from mixwell.training.callbacks import Callback, check_callbacks
from mixwell.training.spec import RunSpec


@takes_settings(settings_of(Command.TRAIN))
def train(
    data: Any = None, *, progress: bool = True, callbacks: Sequence[Callback] = (), **settings: Any
) -> dict[str, Any]:
    """Train a model with one method, as `mixwell train` does. The same call again resumes from the last checkpoint.

    Args:
        data: A folder, a table, a name on the Hugging Face hub, a torch Dataset, or a dict of Datasets by split. By
            default, scikit-learn's digits.
        progress: Print progress to standard error.
        callbacks: `Callback` objects to call after each step and epoch.
        **settings: Any of the [settings](settings.md), such as `method`, `model`, `epochs` and `out`.

    Returns:
        What it writes to `results.json` in the run's folder.
    """
    check_callbacks(callbacks)
    request = read_request(settings, Command.TRAIN, data)
    options = Options.from_values(request)
    run_dir = (
        RunDir(Path(options.out))
        if options.out
        else RunDir.default_for(parse_method(request.get_object("method")).name)
    )

    with start_runtime(choose_device(options.device), options.workers, progress) as runtime:
        stored = runtime.world.rank_zero(lambda: find_stored_run(run_dir))
        with_stored = merge(stored.remembered, request) if stored else request
        method = parse_method(with_stored.get_object("method"))
        check_methods([method], request, runtime.progress)
        provider = requested_provider(with_stored)  # A misspelt name fails before any image is read.

        prepared = prepare_data(data, with_stored, [provider], stored, runtime)
        model = prepare_model(prepared, with_stored, provider, stored, runtime)
        announce([model], stored, runtime)
        run = prepare_run(model, method, runtime.progress)

        results = train_run(run, run_dir, runtime, callbacks=callbacks, same_code=options.same_code)
        runtime.world.rank_zero(lambda: _write_report_if_missing(run, run_dir, results))
    return to_json_dict(results)


def _write_report_if_missing(run: RunSpec, run_dir: RunDir, results: Results) -> None:
    if run_dir.read_gallery() is None or not run_dir.report_path.exists():
        run_dir.write_gallery(make_gallery({run_dir: run.model}, {run_dir: run}))
        write_report(run_dir, results)
