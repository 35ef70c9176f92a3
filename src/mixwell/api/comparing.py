"""Train every method alike, score them on the same images, and write the report."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mixwell import checks
from mixwell.comparison.estimate import seconds_left
from mixwell.comparison.scoring import CORRUPTION_SEED, score_runs
from mixwell.comparison.verdict import summarise
from mixwell.data.index import sample_rows
from mixwell.evaluation.evaluate import check_samples
from mixwell.evaluation.suites import Samples
from mixwell.files import read_json, write_bytes, write_json
from mixwell.methods.table import canonical_name
from mixwell.models.classifier import load
from mixwell.progress import Progress, duration
from mixwell.report import page, tables
from mixwell.report.examples import examples
from mixwell.results.store import RESULTS, SETTINGS, check_same, claim
from mixwell.training.job import Job
from mixwell.training.run import PathLike, run
from mixwell.training.settings import check_data_given, gather, read_config
from mixwell.world import choose_device, join

DEFAULT_METHODS = ("none", "mixup", "cutout", "cutmix", "augmix", "augmax")
REPORT = "report.html"


def compare(
    data: Any = None,
    *,
    methods: str | Sequence[str] | None = None,
    seeds: int | None = None,
    samples: Samples = None,
    out: PathLike | None = None,
    config: PathLike | None = None,
    recipe: str | None = None,
    device: str | None = None,
    workers: int | None = None,
    progress: bool = True,
    **settings: Any,
) -> dict[str, Any]:
    """Compare methods, as `mixwell compare` does, and return what it writes to `out/results.json`.

    `methods` are by default the plain run and the five, or the plain run and the `method` of the settings. Each is
    trained with `seeds` seeds (one by default), counting up from `seed`. `samples` is how many test images are
    corrupted, or "all". `out` is `runs/compare-<data>` by default. The rest is as for `train`. The same call again,
    or one with more methods or seeds, skips what is finished.
    """
    asked, where = gather(settings, config, recipe), choose_device(device)
    check_data_given(data, config)
    plan = _plan({"methods": methods, "seeds": seeds, "samples": samples}, config, asked.method)
    # One method's stored steps would not be equal time for the others.
    shared = asked.replace(method="none", steps=None if asked.minutes else asked.steps)
    with join(where) as world:
        if world.size > 1:
            raise ValueError("compare runs in one process. Under torchrun, train each run into <out>/<method>/seed-<n>")
        job = Job.prepare(data, shared, where, world, workers, Progress(progress))
        job.note_unused_options(plan["methods"])
        folder = Path(out or Path("runs", f"compare-{Path(job.data.name).resolve().stem}"))
        if plan["samples"] is None and (folder / SETTINGS).exists():  # More seeds must not mean fewer images.
            plan["samples"] = read_json(folder / SETTINGS).get("plan", {}).get("samples")
        return _compare(job, plan, folder)


def _plan(given: dict[str, Any], config: PathLike | None, method: str) -> dict[str, Any]:
    """The methods, seeds and samples: as given, or else the file's, or else the defaults."""
    defaults = {"methods": DEFAULT_METHODS if method == "none" else ("none", method), "seeds": 1, "samples": None}
    fallback: dict[str, Any] = defaults | ({} if config is None else read_config(config))
    plan = {key: fallback[key] if value is None else value for key, value in given.items()}
    names = plan["methods"].split(",") if isinstance(plan["methods"], str) else plan["methods"]
    plan["methods"] = list(dict.fromkeys(map(canonical_name, names)))
    checks.integer("the number of methods", len(plan["methods"]), 1)
    checks.integer("seeds", plan["seeds"], 1)
    check_samples(plan["samples"])
    return plan


def _compare(job: Job, plan: dict[str, Any], folder: Path) -> dict[str, Any]:
    seeds = range(job.settings.seed, job.settings.seed + plan["seeds"])
    runs = {folder / name / f"seed-{seed}": job.with_run(name, seed) for seed in seeds for name in plan["methods"]}
    record, samples = job.record("comparison") | {"plan": plan}, plan["samples"]
    options = record["settings"]["options"]
    record["settings"]["options"] = {name: options[name] for own in runs.values() for name in own.settings.options}
    check_same(folder, record)
    for path, own in runs.items():
        check_same(path, own.record("run"))
    reported = read_json(folder / RESULTS)["runs"] if (folder / RESULTS).exists() else []
    if dropped := [name for e in reported if folder / (name := f"{e['method']}/seed-{e['seed']}") not in runs]:
        raise ValueError(
            f"the report in {folder} also covers {', '.join(dropped[:3])}, which this command would drop from it. "
            "Ask for those too, or choose another folder with --out"
        )
    with claim(folder, record):
        write_json(folder / SETTINGS, record)  # The plan may have grown.
        if seconds := seconds_left(job, runs, samples):
            job.progress.note(f"Comparing {len(runs)} runs will take about {duration(seconds)}.")
        for path, own in runs.items():
            run(own, path)
        scored = score_runs(job, list(runs), samples)
        rows = sample_rows(len(scored[0].clean), len(scored[0].corrupted), CORRUPTION_SEED)
        results: dict[str, Any] = record | {"folder": str(folder)} | summarise(scored, rows, job.settings.minutes)
        first = {own.settings.method: path for path, own in reversed(runs.items())}
        pictures = {
            row["method"]: examples(job, row["method"], load(first[row["method"]]).network)
            for row in results["methods"]
        }
        write_bytes(folder / "results.csv", tables.runs_csv(results["runs"]).encode())
        write_bytes(folder / REPORT, page.render(results, pictures).encode(errors="replace"))
        write_json(folder / RESULTS, results)
    return read_json(folder / RESULTS)
