"""The predict command."""

import re
from pathlib import Path
from typing import Annotated, Any

from typer import Argument

import mixwell as mw
from mixwell.cli import output
from mixwell.cli.flags import BatchSize, CustomModel, option, setting_flags
from mixwell.config import SETTINGS, Section
from mixwell.devices import choose_device
from mixwell.progress import Progress


@setting_flags([SETTINGS["skip_unreadable"], SETTINGS["device"]])
def predict(
    run: Annotated[
        Path, Argument(help="A run's folder, a comparison's for its best model, or an exported file.", metavar="MODEL")
    ],
    files: Annotated[list[Path], Argument(help="Images, or folders of them.", metavar="FILE...")],
    *,
    network: CustomModel = None,
    output_format: Annotated[
        output.Format, option(Section.OUTPUT, "How to print. By default, as a table.", "--format")
    ] = output.Format.TABLE,
    top: Annotated[int, option(Section.OUTPUT, "The number of classes to show for each image. By default, 1.")] = 1,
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
    batch_size: BatchSize = None,
    **settings: Any,
) -> None:
    """Print each image's class and its calibrated probability."""
    from mixwell.models.predict import describe_probabilities

    model, progress = mw.load(run, model=network).to(choose_device(settings.pop("device", None))), Progress()
    for note in describe_probabilities(model, min_accuracy, priors):
        progress.log(note)
    predictions = mw.predict(
        model,
        files,
        top=top,
        priors=_parse_priors(priors),
        min_accuracy=min_accuracy,
        batch_size=batch_size,
        **settings,
    )
    for prediction in predictions:
        if prediction.error:
            progress.log(f"Skipped: {prediction.error}")
    readable = [prediction for prediction in predictions if not prediction.error]
    output.print_predictions(readable, output_format, with_unsure=min_accuracy is not None)


def _parse_priors(text: str | None) -> str | dict[str, float] | None:
    if text is None or "=" not in text:
        return text
    shares = re.findall(r"(.+?)=\s*(\d*\.?\d+(?:e-?\d+)?)\s*(?:,|$)", text)  # A name may hold a comma.
    return {name.strip(): float(share) for name, share in shares}
