"""The files that people read: the page, and the tables."""

from collections.abc import Sequence
from pathlib import Path

from torch import nn

from mixwell.comparison.scoring import ScoredRun
from mixwell.files import write_bytes
from mixwell.models.building import restore_network
from mixwell.report import exports, page, tables
from mixwell.report.examples import examples
from mixwell.report.mistakes import Answers, most_confident, suspects
from mixwell.runs.predictions import read_predictions
from mixwell.runs.records import Results
from mixwell.runs.store import PREDICTIONS, REPORT
from mixwell.training.job import Job


def write_run_report(job: Job, results: Results) -> None:
    """`report.html` for one run, unless it has one."""
    folder = Path(results.folder)
    if not (folder / REPORT).exists():
        answers = Answers(*read_predictions(folder / PREDICTIONS))
        pictures = page.Pictures(
            {job.contender: examples(job, _network(job, folder))}, most_confident(job, answers), []
        )
        _write_page(results, {job.contender: results.runs}, 0, pictures)


def write_comparison_report(runs: Sequence[ScoredRun], results: Results) -> None:
    """`report.html` and the tables. The mistakes shown are the recommended run's, or without one the first's."""
    folder, recommended = Path(results.folder), results.verdict and results.verdict.run
    shown = next((index for index, run in enumerate(runs) if run.folder == folder / str(recommended)), 0)
    answers = [Answers(run.splits["test"].predicted, run.splits["test"].confidence) for run in runs]
    first = {run.job.entry.name: run for run in reversed(runs)}
    names = dict.fromkeys(run.job.entry.name for run in runs)
    pictures = page.Pictures(
        {name: examples(first[name].job, _network(first[name].job, first[name].folder)) for name in names},
        most_confident(runs[shown].job, answers[shown]),
        suspects(runs[shown].job, answers) if len(runs) > 1 else [],
    )
    grouped: page.Runs = {}
    for run, result in zip(runs, results.runs, strict=True):
        grouped.setdefault(run.job.contender, []).append(result)
    write_bytes(folder / "results.csv", tables.runs_csv(results.runs).encode())
    write_bytes(folder / "results.md", exports.markdown(results).encode())
    write_bytes(folder / "results.tex", exports.latex(results).encode())
    _write_page(results, grouped, shown, pictures)


def _network(job: Job, folder: Path) -> nn.Module:
    return restore_network(job.provider, job.settings, job.data.classes, folder)


def _write_page(results: Results, runs: page.Runs, shown: int, pictures: page.Pictures) -> None:
    content = page.render(results, runs, results.runs[shown], pictures)
    write_bytes(Path(results.folder, REPORT), content.encode(errors="replace"))
