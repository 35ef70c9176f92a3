"""One function for each command. What is slow to import is imported inside, so that --help stays quick."""

import itertools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import msgspec
from typer import Argument, Typer

import mixwell as mw
from mixwell.cli import output
from mixwell.cli.check import check
from mixwell.cli.evaluate import evaluate, print_evaluation
from mixwell.cli.export import export
from mixwell.cli.flags import GroupedHelp, OptionalData, Released, option, setting_flags
from mixwell.cli.predict import predict
from mixwell.config import Command, LayoutSettings, Section, settings_of
from mixwell.runs import RunDir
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

TrainBlocks = Annotated[
    int | None, option(Section.MODEL, "Train only the head and this many last blocks.", metavar="N")
]
TensorBoard = Annotated[bool, option(Section.OUTPUT, "The same as --logger tensorboard.", "--tensorboard")]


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
        print_evaluation(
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


command("mixwell evaluate runs/augmix photos/ --corruptions low_light,motion_blur")(evaluate)
command("mixwell predict runs/augmix new-photos/ --format csv > labels.csv")(predict)


@command("mixwell report runs/compare-photos")
def report(folder: Annotated[Path, Argument(help="A run's or a comparison's folder.", metavar="FOLDER")]) -> None:
    """Rebuild a folder's report and verdict from what it stores, without the data and without training."""
    results = msgspec.convert(mw.rebuild_report(folder), Results)
    if results.verdict is None:
        output.print_run(results, with_scores=True)
    else:
        output.print_comparison(results)


command("mixwell export runs/robust-student --int8")(export)


@command('mixwell preview cat.jpg dog.jpg --methods "none,cutmix,augmix(severity=8)"')
def preview(
    images: Annotated[
        list[Path] | None, Argument(help="Up to 8 images. By default, built-in ones.", metavar="IMAGE...")
    ] = None,
    methods: Annotated[str | None, option(Section.OUTPUT, "The methods to show, with commas, as for compare.")] = None,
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
    numbered = (Path(f"preview-{number}.png") for number in itertools.count(2))
    out = out or next(path for path in itertools.chain([Path("preview.png")], numbered) if not path.exists())
    mw.preview(images, methods=methods, corruptions=corruptions, severity=severity, size=size, seed=seed, out=out)
    output.print_line(f"Wrote {out}")


command("mixwell check photos/")(check)


def _training_keywords(train_blocks: int | None, tensorboard: bool) -> dict[str, Any]:
    keywords: dict[str, Any] = {"callbacks": [mw.TensorBoard()] if tensorboard else []}
    if train_blocks is not None:
        keywords["freeze"] = train_blocks
    return keywords


def _is_rank_zero() -> bool:
    return os.environ.get("RANK", "0") == "0"
