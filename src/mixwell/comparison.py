"""Train every method alike, score them on the same images, and write the report."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mixwell import checks
from mixwell.data.sets import sample_rows
from mixwell.files import read_json, write_bytes, write_json
from mixwell.measure.evaluate import check_samples
from mixwell.measure.suites import Samples
from mixwell.objective.methods import canonical_name
from mixwell.progress import Progress, duration
from mixwell.report import page, tables
from mixwell.report.examples import examples
from mixwell.training.classifier import load
from mixwell.training.estimate import seconds_left
from mixwell.training.folder import RESULTS, SETTINGS, check_same, claim
from mixwell.training.job import Job
from mixwell.training.run import PathLike, run
from mixwell.training.scoring import CORRUPTION_SEED, score_runs
from mixwell.training.settings import gather, read_config
from mixwell.training.verdict import summarise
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
    plan = {} if config is None else read_config(config)
    methods = plan.get("methods") if methods is None else methods
    seeds = plan.get("seeds", 1) if seeds is None else seeds
    samples = plan.get("samples") if samples is None else samples
    if asked.minutes:  # One method's stored steps would not be equal time for the others.
        asked = asked.replace(steps=None)
    if methods is None:
        methods = DEFAULT_METHODS if asked.method == "none" else ("none", asked.method)
    given = methods.split(",") if isinstance(methods, str) else methods
    names = list(dict.fromkeys(map(canonical_name, given)))
    checks.integer("the number of methods", len(names), 1)
    checks.integer("seeds", seeds, 1)
    check_samples(samples)
    with join(where) as world:
        if world.size > 1:
            raise ValueError("compare runs in one process. Under torchrun, train each run into <out>/<method>/seed-<n>")
        job = Job.prepare(data, asked.replace(method="none"), where, world, workers, Progress(progress))
        folder = Path(out or Path("runs", f"compare-{Path(job.data.name).resolve().stem}"))
        numbers = range(asked.seed, asked.seed + seeds)
        runs = {folder / name / f"seed-{seed}": job.with_run(name, seed) for seed in numbers for name in names}
        job.note_unused_options(names)
        used = {name: own for each in runs.values() for name, own in each.settings.options.items()}
        record = job.record("comparison") | {"plan": {"methods": names, "seeds": seeds, "samples": samples}}
        record["settings"] |= {"options": job.settings.replace(options=used).to_dict()["options"]}
        return _compare(job, runs, folder, record)


def _compare(job: Job, runs: dict[Path, Job], folder: Path, record: dict[str, Any]) -> dict[str, Any]:
    samples = record["plan"]["samples"]
    shared = {key: value for key, value in record["settings"].items() if key != "options"}  # Runs check their own.
    check_same(folder, record | {"settings": shared})
    for path, own in runs.items():
        check_same(path, own.record("run"))
    reported = read_json(folder / RESULTS)["runs"] if (folder / RESULTS).exists() else []
    if dropped := [name for e in reported if folder / (name := f"{e['method']}/seed-{e['seed']}") not in runs]:
        raise ValueError(
            f"the report in {folder} also covers {', '.join(dropped[:3])}, which this command would drop from it. "
            "Ask for those too, or choose another folder with --out"
        )
    with claim(folder, record | {"settings": shared}):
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
        write_json(folder / SETTINGS, record)
        write_bytes(folder / "results.csv", tables.runs_csv(results["runs"]).encode())
        write_bytes(folder / REPORT, page.render(results, pictures).encode(errors="replace"))
        write_json(folder / RESULTS, results)
    return read_json(folder / RESULTS)
