"""Condense the comparisons of evidence.sh and gpu.sh into benchmarks/results and the tables of docs/results.md."""

import argparse
import json
from pathlib import Path
from statistics import fmean

import mixwell as mw
from benchmarks.pages import DOCS, RESULTS, markdown_table, read_rows, write_block, write_rows
from mixwell.evaluation.corruptions import BENCHMARK

TABLES = {
    "five-minutes": ["cifar-5min-small", "cifar-5min"],
    "longer": ["cifar-long"],
    "one-gpu": ["cifar-gpu"],
    "every-method": ["cifar-all"],
    "few-images-default": ["cifar-few"],
    "groceries": ["grocery-snapmix"],
    "photographs": ["trashnet-resnet18"],
}
"""Each block of the page, and the comparisons in it."""
CACHED_VIEWS = {
    "trashnet-views": "TrashNet",
    "busi-views": "BUSI",
    "office-views": "Office, Amazon",
    "flowers-views": "flowers",
}
"""The default comparisons on photographs, and the title of each one's column."""
_METHOD_SCORES = ("balanced_accuracy", "corrupted_balanced_accuracy", "unlike_training_gain", "val_score")
UNLIKE_ROBUST = [name for name in BENCHMARK if not any(name in names for names in mw.Robust().resembles.values())]
_SCORES = ("accuracy", "corrupted_accuracy", "ece", "corrupted_ece", "scaled_ece")
_HEADER = """| model | method | seeds | epochs | clean | corrupted | unlike `robust` | unlike the method | ECE, clean / corrupted |
| --- | --- | --: | --: | --: | --: | --: | --: | --: |"""  # noqa: E501


def condense(folder):
    """A row for each run, in per cent, with its accuracy under each corruption."""
    rows = [
        {key: run[key] for key in ("model", "method", "seed")}
        | {"threads": run["protocol"]["threads"], "seconds": round(run["train_seconds"])}
        | {"epochs": round(run["history"][-1]["epoch"], 2)}
        | {key: round(100 * run[key], 2) for key in _SCORES}
        | {"resembles": " ".join(name for name in BENCHMARK if name in run["protocol"]["resembles"])}
        | {name: round(100 * (1 - fmean(run["errors"][name].values())), 2) for name in BENCHMARK}
        for run in json.loads((folder / "results.json").read_text("utf-8"))["runs"]
    ]
    write_rows(folder.name, rows)


def condense_methods(folder):
    """A row for each method, in per cent, and whether it was selected."""
    results = json.loads((folder / "results.json").read_text("utf-8"))
    rows = [
        {"method": row["name"], "views": row["views"], "selected": int(row["name"] == results["verdict"]["name"])}
        | {key: round(100 * (row[key] or 0), 3) for key in _METHOD_SCORES}
        for row in results["methods"]
    ]
    write_rows(folder.name, rows)


def _line(runs):
    def mean(*keys):
        return f"{fmean(float(run[key]) for run in runs for key in keys):.1f}"

    def with_range(key):
        values = [float(run[key]) for run in runs]
        return f"{mean(key)} ({min(values):.1f}–{max(values):.1f})" if len(runs) > 1 else mean(key)

    cells = [f"`{runs[0]['model']}`", f"`{runs[0]['method']}`", str(len(runs)), mean("epochs")]
    cells += [with_range("accuracy"), with_range("corrupted_accuracy"), mean(*UNLIKE_ROBUST)]
    unlike = [name for name in BENCHMARK if name not in runs[0]["resembles"].split()]
    cells += [mean(*unlike) if runs[0]["resembles"] else "–", f"{mean('ece')} / {mean('corrupted_ece')}"]
    return f"| {' | '.join(cells)} |"


def table(comparisons):
    """Means over seeds, with the best on corrupted images first."""
    groups = {}
    for name in comparisons:
        for run in read_rows(name):
            groups.setdefault((run["model"], run["method"]), []).append(run)
    ranked = sorted(groups.values(), key=lambda runs: -fmean(float(run["corrupted_accuracy"]) for run in runs))
    return [_HEADER, *map(_line, ranked)]


def cached_views_table():
    """A row for each method and a column for each data set, and then the selected methods' gains."""
    columns = [read_rows(name) for name in CACHED_VIEWS]
    lines = []
    for rows in zip(*columns, strict=True):
        lines.append([f"`{rows[0]['method']}`", *map(_method_cell, rows)])
    selected = [next(row for row in rows if row["selected"] == "1") for rows in columns]
    for title, key in ("clean", "balanced_accuracy"), ("corrupted", "corrupted_balanced_accuracy"):
        gains = [float(row[key]) - float(rows[0][key]) for row, rows in zip(selected, columns, strict=True)]
        lines.append([f"gain of the selected method, {title}", *(f"{gain:+.1f}" for gain in gains)])
    lines.append(
        ["its gain on corruptions unlike it", *(f"{float(row['unlike_training_gain']):+.1f}" for row in selected)]
    )
    return markdown_table(["method", *CACHED_VIEWS.values()], lines)


def _method_cell(row):
    cell = f"{float(row['balanced_accuracy']):.1f} / {float(row['corrupted_balanced_accuracy']):.1f}"
    if float(row["views"]) == 1:
        cell += " †"
    return f"**{cell}**" if row["selected"] == "1" else cell


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.evidence", description=__doc__)
    parser.add_argument("runs", type=Path, help="the folder that holds the comparisons")
    runs = parser.parse_args().runs
    for block, comparisons in TABLES.items():
        for name in comparisons:
            if (runs / name / "results.json").exists():
                condense(runs / name)
        if all((RESULTS / f"{name}.csv").exists() for name in comparisons):
            write_block(DOCS / "results.md", block, table(comparisons))
    for name in CACHED_VIEWS:
        if (runs / name / "results.json").exists():
            condense_methods(runs / name)
    write_block(DOCS / "results.md", "cached-views", cached_views_table())


if __name__ == "__main__":
    main()
