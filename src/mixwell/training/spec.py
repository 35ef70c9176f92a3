"""What is to be trained: a model that is ready for the data, and a run of one method and seed on it."""

import copy
import dataclasses
import functools
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgspec
import numpy as np
import torch
from torch import nn

from mixwell.checks import Array
from mixwell.config import Settings
from mixwell.data.batches import EvalLoader, TrainLoader, class_quotas
from mixwell.data.dataset import ImageDataset, ImageSet
from mixwell.data.fingerprints import fingerprint
from mixwell.data.preprocessing import Preprocessing
from mixwell.data.seen import SeenImages
from mixwell.devices import fastest_precision
from mixwell.distributed import Runtime
from mixwell.evaluation.predictor import Predictor
from mixwell.methods.combination import Combination
from mixwell.methods.objective import Objective
from mixwell.methods.spec import MethodSpec
from mixwell.methods.teacher import Teacher
from mixwell.models.build import build_network, restore_network, why_no_dual_norms
from mixwell.models.encoder import Encoder
from mixwell.models.features import CachedFeatures, FeatureCache
from mixwell.models.providers import NetworkConfig, Provider
from mixwell.runs import RunDir, RunKey
from mixwell.runs.data_records import DataSummary, Input
from mixwell.runs.records import MethodDefinition, MethodTraits, Setup
from mixwell.task.operating_points import Requirement, parse_requirements
from mixwell.training.run_length import MIN_LONG_RUN_EPOCHS
from mixwell.training.teaching import Teaching


def precision_of(settings: Settings, device: torch.device) -> str:
    """Return the precision that training uses on this device: "fp32", "bf16" or "fp16"."""
    return fastest_precision(device) if settings.precision == "auto" else settings.precision


def make_student_loader(
    labelled: ImageSet, teaching: Teaching | None, settings: Settings, preprocessing: Preprocessing, runtime: Runtime
) -> TrainLoader | None:
    """Return batches of the labelled and the unlabelled images, or None without a teacher. No class is oversampled."""
    if teaching is None:
        return None
    images = teaching.with_unlabeled(labelled)
    loader = make_train_loader(images, 0, settings.replace(balance=False), preprocessing, runtime)
    loader.labels = teaching.labels(labelled)
    return loader


def make_train_loader(
    images: ImageSet, num_classes: int, settings: Settings, preprocessing: Preprocessing, runtime: Runtime
) -> TrainLoader:
    """Return the training batches that the settings describe, shared among the ranks of `runtime`."""
    return TrainLoader(
        images,
        preprocessing,
        batch_size=settings.batch_size,
        seed=settings.seed,
        flip=settings.flip,
        alternate_flip=settings.alternate_flip,
        max_shift=settings.max_shift,
        min_area=None if settings.inputs_repeat else settings.min_crop_area,
        world=runtime.world,
        quotas=class_quotas(images.labels, num_classes, images.task) if settings.balance else None,
        device=runtime.device if runtime.device.type == "cuda" else None,
    )


def _short_run_options(method: MethodSpec, settings: Settings) -> dict[str, dict[str, Any]]:
    """Return the milder options that the method gets. Cached views, students and timed runs get none."""
    is_short = settings.epochs is not None and settings.epochs < MIN_LONG_RUN_EPOCHS
    if not settings.auto_strength or not is_short or settings.views or settings.teacher or settings.unlabeled:
        return {}
    return method.short_run_options(settings.options)


class Encoders(NamedTuple):
    """One frozen backbone in the precision of training, and in float32 as `predict` runs it."""

    fast: Encoder
    exact: Encoder


@dataclass(frozen=True, kw_only=True)
class ModelSpec:
    """A model with its settings resolved for the data. All its runs share this.

    Attributes:
        name: What the results call the model.
        provider: Builds its network.
        settings: Those of its baseline run, with the options of every method.
        preprocessing: How an image becomes its input.
        dataset: The data, checked and split.
        data_summary: What a run folder records about the data.
        train_loader: The training batches of the first seed. With cross-validation they cover train and val.
        teaching: Its teacher and its unlabelled images, if it is a student.
        student_loader: Then it trains on these batches instead, which hold the unlabelled images too.
        feature_cache: The features of its backbone, if that is frozen.
        fold: The fold that it leaves out and has as its test split, if it is part of a cross-validation.
        frozen_networks: On cached views, the untrained network of each seed, which its runs share and do not change.
    """

    name: str
    provider: Provider
    settings: Settings
    preprocessing: Preprocessing
    dataset: ImageDataset
    data_summary: DataSummary
    train_loader: TrainLoader
    teaching: Teaching | None = None
    student_loader: TrainLoader | None = None
    feature_cache: FeatureCache = field(default_factory=FeatureCache)
    fold: int | None = None
    frozen_networks: dict[int, nn.Module] = field(default_factory=dict)
    _encoders: dict[str, Encoders] = field(default_factory=dict)

    @property
    def network_config(self) -> NetworkConfig:
        """What the provider needs to build the network."""
        return NetworkConfig.of(self.settings, self.dataset.classes)

    @functools.cached_property
    def setup(self) -> Setup:
        """The part of a run's `settings.json` that does not depend on its method or seed."""
        return Setup(
            kind="run",
            settings=self.settings,
            input=Input(**msgspec.structs.asdict(self.preprocessing)),
            data=self.data_summary,
            network=self.provider.architecture(self.network_config),
            weights_license=self.provider.weights_license(self.network_config),
            teaching=self.teaching.record if self.teaching else None,
        )

    @functools.cached_property
    def why_no_dual_norms(self) -> str | None:
        """Why the network cannot train with dual norms, or None if it can."""
        return why_no_dual_norms(self.provider, self.network_config, self.settings.trainable_blocks)

    @functools.cached_property
    def seen(self) -> SeenImages:
        """The images that the model will have been trained or tuned on."""
        splits = dict(self.dataset.splits)
        test_digests = frozenset(splits.pop("test").digests if "test" in splits else ())
        earlier = self.provider.seen.union(self.teaching.seen) if self.teaching else self.provider.seen
        return earlier._replace(test_digests=test_digests).including(splits.values())

    @property
    def scored_splits(self) -> dict[str, ImageSet]:
        """The images that are scored as "val" and as "test". `is_out_of_fold` says by which models."""
        splits = {split: images for split, images in self.dataset.splits.items() if split != "train"}
        if self.settings.cross_validate:
            return {"val": self.train_loader.images, "test": splits.get("test", self.train_loader.images)}
        return splits

    def is_out_of_fold(self, split: str) -> bool:
        """Return whether each image of a scored split is classified by the model that left out its fold."""
        return self.settings.cross_validate and (split == "val" or "test" not in self.dataset.splits)

    @property
    def num_folds(self) -> int:
        """The number of folds, or 0 without cross-validation."""
        return int(self.train_loader.images.folds.max()) + 1 if self.settings.cross_validate else 0

    def for_fold(self, fold: int, runtime: Runtime) -> "ModelSpec":
        """Return the model that trains on the other folds. Nothing is fitted on this one, which is only scored."""
        pool, ranks = self.train_loader.images, runtime.world.size
        train, held_out = (pool.subset(np.flatnonzero(mask)) for mask in (pool.folds != fold, pool.folds == fold))
        dataset = dataclasses.replace(self.dataset, splits={"train": train, "test": held_out})
        counts = {"train": len(train), "test": len(held_out)}
        summary = msgspec.structs.replace(self.data_summary, fingerprint=fingerprint(dataset), counts=counts)
        batch_size = min(self.settings.batch_size, len(train) // ranks * ranks)
        settings = self.settings.replace(cross_validate=False, batch_size=batch_size)
        loader = make_train_loader(train, len(dataset.classes), settings, self.preprocessing, runtime)
        student_loader = make_student_loader(train, self.teaching, settings, self.preprocessing, runtime)
        return dataclasses.replace(
            self,
            settings=settings,
            dataset=dataset,
            data_summary=summary,
            train_loader=loader,
            student_loader=student_loader,
            fold=fold,
        )

    def rows_among(self, pool: ImageSet) -> Array:
        """Return the positions of its training images among those of the whole run."""
        return np.arange(len(pool)) if self.fold is None else np.flatnonzero(pool.folds != self.fold)

    @property
    def train_class_counts(self) -> Array:
        """The number of training images in each class."""
        return self.train_loader.images.class_counts(len(self.dataset.classes))

    @property
    def requirements(self) -> list[Requirement]:
        """The operating points that the settings ask for."""
        return parse_requirements(self.settings.operating_point, self.dataset.classes, self.dataset.task)

    def eval_loader(self, split: str) -> EvalLoader:
        """Return the training images or a scored split as the network's input, with no augmentation."""
        images = self.train_loader.images if split == "train" else self.scored_splits[split]
        return EvalLoader(images, self.preprocessing)

    def monitored_loader(self) -> EvalLoader | None:
        """Return the images that are scored after each epoch, if there are any that it does not train on."""
        if self.fold is not None:
            return self.eval_loader("test")
        return self.eval_loader("val") if "val" in self.scored_splits and not self.is_out_of_fold("val") else None

    def head(self, network: nn.Module) -> nn.Module:
        """Return the layers of this model's network that compute the logits."""
        return self.provider.head(network, self.network_config)

    def with_cached_features(self, network: nn.Module) -> nn.Module:
        """Wrap the network so that its backbone runs once for each input, if the whole backbone is frozen."""
        if self.settings.trainable_blocks != 0:
            return network
        return CachedFeatures(network, self.head(network), self.feature_cache)

    def encoders(self, network: nn.Module, device: torch.device) -> Encoders:
        """Return the network's frozen backbone by itself. Networks with the same backbone get the same objects."""
        backbone, settings = CachedFeatures(network, self.head(network), self.feature_cache), self.settings
        if backbone.backbone_hash not in self._encoders:
            backbone.to(device)
            exact = Encoder(backbone, settings.mean, settings.std, device, "fp32", settings.scoring_batch_size)
            fast = dataclasses.replace(exact, precision=precision_of(settings, device))
            self._encoders[backbone.backbone_hash] = Encoders(fast, exact)
        return self._encoders[backbone.backbone_hash]

    def predictor(self, network: nn.Module, runtime: Runtime) -> Predictor:
        """Return a function from uint8 images to the network's logits. It takes no more at once than a step does."""
        batch_size = max(self.settings.scoring_batch_size // self.train_loader.world.size, 1)
        return Predictor(network, self.settings.mean, self.settings.std, runtime.device, self.dataset.task, batch_size)

    def restore_network(self, run_dir: RunDir) -> nn.Module:
        """Build the network with a finished run's weights, on the CPU."""
        return restore_network(self.provider, self.network_config, run_dir)


@dataclass(frozen=True, kw_only=True)
class RunSpec:
    """One run: a model, a method and a seed.

    Attributes:
        model: The model and the data.
        method_spec: The method as the user gave it.
        method: What a training step does.
        definition: What the folder stores to recognise the method, if its name is not enough.
        seed: The seed of the initial weights, the batches and every draw.
        first_model: The name of the comparison's first model, whose runs go by their method alone.
        method_images: The scanned images that the method reads besides the training images, if there are any.
        is_dropped: Whether the method was clearly losing with one cached view, and gets no more.
        label_prefix: What progress messages put before its name.
        teacher: What runs on every view, once `with_teacher` has chosen that.
        stored_targets: Or else the teacher's stored targets, which the batches give in place of labels.
    """

    model: ModelSpec
    method_spec: MethodSpec
    method: Combination
    definition: MethodDefinition | None
    seed: int
    first_model: str
    method_images: ImageSet | None = None
    is_dropped: bool = False
    label_prefix: str = ""
    teacher: Teacher | None = None
    stored_targets: Array | None = None

    @classmethod
    def of(cls, model: ModelSpec, method: MethodSpec, first_model: str | None = None) -> "RunSpec":
        """Describe the run of a method with the model's own seed."""
        options = model.settings.options | _short_run_options(method, model.settings)
        return cls(
            model=model,
            method_spec=method,
            method=method.build(options),
            definition=method.definition(options),
            seed=model.settings.seed,
            first_model=first_model or model.name,
        )

    @property
    def key(self) -> RunKey:
        """What names the run."""
        return RunKey(model=self.model.name, method=self.method_spec.name, fold=self.fold, seed=self.seed)

    @property
    def fold(self) -> int | None:
        """The fold that it leaves out, if it is part of a cross-validation."""
        return self.model.fold

    def for_fold(self, fold: int, runtime: Runtime) -> "RunSpec":
        """Return the same run on all folds but this one."""
        return dataclasses.replace(self, model=self.model.for_fold(fold, runtime))

    def with_teacher(self) -> "RunSpec":
        """Return the run that learns from its model's teacher, which must be ready. Until then it has only labels."""
        teaching, labelled, classes = self.model.teaching, self.model.train_loader.images, self.model.dataset.classes
        if teaching is None:
            return self
        if self.settings.same_views:
            return dataclasses.replace(self, teacher=teaching.teacher_on_views(labelled, classes, self.settings))
        return dataclasses.replace(self, stored_targets=teaching.stored_targets(labelled, classes, self.settings))

    @property
    def label(self) -> str:
        """What progress messages call the run."""
        fold = "" if self.fold is None else f", fold {self.fold}"
        return f"{self.label_prefix}{self.key.candidate(self.first_model)}, seed {self.seed}{fold}"

    @functools.cached_property
    def settings(self) -> Settings:
        """The model's settings with this method, only its options, and this seed."""
        options = self.method_spec.select_options(self.model.settings.options)
        return self.model.settings.replace(method=self.method_spec.name, options=options, seed=self.seed)

    @functools.cached_property
    def train_loader(self) -> TrainLoader:
        """The training batches of this seed. The model's runs share the decoded images."""
        loader = copy.copy(self.model.student_loader or self.model.train_loader)
        loader.seed = self.seed
        if self.stored_targets is not None:
            loader.labels = self.stored_targets
        return loader

    @property
    def seen(self) -> SeenImages:
        """The images that the run will have been trained or tuned on."""
        return self.model.seen if self.method_images is None else self.model.seen.including([self.method_images])

    @property
    def why_no_dual_norms(self) -> str | None:
        """Why the network lacks the dual norms that the method asks for, if it does."""
        return self.model.why_no_dual_norms if self.needs_dual_norm else None

    @property
    def needs_dual_norm(self) -> bool:
        """Whether the method asks for dual norms. On cached views, none does."""
        return self.method.needs_dual_norm and not self.settings.views

    @functools.cached_property
    def view_makers(self) -> list[Combination]:
        """The methods that take turns to make its cached views."""
        return self.method.cached_views() or []

    @property
    def num_views(self) -> int:
        """The number of cached views of each image. The baseline has none, unless it crops or flips."""
        if self.method.is_baseline and not self.train_loader.augments:
            return 0
        return min(self.settings.views, 1) if self.is_dropped else self.settings.views

    @property
    def caches_features(self) -> bool:
        """Whether training sees the same inputs in every epoch, so that the frozen backbone runs once for each."""
        return self.settings.inputs_repeat and self.method.is_baseline

    @property
    def setup(self) -> Setup:
        """What the run's `settings.json` holds."""
        traits = MethodTraits(
            is_baseline=self.method.is_baseline,
            cost=float(self.method.cost),
            regulariser=bool(self.method.regulariser),
            why_no_dual_norms=self.why_no_dual_norms,
            views=self.num_views if self.settings.views else None,
            cached_views_note=self.method.cached_views_note if self.settings.views else "",
            short_run_options=_short_run_options(self.method_spec, self.settings),
        )
        definitions = {} if self.definition is None else {self.method_spec.name: self.definition}
        return msgspec.structs.replace(self.model.setup, settings=self.settings, definitions=definitions, traits=traits)

    def build_network(self, *, load_weights: bool) -> nn.Module:
        """Build a new network for this method, drawing from the global generator."""
        return build_network(
            self.model.provider,
            NetworkConfig.of(self.settings, self.model.dataset.classes),
            trainable_blocks=self.settings.trainable_blocks,
            dual_norms=self.needs_dual_norm and self.why_no_dual_norms is None,
            load_weights=load_weights,
        )

    def objective(self, network: nn.Module) -> Objective:
        """Return the loss that the settings describe."""
        task, settings, class_counts = self.model.dataset.task, self.settings, self.train_loader.quotas
        if self.model.teaching and settings.balance:  # The teacher's logits are for these shares too.
            class_counts = self.model.train_class_counts
        if self.stored_targets is None:
            loss_arguments = task.loss_arguments(class_counts)
        else:
            loss_arguments = task.distillation_arguments(class_counts, settings.teacher_temperature)
        return Objective(
            network,
            self.method,
            num_classes=len(self.model.dataset.classes),
            mean=settings.mean,
            std=settings.std,
            label_smoothing=settings.label_smoothing or None,
            teacher=self.teacher,
            **loss_arguments,
        )
