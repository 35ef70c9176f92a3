"""The arguments that several commands share, each under its heading in --help."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument
from typer.core import TyperCommand

import mixwell as mw
from mixwell.config import LayoutSettings
from mixwell.methods.registry import METHODS
from mixwell.models.networks import NETWORKS
from mixwell.training.recipes import RECIPES

DATA, MODEL, TRAINING, SCORING, OUTPUT, MACHINE = _HEADINGS = (
    "Data",
    "Model",
    "Training",
    "Scoring",
    "Output",
    "Machine",
)


def option(heading: str, text: str, *names: str, metavar: str | None = None) -> Any:
    """A flag, listed under `heading`."""
    return typer.Option(*names, help=text, rich_help_panel=heading, metavar=metavar, show_default=False)


class Grouped(TyperCommand):
    """Plain help with the flags under their headings, and the example as it was written."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        groups: dict[str, list[Any]] = {heading: [] for heading in ("Arguments", *_HEADINGS, "Help")}
        for parameter in self.get_params(ctx):
            heading = (
                "Arguments" if parameter.param_type_name == "argument" else getattr(parameter, "rich_help_panel", None)
            )
            groups[heading or "Help"] += filter(None, [parameter.get_help_record(ctx)])
        for heading, records in groups.items():
            if records:
                with formatter.section(heading):
                    formatter.write_dl(records)

    def format_epilog(self, ctx: Any, formatter: Any) -> None:
        with formatter.section("Example"):
            formatter.write(f"  {self.epilog}\n")


METHOD_NAMES = (
    f"none (the baseline), {', '.join(METHODS)}. Join several with +, and give options in brackets: mixup(alpha=0.2)"
)
_DATA = "A folder of pictures, a table of labels, Parquet files, or a Hugging Face name such as cifar10."

Data = Annotated[str, Argument(help=_DATA, metavar="DATA")]
OptionalData = Annotated[str | None, Argument(help=f"{_DATA} By default, the built-in digits.", metavar="DATA")]
Run = Annotated[Path, Argument(help="A run's folder, or a comparison's for its recommended model.", metavar="RUN")]

Table = Annotated[
    str | None,
    option(DATA, "The table of labels to read in a folder, or 'none' to go by folder names.", metavar="FILE"),
]
Images = Annotated[str | None, option(DATA, "The folder with the pictures that the table names.", metavar="DIR")]
PathColumn = Annotated[str | None, option(DATA, "The table's column that names the pictures.", metavar="NAME")]
LabelColumn = Annotated[str | None, option(DATA, "Its column of classes.", metavar="NAME")]
SplitColumn = Annotated[str | None, option(DATA, "Its column of train, val and test, or 'none'.", metavar="NAME")]
GroupColumn = Annotated[
    str | None,
    option(DATA, "Its column of patients, videos or other groups that no split may part, or 'none'.", metavar="NAME"),
]
ClassLevel = Annotated[
    int | None, option(DATA, "Which folders are the classes: 1 for the outer ones, 2 for those inside them.")
]
KeepMasks = Annotated[
    bool | None, option(DATA, "Take files such as x_mask.png beside x.png for pictures.", "--keep-masks")
]
ValFraction = Annotated[
    float | None, option(DATA, "The share held out for validation if the data has none; 0 for none.")
]
SkipUnreadable = Annotated[bool, option(DATA, "Go on without images that cannot be read.", "--skip-unreadable")]
Flip = Annotated[
    bool | None,
    option(DATA, "Mirror half of the training images. By default, unless left and right seem to carry the label."),
]

Model = Annotated[
    str | None,
    option(
        MODEL,
        f"{', '.join(NETWORKS)}, dinov2-convnext; a timm name, also with hf-hub: or local-dir:; a transformers name; "
        "an earlier run's folder; or package.module:function, from the number of classes to a network. "
        "By default, chosen by image size.",
    ),
]
OwnModel = Annotated[
    str | None, option(MODEL, "For a run of your own network: package.module:function, as for train.", "--model")
]
Weights = Annotated[Path | None, option(MODEL, "Start from this safetensors file or state dict.", metavar="FILE")]
Freeze = Annotated[bool | None, option(MODEL, "Train only the head. By default, only for dinov2-convnext.")]
TrainBlocks = Annotated[int | None, option(MODEL, "Train only the head and this many last blocks.", metavar="N")]
Ema = Annotated[float | None, option(TRAINING, "Score a moving average of the weights, with a decay such as 0.999.")]
ClipGrad = Annotated[float | None, option(TRAINING, "Clip the gradients to this norm.")]
TensorBoard = Annotated[bool, option(OUTPUT, "Write TensorBoard logs in each run's folder.", "--tensorboard")]
Pretrained = Annotated[bool | None, option(MODEL, "Start from pretrained weights. By default, wherever they exist.")]
ImageSize = Annotated[
    str | None,
    option(
        MODEL,
        "The network's input, such as 224, or 64x256 for height and width. By default, the model's own.",
        metavar="SIZE",
    ),
]

Epochs = Annotated[
    int | None,
    option(
        TRAINING,
        "Passes over the data. By default 10; 5 for the digits or when fine-tuning; 30 for a timm model from scratch.",
    ),
]
Minutes = Annotated[float | None, option(TRAINING, "Train each run for this long, in place of --epochs.")]
BatchSize = Annotated[int | None, option(TRAINING, "Images in a step, over all ranks.")]
LearningRate = Annotated[
    float | None, option(TRAINING, "The peak learning rate. By default, one that suits the model.")
]
Balance = Annotated[
    bool | None,
    option(TRAINING, "Adjust the loss so that rare classes are learnt. By default, where classes are unbalanced."),
]
Config = Annotated[
    Path | None, option(TRAINING, "A TOML file of settings, or a run's settings.json. Flags override it.")
]
Recipe = Annotated[str | None, option(TRAINING, f"A named network, method and schedule: {', '.join(RECIPES)}.")]

Samples = Annotated[
    str | None,
    option(
        SCORING,
        "How many corrupted images to score: as many as N images under every condition would give, spread over all "
        "test images. By default 1,000 up to 64 px, and 96 above. 'all' is every image under every condition.",
        metavar="N|all",
    ),
]
Corruptions = Annotated[
    str | None,
    option(
        SCORING,
        "The conditions that matter to you, with commas, such as low_light,motion_blur. "
        "By default, the 15 common corruptions.",
    ),
]
Shifted = Annotated[
    list[Path] | None,
    option(
        SCORING,
        "Also score on these real pictures from another camera, site or season, in class folders. Repeatable.",
        metavar="DIR",
    ),
]
Released = Annotated[
    Path | None, option(SCORING, "Score on the files of this CIFAR-10-C, CIFAR-100-C or ImageNet-C folder.")
]

Compile = Annotated[bool | None, option(MACHINE, "Train through torch.compile, which pays on a GPU in long runs.")]
Device = Annotated[str | None, option(MACHINE, "Such as cpu or cuda:1. By default, CUDA or MPS where present.")]
Workers = Annotated[int | None, option(MACHINE, "Threads that load photographs. They do not change the result.")]


def sample_count(text: str | None) -> Any:
    """A number where it is one."""
    return int(text) if text and text.isdecimal() else text


def listed(text: str | None) -> list[str] | None:
    """A list with commas."""
    return None if text is None else [part.strip() for part in text.split(",") if part.strip()]


def layout(flags: dict[str, Any]) -> dict[str, Any]:
    """The flags that say how the data is laid out."""
    return {name: flags[name] for name in LayoutSettings().to_dict() if name != "na_classes"}


def as_arguments(flags: dict[str, Any]) -> dict[str, Any]:
    """The flags that were given, as arguments of `train` or `compare`. The rest must not override a file."""
    parsers = {"corruptions": listed, "samples": sample_count, "skip_unreadable": lambda given: given or None}
    flags = dict(flags)
    if (blocks := flags.pop("train_blocks")) is not None:
        flags["freeze"] = blocks
    flags["callbacks"] = [mw.TensorBoard()] if flags.pop("tensorboard") else []
    return {name: parsers[name](value) if name in parsers else value for name, value in flags.items()}
