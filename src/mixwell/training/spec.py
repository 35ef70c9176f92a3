"""What is to be trained: a model that is ready for the data, and a run of one method and seed on it."""

import copy
import functools
from dataclasses import dataclass, field

import msgspec
from torch import nn

from mixwell.checks import Array
from mixwell.config import Settings
from mixwell.data.dataset import ImageDataset, ImageSet
from mixwell.data.loader import EvalLoader, TrainLoader
from mixwell.data.preprocessing import Preprocessing
from mixwell.data.seen import SeenImages
from mixwell.distributed import Runtime
from mixwell.evaluation.predictor import Predictor
from mixwell.methods.combination import Combination
from mixwell.methods.objective import Objective
from mixwell.methods.spec import MethodSpec
from mixwell.models.build import build_network, restore_network, why_no_dual_norms
from mixwell.models.features import CachedFeatures, FeatureCache
from mixwell.models.providers import NetworkConfig, Provider
from mixwell.runs import RunDir, RunKey
from mixwell.runs.data_records import DataSummary, Input
from mixwell.runs.records import MethodDefinition, MethodTraits, Setup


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
        train_loader: The training batches of the first seed.
        feature_cache: The features of its backbone, if that is frozen.
    """

    name: str
    provider: Provider
    settings: Settings
    preprocessing: Preprocessing
    dataset: ImageDataset
    data_summary: DataSummary
    train_loader: TrainLoader
    feature_cache: FeatureCache = field(default_factory=FeatureCache)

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
        )

    @functools.cached_property
    def why_no_dual_norms(self) -> str | None:
        """Why the network cannot train with dual norms, or None if it can."""
        return why_no_dual_norms(self.provider, self.network_config, self.settings.trainable_blocks)

    @functools.cached_property
    def seen(self) -> SeenImages:
        """The images that the model will have been trained or tuned on."""
        splits = dict(self.dataset.splits)
        test_digests = frozenset(splits.pop("test").digests)
        return self.provider.seen._replace(test_digests=test_digests).including(splits.values())

    @property
    def held_out_splits(self) -> list[str]:
        """The splits that are scored."""
        return [split for split in self.dataset.splits if split != "train"]

    @property
    def train_class_counts(self) -> Array:
        """The number of training images in each class."""
        return self.dataset.splits["train"].class_counts(len(self.dataset.classes))

    def eval_loader(self, split: str) -> EvalLoader:
        """Return a split as the network's input, with no augmentation."""
        return EvalLoader(self.dataset.splits[split], self.preprocessing)

    def head(self, network: nn.Module) -> nn.Module:
        """Return the layers of this model's network that compute the logits."""
        return self.provider.head(network, self.network_config)

    def with_cached_features(self, network: nn.Module) -> nn.Module:
        """Wrap the network so that its backbone runs once for each input, if the whole backbone is frozen."""
        if self.settings.trainable_blocks != 0:
            return network
        return CachedFeatures(network, self.head(network), self.feature_cache)

    def predictor(self, network: nn.Module, runtime: Runtime) -> Predictor:
        """Return a function from uint8 images to the network's logits. It takes no more at once than a step does."""
        batch_size = self.settings.batch_size // self.train_loader.world.size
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
    """

    model: ModelSpec
    method_spec: MethodSpec
    method: Combination
    definition: MethodDefinition | None
    seed: int
    first_model: str
    method_images: ImageSet | None = None

    @classmethod
    def of(cls, model: ModelSpec, method: MethodSpec, first_model: str | None = None) -> "RunSpec":
        """Describe the run of a method with the model's own seed."""
        options = model.settings.options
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
        return RunKey(model=self.model.name, method=self.method_spec.name, seed=self.seed)

    @property
    def label(self) -> str:
        """What progress messages call the run."""
        return f"{self.key.candidate(self.first_model)}, seed {self.seed}"

    @functools.cached_property
    def settings(self) -> Settings:
        """The model's settings with this method, only its options, and this seed."""
        options = self.method_spec.select_options(self.model.settings.options)
        return self.model.settings.replace(method=self.method_spec.name, options=options, seed=self.seed)

    @functools.cached_property
    def train_loader(self) -> TrainLoader:
        """The training batches of this seed. The model's runs share the decoded images."""
        loader = copy.copy(self.model.train_loader)
        loader.seed = self.seed
        return loader

    @property
    def seen(self) -> SeenImages:
        """The images that the run will have been trained or tuned on."""
        return self.model.seen if self.method_images is None else self.model.seen.including([self.method_images])

    @property
    def why_no_dual_norms(self) -> str | None:
        """Why the network lacks the dual norms that the method asks for, if it does."""
        return self.model.why_no_dual_norms if self.method.needs_dual_norm else None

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
        )
        definitions = {} if self.definition is None else {self.method_spec.name: self.definition}
        return msgspec.structs.replace(self.model.setup, settings=self.settings, definitions=definitions, traits=traits)

    def build_network(self, *, load_weights: bool) -> nn.Module:
        """Build a new network for this method, drawing from the global generator."""
        return build_network(
            self.model.provider,
            NetworkConfig.of(self.settings, self.model.dataset.classes),
            trainable_blocks=self.settings.trainable_blocks,
            dual_norms=self.method.needs_dual_norm and self.why_no_dual_norms is None,
            load_weights=load_weights,
        )

    def objective(self, network: nn.Module) -> Objective:
        """Return the loss that the settings describe."""
        return Objective(
            network,
            self.method,
            num_classes=len(self.model.dataset.classes),
            mean=self.settings.mean,
            std=self.settings.std,
            label_smoothing=self.settings.label_smoothing or None,
            **self.model.dataset.task.loss_arguments(self.train_loader.quotas),
        )
