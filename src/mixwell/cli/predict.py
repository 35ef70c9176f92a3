"""The predict command."""

import json
import re
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument

import mixwell as mw
from mixwell.cli import output
from mixwell.cli.flags import BatchSize, CustomModel, OperatingPoint, option, setting_flags
from mixwell.config import SETTINGS, Section
from mixwell.devices import choose_device
from mixwell.progress import Progress
from mixwell.text import format_csv

if TYPE_CHECKING:
    from mixwell.models.predict import Prediction


class Format(StrEnum):
    """How predictions are printed."""

    TABLE = "table"
    CSV = "csv"
    JSON = "json"


@setting_flags([SETTINGS["skip_unreadable"], SETTINGS["device"]])
def predict(
    run: Annotated[
        Path, Argument(help="A run's folder, a comparison's for its best model, or an exported file.", metavar="MODEL")
    ],
    files: Annotated[list[Path], Argument(help="Images, or folders of them.", metavar="FILE...")],
    *,
    network: CustomModel = None,
    operating_point: OperatingPoint = None,
    output_format: Annotated[
        Format, option(Section.OUTPUT, "How to print. By default, as a table.", "--format")
    ] = Format.TABLE,
    top: Annotated[
        int | None, option(Section.OUTPUT, "Show this many classes for each image, and not only those predicted.")
    ] = None,
    priors: Annotated[
        str | None,
        option(
            Section.OUTPUT,
            "How common the classes are among these images: equal, data, or shares such as cat=0.9,dog=0.1. The class "
            "shown is then the most probable.",
            metavar="SHARES",
        ),
    ] = None,
    min_accuracy: Annotated[
        float | None,
        option(Section.OUTPUT, "Mark predictions as unsure, so that the others are this accurate, such as 0.98."),
    ] = None,
    explain: Annotated[
        Path | None,
        option(Section.OUTPUT, "Write a heat map of each prediction into this new folder.", metavar="DIR"),
    ] = None,
    batch_size: BatchSize = None,
    **settings: Any,
) -> None:
    """Print each image's class, or its labels, with the calibrated probability."""
    from mixwell.cli.overlays import check_overlay_folder, write_overlays
    from mixwell.models.predict import describe_probabilities

    model, progress = mw.load(run, model=network).to(choose_device(settings.pop("device", None))), Progress()
    model = model.at_operating_point(operating_point)
    if explain is not None:
        check_overlay_folder(model, explain)
    for note in describe_probabilities(model, min_accuracy, priors):
        progress.log(note)
    predictions = mw.predict(
        model,
        files,
        top=1 if top is None else top,
        priors=_parse_priors(priors),
        min_accuracy=min_accuracy,
        batch_size=batch_size,
        **settings,
    )
    for prediction in predictions:
        if prediction.error:
            progress.log(f"Skipped: {prediction.error}")
    readable = [prediction for prediction in predictions if not prediction.error]
    columns = ["path", "label", "probability"]
    if top is not None and model.task.is_multi_label:  # Otherwise each image's first row is its prediction.
        columns.append("predicted")
    if min_accuracy is not None:
        columns.append("unsure")
    _print_predictions(readable, output_format, columns, only_predicted=top is None)
    if explain is not None:
        write_overlays(model, readable, explain, progress)


def _parse_priors(text: str | None) -> str | dict[str, float] | None:
    if text is None or "=" not in text:
        return text
    shares = re.findall(r"(.+?)=\s*(\d*\.?\d+(?:e-?\d+)?)\s*(?:,|$)", text)  # A name may hold a comma.
    return {name.strip(): float(share) for name, share in shares}


def _print_predictions(
    predictions: "list[Prediction]", output_format: Format, columns: list[str], *, only_predicted: bool
) -> None:
    """Print JSON with an entry for each file, or a table or CSV with a row for each class that is shown."""

    def row(prediction: "Prediction", label: str | None) -> dict[str, Any]:
        cells = {
            "path": prediction.path,
            "label": label,
            "probability": None if label is None else prediction.probabilities[label],
            "predicted": label in prediction.labels,
            "unsure": prediction.unsure,
        }
        return {column: cells[column] for column in columns}

    if output_format is Format.JSON:
        entries = [
            row(item, item.label) | {"labels": item.labels, "probabilities": item.probabilities} for item in predictions
        ]
        print(json.dumps(entries, indent=1))
        return
    rows = []
    for prediction in predictions:
        shown = prediction.labels if only_predicted else prediction.probabilities
        rows += [row(prediction, label) for label in shown] or [row(prediction, None)]
    if output_format is Format.CSV:
        print(format_csv(columns, (list(cells.values()) for cells in rows)), end="")
        return
    table = []
    for cells in rows:
        label = ["(no label)", ""] if cells["label"] is None else [cells["label"], f"{cells['probability']:.1%}"]
        table.append([cells["path"], *label, *(mark if cells[mark] else "" for mark in columns[3:])])
    output.print_table(["file", "class", "probability", *[""] * len(columns[3:])], table, text_columns=2)
