"""Data that is checked and split, with the settings resolved for it: what runs are made from."""

import copy
import dataclasses
import time
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import torch

from mixwell import checks
from mixwell.data.batches import Batches, TrainingBatches, worker_count
from mixwell.data.index import Data
from mixwell.data.opening import open_data
from mixwell.data.preprocessing import Preprocessing
from mixwell.data.scan import scan
from mixwell.data.splitting import complete, fingerprint
from mixwell.methods.table import split_name
from mixwell.progress import Progress
from mixwell.training import defaults as models
from mixwell.training.learner import Learner, make_objective, seed_all
from mixwell.training.settings import Settings
from mixwell.transforms.mixer import Mixer
from mixwell.world import World


@dataclass(frozen=True)
class Job:
    """The runs of a comparison share all of this but the method and the seed."""

    data: Data
    summary: dict[str, Any]
    settings: Settings
    preprocessing: Preprocessing
    batches: TrainingBatches
    device: torch.device
    world: World
    workers: int | None
    progress: Progress

    @classmethod
    def prepare(
        cls,
        source: Any,
        settings: Settings,
        device: torch.device,
        world: World,
        workers: int | None,
        progress: Progress,
    ) -> "Job":
        """Open, check and split the data, and choose what the settings leave open."""
        if workers is not None:
            checks.integer("workers", workers, 0)
        if settings.model not in (None, *models.NETWORKS):
            models.timm_config(str(settings.model))  # A misspelt name fails before the images are read.
        found = scan(open_data(source), progress)
        data = complete(
            found.readable(settings.skip_unreadable), settings.val_fraction, settings.test_fraction, settings.split_seed
        )
        if disputed := [group for group in found.copies() if len({label for *_, label in group}) > 1]:
            data.notes.append(f"Pictures under more than one label: {len(disputed)}, such as {disputed[0][0][1]}.")
        summary = {
            "name": data.name,
            "fingerprint": fingerprint(data),
            "classes": data.classes,
            "counts": {name: len(images) for name, images in data.splits.items()},
            "skipped": len(found.unreadable),
            "notes": data.notes,
        }
        if len(set(world.gather(summary["fingerprint"]))) > 1:
            raise ValueError("the ranks see different images: give every node the same data")
        chose_model = settings.model is None
        settings, preprocessing = models.resolve(settings, data, world.size)

        counts = ", ".join(f"{count:,} {name}" for name, count in summary["counts"].items())  # type: ignore[attr-defined]
        some = ", ".join(data.classes[:5]) + (", …" if len(data.classes) > 5 else "")
        progress.note(f"Data: {data.name}, {len(data.classes)} classes ({some}); {counts}.")
        for note in data.notes:
            progress.note(f"  {note}")
        progress.note(
            f"Model: {settings.model}{', chosen for the image size' if chose_model else ''}; "
            f"{'pretrained' if settings.pretrained else 'from scratch'}, {preprocessing.size} px, on {device}"
            f"{f' × {world.size} ranks' if world.size > 1 else ''}."
        )
        batches = TrainingBatches(
            data.splits["train"],
            preprocessing,
            size=settings.batch_size or 0,
            seed=settings.seed,
            flip=bool(settings.flip),
            min_area=settings.min_crop_area,
            world=world,
        )
        return cls(data, summary, settings, preprocessing, batches, device, world, workers, progress)

    def with_run(self, method: str, seed: int) -> "Job":
        """The same job for one method and seed, with only that method's options."""
        options = {name: own for name, own in self.settings.options.items() if name in split_name(method)}
        batches = copy.copy(self.batches)
        batches.seed = seed
        settings = self.settings.replace(method=method, seed=seed, options=options)
        objective = make_objective(torch.nn.Identity(), settings, len(self.data.classes))  # Refuses a bad combination.
        if settings.mix_off_epochs >= settings.rounds and any(isinstance(t, Mixer) for t in objective.transforms):
            raise ValueError(f"with mix_off_epochs = {settings.mix_off_epochs}, {method} would never mix: lower it")
        return dataclasses.replace(self, settings=settings, batches=batches)

    def note_unused_options(self, methods: list[str]) -> None:
        """One file may serve many runs, so options for another method are no error."""
        used = {part for method in methods for part in split_name(method)}
        if unused := [name for name in self.settings.options if name not in used]:
            self.progress.note(f"The options for {', '.join(unused)} are not used: no method of that name is run.")

    def record(self, kind: str) -> dict[str, Any]:
        """What `settings.json` holds."""
        preprocessing = dataclasses.asdict(self.preprocessing)
        return {"kind": kind, "settings": self.settings.to_dict(), "input": preprocessing, "data": self.summary}

    def scoring(self, split: str) -> Batches:
        """A split as the network's input, with no augmentation."""
        return Batches(self.data.splits[split], self.preprocessing)

    def forked_rng(self) -> AbstractContextManager[None]:
        """Learners seed the global generators. After this block the caller has theirs back."""
        return torch.random.fork_rng([self.device] if self.device.type == "cuda" else [])

    def learner(self, *, weights: bool = True, alone: bool = False) -> Learner:
        """A fresh network. One seed gives every method the same first weights."""
        seed_all(self.device, self.settings.seed)
        network = models.build(self.settings, len(self.data.classes), weights=weights)
        return Learner(network, self.settings, len(self.data.classes), self.device, World() if alone else self.world)

    def seconds_per_step(self) -> float:
        """Measured on a network that is then dropped. With a fast device, loading may be what sets the pace."""
        computing = self.learner(weights=False, alone=True).seconds_per_step(*self.batches[0])
        return self.paced(computing)

    def paced(self, computing: float) -> float:
        """The seconds that a step takes with its loading, which workers do alongside."""
        start = time.perf_counter()
        self.batches[1]
        loading, workers = time.perf_counter() - start, worker_count(self.batches, self.workers)
        return max(computing, loading / workers) if workers else computing + loading
