"""What a run or a comparison is, and what came of it. docs/run-folder.md describes the stored form."""

from typing import Any, Literal

import msgspec
from msgspec import Struct, field

from mixwell.runs.data_records import DataSummary, Input
from mixwell.runs.scores import Scores
from mixwell.runs.settings import Settings


class Definition(Struct, frozen=True, kw_only=True):
    """A method that its name does not define. Code cannot be stored, so it is recognised by what it does.

    `text` defines it if it was given as text. `behaviour` is a few numbers from one seeded step on the first training
    images, or None if two such steps differed.
    """

    description: str
    text: str | None
    behaviour: list[float] | None


class Architecture(Struct, frozen=True):
    """How to rebuild a network that its name does not define, and a few numbers that stand for its first weights."""

    source: Literal["named", "timm", "transformers", "custom"]
    config: dict[str, Any]
    start: list[float] = []


class Grid(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The runs of a comparison, and what they are scored on."""

    methods: list[str]
    seeds: int
    samples: int | Literal["all"] | None
    models: list[str] | None = None
    baseline_only: list[str] = []  # Further models, which are trained with no method.
    corruptions: list[str] | None = None
    shifted: dict[str, str | None] = {}  # Each one's path, if it has one.


class Setup(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """`settings.json`: all that is known before training starts."""

    kind: Literal["run", "comparison"]
    settings: Settings
    input: Input
    data: DataSummary
    network: Architecture | None = None
    definitions: dict[str, Definition] = {}
    grid: Grid | None = field(default=None, name="plan")


class Epoch(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One epoch, or a tenth of a timed run. `epoch` counts the passes over the data so far."""

    epoch: float
    steps: int
    seconds: float
    loss: float
    train_accuracy: float
    val_accuracy: float | None = None
    val_loss: float | None = None


class RunResult(Scores, frozen=True, kw_only=True, omit_defaults=True):
    """One method and seed: its scores on the test split, and its training."""

    method: str
    model: str
    seed: int
    val_accuracy: float | None
    val_corrupted_accuracy: float | None = None
    train_seconds: float
    steps: int
    history: list[Epoch]


class ShiftedMean(Struct, frozen=True):
    """A method's scores on real pictures from elsewhere."""

    accuracy: float
    balanced_accuracy: float
    balanced_accuracy_interval: list[float]


class MethodResult(Struct, frozen=True, kw_only=True):
    """A method's means over its seeds, with 95% intervals. A field is named as in `RunResult`."""

    name: str  # What the verdict calls it: the method, and for any but the first model `@` and the model.
    method: str
    model: str
    folder: str
    seeds: int
    accuracy: float
    accuracy_interval: list[float]
    corrupted_accuracy: float
    corrupted_accuracy_interval: list[float]
    mean_corruption_error: float
    mce: float | None
    relative_mce: float | None
    ece: float
    rms_calibration_error: float
    nll: float
    brier: float
    corrupted_ece: float
    corrupted_rms_calibration_error: float
    corrupted_nll: float
    corrupted_brier: float
    temperature: float | None
    scaled_ece: float | None
    scaled_corrupted_ece: float | None
    val_accuracy: float | None
    val_corrupted_accuracy: float | None
    train_seconds: float
    steps: float

    baseline: bool = False
    val_score: float | None = None  # What the choice was made on.
    balanced_accuracy: float | None = None
    balanced_accuracy_interval: list[float] | None = None
    corrupted_balanced_accuracy: float | None = None
    corrupted_balanced_accuracy_interval: list[float] | None = None
    unlike_training_accuracy: float | None = None
    balanced_ece: float | None = None
    corrupted_balanced_ece: float | None = None
    scaled_balanced_ece: float | None = None
    scaled_corrupted_balanced_ece: float | None = None
    shifted: dict[str, ShiftedMean] | None = None


class ModelResult(Struct, frozen=True, kw_only=True):
    """A model's size, and the time that it takes to classify one image on the machine of the comparison."""

    model: str
    start: str
    parameters: int
    seconds_per_image: float


class Gap(Struct, frozen=True, kw_only=True):
    """The recommended method's lead over another on test images. `p_value` allows for the number of methods."""

    against: str
    gap: float
    interval: list[float]
    p_value: float


class Verdict(Struct, frozen=True, kw_only=True):
    """The recommended `method`, the folder of its best `run`, and what can honestly be said of it."""

    kind: str
    method: str | None
    headline: str
    detail: str
    gaps: list[Gap] = []
    cautions: list[str] = []
    run: str | None = None
    model: str | None = None
    name: str | None = None  # What `gaps` and `tied` would call the recommended method.
    tied: list[str] = []  # Those that validation images could not tell from it.
    more_seeds: int | None = None


class Results(Setup, frozen=True, kw_only=True, omit_defaults=True):
    """`results.json`. Only a comparison has `methods`, `models` and a `verdict`."""

    folder: str
    runs: list[RunResult]
    methods: list[MethodResult] = []
    models: list[ModelResult] = []
    verdict: Verdict | None = None


def fields_of(record: Struct) -> dict[str, Any]:
    """The fields that are set, one level deep, to build a larger record from."""
    return {name: value for name, value in msgspec.structs.asdict(record).items() if value is not None}
