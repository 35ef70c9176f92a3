"""Rows of text as CSV that a spreadsheet cannot run, and each test image's prediction in that form."""

import csv
import io
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mixwell.checks import Array
from mixwell.files import write_bytes
from mixwell.text import escape_control


def to_csv(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    """Text that a spreadsheet would run as a formula gets an apostrophe in front, and control codes are spelt out."""

    def cell(value: Any) -> Any:
        if not isinstance(value, str):
            return value
        return "'" * value.startswith(("=", "+", "-", "@")) + escape_control(value)

    out = io.StringIO()
    csv.writer(out, lineterminator="\n").writerows([cell(value) for value in row] for row in (header, *rows))
    return out.getvalue()


def write_predictions(
    path: Path, names: Sequence[str], labels: Array, predicted: Array, confidence: Array, classes: Sequence[str]
) -> None:
    """A row for each image. `confidence` is the calibrated probability of the predicted class."""
    columns = zip(names, labels.tolist(), predicted.tolist(), confidence.round(6).tolist(), strict=True)
    rows = ((name, classes[true], classes[said], sure, int(true == said), said) for name, true, said, sure in columns)
    write_bytes(
        path, to_csv(["image", "label", "predicted", "confidence", "correct", "predicted_index"], rows).encode()
    )


def read_predictions(path: Path) -> tuple[Array, Array]:
    """Each image's predicted index, and its confidence."""
    with path.open(encoding="utf-8", newline="") as file:
        predicted, confidence = zip(
            *((row["predicted_index"], row["confidence"]) for row in csv.DictReader(file)), strict=True
        )
    return np.array(predicted, np.int64), np.array(confidence, np.float64)
