"""Train one method with one seed, score it, and store it."""

import os
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch

from mixwell.evaluation.calibration import calibration, fit_temperature
from mixwell.evaluation.passes import Runner
from mixwell.evaluation.scores import Scores, versions
from mixwell.files import read_json, write_json
from mixwell.methods.norms import single_norm
from mixwell.progress import Progress
from mixwell.results.store import CHECKPOINT, RESULTS, SETTINGS, SPLITS, WEIGHTS, claim, write_tensors
from mixwell.training.job import Job
from mixwell.training.learner import Learner
from mixwell.training.loop import History, fit
from mixwell.training.settings import check_data_given, gather
from mixwell.transforms.augmix import ENHANCEMENTS
from mixwell.world import choose_device, join

PathLike = str | os.PathLike[str]


def train(
    data: Any = None,
    *,
    out: PathLike | None = None,
    config: PathLike | None = None,
    recipe: str | None = None,
    device: str | None = None,
    workers: int | None = None,
    progress: bool = True,
    **settings: Any,
) -> dict[str, Any]:
    """Train one method, as `mixwell train` does, and return what it writes to `out/results.json`.

    `data` is a folder, a CSV file, a name on the Hugging Face hub, a torch Dataset or a dict of them by split;
    None is the digits. `settings` are the fields of `Settings`, and override those of `config` and `recipe`.
    `out` is `runs/<method>` by default. The same call again carries on from the last checkpoint.
    """
    asked, where = gather(settings, config, recipe), choose_device(device)
    check_data_given(data, config)
    with join(where) as world:
        job = Job.prepare(data, asked, where, world, workers, Progress(progress and world.rank == 0))
        job.note_unused_options([asked.method])
        return run(job.with_run(asked.method, asked.seed), Path(out or Path("runs", asked.method)))


def run(job: Job, folder: Path) -> dict[str, Any]:
    """Bring the run in `folder` to its end. Rank 0 alone touches the folder."""
    with ExitStack() as stack:
        stack.enter_context(job.forked_rng())

        def start() -> dict[str, Any] | None:
            stack.enter_context(claim(folder, job.record("run")))
            if (folder / RESULTS).exists():
                (folder / CHECKPOINT).unlink(missing_ok=True)
                return read_json(folder / RESULTS) | {"folder": str(folder)}  # It may have been moved.
            splits = {name: {"names": list(s.names), "digests": list(s.digests)} for name, s in job.data.splits.items()}
            write_json(folder / SPLITS, splits, indent=None)
            return None

        if (results := job.world.on_first(start)) is not None:
            job.progress.note(f"{job.settings.method}, seed {job.settings.seed}: finished already.")
            return results
        learner, history = fit(job, folder)
        entry = _score(job, learner, history)

        def finish() -> dict[str, Any]:
            record = job.record("run")
            if job.settings.minutes:
                record["settings"]["steps"] = [part["steps"] for part in history]
                write_json(folder / SETTINGS, record)
            write_tensors(folder / WEIGHTS, single_norm(learner.network).state_dict())
            write_json(folder / RESULTS, {**record, "folder": str(folder), "runs": [entry]})
            (folder / CHECKPOINT).unlink()
            return read_json(folder / RESULTS)

        return job.world.on_first(finish)


def _score(job: Job, learner: Learner, history: History) -> dict[str, Any]:
    """The run's entry in `results.json`: the last epoch on the test split, in float32."""
    runner = Runner(learner.network, job.settings.mean, job.settings.std, job.device)
    temperature = None
    if "val" in job.data.splits:
        temperature = fit_temperature(*runner.logits(job.scoring("val"), job.workers, job.world))
    logits, labels = runner.logits(job.scoring("test"), job.workers, job.world)
    used = {op for method in learner.objective.transforms.modules() for op in getattr(method, "ops", ())}
    protocol = {
        "data": job.data.name,
        "images": len(labels),
        "overlapping_operations": [op for op in ENHANCEMENTS if op in used],
        "device": torch.cuda.get_device_name(job.device) if job.device.type == "cuda" else job.device.type,
        "threads": torch.get_num_threads(),
        "ranks": job.world.size,
        "precision": "bf16" if learner.bf16 else "fp32",
        "versions": versions(),
    }
    scaled = None if temperature is None else calibration(logits, labels, temperature=temperature)
    return {
        "method": job.settings.method,
        "seed": job.settings.seed,
        **Scores.build(calibration(logits, labels), scaled, temperature, protocol).to_dict(),
        "val_accuracy": history[-1].get("val_accuracy"),
        "train_seconds": sum(entry["seconds"] for entry in history),
        "steps": sum(entry["steps"] for entry in history),
        "history": history,
    }
