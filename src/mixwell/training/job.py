"""Data that is checked and split, with a model and the settings resolved for both: what runs are made from."""

import copy
import dataclasses
import functools
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np
import torch
from torch import nn

from mixwell import checks
from mixwell.data.dataset import ImageDataset
from mixwell.data.loader import EvalLoader, TrainLoader, worker_count
from mixwell.data.preprocessing import Preprocessing
from mixwell.data.seen import SeenImages
from mixwell.distributed import Runtime, World
from mixwell.evaluation.corruptions import NAMES
from mixwell.methods.combination import Combination
from mixwell.methods.entries import Entry
from mixwell.methods.objective import Objective
from mixwell.models.building import build_network, why_no_dual_norms
from mixwell.models.freezing import Features, Remembering
from mixwell.models.providers import Provider
from mixwell.nn.logits import read_logits
from mixwell.pixels import normalise
from mixwell.rng import derive_seed, fork_global_rngs, seed_global_rngs, seeded_global_rngs
from mixwell.runs.data_records import DataSummary, Input
from mixwell.runs.records import Architecture, Definition, Setup
from mixwell.runs.settings import Settings
from mixwell.training.callbacks import Callback
from mixwell.training.learner import Learner

_PROBED_PIXELS = 1 << 19  # Those of the images on which a user's own method is recognised, up to 256 images.


@dataclass(frozen=True)
class Job:
    """One run. The runs of a comparison share all of this but the method and the seed."""

    data: ImageDataset
    summary: DataSummary
    settings: Settings
    provider: Provider
    architecture: Architecture | None
    preprocessing: Preprocessing
    batches: TrainLoader
    runtime: Runtime
    entry: Entry = Entry.of(None)  # noqa: RUF009 (a tuple)
    model_name: str | None = None  # As the user named it among several.
    is_first_model: bool = True
    callbacks: Sequence[Callback] = ()
    features: Features = dataclasses.field(default_factory=Features)

    def with_method(self, entry: Entry) -> "Job":
        """The same job for another method, with only that method's options."""
        settings = self.settings.replace(method=entry.name, options=entry.own_options(self.settings.options))
        job = dataclasses.replace(self, settings=settings, entry=entry)
        job.objective(nn.Identity())  # Refuses a bad combination.
        if settings.mix_off_epochs >= settings.intervals and job.method.mixes:
            raise ValueError(f"with mix_off_epochs = {settings.mix_off_epochs}, {entry.name} would never mix: lower it")
        for name in (name for own in (job.method.resembles or {}).values() for name in own if name not in NAMES):
            if hint := checks.hint(name, NAMES):  # Any other may be a condition of the user's own.
                raise ValueError(f"{entry.name} resembles {name!r}, which is no corruption.{hint}")
        if why := job.without_dual_norms:
            self.runtime.progress.log(f"{entry.name} trains {job.model} without dual norms: {why}.")
        if entry.is_custom and job.definition.behaviour is None:
            self.runtime.progress.log(
                f"{entry.name} draws from a generator of its own, so its runs can be neither repeated nor resumed. "
                "Draw from the global generators of torch, NumPy or Python, or seed yours from one of them."
            )
        return job

    def try_method(self) -> None:
        """Fail now, and not after other runs have trained, if a method that looks into the network cannot."""
        if self.method.acts_last:
            with fork_global_rngs(torch.device("cpu")):
                self.objective(self.network(weights=False)).views(*self.scoring("train").sized(2)[0])

    def with_seed(self, seed: int) -> "Job":
        """The same job with other first weights, batches and draws."""
        job = copy.copy(self)  # It keeps the method and its definition.
        vars(job).update(settings=self.settings.replace(seed=seed), batches=copy.copy(self.batches))
        job.batches.seed = seed
        return job

    @property
    def contender(self) -> str:
        """What a comparison calls the runs that differ only in their seed."""
        return self.entry.name if self.is_first_model else f"{self.entry.name}@{self.model}"

    @property
    def model(self) -> str:
        """What the results call the model."""
        return self.model_name or str(self.settings.model)

    @functools.cached_property
    def without_dual_norms(self) -> str | None:
        """Why the network lacks the dual norms that the method asks for, if it does."""
        return (
            why_no_dual_norms(self.provider, self.settings, self.data.classes) if self.method.needs_dual_norm else None
        )

    @property
    def label(self) -> str:
        """What progress calls this run."""
        return f"{self.contender}, seed {self.settings.seed}"

    @functools.cached_property
    def method(self) -> Combination:
        """What a step does."""
        return self.entry.build(self.settings.options)

    @functools.cached_property
    def definition(self) -> Definition:
        """What the method does to the first training images, and the loss that comes of it."""
        train = self.data.splits["train"]
        count = int(np.clip(_PROBED_PIXELS // np.prod(self.preprocessing.shape), 16, 256))
        images = torch.stack([train.read(i % len(train), self.preprocessing) for i in range(count)])
        labels = torch.from_numpy(train.labels[np.arange(count) % len(train)])

        def behaviour() -> list[float]:
            with seeded_global_rngs(0, torch.device("cpu")):
                objective = self.objective(self._with_spread_logits(self.network(weights=False), images[:8]))
                views, targets = objective.views(images, labels)
                loss = objective(images[:8], labels[:8]).loss.item()
            values = torch.cat([*(view.detach().flatten() for view in views), targets.flatten()]).double().numpy()
            signs = (np.random.default_rng(seed).integers(0, 2, len(values)) * 2 - 1 for seed in range(4))
            return np.nan_to_num([loss, *(own @ values / len(values) ** 0.5 for own in signs)]).round(6).tolist()

        first, second = behaviour(), behaviour()
        repeats = np.allclose(first, second, atol=1e-4)
        description = self.entry.text or repr(self.method)
        return Definition(description=description, text=self.entry.text, behaviour=first if repeats else None)

    def _with_spread_logits(self, network: nn.Module, images: torch.Tensor) -> nn.Module:
        """A new network answers alike for every image, which would hide the weight of a consistency loss."""
        with torch.no_grad():
            logits = read_logits(network(normalise(images, self.settings.mean, self.settings.std)))
        centre, gain = logits.mean(0), 1 / logits.std(0).mean().clamp(min=1e-3)
        network.register_forward_hook(lambda _, __, output: (read_logits(output) - centre) * gain)
        return network

    def setup(self) -> Setup:
        """What `settings.json` holds."""
        return Setup(
            kind="run",
            settings=self.settings,
            input=Input(**msgspec.structs.asdict(self.preprocessing)),
            data=self.summary,
            network=self.architecture,
            definitions={self.entry.name: self.definition}
            if self.entry.needs_definition(self.settings.options)
            else {},
        )

    @functools.cached_property
    def seen(self) -> SeenImages:
        """The pictures that its model is trained or tuned on."""
        own = [images for name, images in self.data.splits.items() if name != "test"]
        return self.provider.seen._replace(test_digests=frozenset(self.data.splits["test"].digests)).including(own)

    def scoring(self, split: str) -> EvalLoader:
        """A split as the network's input, with no augmentation."""
        return EvalLoader(self.data.splits[split], self.preprocessing)

    @property
    def class_counts(self) -> Any:
        """The number of training images in each class."""
        return np.bincount(self.data.splits["train"].labels, minlength=len(self.data.classes))

    def network(self, *, weights: bool) -> nn.Module:
        """A fresh network, from the global generator."""
        dual = self.method.needs_dual_norm and not self.without_dual_norms
        return build_network(self.provider, self.settings, self.data.classes, weights=weights, dual=dual)

    def remembering(self, network: nn.Module) -> nn.Module:
        """The network, with the features of its backbone kept if that is frozen."""
        if self.settings.trainable_blocks != 0:
            return network
        return Remembering(network, self.provider.head(network, len(self.data.classes)), self.features)

    def objective(self, network: nn.Module) -> Objective:
        """The loss that the settings describe."""
        settings = self.settings
        return Objective(
            network,
            self.method,
            num_classes=len(self.data.classes),
            mean=settings.mean,
            std=settings.std,
            label_smoothing=settings.label_smoothing or None,
            class_counts=self.batches.quotas,
        )

    def learner(
        self, *, weights: bool = True, alone: bool = False, state: dict[str, torch.Tensor] | None = None
    ) -> Learner:
        """A fresh network, or one in a stored `state`. One seed gives every method the same first weights."""
        device = self.runtime.device
        seed_global_rngs(derive_seed(self.settings.seed), device)
        network = self.network(weights=weights and state is None)
        if state is not None:  # Before its backbone is known by its weights.
            network.load_state_dict(
                {key.removeprefix("network/"): t for key, t in state.items() if key.startswith("network/")}
            )
        keeps = weights and self.settings.inputs_repeat and self.method.is_baseline
        # On MPS, BatchNorm's backward pass has given wrong gradients in channels-last order.
        layout = (
            torch.channels_last if self.provider.channels_last and device.type != "mps" else torch.contiguous_format
        )
        network = network if device.type != "mps" else network.to(memory_format=layout)
        learner = Learner(
            network,
            self.objective(self.remembering(network) if keeps else network),
            self.provider.head(network, len(self.data.classes)),
            self.settings,
            device,
            World() if alone else self.runtime.world,
            layout,
        )
        if state is not None:
            learner.restore(state)
        return learner

    @property
    def uncompiled(self) -> "Job":
        """For a few steps, which are not worth compiling."""
        return dataclasses.replace(self, settings=self.settings.replace(compile=False))

    def seconds_per_step(self) -> float:
        """Measured on a network that is then dropped. With a fast device, loading may be what sets the pace."""
        with fork_global_rngs(self.runtime.device):
            return self.paced(self.uncompiled.learner(weights=False, alone=True).seconds_per_step(*self.batches[0]))

    def paced(self, computing: float) -> float:
        """The seconds that a step takes with its loading, which workers do alongside."""
        start = time.perf_counter()
        self.batches[1]
        loading, workers = time.perf_counter() - start, worker_count(self.batches, self.runtime.workers)
        return max(computing, loading / workers) if workers else computing + loading
