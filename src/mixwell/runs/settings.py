"""Everything that decides a run's result. None means "choose for me"; a run stores what was chosen."""

import math
import os
import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

import msgspec
from msgspec import Meta, Struct, field
from msgspec import inspect as types

from mixwell import checks
from mixwell.pixels import check_statistics

Count = Annotated[int, Meta(ge=1)]
Whole = Annotated[int, Meta(ge=0)]
Positive = Annotated[float, Meta(gt=0)]
Share = Annotated[float, Meta(ge=0, lt=1)]

Side = Annotated[int, Meta(ge=8, le=4096)]
Size = Side | Annotated[list[Side], Meta(min_length=2, max_length=2)]
"""The side of a square, or height and width."""

TIMED_INTERVALS = 10
LENGTHS = ("epochs", "minutes", "steps")
OF_THE_MODEL: tuple[str, ...] = ("pretrained", "weights", "freeze", "image_size", "mean", "std", "min_crop_area")
OF_THE_MODEL += ("optimizer", "lr", "head_lr_scale", "momentum", "weight_decay")
"""The settings that do not carry over from one model to another."""


def shape_of(size: Size) -> tuple[int, int]:
    """Height and width."""
    return (size, size) if isinstance(size, int) else (size[0], size[1])


class Settings(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The keys of a settings file, and the keyword arguments of `train` and `compare`. `parse` checks them."""

    method: str = "none"
    options: dict[str, dict[str, Any]] = field(default_factory=dict)  # By method: {"mixup": {"alpha": 0.2}}.
    seed: Whole = 0

    model: str | None = None
    pretrained: bool | None = None
    weights: str | None = None
    freeze: bool | Whole | None = None  # True trains the head alone, and a number that many last blocks too.
    image_size: Size | None = None
    mean: list[float] | None = None
    std: list[float] | None = None

    epochs: Count | None = None
    minutes: Positive | None = None  # Training time, in place of epochs.
    steps: list[Count] | None = None  # The steps in each tenth of a timed run. Given, they repeat that run.
    batch_size: Annotated[int, Meta(ge=2)] | None = None  # Over all ranks together.
    optimizer: Literal["sgd", "adamw", "muon"] | None = None
    lr: Positive | None = None
    head_lr_scale: Positive | None = None
    momentum: Share | None = None
    nesterov: bool = True
    weight_decay: Annotated[float, Meta(ge=0)] | None = None
    schedule: Literal["cosine", "linear", "step"] | None = None
    warmup: Share | None = None  # The fraction of the run over which the learning rate rises.
    milestones: list[Annotated[float, Meta(ge=0, le=1)]] = field(default_factory=list)  # Fractions of the run.
    gamma: Positive = 0.1  # What each milestone multiplies the learning rate by.
    label_smoothing: Share = 0.0
    balance: bool | None = None  # Oversample rare classes and adjust the logits, so that they are learnt.
    mix_off_epochs: Whole = 0  # The last epochs (or tenths of a timed run) go without the mixers.
    ema: bool | Share = False  # Score a moving average of the weights, with this decay; True is 0.999.
    clip_grad: Positive | None = None  # The largest norm of all gradients together.
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto"
    compile: bool = False

    table: str | None = None
    images: str | None = None
    path_column: str | None = None
    label_column: str | None = None
    split_column: str | None = None
    group_column: str | None = None
    class_level: Count | None = None
    keep_masks: bool | None = None
    na_classes: list[str] = field(default_factory=list)
    keep_leaks: bool | None = None  # Train on images that the data's own validation and test splits hold too.
    flip: bool | None = None
    alternate_flip: bool | None = None  # Mirror each image in every second epoch, not at random.
    max_shift: Annotated[float, Meta(ge=0, le=0.5)] | None = None  # A fraction of the side, for images up to 64 px.
    min_crop_area: Annotated[float, Meta(ge=0.01, le=1)] | None = None  # For images over 64 px.
    val_fraction: Annotated[float, Meta(ge=0, le=0.9)] | None = None
    test_fraction: Annotated[float, Meta(ge=0.001, le=0.9)] | None = None
    split_seed: Whole = 0
    skip_unreadable: bool = False

    @classmethod
    def parse(cls, given: Mapping[str, Any]) -> Self:
        """From what a user gave. An error names the setting, what came and what is wanted."""
        values = {key: _plain(key, value) for key, value in given.items()}
        if isinstance(size := values.get("image_size"), str) and re.fullmatch(r"\d+([x×]\d+)?", size := size.lower()):
            size = values["image_size"] = [int(side) for side in re.split("[x×]", size)]
        if isinstance(size, list) and 0 < len(size) < 3 and size[0] == size[-1]:
            values["image_size"] = size[0]
        for key, both in zip(("mean", "std"), check_statistics(values.get("mean"), values.get("std")), strict=True):
            values[key] = both and list(checks.per_channel(key, both, 3))
        for key, value in values.items():
            _check(key, value)
        settings = msgspec.convert(values, cls)
        if settings.freeze is not True and settings.freeze is not False and settings.freeze == 0:
            settings = settings.replace(freeze=True)
        if settings.epochs is not None and (settings.minutes is not None or settings.steps is not None):
            raise ValueError("give epochs or minutes, not both")
        if bool(settings.milestones) != (settings.schedule == "step"):
            raise ValueError('milestones and schedule = "step" go together')
        return settings

    @property
    def intervals(self) -> int:
        """The number of checkpoint intervals in a resolved run: its epochs, or the tenths of a timed run."""
        return self.epochs or len(self.steps or ()) or TIMED_INTERVALS

    @property
    def trainable_blocks(self) -> int | None:
        """How many of the last blocks learn beside the head. None is everything."""
        return None if self.freeze is None or self.freeze is False else 0 if self.freeze is True else self.freeze

    @property
    def inputs_repeat(self) -> bool:
        """Whether a frozen backbone is shown each image uncropped, so that its features can be kept."""
        return self.trainable_blocks == 0 and self.min_crop_area == 1

    @property
    def start(self) -> str:
        """In words, what training starts from and what it changes."""
        frozen = {None: "", 0: ", with the backbone frozen"}.get(
            blocks := self.trainable_blocks, f", with only the last {blocks} blocks trained"
        )
        return ("pretrained" if self.pretrained else "from scratch") + frozen

    def to_dict(self) -> dict[str, Any]:
        """As JSON stores them."""
        return msgspec.to_builtins(self)

    def replace(self, **changes: Any) -> Self:
        """A copy with some settings changed. They are not checked."""
        return msgspec.structs.replace(self, **changes)


_TYPES = {entry.name: entry.type for entry in msgspec.structs.fields(Settings)}
KEYS = tuple(_TYPES)


def _plain(key: str, value: Any) -> Any:
    """As it would come back from JSON, so that stored and fresh settings compare equal."""
    value = os.fspath(value) if isinstance(value, os.PathLike) else value
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, Mapping):
        return {name: _plain(key, item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(key, item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        raise ValueError(f"{key} must be finite, got {value}")
    return value


def _check(key: str, value: Any) -> None:
    try:
        msgspec.convert(value, _TYPES[key])
    except msgspec.ValidationError as error:
        wanted = types.type_info(_TYPES[key])
        options = [v for part in getattr(wanted, "types", [wanted]) for v in getattr(part, "values", ())]
        kind = TypeError if ", got `" in str(error) else ValueError
        raise kind(f"{key} must be {_describe(wanted)}, got {value!r}.{checks.hint(value, options)}") from error


def _describe(wanted: types.Type) -> str:
    match wanted:
        case types.UnionType():
            return " or ".join(_describe(part) for part in wanted.types if not isinstance(part, types.NoneType))
        case types.IntType() | types.FloatType():
            bounds = {"at least": wanted.ge, "above": wanted.gt, "at most": wanted.le, "under": wanted.lt}
            limits = " and ".join(f"{words} {bound:g}" for words, bound in bounds.items() if bound is not None)
            return ("a whole number" if isinstance(wanted, types.IntType) else "a number") + f", {limits}" * bool(
                limits
            )
        case types.LiteralType():
            return f"one of {', '.join(map(str, wanted.values))}"
        case types.ListType():
            if wanted.max_length == 2:
                return "a height and a width, such as 64x256"
            return f"a list in which each is {_describe(wanted.item_type)}"
        case types.DictType():
            return "a table for each method, such as [options.mixup]"
        case types.BoolType():
            return "True or False"
    return "a name"
