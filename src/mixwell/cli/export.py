"""The export command."""

from pathlib import Path
from typing import Annotated

from typer import Argument

from mixwell.cli import output
from mixwell.cli.flags import CustomModel, OperatingPoint, option
from mixwell.config import Section
from mixwell.progress import Progress

Run = Annotated[Path, Argument(help="A run's folder, or a comparison's for its recommended model.", metavar="RUN")]


def export(
    run: Run,
    out: Annotated[
        Path | None,
        option(Section.OUTPUT, "A new file. By default model.onnx, or model-int8.onnx, in the run's folder."),
    ] = None,
    network: CustomModel = None,
    operating_point: OperatingPoint = None,
    int8: Annotated[
        bool, option(Section.OUTPUT, "Quantise to 8 bits, calibrated on the run's training images.", "--int8")
    ] = False,
    max_loss: Annotated[
        float | None,
        option(Section.OUTPUT, "The most accuracy that int8 may lose, as a fraction. By default 0.01, or one point."),
    ] = None,
    data: Annotated[str | None, option(Section.DATA, "For int8, the run's data, if it has moved.")] = None,
    unlabeled: Annotated[
        Path | None,
        option(
            Section.DATA,
            "For int8, more images on which to compare the file with the float model. By default, the run's own.",
            metavar="DIR",
        ),
    ] = None,
) -> None:
    """Write the model as ONNX, with normalisation inside, and print its size and its latency."""
    from mixwell.experiments.export import export_run

    exported = export_run(
        run,
        out,
        model=network,
        operating_point=operating_point,
        int8=int8,
        max_loss=max_loss,
        data=data,
        unlabeled=unlabeled,
        progress=Progress(),
    )
    output.print_line(exported.summary)
