"""The arguments that several commands share."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from mixwell.methods.table import METHODS
from mixwell.models.networks import NETWORKS
from mixwell.training.recipes import RECIPES

METHOD_NAMES = f"none, {', '.join(METHODS)}; or several joined by +"
_DATA = "Class folders, a CSV of paths and labels, Parquet files, or a Hugging Face name such as cifar10."

Data = Annotated[str, Argument(help=_DATA, metavar="DATA")]
OptionalData = Annotated[str | None, Argument(help=f"{_DATA} By default, the built-in digits.", metavar="DATA")]
Run = Annotated[Path, Argument(help="A run's folder, or a comparison's for its recommended model.", metavar="RUN")]
Model = Annotated[
    str | None, Option(help=f"{', '.join(NETWORKS)}, or any timm name. By default, chosen by image size.")
]
Pretrained = Annotated[bool | None, Option(help="Start from timm's weights. By default, wherever they exist.")]
Epochs = Annotated[
    int | None, Option(help="By default 10; 5 for the digits or when fine-tuning; 30 for a timm model from scratch.")
]
Minutes = Annotated[float | None, Option(help="Train each run for this long, in place of --epochs.")]
BatchSize = Annotated[int | None, Option(help="Images in a step, over all ranks.")]
Rate = Annotated[float | None, Option(help="The peak learning rate.")]
ImageSize = Annotated[int | None, Option(help="The network's input side. By default, the model's own.")]
Flip = Annotated[bool | None, Option(help="Mirror half of the training images. On, but for the digits.")]
ValFraction = Annotated[
    float | None, Option(help="The share held out if the data has no validation split; 0 for none.")
]
Config = Annotated[Path | None, Option(help="A TOML file of settings, or a run's settings.json. Flags override it.")]
Recipe = Annotated[str | None, Option(help=f"A paper's settings: {', '.join(RECIPES)}.")]
SkipUnreadable = Annotated[bool, Option("--skip-unreadable", help="Go on without images that cannot be read.")]
Device = Annotated[str | None, Option(help="Such as cpu or cuda:1. By default, CUDA where present.")]
Workers = Annotated[int | None, Option(help="Processes that load photographs. They do not change the result.")]
Samples = Annotated[
    str | None, Option(metavar="N|all", help="Test images to corrupt. By default 1,000 up to 64 px, and 200 above.")
]
Released = Annotated[Path | None, Option(help="Score on this CIFAR-10-C, CIFAR-100-C or ImageNet-C folder.")]


def sample_count(text: str | None) -> int | str | None:
    """A number where it is one."""
    return int(text) if text and text.isdecimal() else text


def listed(text: str | None) -> list[str] | None:
    """A list with commas."""
    return None if text is None else [part.strip() for part in text.split(",") if part.strip()]


def as_arguments(flags: dict[str, Any]) -> dict[str, Any]:
    """The flags that were given, as arguments of `train` or `compare`. The rest must not override a file."""
    parsers = {"methods": listed, "samples": sample_count, "skip_unreadable": lambda given: given or None}
    return {name: parsers[name](value) if name in parsers else value for name, value in flags.items()}
