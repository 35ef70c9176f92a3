"""Corrupted images to score on, and which image is scored under which condition.

A *condition* is one corruption at one severity. The budget of forward passes is `samples` × the number of conditions.
It is spread over all images, because a second image says more about a model than a second corruption of the first.
"""

import math
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from mixwell.checks import Array
from mixwell.data.batches import EvalLoader
from mixwell.evaluation.conditions import Corrupter, are_built_in
from mixwell.evaluation.corruptions import BENCHMARK, NAMES, SEVERITIES, constants_size_for
from mixwell.pixels import SMALL_IMAGE_MAX_SIDE
from mixwell.rng import derive_seed
from mixwell.runs.scores import CorruptionProtocol
from mixwell.threads import prefetch_map

Samples = int | Literal["all"] | None
"""The budget: a number of images under every condition, "all", or None for the default."""
Condition = tuple[str, int]


class CorruptedBatch(NamedTuple):
    """Corrupted images, with each one's index among the suite's conditions and among the clean images."""

    conditions: Array
    rows: Array
    images: Tensor
    labels: Tensor

    @classmethod
    def concatenate(cls, batches: Sequence["CorruptedBatch"]) -> "CorruptedBatch":
        """Join several batches."""
        conditions, rows, images, labels = zip(*batches, strict=True)
        return cls(np.concatenate(conditions), np.concatenate(rows), torch.cat(images), torch.cat(labels))


class Shard(NamedTuple):
    """Images to load, and `corrupt(batch index, images, labels, threads)`, which yields what is scored for each."""

    loader: EvalLoader
    corrupt: Callable[[int, Tensor, Tensor, int], Iterator[CorruptedBatch]]


@dataclass(frozen=True)
class CorruptionSuite:
    """A set of corrupted images, which are made or read as they are needed.

    Attributes:
        shards: Returns the parts of the suite.
        conditions: Every corruption and severity.
        schedule: `(images, conditions)`: whether that image is scored under that condition.
        averaged: The corruptions that the means cover.
        source: Where the images come from.
        clusters: A number that clean images share if they count as one draw, where that is known.
    """

    shards: Callable[[], Iterator[Shard]]
    conditions: list[Condition]
    schedule: Array
    averaged: list[str]
    source: CorruptionProtocol
    clusters: Array | None = None

    @property
    def names(self) -> list[str]:
        """The corruptions, in order."""
        return list(dict.fromkeys(name for name, _ in self.conditions))

    @property
    def num_clean_images(self) -> int:
        """The number of clean images behind the corrupted ones."""
        return len(self.schedule)

    @property
    def num_images(self) -> int:
        """The number of corrupted images."""
        return int(self.schedule.sum())

    @property
    def protocol(self) -> CorruptionProtocol:
        """What the results record about the suite."""
        missing = [name for name in BENCHMARK if any((name, level) not in self.conditions for level in SEVERITIES)]
        return self.source | CorruptionProtocol(
            images=self.num_clean_images,
            per_image=self.num_images // self.num_clean_images,
            names=self.names,
            averaged=self.averaged,
            severities=sorted({severity for _, severity in self.conditions}),
            partial=bool(missing),
            missing=missing,
        )


def default_samples(side: int) -> int:
    """Return the default budget for inputs whose shorter side is `side`."""
    return 1000 if side <= SMALL_IMAGE_MAX_SIDE else 96


def make_schedule(strata: Array, conditions: Sequence[Condition], samples: Samples, side: int, seed: int) -> Array:
    """Give every image equally many conditions, and every condition its share of each class, to within one image.

    The images, ordered by class, take turns along a cycle of the conditions in which both the corruption and the
    severity change at every position. So the few conditions of each image are a fair mixture too.
    """
    num_images, num_conditions = len(strata), len(conditions)
    budget = num_conditions * (num_images if samples == "all" else samples or default_samples(side))
    per_image = min(max(budget // num_images, math.ceil(num_conditions / num_images)), num_conditions)
    names = list(dict.fromkeys(name for name, _ in conditions))
    severities = sorted({severity for _, severity in conditions})

    def position_in_cycle(index: int) -> tuple[int, int]:
        name, severity = conditions[index]
        return (severities.index(severity) - names.index(name)) % len(severities), names.index(name)

    cycle = np.array(sorted(range(num_conditions), key=position_in_cycle))
    order = np.lexsort((np.random.default_rng(seed).random(num_images), strata))
    turns = np.arange(num_images * per_image).reshape(num_images, per_image) % num_conditions
    schedule = np.zeros((num_images, num_conditions), bool)
    schedule[order[:, None], cycle[turns]] = True
    return schedule


def generated_suite(
    clean: EvalLoader,
    corrupters: Mapping[str, Corrupter],
    severities: Sequence[int],
    samples: Samples,
    seed: int,
    averaged: Sequence[str] | None = None,
) -> CorruptionSuite:
    """Corrupt images at the network's input size. The draws depend only on the seed, the batch and the condition."""
    conditions = [(name, severity) for name in corrupters for severity in severities]
    strata = clean.images.task.strata(clean.images.labels)
    schedule = make_schedule(strata, conditions, samples, min(clean.shape[1:]), seed)

    def corrupt(batch_index: int, images: Tensor, labels: Tensor, threads: int) -> Iterator[CorruptedBatch]:
        rows = clean.rows(batch_index)

        def under(condition: int) -> CorruptedBatch:
            name, severity = conditions[condition]
            chosen = np.flatnonzero(schedule[rows, condition])
            name_key = NAMES.index(name) if name in NAMES else zlib.crc32(ascii(name).encode())
            generator = torch.Generator().manual_seed(derive_seed(seed, name_key, severity, batch_index))
            corrupted = corrupters[name](images[chosen], severity, generator)
            return CorruptedBatch(np.full(len(chosen), condition), rows[chosen], corrupted, labels[chosen])

        if not are_built_in(corrupters):  # The user's callables draw from the global generators.
            threads = 0
        return prefetch_map(under, np.flatnonzero(schedule[rows].any(0)).tolist(), threads)

    source = CorruptionProtocol(source="generated", table=constants_size_for(*clean.shape[1:]), seed=seed)
    averaged = list(corrupters if averaged is None else averaged)
    clusters = clean.images.clusters if len(clean.images.clusters) else None
    return CorruptionSuite(lambda: iter([Shard(clean, corrupt)]), conditions, schedule, averaged, source, clusters)
