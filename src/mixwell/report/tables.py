"""The numbers as rows of text, for the terminal and the page alike, and as CSV."""

from collections.abc import Sequence

from mixwell.runs.predictions import to_csv
from mixwell.runs.records import RunResult
from mixwell.runs.scores import Corruptions


def percent(value: float | None) -> str:
    """A fraction in per cent, or a dash for what was not measured."""
    return "–" if value is None else f"{100 * value:.1f}"


def span(interval: Sequence[float] | None) -> str:
    """An interval of fractions, in per cent."""
    return f"{percent(interval[0])}–{percent(interval[1])}" if interval else "–"


def describe_corruptions(protocol: Corruptions) -> str:
    """Where the corrupted images came from, in a few sentences."""
    names, levels = protocol["names"], len(protocol["severities"])
    each = "all" if protocol["per_image"] >= len(names) * levels else f"{protocol['per_image']} of the"
    kinds = ", ".join(names) if len(names) <= 4 else f"{len(names)} corruptions"
    text = f"{protocol['images']:,} images, each under {each} {len(names) * levels} conditions "
    text += f"({kinds} × {levels} severities), "
    if protocol["source"] == "released":
        text += f"read from {protocol['folder']} (seed {protocol['seed']})."
    else:
        text += (
            f"generated with the {protocol['table']} px constants and seed {protocol['seed']}. "
            "They are not a released benchmark's files."
        )
    if apart := [name for name in names if name not in protocol["averaged"]]:
        text += f" The means leave out {', '.join(apart)}."
    return (
        text
        + f" Partial: {len(protocol['missing'])} of the benchmark's 15 are missing or incomplete." * protocol["partial"]
    )


def runs_csv(runs: Sequence[RunResult]) -> str:
    """A row for each run, with every single number of its result and its error under each condition."""
    flat = [
        {"method": run.method, "model": run.model, "seed": run.seed}
        | {key: value for key, value in run.to_dict().items() if not isinstance(value, dict | list)}
        | {f"shifted_{name}_balanced_accuracy": own.balanced_accuracy for name, own in (run.shifted or {}).items()}
        | {f"error_{name}_{level}": error for name, row in (run.errors or {}).items() for level, error in row.items()}
        for run in runs
    ]
    header = list(dict.fromkeys(key for row in flat for key in row))
    return to_csv(header, ([row.get(key) for key in header] for row in flat))
