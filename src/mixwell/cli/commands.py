"""One function for each command. What is slow to import is imported inside, so that --help stays quick."""

import io
import itertools
import os
from collections.abc import Callable
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import msgspec
from typer import Argument, Exit, Typer

import mixwell as mw
from mixwell.cli import options as o
from mixwell.cli import output
from mixwell.cli.options import DATA, MODEL, OUTPUT, SCORING, TRAINING, option
from mixwell.devices import choose_device
from mixwell.files import write_bytes
from mixwell.methods.registry import DEFAULT_METHODS, GROUPS
from mixwell.progress import Progress
from mixwell.runs import store
from mixwell.runs.records import Results

app = Typer(
    help="Train image classifiers with Mixup, Cutout, CutMix, AugMix and AugMax, and find out which is best.",
    epilog="Example: mixwell compare photos/",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)


def command(example: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """A command whose help ends with `example`."""
    return app.command(cls=o.Grouped, epilog=example)


@command('mixwell compare photos/ --methods "none,mixup(alpha=0.2),augmix" --seeds 3')
def compare(
    data: o.OptionalData = None,
    methods: Annotated[
        str | None,
        option(
            TRAINING,
            f"With commas: {o.METHOD_NAMES}. Or a group: {', '.join(GROUPS)}. By default, {','.join(DEFAULT_METHODS)}.",
        ),
    ] = None,
    seeds: Annotated[int | None, option(TRAINING, "Runs of each method, by default 1. A winner needs three.")] = None,
    model: o.Model = None,
    models: Annotated[str | None, option(MODEL, "Several, with commas. Each is trained with every method.")] = None,
    epochs: o.Epochs = None,
    minutes: o.Minutes = None,
    out: Annotated[Path | None, option(OUTPUT, "By default runs/compare-<data>. Finished runs there are kept.")] = None,
    corruptions: o.Corruptions = None,
    shifted: o.Shifted = None,
    samples: o.Samples = None,
    batch_size: o.BatchSize = None,
    lr: o.LearningRate = None,
    balance: o.Balance = None,
    config: o.Config = None,
    recipe: o.Recipe = None,
    image_size: o.ImageSize = None,
    pretrained: o.Pretrained = None,
    weights: o.Weights = None,
    freeze: o.Freeze = None,
    train_blocks: o.TrainBlocks = None,
    ema: o.Ema = None,
    clip_grad: o.ClipGrad = None,
    compile: o.Compile = None,
    tensorboard: o.TensorBoard = False,
    table: o.Table = None,
    images: o.Images = None,
    path_column: o.PathColumn = None,
    label_column: o.LabelColumn = None,
    split_column: o.SplitColumn = None,
    group_column: o.GroupColumn = None,
    class_level: o.ClassLevel = None,
    keep_masks: o.KeepMasks = None,
    flip: o.Flip = None,
    val_fraction: o.ValFraction = None,
    skip_unreadable: o.SkipUnreadable = False,
    device: o.Device = None,
    workers: o.Workers = None,
) -> None:
    """Train with each method, say which is best, and write a report. Under torchrun, the ranks share the runs."""
    results = msgspec.convert(mw.compare(**o.as_arguments(locals())), Results)
    if os.environ.get("RANK", "0") == "0":
        output.comparison(results)


@command("mixwell train photos/ --method augmix --epochs 10")
def train(
    data: o.OptionalData = None,
    method: Annotated[str | None, option(TRAINING, f"{o.METHOD_NAMES}. By default, none.")] = None,
    model: o.Model = None,
    epochs: o.Epochs = None,
    minutes: o.Minutes = None,
    seed: Annotated[
        int | None, option(TRAINING, "Seeds the weights and every draw, but not the split. By default 0.")
    ] = None,
    out: Annotated[Path | None, option(OUTPUT, "By default runs/<method>. An unfinished run there is resumed.")] = None,
    released: o.Released = None,
    batch_size: o.BatchSize = None,
    lr: o.LearningRate = None,
    balance: o.Balance = None,
    config: o.Config = None,
    recipe: o.Recipe = None,
    image_size: o.ImageSize = None,
    pretrained: o.Pretrained = None,
    weights: o.Weights = None,
    freeze: o.Freeze = None,
    train_blocks: o.TrainBlocks = None,
    ema: o.Ema = None,
    clip_grad: o.ClipGrad = None,
    compile: o.Compile = None,
    tensorboard: o.TensorBoard = False,
    table: o.Table = None,
    images: o.Images = None,
    path_column: o.PathColumn = None,
    label_column: o.LabelColumn = None,
    split_column: o.SplitColumn = None,
    group_column: o.GroupColumn = None,
    class_level: o.ClassLevel = None,
    keep_masks: o.KeepMasks = None,
    flip: o.Flip = None,
    val_fraction: o.ValFraction = None,
    skip_unreadable: o.SkipUnreadable = False,
    device: o.Device = None,
    workers: o.Workers = None,
) -> None:
    """Train with one method, and write a report. Under torchrun, on several GPUs or machines."""
    flags = {name: value for name, value in locals().items() if name != "released"}
    if released is not None and not released.is_dir():
        raise ValueError(f"there is no folder {released}")
    results = msgspec.convert(mw.train(**o.as_arguments(flags)), Results)
    if os.environ.get("RANK", "0") != "0":
        return
    if released is not None:
        shared: dict[str, Any] = {"skip_unreadable": skip_unreadable, "device": device, "workers": workers}
        shared["network"] = model if results.network and results.network.source == "custom" else None
        shared |= o.layout(results.settings.to_dict())
        stored = Path(results.folder, f"scores-{released.resolve().name}.json")
        out = None if stored.exists() else stored
        evaluate(results.folder, data or "digits", released=released, samples="all", out=out, **shared)
    output.run(results, with_scores=released is None)


@command("mixwell evaluate runs/augmix photos/ --corruptions low_light,motion_blur")
def evaluate(
    model: Annotated[str, Argument(help="A run's folder, or a pretrained timm name.", metavar="MODEL")],
    data: o.Data,
    corruptions: o.Corruptions = None,
    shifted: o.Shifted = None,
    released: o.Released = None,
    samples: o.Samples = None,
    seed: Annotated[int, option(SCORING, "Seeds the corruptions. By default 0.")] = 0,
    baseline: Annotated[str | None, option(SCORING, "alexnet gives ImageNet's mean corruption error, mCE.")] = None,
    network: o.OwnModel = None,
    class_map: Annotated[
        Path | None, option(MODEL, "A JSON file from the data's class names to the model's, or to indices.")
    ] = None,
    restrict_classes: Annotated[
        bool, option(MODEL, "Let the model answer only the data's classes, as for ImageNet-R.", "--restrict-classes")
    ] = False,
    out: Annotated[Path | None, option(OUTPUT, "Also write the scores to this new JSON file.")] = None,
    table: o.Table = None,
    images: o.Images = None,
    path_column: o.PathColumn = None,
    label_column: o.LabelColumn = None,
    split_column: o.SplitColumn = None,
    group_column: o.GroupColumn = None,
    class_level: o.ClassLevel = None,
    keep_masks: o.KeepMasks = None,
    skip_unreadable: o.SkipUnreadable = False,
    device: o.Device = None,
    workers: o.Workers = None,
) -> None:
    """Measure a model's accuracy, robustness and calibration. --corruptions none scores clean images only."""
    layout = o.layout(locals())
    from mixwell.models.opening import open_model

    _refuse_existing(out)
    classifier = open_model(model, class_map, network).to(choose_device(device))
    scores = mw.evaluate(
        classifier,
        data,
        released=released,
        corruptions=[] if corruptions == "none" else o.listed(corruptions),
        shifted=shifted,
        samples=o.sample_count(samples),
        seed=seed,
        baseline=baseline,
        restrict_classes=restrict_classes,
        skip_unreadable=skip_unreadable,
        workers=workers,
        progress=True,
        **layout,
    )
    output.scores(scores, classifier.classes)
    if out is not None:
        store.write(out, {"kind": "evaluation", "model": model, **scores.to_dict()})


class Format(StrEnum):
    table = "table"
    csv = "csv"
    json = "json"


@command("mixwell predict runs/augmix new-photos/ --format csv > labels.csv")
def predict(
    run: o.Run,
    files: Annotated[list[Path], Argument(help="Pictures, or folders of them.", metavar="FILE...")],
    network: o.OwnModel = None,
    style: Annotated[Format, option(OUTPUT, "How to print. By default, a table.", "--format")] = Format.table,
    top: Annotated[int, option(OUTPUT, "Classes to show for each picture. By default 1.")] = 1,
    min_accuracy: Annotated[
        float | None, option(OUTPUT, "Mark pictures as unsure, so that the others are right this often, such as 0.98.")
    ] = None,
    skip_unreadable: o.SkipUnreadable = False,
    device: o.Device = None,
) -> None:
    """Print each picture's class and its calibrated probability."""
    from mixwell.models.predict import notes_on

    model, say = mw.load(run, model=network).to(choose_device(device)), Progress()
    for note in notes_on(model, min_accuracy):
        say.log(note)
    predictions = mw.predict(model, files, top=top, min_accuracy=min_accuracy, skip_unreadable=skip_unreadable)
    for prediction in predictions:
        if prediction.error:
            say.log(f"Skipped: {prediction.error}")
    output.predictions([own for own in predictions if not own.error], style, with_unsure=min_accuracy is not None)


@command("mixwell export runs/augmix")
def export(
    run: o.Run,
    out: Annotated[Path | None, option(OUTPUT, "By default model.onnx in the run's folder.")] = None,
    network: o.OwnModel = None,
) -> None:
    """Write the model as ONNX, with normalisation inside."""
    output.say(f"Wrote {mw.export(run, out, model=network)}. onnxruntime gives the same logits as torch.")


@command('mixwell preview cat.jpg dog.jpg --methods "none,cutmix,augmix(severity=8)"')
def preview(
    images: Annotated[
        list[Path] | None, Argument(help="Up to 8. By default, built-in ones.", metavar="IMAGE...")
    ] = None,
    methods: Annotated[str, option(OUTPUT, f"The columns, with commas: {o.METHOD_NAMES}.")] = ",".join(DEFAULT_METHODS),
    corruptions: Annotated[
        bool, option(OUTPUT, "Show the corruptions in place of the methods.", "--corruptions")
    ] = False,
    severity: Annotated[int, option(OUTPUT, "The strength of the corruptions, 1 to 5. By default 3.")] = 3,
    size: Annotated[int, option(DATA, "The side at which the images are changed. By default 224.")] = 224,
    seed: Annotated[int, option(OUTPUT, "Another seed gives other draws.")] = 0,
    out: Annotated[
        Path | None, option(OUTPUT, "A new .png or .jpg file. By default preview.png, or the next free name.")
    ] = None,
) -> None:
    """Draw a labelled sheet of what the methods or the corruptions do."""
    from mixwell.report.preview import corruption_sheet, method_sheet

    _refuse_existing(out)
    names = (Path(f"preview{f'-{number}' if number > 1 else ''}.png") for number in itertools.count(1))
    out = out or next(name for name in names if not name.exists())
    if (kind := {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG"}.get(out.suffix.lower())) is None:
        raise ValueError(f"--out must end in .png or .jpg, got {out}")
    if corruptions:
        sheet = corruption_sheet(images or [], severity=severity, size=size, seed=seed)
    else:
        sheet = method_sheet(images or [], methods, size=size, seed=seed)
    sheet.save(content := io.BytesIO(), kind, quality=90)
    write_bytes(out, content.getvalue())
    output.say(f"Wrote {out}")


@command("mixwell check photos/")
def check(
    data: o.Data,
    table: o.Table = None,
    images: o.Images = None,
    path_column: o.PathColumn = None,
    label_column: o.LabelColumn = None,
    split_column: o.SplitColumn = None,
    group_column: o.GroupColumn = None,
    class_level: o.ClassLevel = None,
    keep_masks: o.KeepMasks = None,
) -> None:
    """Say how the data would be read and split, and report unreadable files, duplicates and leaks.

    The exit status is 1 if any image is unreadable, is in two splits, or has two labels.
    """
    layout = o.layout(locals())
    from mixwell.api.checking import check as look

    understood, findings = look(data, **layout)
    output.findings(understood, findings)
    raise Exit(1 if findings.unreadable or findings.leaks or findings.disputed else 0)


def _refuse_existing(path: Path | None) -> None:
    if path is not None and path.exists():
        raise ValueError(f"{path} exists. Remove it, or choose another name")
    if path is not None and not path.parent.is_dir():
        raise ValueError(f"there is no folder {path.parent} to write {path.name} in")
