"""What a run or a comparison is, and what came of it. docs/run-folder.md describes the stored form."""

import math
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Literal

import msgspec
from msgspec import Struct

from mixwell.config import ComparisonSettings, Settings
from mixwell.runs.data_records import DataSummary, Input
from mixwell.runs.keys import RunKey, folder_name
from mixwell.runs.scores import OperatingPoint, Scores, WithMainScore


class MethodDefinition(Struct, frozen=True, kw_only=True):
    """A method that its name does not define.

    Attributes:
        description: The method in words.
        text: The text that defines it, or None if it was a Python object.
        fingerprint: A value that changes whenever the method does, or None if it holds the user's own code.
    """

    description: str
    text: str | None
    fingerprint: str | None = None


class MethodTraits(Struct, frozen=True, kw_only=True):
    """What the verdict needs to know of a run's method. `Method` describes most of the fields.

    `views` is the number of cached views of each image, or None if the run drew new views at every step.
    """

    is_baseline: bool
    cost: float
    regulariser: bool
    why_no_dual_norms: str | None = None
    views: int | None = None
    cached_views_note: str = ""
    short_run_options: dict[str, dict[str, Any]] = {}

    @property
    def short_run_methods(self) -> list[str]:
        """The methods that were made milder for a short run, as one would write them: "mixup(alpha=0.2)"."""
        return [
            f"{name}({','.join(f'{key}={value}' for key, value in options.items())})"
            for name, options in self.short_run_options.items()
        ]


class Architecture(Struct, frozen=True):
    """A network that its name does not define.

    Attributes:
        source: Which kind of provider builds it.
        config: What that provider needs to rebuild it, or for the user's own network a hash of its printed layers.
        start: A few numbers that stand for its initial weights.
        fingerprint: For the user's own network, a hash of its layers and their settings, or None if it holds the
            user's own code.
        torch_version: For the user's own network, the release that printed its layers. Earlier formats lack it.
    """

    source: Literal["named", "timm", "transformers", "custom"]
    config: dict[str, Any]
    start: list[float] = []
    fingerprint: str | None = None
    torch_version: str | None = None

    @property
    def is_custom(self) -> bool:
        """Whether it is the user's own network, which only the user can rebuild."""
        return self.source == "custom"


class TeachingRecord(Struct, frozen=True, kw_only=True):
    """What a student learns from, besides its labelled images.

    Attributes:
        teacher_fingerprint: A hash of the teacher, or None for the default one, which has a run folder of its own.
        unlabeled_images: The number of unlabelled images that it trains on.
        unlabeled_fingerprint: A hash of those images, in order.
    """

    teacher_fingerprint: str | None = None
    unlabeled_images: int = 0
    unlabeled_fingerprint: str | None = None

    @property
    def has_default_teacher(self) -> bool:
        """Whether the teacher is trained by the same command, on the student's train split."""
        return self.teacher_fingerprint is None


class ModelFile(Struct, frozen=True, kw_only=True):
    """A file that holds a run's model: its own weights, or an export.

    Attributes:
        name: The file's name.
        runtime: What ran it when it was timed.
        precision: "float32" or "int8".
        size_bytes: Its size.
        seconds_per_image: Its latency for one image on one CPU thread.
        note: How its predictions differ from those of the run.
    """

    name: str
    runtime: str
    precision: str
    size_bytes: int
    seconds_per_image: float
    note: str = ""


class ModelResult(Struct, frozen=True, kw_only=True):
    """A model's size, and what it costs to classify one image. Folders before format 6 do not count the `flops`.

    `seconds_per_image` is for one CPU thread. In a folder without `size_bytes`, it is for the device of training.
    """

    model: str
    start: str
    parameters: int
    seconds_per_image: float
    flops: int | None = None
    size_bytes: int | None = None
    weights_license: str | None = None


class ComparedModel(Struct, frozen=True, kw_only=True):
    """One model of a comparison. Earlier formats lack the last two fields.

    Attributes:
        source: The text that defines it, or None if it was a Python object.
        settings: Those of its baseline run.
        suite_key: A hash of the corrupted and shifted images that its runs are scored on.
    """

    source: str | None
    settings: Settings | None = None
    suite_key: str | None = None


@dataclass(frozen=True, kw_only=True)
class Plan(ComparisonSettings):
    """A comparison's settings.

    Attributes:
        baseline_only: Further models, which do not get the methods that the others get.
        dropped: For each model, the methods that were clearly losing with one cached view, and got no more.
    """

    baseline_only: list[str] = field(default_factory=list)
    dropped: dict[str, list[str]] = field(default_factory=dict)


class Setup(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """`settings.json`: everything that is known before training starts.

    A comparison has the `settings`, `input`, `network` and `weights_license` of its first model. Only a run has
    `traits`, and only a comparison has the fields after it.

    Attributes:
        teaching: What a student learns from, if there is a teacher.
        plan: Its methods and models, the number of seeds that was last asked for, and what is scored.
        members: Every run that the comparison reports, including those of earlier commands.
        compared_models: Every model by name, the first model first.
        models: Each model's size and speed.
    """

    kind: Literal["run", "comparison"]
    settings: Settings
    input: Input
    data: DataSummary
    network: Architecture | None = None
    weights_license: str | None = None
    definitions: dict[str, MethodDefinition] = {}
    teaching: TeachingRecord | None = None
    traits: MethodTraits | None = None
    plan: Plan | None = None
    members: list[RunKey] = []
    compared_models: dict[str, ComparedModel] = {}
    models: list[ModelResult] = []

    @property
    def first_model(self) -> str:
        """The name of the model whose runs go by their method alone."""
        return next(iter(self.compared_models), self.settings.model)

    @property
    def has_custom_network(self) -> bool:
        """Whether the network is the user's own."""
        return self.network is not None and self.network.is_custom

    @property
    def scored_images(self) -> str:
        """What the images are called whose scores are reported. Without a test split, they are all out-of-fold."""
        return "test images" if "test" in self.data.counts else "out-of-fold images"

    def compared_model(self, name: str | None) -> ComparedModel | None:
        """Return the record of the model with this name or folder name, or of the first model if it is None."""
        first, *others = self.compared_models or [""]
        if name is None:
            return self.compared_models.get(first)
        return next((self.compared_models[other] for other in others if folder_name(other) == folder_name(name)), None)


class Epoch(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One epoch, or a tenth of a timed run.

    Attributes:
        epoch: The number of passes over the data so far.
        steps: The optimizer steps in this epoch.
        seconds: The time that those steps took.
        loss: The mean training loss.
        train_accuracy: The accuracy on the augmented training batches.
        val_accuracy: The accuracy on the validation split, if there is one.
        val_loss: The negative log-likelihood on the validation split.
    """

    epoch: float
    steps: int
    seconds: float
    loss: float
    train_accuracy: float
    val_accuracy: float | None = None
    val_loss: float | None = None


class ClassPriors(Struct, frozen=True, kw_only=True):
    """How a run's probabilities and decisions allow for how common each class is. Each list has an entry per class.

    Attributes:
        shares: The priors that its probabilities are calibrated for. Multi-label data has none.
        logit_offsets: What is added to the network's logits for that, or None if they need no correction.
        decision_weights: The predicted class has the largest product of its probability and its weight. None means
            that it is the most probable class. An independent label is predicted if its odds times its weight exceed 1.
        operating_points: Those that the weights were chosen for, if any.
    """

    shares: list[float]
    logit_offsets: list[float] | None = None
    decision_weights: list[float] | None = None
    operating_points: list[OperatingPoint] = []

    def decision_offsets(self, temperature: float | None) -> list[float] | None:
        """Return the `decision_weights` as offsets to the logits, given the run's temperature."""
        if self.decision_weights is None:
            return None
        return [(temperature or 1) * math.log(weight) for weight in self.decision_weights]


class RunResult(Scores, frozen=True, kw_only=True, omit_defaults=True):
    """One run's training, and its scores on the test split or else on the `fold` that it left out.

    Folders before format 5 lack the `class_priors`.
    """

    method: str
    model: str
    fold: int | None
    seed: int
    val_accuracy: float | None
    val_corrupted_accuracy: float | None = None
    train_seconds: float
    steps: int
    history: list[Epoch]
    class_priors: ClassPriors | None = None

    @property
    def key(self) -> RunKey:
        """What names the run."""
        return RunKey(model=self.model, method=self.method, fold=self.fold, seed=self.seed)

    @property
    def logit_offsets(self) -> list[float] | None:
        """What is added to the network's logits, if anything."""
        return self.class_priors.logit_offsets if self.class_priors else None

    @property
    def decision_offsets(self) -> list[float] | None:
        """What is added to the logits for the decision alone, if anything."""
        return self.class_priors.decision_offsets(self.temperature) if self.class_priors else None


class ShiftedMean(WithMainScore, frozen=True, kw_only=True, omit_defaults=True):
    """A method's scores on real images from elsewhere, averaged over its seeds."""

    accuracy: float


class MethodResult(WithMainScore, frozen=True, kw_only=True, omit_defaults=False):
    """One method on one model: the means over its seeds, with 95% intervals. The means are named as in `RunResult`."""

    name: str  # As `RunKey.candidate` gives it.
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
    val_score: float | None = None  # The score on which the recommended method was selected.
    corrupted_balanced_accuracy: float | None = None
    corrupted_balanced_accuracy_interval: list[float] | None = None
    unlike_training_accuracy: float | None = None
    unlike_training_balanced_accuracy: float | None = None
    unlike_training_gain: float | None = None  # Over the baseline of its model, on the same corruptions.
    views: float | None = None  # The cached views that each image got.
    shifted_val_score: float | None = None  # On the shifted images that select the method, and are not reported.
    balanced_ece: float | None = None
    corrupted_balanced_ece: float | None = None
    scaled_balanced_ece: float | None = None
    scaled_corrupted_balanced_ece: float | None = None
    shifted: dict[str, ShiftedMean] | None = None
    auroc: float | None = None
    macro_f1: float | None = None
    corrupted_mean_average_precision: float | None = None
    corrupted_mean_average_precision_interval: list[float] | None = None
    corrupted_auroc: float | None = None
    corrupted_macro_f1: float | None = None

    @property
    def corrupted_score(self) -> float | None:
        """The main score on corrupted images."""
        if self.corrupted_balanced_accuracy is None:
            return self.corrupted_mean_average_precision
        return self.corrupted_balanced_accuracy

    @property
    def corrupted_score_interval(self) -> list[float] | None:
        """Its 95% interval."""
        return self.corrupted_balanced_accuracy_interval or self.corrupted_mean_average_precision_interval


class Gap(Struct, frozen=True, kw_only=True):
    """The recommended method's lead over another on test images. `p_value` is adjusted for the number of methods."""

    against: str
    gap: float
    interval: list[float]
    p_value: float


class VerdictKind(StrEnum):
    """How far the results support the recommendation. docs/evaluation.md explains each."""

    WINNER = "winner"
    AHEAD = "ahead"
    TIE = "tie"
    UNSETTLED = "unsettled"
    ALONE = "alone"
    NO_VALIDATION = "unchosen"
    TRIVIAL = "trivial"
    MISSING_CLASSES = "missing classes"


class LongerRun(Struct, frozen=True, kw_only=True):
    """A comparison that is long enough to be fair to the `methods`, and its estimated training time in one seed."""

    methods: list[str]
    epochs: int
    seconds: float


class Verdict(Struct, frozen=True, kw_only=True):
    """The recommended `method` and `model`, the folder of their best `run`, and how sure that choice is."""

    kind: VerdictKind
    method: str | None
    headline: str
    detail: str
    gaps: list[Gap] = []
    cautions: list[str] = []
    run: str | None = None
    model: str | None = None
    name: str | None = None  # As `RunKey.candidate` gives it, and as `gaps` and `tied` name the others.
    tied: list[str] = []  # The methods that the validation images could not tell from it.
    more_seeds: int | None = None
    longer_run: LongerRun | None = None  # If these runs were too short for some methods.
    selection: str = ""  # How the method was selected, and on which images its lead was measured.
    certainty: str = ""  # The one or two sentences of the `detail` that say how sure that is.


class Results(Setup, frozen=True, kw_only=True, omit_defaults=True):
    """`results.json`. Only a comparison has `methods` and a `verdict`. With `folds`, their `runs` come last."""

    folder: str
    runs: list[RunResult]
    methods: list[MethodResult] = []
    verdict: Verdict | None = None

    @property
    def shown_index(self) -> int:
        """The position among the `runs` of the one that is recommended, or else of the first."""
        if self.verdict is None or self.verdict.run is None:
            return 0
        paths = [key.relative_path(self.first_model) for key in self.members]
        return paths.index(self.verdict.run)


class Thumbnail(Struct, frozen=True):
    """A small encoded image for the report."""

    image_format: Literal["png", "jpeg"]
    content: bytes
    caption: str


class HeatMaps(Struct, frozen=True, kw_only=True):
    """One run's heat maps over some test images, by their index in the split. A caption is the class explained."""

    run: RunKey
    overlays: dict[int, Thumbnail]


class Gallery(Struct, frozen=True, kw_only=True):
    """`gallery.json`: the images that the report shows, so that it can be rebuilt without the data.

    Attributes:
        examples: For each method, some training images as it augments them.
        test_images: For each model, some test images as it sees them, by their index in the split.
        heat_maps: Those of the run that the report details, if they could be drawn.
    """

    examples: dict[str, list[Thumbnail]]
    test_images: dict[str, dict[int, Thumbnail]]
    heat_maps: HeatMaps | None = None


def fields_of(record: Struct) -> dict[str, Any]:
    """Return a record's fields that are not None, one level deep, to build a larger record from."""
    return {name: value for name, value in msgspec.structs.asdict(record).items() if value is not None}
