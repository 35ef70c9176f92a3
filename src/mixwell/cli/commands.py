"""One function for each command. What is slow to import is imported inside, so that --help stays quick."""

import io
import itertools
import os
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option, Typer

import mixwell as mw
from mixwell.cli import options as o
from mixwell.cli import output
from mixwell.files import write_bytes, write_json
from mixwell.progress import Progress
from mixwell.world import choose_device

app = Typer(
    help="Train image classifiers with Mixup, Cutout, CutMix, AugMix and AugMax, and find out which is best.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)


@app.command()
def compare(
    data: o.OptionalData = None,
    methods: Annotated[
        str | None, Option(help=f"With commas: {o.METHOD_NAMES}. By default, none and the five.")
    ] = None,
    seeds: Annotated[int | None, Option(help="Runs of each method, by default 1. A winner needs three.")] = None,
    model: o.Model = None,
    epochs: o.Epochs = None,
    minutes: o.Minutes = None,
    out: Annotated[Path | None, Option(help="By default runs/compare-<data>. Finished runs there are kept.")] = None,
    samples: o.Samples = None,
    config: o.Config = None,
    recipe: o.Recipe = None,
    batch_size: o.BatchSize = None,
    lr: o.Rate = None,
    image_size: o.ImageSize = None,
    pretrained: o.Pretrained = None,
    flip: o.Flip = None,
    val_fraction: o.ValFraction = None,
    skip_unreadable: o.SkipUnreadable = False,
    device: o.Device = None,
    workers: o.Workers = None,
) -> None:
    """Train with each method, say which is best, and write a report."""
    output.comparison(mw.compare(**o.as_arguments(locals())))


@app.command()
def train(
    data: o.OptionalData = None,
    method: Annotated[str | None, Option(help=f"{o.METHOD_NAMES}. By default, none.")] = None,
    model: o.Model = None,
    epochs: o.Epochs = None,
    minutes: o.Minutes = None,
    seed: Annotated[int | None, Option(help="Of the weights and every draw, but not the split. By default 0.")] = None,
    out: Annotated[Path | None, Option(help="By default runs/<method>. An unfinished run there carries on.")] = None,
    config: o.Config = None,
    recipe: o.Recipe = None,
    released: Annotated[Path | None, Option(help="Then score on all of this CIFAR-10-C or ImageNet-C folder.")] = None,
    batch_size: o.BatchSize = None,
    lr: o.Rate = None,
    image_size: o.ImageSize = None,
    pretrained: o.Pretrained = None,
    flip: o.Flip = None,
    val_fraction: o.ValFraction = None,
    skip_unreadable: o.SkipUnreadable = False,
    device: o.Device = None,
    workers: o.Workers = None,
) -> None:
    """Train with one method. Under torchrun, on several GPUs or machines."""
    flags = {name: value for name, value in locals().items() if name != "released"}
    if released is not None and not released.is_dir():
        raise ValueError(f"there is no folder {released}")
    results = mw.train(**o.as_arguments(flags))
    if os.environ.get("RANK", "0") != "0":
        return
    if released is None:
        output.scores(results["runs"][0])
    else:
        shared: dict[str, Any] = {"skip_unreadable": skip_unreadable, "device": device, "workers": workers}
        stored = Path(results["folder"], f"scores-{released.resolve().name}.json")
        evaluate(
            results["folder"],
            data or "digits",
            released,
            samples="all",
            out=None if stored.exists() else stored,
            **shared,
        )
    output.say(f"Run: {results['folder']}")


@app.command()
def evaluate(
    model: Annotated[str, Argument(help="A run's folder, or a pretrained timm name.", metavar="MODEL")],
    data: o.Data,
    released: o.Released = None,
    corruptions: Annotated[str | None, Option(help="With commas, or 'none'. By default, the 15.")] = None,
    samples: o.Samples = None,
    seed: Annotated[int, Option(help="Of the sample and the corruptions.")] = 0,
    baseline: Annotated[str | None, Option(help="alexnet gives ImageNet's mCE.")] = None,
    class_map: Annotated[
        Path | None, Option(help="JSON from the data's class names to the model's, or to indices.")
    ] = None,
    out: Annotated[Path | None, Option(help="Also write the scores to this new JSON file.")] = None,
    skip_unreadable: o.SkipUnreadable = False,
    device: o.Device = None,
    workers: o.Workers = None,
) -> None:
    """Measure a model's accuracy, robustness and calibration."""
    from mixwell.models.classifier import open_model

    _refuse_existing(out)
    scores = mw.evaluate(
        open_model(model, class_map).to(choose_device(device)),
        data,
        released=released,
        corruptions=[] if corruptions == "none" else o.listed(corruptions),
        samples=o.sample_count(samples),
        seed=seed,
        baseline=baseline,
        skip_unreadable=skip_unreadable,
        workers=workers,
        progress=True,
    ).to_dict()
    output.scores(scores)
    if out is not None:
        write_json(out, {"kind": "evaluation", "model": model, **scores})


class Format(StrEnum):
    table = "table"
    csv = "csv"
    json = "json"


@app.command()
def predict(
    run: o.Run,
    files: Annotated[list[Path], Argument(help="Pictures, or folders of them.", metavar="FILE...")],
    style: Annotated[Format, Option("--format", help="How to print.")] = Format.table,
    top: Annotated[int, Option(help="Classes to show for each picture.")] = 1,
    skip_unreadable: o.SkipUnreadable = False,
    device: o.Device = None,
) -> None:
    """Print each picture's class and its calibrated probability."""
    model = mw.load(run).to(choose_device(device))
    predictions = mw.predict(model, files, top=top, skip_unreadable=skip_unreadable)
    say = Progress()
    if "temperature" not in model.result:
        say.note("This run had no validation images, so its probabilities are not calibrated.")
    for prediction in predictions:
        if prediction.error:
            say.note(f"Skipped: {prediction.error}")
    output.predictions([prediction for prediction in predictions if not prediction.error], style)


@app.command()
def export(
    run: o.Run, out: Annotated[Path | None, Option(help="By default model.onnx in the run's folder.")] = None
) -> None:
    """Write the model as ONNX, with normalisation inside."""
    output.say(f"Wrote {mw.export(run, out)}. onnxruntime gives the same logits as torch.")


@app.command()
def preview(
    images: Annotated[
        list[Path] | None, Argument(help="Up to 8. By default, built-in ones.", metavar="IMAGE...")
    ] = None,
    methods: Annotated[str, Option(help="The columns, with commas.")] = "none,mixup,cutout,cutmix,augmix,augmax",
    corruptions: Annotated[bool, Option("--corruptions", help="Show the corruptions in place of the methods.")] = False,
    severity: Annotated[int, Option(help="Of the corruptions, 1 to 5.")] = 3,
    size: Annotated[int, Option(help="The side at which the images are changed.")] = 224,
    seed: Annotated[int, Option(help="Another seed gives other draws.")] = 0,
    out: Annotated[
        Path | None, Option(help="A new .png or .jpg file. By default preview.png, or the next free name.")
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
        sheet = method_sheet(images or [], o.listed(methods) or ["none"], size=size, seed=seed)
    sheet.save(content := io.BytesIO(), kind, quality=90)
    write_bytes(out, content.getvalue())
    output.say(f"Wrote {out}")


@app.command()
def check(data: o.Data) -> None:
    """Report classes, sizes, unreadable files, duplicates and leaks.

    The exit status is 1 if any image is unreadable, is in two splits, or has two labels.
    """
    from mixwell.data.findings import check as look

    findings = look(data, Progress())
    output.findings(findings)
    raise Exit(1 if findings.unreadable or findings.leaks or findings.disputed else 0)


def _refuse_existing(path: Path | None) -> None:
    if path is not None and path.exists():
        raise ValueError(f"{path} exists. Remove it, or choose another name")
    if path is not None and not path.parent.is_dir():
        raise ValueError(f"there is no folder {path.parent} to write {path.name} in")
