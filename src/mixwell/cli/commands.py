"""One function for each command. What is slow to import is imported inside, so that --help stays quick."""

import io
import itertools
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import msgspec
from typer import Argument, Typer

import mixwell as mw
from mixwell.cli import output
from mixwell.cli.check import check
from mixwell.cli.flags import Data, GroupedHelp, OptionalData, option, setting_flags
from mixwell.config import LAYOUT_SETTINGS, SETTINGS, Command, LayoutSettings, Section, settings_of
from mixwell.devices import choose_device
from mixwell.files import write_bytes
from mixwell.methods.registry import DEFAULT_METHODS
from mixwell.progress import Progress
from mixwell.runs import RunDir
from mixwell.runs.records import Results
from mixwell.runs.storage import write_record

app = Typer(
    help="Train image classifiers with Mixup, Cutout, CutMix, AugMix and AugMax, and find out which is best.",
    epilog="Example: mixwell compare photos/",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)

Run = Annotated[Path, Argument(help="A run's folder, or a comparison's for its recommended model.", metavar="RUN")]
CustomModel = Annotated[
    str | None,
    option(Section.MODEL, "For a run of your own network: package.module:function, as for train.", "--model"),
]
TrainBlocks = Annotated[
    int | None, option(Section.MODEL, "Train only the head and this many last blocks.", metavar="N")
]
TensorBoard = Annotated[bool, option(Section.OUTPUT, "Write TensorBoard logs in each run's folder.", "--tensorboard")]
BatchSize = Annotated[
    int | None, option(Section.SCORING, "The most images in one forward pass. By default, the run's own batch size.")
]
Released = Annotated[
    Path | None, option(Section.SCORING, "Score on the files of this CIFAR-10-C, CIFAR-100-C or ImageNet-C folder.")
]


def command(example: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Register a command whose help ends with `example`."""
    return app.command(cls=GroupedHelp, epilog=example)


@command('mixwell compare photos/ --methods "none,mixup(alpha=0.2),augmix" --seeds 3')
@setting_flags(settings_of(Command.COMPARE))
def compare(
    data: OptionalData = None, *, train_blocks: TrainBlocks = None, tensorboard: TensorBoard = False, **settings: Any
) -> None:
    """Train with each method, say which is best, and write a report. Under torchrun, the ranks share the runs."""
    results = mw.compare(data, **settings | _training_keywords(train_blocks, tensorboard))
    if _is_rank_zero():
        output.print_comparison(msgspec.convert(results, Results))


@command("mixwell train photos/ --method augmix --epochs 10")
@setting_flags(settings_of(Command.TRAIN))
def train(
    data: OptionalData = None,
    *,
    released: Released = None,
    train_blocks: TrainBlocks = None,
    tensorboard: TensorBoard = False,
    **settings: Any,
) -> None:
    """Train with one method, and write a report. Under torchrun, it trains on several GPUs or machines."""
    if released is not None and not released.is_dir():
        raise ValueError(f"there is no folder {released}")
    results = msgspec.convert(mw.train(data, **settings | _training_keywords(train_blocks, tensorboard)), Results)
    if not _is_rank_zero():
        return
    if released is not None:
        scores_path = RunDir(Path(results.folder)).benchmark_scores_path(released.resolve().name)
        _evaluate(
            results.folder,
            results.data.name,
            network=results.settings.model if results.has_custom_network else None,
            out=None if scores_path.exists() else scores_path,
            device=settings.get("device"),
            workers=settings.get("workers"),
            released=released,
            samples="all",
            skip_unreadable=results.settings.skip_unreadable,
            **LayoutSettings.from_values(results.settings.to_dict()).given(),
        )
    output.print_run(results, with_scores=released is None)


@command("mixwell evaluate runs/augmix photos/ --corruptions low_light,motion_blur")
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
    _evaluate(model, data, network=network, class_map=class_map, out=out, batch_size=batch_size, **settings)


@command("mixwell predict runs/augmix new-photos/ --format csv > labels.csv")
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


@command("mixwell report runs/compare-photos")
def report(folder: Annotated[Path, Argument(help="A run's or a comparison's folder.", metavar="FOLDER")]) -> None:
    """Rebuild a folder's report and verdict from what it stores, without the data and without training."""
    results = msgspec.convert(mw.rebuild_report(folder), Results)
    if results.verdict is None:
        output.print_run(results, with_scores=True)
    else:
        output.print_comparison(results)


@command("mixwell export runs/robust-student --int8")
def export(
    run: Run,
    out: Annotated[
        Path | None,
        option(Section.OUTPUT, "A new file. By default model.onnx, or model-int8.onnx, in the run's folder."),
    ] = None,
    network: CustomModel = None,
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
        run, out, model=network, int8=int8, max_loss=max_loss, data=data, unlabeled=unlabeled, progress=Progress()
    )
    output.print_line(exported.summary)


@command('mixwell preview cat.jpg dog.jpg --methods "none,cutmix,augmix(severity=8)"')
def preview(
    images: Annotated[
        list[Path] | None, Argument(help="Up to 8 images. By default, built-in ones.", metavar="IMAGE...")
    ] = None,
    methods: Annotated[str, option(Section.OUTPUT, "The methods to show, with commas, as for compare.")] = ",".join(
        DEFAULT_METHODS
    ),
    corruptions: Annotated[
        bool, option(Section.OUTPUT, "Show the corruptions in place of the methods.", "--corruptions")
    ] = False,
    severity: Annotated[
        int, option(Section.OUTPUT, "The severity of the corruptions, from 1 to 5. By default, 3.")
    ] = 3,
    size: Annotated[int, option(Section.DATA, "The size at which the images are changed. By default, 224.")] = 224,
    seed: Annotated[int, option(Section.OUTPUT, "The seed of the random draws. By default, 0.")] = 0,
    out: Annotated[
        Path | None, option(Section.OUTPUT, "A new .png or .jpg file. By default preview.png, or the next free name.")
    ] = None,
) -> None:
    """Draw a labelled sheet of what the methods or the corruptions do."""
    from mixwell.report.preview import corruption_sheet, method_sheet

    _check_new_file(out)
    numbered = (Path(f"preview-{number}.png") for number in itertools.count(2))
    out = out or next(path for path in itertools.chain([Path("preview.png")], numbered) if not path.exists())
    image_format = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG"}.get(out.suffix.lower())
    if image_format is None:
        raise ValueError(f"--out must end in .png or .jpg, got {out}")
    if corruptions:
        sheet = corruption_sheet(images or [], severity=severity, size=size, seed=seed)
    else:
        sheet = method_sheet(images or [], methods, size=size, seed=seed)
    content = io.BytesIO()
    sheet.save(content, image_format, quality=90)
    write_bytes(out, content.getvalue())
    output.print_line(f"Wrote {out}")


command("mixwell check photos/")(check)


def _parse_priors(text: str | None) -> str | dict[str, float] | None:
    if text is None or "=" not in text:
        return text
    shares = re.findall(r"(.+?)=\s*(\d*\.?\d+(?:e-?\d+)?)\s*(?:,|$)", text)  # A name may hold a comma.
    return {name.strip(): float(share) for name, share in shares}


def _training_keywords(train_blocks: int | None, tensorboard: bool) -> dict[str, Any]:
    keywords: dict[str, Any] = {"callbacks": [mw.TensorBoard()] if tensorboard else []}
    if train_blocks is not None:
        keywords["freeze"] = train_blocks
    return keywords


def _evaluate(
    model: str,
    data: str,
    *,
    network: str | None,
    out: Path | None,
    class_map: Path | None = None,
    device: str | None = None,
    **keywords: Any,
) -> None:
    from mixwell.models.lookup import open_classifier

    _check_new_file(out)
    classifier = open_classifier(model, class_map, network).to(choose_device(device))
    scores = mw.evaluate(classifier, data, progress=True, **keywords)
    output.print_scores(scores, classifier.classes)
    if out is not None:
        write_record(out, {"kind": "evaluation", "model": model, **scores.to_dict()})


def _is_rank_zero() -> bool:
    return os.environ.get("RANK", "0") == "0"


def _check_new_file(path: Path | None) -> None:
    if path is not None and path.exists():
        raise ValueError(f"{path} exists. Remove it, or choose another name")
    if path is not None and not path.parent.is_dir():
        raise ValueError(f"there is no folder {path.parent} to write {path.name} in")
