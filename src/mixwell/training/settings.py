"""Everything that decides a run's result. None means "choose for me"; a run stores what was chosen."""

import dataclasses
import json
import os
import tomllib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from mixwell import checks
from mixwell.files import read_json
from mixwell.methods import table as methods
from mixwell.pixels import check_statistics
from mixwell.training.recipes import RECIPES


@dataclass(frozen=True)
class Settings:
    """The keys of a settings file, and the keyword arguments of `train` and `compare`."""

    method: str = "none"
    options: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # By method: {"mixup": {"alpha": 0.2}}.
    seed: int = 0

    model: str | None = None
    pretrained: bool | None = None
    image_size: int | None = None
    mean: list[float] | None = None
    std: list[float] | None = None

    epochs: int | None = None
    minutes: float | None = None  # Training time, in place of epochs.
    steps: list[int] | None = None  # The steps in each tenth of a timed run. Given, they repeat that run.
    batch_size: int | None = None  # Over all ranks together.
    optimizer: str | None = None
    lr: float | None = None
    head_lr_scale: float | None = None
    momentum: float = 0.9
    nesterov: bool = True
    weight_decay: float | None = None
    schedule: str | None = None
    warmup: float | None = None  # The fraction of the run over which the rate rises.
    milestones: list[float] = field(default_factory=list)  # For the "step" schedule, as fractions of the run.
    gamma: float = 0.1  # What each milestone multiplies the rate by.
    label_smoothing: float = 0.0
    mix_off_epochs: int = 0  # The last epochs (or tenths of a timed run) go without Mixup, CutMix and ResizeMix.
    precision: str = "auto"

    flip: bool | None = None
    min_crop_area: float = 0.35  # For images over 64 px.
    val_fraction: float | None = None
    test_fraction: float | None = None
    split_seed: int = 0
    skip_unreadable: bool = False

    def __post_init__(self) -> None:
        for name, check in _CHECKS.items():
            if (value := getattr(self, name)) is not None:
                check(name, value)
        for name, values in zip(("mean", "std"), check_statistics(self.mean, self.std), strict=True):
            object.__setattr__(self, name, values and list(checks.per_channel(name, values, 3)))
        if self.epochs is not None and (self.minutes is not None or self.steps is not None):
            raise ValueError("give epochs or minutes, not both")
        if bool(self.milestones) != (self.schedule == "step"):
            raise ValueError('milestones and schedule = "step" go together')
        if not isinstance(self.options, Mapping) or not all(isinstance(o, Mapping) for o in self.options.values()):
            raise TypeError(f"options must be a table for each method, such as [options.mixup], got {self.options!r}")
        for name in self.options:
            methods.build(name, self.options)
        object.__setattr__(self, "method", methods.canonical_name(self.method))

    @property
    def rounds(self) -> int:
        """The parts that a resolved run is cut into: its epochs, or the ten tenths of a timed run."""
        return self.epochs or len(self.steps or ()) or 10

    def to_dict(self) -> dict[str, Any]:
        """As JSON stores them, so that stored and fresh settings compare equal."""
        return json.loads(json.dumps(dataclasses.asdict(self)))

    def replace(self, **changes: Any) -> "Settings":
        """A copy with some settings changed."""
        return dataclasses.replace(self, **changes)


def _text(name: str, value: Any) -> None:
    if not isinstance(value, str):
        raise TypeError(f"{name} must be a name, got {value!r}")


def _each(check: Callable[[str, Any], Any]) -> Callable[[str, Any], None]:
    def check_list(name: str, values: Any) -> None:
        if not isinstance(values, list | tuple):
            raise TypeError(f"{name} must be a list, got {values!r}")
        for value in values:
            check(name, value)

    return check_list


_fraction = partial(checks.number, low=0, high=1)
_CHECKS: dict[str, Callable[[str, Any], Any]] = {
    **dict.fromkeys(["method", "model"], _text),
    **dict.fromkeys(["pretrained", "nesterov", "flip", "skip_unreadable"], checks.flag),
    **dict.fromkeys(["seed", "split_seed", "mix_off_epochs"], partial(checks.integer, low=0)),
    **dict.fromkeys(["minutes", "lr", "head_lr_scale", "gamma"], checks.positive),
    **dict.fromkeys(["momentum", "warmup", "label_smoothing"], partial(checks.number, low=0, high=0.999)),
    "epochs": partial(checks.integer, low=1),
    "steps": _each(partial(checks.integer, low=1)),
    "image_size": partial(checks.integer, low=8, high=4096),
    "batch_size": partial(checks.integer, low=2),
    "optimizer": partial(checks.choice, options=("sgd", "adamw")),
    "weight_decay": partial(checks.number, low=0),
    "schedule": partial(checks.choice, options=("cosine", "linear", "step")),
    "milestones": _each(_fraction),
    "precision": partial(checks.choice, options=("auto", "fp32", "bf16")),
    "min_crop_area": partial(checks.number, low=0.01, high=1),
    "val_fraction": partial(checks.number, low=0, high=0.9),
    "test_fraction": partial(checks.number, low=0.001, high=0.9),
}
KEYS = [entry.name for entry in dataclasses.fields(Settings)]


PLAN_KEYS = ("methods", "seeds", "samples")
"""What a file may say of a comparison, beside the settings of its runs."""
_CHOSEN_FOR_THE_MODEL = ("pretrained", "image_size", "mean", "std", "optimizer", "lr", "head_lr_scale", "weight_decay")


def read_config(path: str | os.PathLike[str]) -> dict[str, Any]:
    """A TOML file of settings, or the `settings.json` of a run or a comparison."""
    file = Path(path)
    if file.suffix == ".json":
        stored = read_json(file)
        if "settings" not in stored:
            raise ValueError(f"{file} holds no settings")
        return stored["settings"] | stored.get("plan", {})
    try:
        return tomllib.loads(file.read_bytes().decode("utf-8-sig"))
    except ValueError as error:
        raise ValueError(f"{file} is not valid TOML in UTF-8: {error}") from error


def check_data_given(data: Any, config: str | os.PathLike[str] | None) -> None:
    """No data means the digits, which nobody wants who passes the settings of a run on other images."""
    if data is None and str(config).endswith(".json"):
        name = read_json(Path(str(config)))["data"]["name"]
        if name != "digits":
            raise ValueError(f"{config} holds the settings of a run on {name}, but not its images: name the data too")


def gather(given: Mapping[str, Any], config: str | os.PathLike[str] | None, recipe: str | None) -> Settings:
    """Settings from a recipe, overridden by a file, overridden by the arguments that are not None."""
    from_file = {} if config is None else read_config(config)
    named = from_file.pop("recipe", None)
    given = {key: value for key, value in given.items() if value is not None}
    changed = {key for key, value in given.items() if value != from_file.get(key)}
    dropped: tuple[str, ...] = PLAN_KEYS
    if str(config).endswith(".json") and "model" in changed:
        dropped += _CHOSEN_FOR_THE_MODEL
    if from_file.get("minutes") and changed - {"seed"}:  # The stored steps would no longer fill the minutes.
        dropped += ("steps",)
    layers = [{key: value for key, value in from_file.items() if key not in dropped}, given]
    if recipe or named:
        layers.insert(0, RECIPES[checks.choice("recipe", recipe or named, RECIPES)])
    merged: dict[str, Any] = {}
    for layer in layers:
        for key in layer:
            if key not in KEYS:
                place = f" Options of {key} go under [options.{key}]." if key in methods.METHODS else ""
                raise ValueError(f"unknown setting {key!r}.{place or checks.hint(key, [*KEYS, *PLAN_KEYS])}")
        if layer.keys() & {"epochs", "minutes", "steps"}:  # A later length replaces an earlier one of any kind.
            merged |= {"epochs": None, "minutes": None, "steps": None}
        before, options = merged.get("options", {}), Settings(options=layer.get("options", {})).options
        merged |= {**layer, "options": before | {name: before.get(name, {}) | dict(o) for name, o in options.items()}}
    return Settings(**merged)
