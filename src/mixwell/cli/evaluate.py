"""The evaluate command."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument

import mixwell as mw
from mixwell.cli import output
from mixwell.cli.flags import BatchSize, CustomModel, Data, OperatingPoint, Released, option, setting_flags
from mixwell.config import LAYOUT_SETTINGS, SETTINGS, Section
from mixwell.devices import choose_device
from mixwell.files import check_new_file
from mixwell.runs.storage import write_record


@setting_flags(
    [
        *LAYOUT_SETTINGS.values(),
        *(
            SETTINGS[name]
            for name in ("skip_unreadable", "new_groups", "corruptions", "shifted", "samples", "device", "workers")
        ),
    ]
)
def evaluate(
    model: Annotated[
        str, Argument(help="A run's folder, an exported file, or a pretrained timm name.", metavar="MODEL")
    ],
    data: Data,
    *,
    released: Released = None,
    seed: Annotated[int, option(Section.SCORING, "The seed of the corruptions. By default, 0.")] = 0,
    baseline: Annotated[
        str | None, option(Section.SCORING, "Pass alexnet for ImageNet's mean corruption error, mCE.")
    ] = None,
    network: CustomModel = None,
    operating_point: OperatingPoint = None,
    class_map: Annotated[
        Path | None,
        option(Section.MODEL, "A JSON file that maps the data's class names to the model's, or to indices."),
    ] = None,
    restrict_classes: Annotated[
        bool,
        option(
            Section.MODEL, "Let the model predict only the data's classes, as for ImageNet-R.", "--restrict-classes"
        ),
    ] = False,
    batch_size: BatchSize = None,
    out: Annotated[Path | None, option(Section.OUTPUT, "Also write the scores to this new JSON file.")] = None,
    **settings: Any,
) -> None:
    """Measure a model's accuracy, robustness and calibration. --corruptions none scores clean images only."""
    if settings.get("corruptions") == ["none"]:
        settings["corruptions"] = []
    settings |= {"released": released, "seed": seed, "baseline": baseline, "restrict_classes": restrict_classes}
    settings["operating_point"] = operating_point
    print_evaluation(model, data, network=network, class_map=class_map, out=out, batch_size=batch_size, **settings)


def print_evaluation(
    model: str,
    data: str,
    *,
    network: str | None,
    out: Path | None,
    class_map: Path | None = None,
    device: str | None = None,
    **keywords: Any,
) -> None:
    """Score a model, print the scores, and write them to `out` if that is given."""
    from mixwell.models.lookup import open_classifier

    check_new_file(out)
    classifier = open_classifier(model, class_map, network).to(choose_device(device))
    scores = mw.evaluate(classifier, data, progress=True, **keywords)
    output.print_scores(scores, classifier.classes)
    if out is not None:
        write_record(out, {"kind": "evaluation", "model": model, **scores.to_dict()})
