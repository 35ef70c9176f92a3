"""The settings. An instance of one of these classes is resolved: every default has been filled in.

A field with no default depends on the model and the data, and `training/defaults.py` chooses it. None never means
"choose for me" here, except in `LayoutSettings`, whose resolved form is the data's `Schema`.
"""

import functools
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta

from mixwell import checks
from mixwell.config.base import BaseSettings, Count, Fraction, Positive, Whole, normalise_names
from mixwell.config.declaration import Command, Scope, Section, Setting, declared_in, setting
from mixwell.config.layout import LayoutSettings
from mixwell.text import count_of, split_commas

Side = Annotated[int, Meta(ge=8, le=4096)]
Size = Side | Annotated[list[Side], Meta(min_length=2, max_length=2)]
"""The side of a square, or a height and a width."""

TIMED_INTERVALS = 10
"""A run that is timed with `minutes` validates and saves a checkpoint this many times."""

_MAX_BACKBONE_BATCH_SIZE = 16  # A head trains on larger batches, which are a fifth slower for a backbone on a CPU.

_COMPARE = (Command.COMPARE,)
_data = functools.partial(setting, Section.DATA)
_model = functools.partial(setting, Section.MODEL, scope=Scope.MODEL)
_training = functools.partial(setting, Section.TRAINING)
_distillation = functools.partial(setting, Section.DISTILLATION)
_optimizer = functools.partial(setting, Section.OPTIMIZER, scope=Scope.MODEL)
_scoring = functools.partial(setting, Section.SCORING, commands=_COMPARE)


def shape_of(size: Size) -> tuple[int, int]:
    """Return the height and width of an input size."""
    return (size, size) if isinstance(size, int) else (size[0], size[1])


def _normalise_size(size: Any) -> Any:
    if isinstance(size, str) and re.fullmatch(r"\d+([x×]\d+)?", size.lower()):
        size = [int(side) for side in re.split("[x×]", size.lower())]
    is_square = isinstance(size, list) and len(size) in (1, 2) and size[0] == size[-1]
    return size[0] if is_square else size


def _normalise_freeze(freeze: Any) -> Any:
    return True if type(freeze) is int and freeze == 0 else freeze


def _normalise_samples(samples: Any) -> Any:
    return int(samples) if isinstance(samples, str) and samples.isdecimal() else samples


def _normalise_unlabeled(folder: Any) -> Any:
    if not isinstance(folder, str):
        raise TypeError(f"unlabeled must be the path of a folder of images, got {type(folder).__name__}")
    return folder


def _as_list(texts: Any) -> Any:
    return [texts] if isinstance(texts, str) else texts


def _per_channel(name: str, values: Any) -> list[float]:
    return list(checks.per_channel(name, values, 3))


@dataclass(frozen=True, kw_only=True)
class DataSettings(LayoutSettings):
    """The settings that decide which images are in which split."""

    val_fraction: Annotated[float, Meta(ge=0, le=0.9)] | None = _data(
        "The fraction held out for validation if the data has no such split; 0 for none. By default a tenth, and at "
        "most 2,000 images.",
        None,
    )
    test_fraction: Annotated[float, Meta(ge=0.001, le=0.9)] | None = _data(
        "The fraction held out for testing if the data has no such split. By default a fifth, and at most 10,000 "
        "images.",
        None,
    )
    split_seed: Whole = _data("The seed that decides which images are held out, and their folds.", 0)
    keep_leaks: bool = _data(
        "Train on images that are also in the data's own validation or test split, or whose group is.", False
    )
    new_groups: bool = _data(
        "The data's groups are not those that the model was trained on, and the unlabelled images are of other groups "
        "again, even where their ids are equal.",
        False,
    )
    skip_unreadable: bool = _data("Leave out the images that cannot be read.", False, changes_result=False)


@dataclass(frozen=True, kw_only=True)
class Settings(DataSettings):
    """Everything that decides the result of one run. A run folder stores these."""

    model: str = _model(
        "One of {networks}, dinov2, dinov2-convnext-160 and dinov2-convnext; a timm name, also with timm/, hf-hub: or "
        "local-dir:; a transformers name; an earlier run's folder; or package.module:function, which takes the number "
        "of classes and returns a network. By default it is chosen by image size, and is small if it has a teacher.",
        python_help="It may also be that function, or a module.",
        takes_objects=True,
    )
    pretrained: bool = _model("Start from pretrained weights. By default, wherever the model has them.")
    weights: str | None = _model(
        "Start from this safetensors file, state dict or checkpoint. FILE:NAME chooses one of several networks in it.",
        None,
        metavar="FILE",
        changes_result=False,  # The file may move, and the folder stores a checksum of the weights.
    )
    freeze: bool | Whole = _model(
        "Train only the head. By default, the dinov2 models are frozen, and any model with --views.",
        python_help="A number trains that many last blocks too, as --train-blocks does.",
        normalise=_normalise_freeze,
        flag_type=bool,
    )
    views: Annotated[int, Meta(ge=0, le=64)] = _model(
        "Pass this many augmented views of each image through the frozen backbone once, and train the head on their "
        "cached features. 0 draws new views at every step. By default 3 for the dinov2 models, and else 0.",
        metavar="N",
    )
    hidden_units: Annotated[int, Meta(ge=0, le=16384)] = _model(
        "The width of the hidden layer in the head of a dinov2 model, or 0 for a linear head. By default "
        "256 on cached views, and else 0.",
        metavar="N",
    )
    head: list[str] = _model(
        "The name of the layer that computes the logits in your own network, as named_modules() gives it, or several "
        "names. By default it is the last linear layer that the logits depend on.",
        [],
        normalise=normalise_names,
        metavar="NAMES",
    )
    image_size: Size = _model(
        "The network's input size, such as 224, or 64x256 for a height and a width. By default, the model's.",
        normalise=_normalise_size,
        metavar="SIZE",
    )
    crop: bool = _model(
        "Show the network the centre of an image, and not all of it. By default, only for a pretrained model that you "
        "name, whose own preprocessing does so, and that has no teacher."
    )
    mean: list[float] = _model(
        "Each channel's mean for normalisation, on the scale of [0, 1]. By default the model's, or else the data's.",
        normalise=functools.partial(_per_channel, "mean"),
    )
    std: list[float] = _model(
        "Each channel's standard deviation for normalisation.", normalise=functools.partial(_per_channel, "std")
    )

    method: str = _training(
        "The method: none (the baseline), {methods}. Join several with +, and give options in brackets, as in "
        "mixup(alpha=0.2). For compare, it is the one method to set against the baseline. By default none; or for "
        "train, {best_on_cached_views} on cached views and {best_for_students} with a teacher.",
        python_help="It may also be anything that `Objective` takes, or a dict of one item that names it.",
        takes_objects=True,
    )
    options: dict[str, dict[str, Any]] = _training(
        'Options by method, such as {{"mixup": {{"alpha": 0.2}}}}.', {}, has_flag=False
    )
    epochs: Count | None = _training(
        "Passes over the data. By default enough for 3,600 steps from scratch, at most 100; for 400 steps when "
        "fine-tuning, at most 30; for a few hundred steps of a head alone; or for 100,000 images with a teacher.",
        None,
        scope=Scope.SCHEDULE,
    )
    minutes: Positive | None = _training("Train each run for this long, in place of a number of epochs.", None)
    steps: list[Count] | None = _training(
        "The steps in each tenth of a timed run. A timed run stores them, and giving them repeats that run.",
        None,
        scope=Scope.SCHEDULE,
    )
    cross_validate: bool = _training(
        "Validate on all the training and validation images, by cross-validation, and then train on them all. By "
        "default with --folds, and on cached views unless the run is timed or you give a validation split or fraction.",
        scope=Scope.MODEL,
    )
    seed: Whole = _training(
        "The seed of the initial weights and of every random draw in training. It does not change the split.", 0
    )
    batch_size: Annotated[int, Meta(ge=2)] = _training(
        "Images in a step, over all ranks. Scoring takes no more at once. By default it suits the model.",
        scope=Scope.SCHEDULE,
    )
    balance: bool = _training(
        "Oversample rare classes and adjust the logits, so that they are learnt. By default, if classes are unbalanced "
        "and the data is not multi-label."
    )
    priors: Literal["data", "equal"] = _training(
        "How common the probabilities take the classes to be: as in the training data, or all equally common.", "data"
    )
    operating_point: list[str] = _training(
        "Set the threshold of a class so that it reaches a recall, specificity or precision on the validation images, "
        "as in defect:recall=0.95. For multi-label data, repeat the flag, or leave out the class to mean every label.",
        [],
        normalise=_as_list,
        flag_type=list[str],
        metavar="CLASS:METRIC=X",
    )
    label_smoothing: Fraction = _training(
        "The share of each target that is spread over all classes, or for multi-label data over yes and no.", 0.0
    )
    auto_strength: bool = _training(
        "In a run of under 30 epochs, make Mixup, CutMix and Cutout milder than in their papers, unless you give them "
        "options.",
        True,
    )
    mix_off_epochs: Whole = _training("Turn mixing off for this many last epochs, or tenths of a timed run.", 0)
    ema: bool | Fraction = _training(
        "Score an exponential moving average of the weights, with this decay, such as 0.999.",
        False,
        python_help="True means 0.999.",
        flag_type=float,
    )
    flip: bool = _training(
        "Mirror half of the training images. By default, only if the data shows that this keeps the labels."
    )
    alternate_flip: bool = _training(
        "Mirror each image in every second epoch, and not at random. By default, for the fast networks.",
        scope=Scope.SCHEDULE,
    )
    max_shift: Annotated[float, Meta(ge=0, le=0.5)] = _training(
        "The largest random shift of images up to 64 px, as a fraction of their side. By default 1/8, or less for "
        "the fast networks in a short or timed run.",
        scope=Scope.SCHEDULE,
    )
    min_crop_area: Annotated[float, Meta(ge=0.01, le=1)] = _training(
        "The smallest random crop of images over 64 px, as a fraction of their area. By default 1, which is no "
        "crop, or 0.35 with --crop unless the backbone is frozen.",
        scope=Scope.MODEL,
    )

    teacher: str | None = _distillation(
        "Train the model to imitate this finished run or comparison, which must have the same classes. Here and for "
        "--unlabeled, none drops what --config gives.",
        None,
        python_help="It may also be a run that `load` has loaded.",
        takes_objects=True,
        metavar="RUN",
        changes_result=False,  # The folder may move, and the student's stores a hash of the weights.
    )
    unlabeled: str | None = _distillation(
        "A folder of images without labels, at any depth, on which the model imitates the teacher. Without --teacher, "
        "the default model is trained first to be one.",
        None,
        normalise=_normalise_unlabeled,
        metavar="DIR",
        changes_result=False,  # The folder may move, and the student's stores a hash of the images.
    )
    teacher_temperature: Positive = _distillation(
        "What the teacher's calibrated logits and the student's are divided by before they are compared.", 2.0
    )
    teacher_weight: Annotated[float, Meta(gt=0, le=1)] = _distillation(
        "How much the teacher counts for a labelled image. Its label has the rest.", 0.5
    )
    same_views: bool = _distillation(
        "Run the teacher on every augmented view, and not once on each clean image. That costs a pass of the teacher "
        "at every step.",
        False,
    )

    optimizer: Literal["sgd", "adamw", "muon"] = _optimizer("The optimizer. By default it suits the model.")
    lr: Positive = _optimizer("The peak learning rate. By default it suits the model.")
    head_lr_scale: Positive = _optimizer(
        "The head's learning rate, as a multiple of the others'. By default it suits the model."
    )
    momentum: Fraction = _optimizer(
        "The momentum, or AdamW's first beta. By default 0.9, or 0.7 for the fast networks."
    )
    nesterov: bool = _optimizer("Use Nesterov momentum with SGD and Muon.", True, scope=Scope.SHARED)
    weight_decay: Annotated[float, Meta(ge=0)] = _optimizer("The weight decay. By default it suits the model.")
    schedule: Literal["cosine", "linear", "step"] = _optimizer(
        "How the learning rate falls after the warm-up. By default it suits the model.", scope=Scope.SCHEDULE
    )
    warmup: Fraction = _optimizer(
        "The fraction of the run over which the learning rate rises. By default it suits the model.",
        scope=Scope.SCHEDULE,
    )
    milestones: list[Annotated[float, Meta(ge=0, le=1)]] = _optimizer(
        "The fractions of the run at which a step schedule lowers the learning rate.", [], scope=Scope.SCHEDULE
    )
    gamma: Positive = _optimizer("What each milestone multiplies the learning rate by.", 0.1, scope=Scope.SCHEDULE)
    clip_grad: Positive | None = _optimizer("Clip the gradients to this total norm.", None, scope=Scope.SHARED)

    precision: Literal["auto", "fp32", "bf16", "fp16"] = setting(
        Section.MACHINE, "The precision of training. auto uses 16 bits where the hardware computes in them.", "auto"
    )
    compile: bool = setting(
        Section.MACHINE,
        "Train through torch.compile, which pays on a GPU in long runs.",
        False,
        changes_result=False,  # Like the device, it changes only the rounding.
    )

    @property
    def intervals(self) -> int:
        """The number of checkpoint intervals: the epochs, or the tenths of a timed run."""
        return self.epochs or len(self.steps or ()) or TIMED_INTERVALS

    @property
    def trainable_blocks(self) -> int | None:
        """How many of the last blocks are trained besides the head, or None if the whole network is."""
        if isinstance(self.freeze, bool):
            return 0 if self.freeze else None
        return self.freeze

    @property
    def scoring_batch_size(self) -> int:
        """The most images that pass through the network at once without gradients, over all ranks."""
        return min(self.batch_size, _MAX_BACKBONE_BATCH_SIZE) if self.views else self.batch_size

    @property
    def inputs_repeat(self) -> bool:
        """Whether a frozen backbone sees each image uncropped, so that its features can be cached."""
        return self.trainable_blocks == 0 and self.min_crop_area == 1

    def describe_length(self) -> str:
        """Say how long training lasts, as in "5 min" or "30 epochs"."""
        if self.minutes:
            return f"{self.minutes:g} min"
        if self.epochs:
            return count_of(self.epochs, "epoch")
        return count_of(sum(self.steps or ()), "step")

    def describe_initialisation(self) -> str:
        """Say what training starts from and what it changes, as in "pretrained, with the backbone frozen"."""
        if self.trainable_blocks is None:
            return "pretrained" if self.pretrained else "from scratch"
        start = "pretrained" if self.pretrained else "from its initial weights"  # The user's own may be trained.
        if self.views:
            return f"{start}, with the backbone frozen and {count_of(self.views, 'cached view')} of each image"
        if self.trainable_blocks == 0:
            return f"{start}, with the backbone frozen"
        return f"{start}, with only the last {self.trainable_blocks} blocks trained"


@dataclass(frozen=True, kw_only=True)
class ComparisonSettings(BaseSettings):
    """Which runs a comparison trains, and what it scores them on. Its folder stores these as its `plan`."""

    methods: list[str] = _training(
        "The methods, with commas: none (the baseline), {methods}; or a group: {groups}. Join several with +, and "
        "give options in brackets, as in mixup(alpha=0.2). By default, {default_methods}; on cached views "
        "{default_on_cached_views}; and with a teacher {default_for_students}.",
        python_help="It may also be a list of anything that `Objective` takes, or a dict that names each.",
        takes_objects=True,
        commands=_COMPARE,
    )
    seeds: Count = _training(
        "Runs of each method, with seeds that count up from the seed. A winner needs three.", 1, commands=_COMPARE
    )
    drop_losers: bool = _training(
        "On cached views, give no more than one view to a method that is clearly losing with it.",
        True,
        commands=_COMPARE,
    )
    models: list[str] | None = _model(
        "Several models, with commas. Each is trained with every method.",
        None,
        python_help="It may also be a list, or a dict that names each.",
        takes_objects=True,
        commands=_COMPARE,
    )
    corruptions: list[str] | None = _scoring(
        "The corruptions to score on, such as low_light,motion_blur. By default, or with the word default, the 15 "
        "common corruptions.",
        None,
        python_help="It is a list of names and of callables on one image, or a dict that names each.",
        takes_objects=True,
        parse_flag=split_commas,
        metavar="NAMES",
    )
    shifted: dict[str, str | None] = _scoring(
        "Real images from another camera, site or season, in class folders. Half of them select the method, and the "
        "other half are reported. Repeat the flag for several folders, or give none to drop those that a folder "
        "remembers.",
        {},
        python_help="It is a list of folders, or a dict that names data of any kind.",
        takes_objects=True,
        flag_type=list[Path],
        metavar="DIR",
    )
    samples: Count | Literal["all"] | None = _scoring(
        "How many corrupted images to score: as many as N images under every corruption and severity would give, "
        "spread over all test images. 'all' scores every image under each. By default 1,000 up to 64 px, and 96 above.",
        None,
        normalise=_normalise_samples,
        metavar="N|all",
    )


@dataclass(frozen=True, kw_only=True)
class Options(BaseSettings):
    """The settings of one call, which a folder does not store."""

    config: str | None = _training(
        "A TOML file of settings, or a run's settings.json. Other arguments override it.", None, metavar="FILE"
    )
    recipe: str | None = _training("A named network, method and schedule: {recipes}.", None, metavar="NAME")
    out: str | None = setting(
        Section.OUTPUT,
        "The folder to write to. Finished runs there are kept, and unfinished ones are resumed. By default "
        "runs/<method>, or runs/compare-<data> for a comparison, with -student added if there is a teacher.",
        None,
        metavar="DIR",
    )
    logger: list[Literal["tensorboard", "mlflow", "wandb"]] = setting(
        Section.OUTPUT,
        "Track each run with tensorboard, mlflow or wandb, or with several, separated by commas.",
        [],
        normalise=normalise_names,
        metavar="NAMES",
    )
    same_code: bool = setting(
        Section.OUTPUT,
        "Confirm that your own model or augmentation has not changed since the folder was trained. mixwell cannot "
        "check your code, so it does not reuse or resume such runs without this.",
        False,
    )
    device: str | None = setting(
        Section.MACHINE,
        "The device, such as cpu or cuda:1. By default, CUDA or MPS where present.",
        None,
        takes_objects=True,
    )
    workers: Whole | None = setting(
        Section.MACHINE, "The number of threads that load images. It does not change the result.", None
    )


RUN_SETTINGS = declared_in(Settings)
SETTINGS = declared_in(ComparisonSettings) | RUN_SETTINGS | declared_in(Options)
"""Every declaration, by name."""


def settings_of(command: Command) -> list[Setting]:
    """Return the declarations of the settings that a command takes."""
    return [setting for setting in SETTINGS.values() if command in setting.commands]
