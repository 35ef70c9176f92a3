"""Corrupted images to score on, and which image is seen under which condition.

A *condition* is one corruption at one severity. The budget of forward passes is `samples` × the number of conditions.
It is spread over all images, since a second image tells more than a second corruption of the first.
"""

import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from mixwell import checks
from mixwell.checks import Array
from mixwell.data.loader import EvalLoader
from mixwell.evaluation.conditions import Corrupter
from mixwell.evaluation.corruptions import BENCHMARK, NAMES, SEVERITIES, table_for
from mixwell.pixels import SMALL
from mixwell.rng import derive_seed
from mixwell.runs.scores import Corruptions
from mixwell.threads import prefetch_map

Samples = int | Literal["all"] | None
"""The budget, as a number of images under every condition; "all"; or None for the default."""
Condition = tuple[str, int]


class Piece(NamedTuple):
    """Corrupted images, with each one's position among the suite's conditions and among the clean images."""

    conditions: Array
    rows: Array
    images: Tensor
    labels: Tensor


class Block(NamedTuple):
    """Images to load, and `pieces(number, images, labels, threads)`: the corrupted images that come of each batch."""

    batches: EvalLoader
    pieces: Callable[[int, Tensor, Tensor, int], Iterator[Piece]]


@dataclass(frozen=True)
class Suite:
    """`schedule` is `(images, conditions)`: whether that image is scored under that condition.

    `averaged` names the corruptions that the means cover, and `source` says where the images come from.
    """

    blocks: Callable[[], Iterator[Block]]
    conditions: list[Condition]
    schedule: Array
    averaged: list[str]
    source: Corruptions

    @property
    def names(self) -> list[str]:
        """The corruptions, in order."""
        return list(dict.fromkeys(name for name, _ in self.conditions))

    @property
    def images(self) -> int:
        """The number of clean images behind the corrupted ones."""
        return len(self.schedule)

    @property
    def passes(self) -> int:
        """The number of corrupted images."""
        return int(self.schedule.sum())

    @property
    def protocol(self) -> Corruptions:
        """What the results record."""
        missing = [name for name in BENCHMARK if not all((name, s) in self.conditions for s in SEVERITIES)]
        return self.source | Corruptions(
            images=self.images,
            per_image=self.passes // self.images,
            names=self.names,
            averaged=self.averaged,
            severities=sorted({severity for _, severity in self.conditions}),
            partial=bool(missing),
            missing=missing,
        )


def check_samples(samples: object) -> None:
    """A positive number, "all" or None."""
    if samples not in (None, "all"):
        checks.integer('samples (or "all")', samples, 1)


def default_samples(side: int) -> int:
    """For inputs whose shorter side is `side`."""
    return 1000 if side <= SMALL else 96


def make_schedule(labels: Array, conditions: Sequence[Condition], samples: Samples, side: int, seed: int) -> Array:
    """Every image gets equally many conditions, and every condition its share of each class, to within one image.

    The images, ordered by class, take turns along a cycle of the conditions in which both the corruption and the
    severity change at every position. So each image's own few are a fair mixture too.
    """
    count, total = len(labels), len(conditions)
    budget = total * (count if samples == "all" else samples or default_samples(side))
    each = min(max(budget // count, -(-total // count)), total)
    names = list(dict.fromkeys(name for name, _ in conditions))
    levels = sorted({severity for _, severity in conditions})
    turns = [((levels.index(s) - names.index(name)) % len(levels), names.index(name)) for name, s in conditions]
    cycle = np.array(sorted(range(total), key=turns.__getitem__))
    order = np.lexsort((np.random.default_rng(seed).random(count), labels))
    schedule = np.zeros((count, total), bool)
    schedule[order[:, None], cycle[np.arange(count * each).reshape(count, each) % total]] = True
    return schedule


def generated(
    clean: EvalLoader,
    corrupters: Mapping[str, Corrupter],
    severities: Sequence[int],
    samples: Samples,
    seed: int,
    averaged: Sequence[str] | None = None,
) -> Suite:
    """Corrupt at the network's input size. A batch's draws depend on the seed, its number and the condition."""
    conditions = [(name, severity) for name in corrupters for severity in severities]
    schedule = make_schedule(clean.images.labels, conditions, samples, min(clean.shape[1:]), seed)

    def pieces(number: int, images: Tensor, labels: Tensor, threads: int) -> Iterator[Piece]:
        rows = clean.rows(number)

        def piece(index: int) -> Piece:
            (name, severity), mine = conditions[index], np.flatnonzero(schedule[rows, index])
            key = NAMES.index(name) if name in NAMES else zlib.crc32(ascii(name).encode())
            generator = torch.Generator().manual_seed(derive_seed(seed, key, severity, number))
            damaged = corrupters[name](images[mine], severity, generator)
            return Piece(np.full(len(mine), index), rows[mine], damaged, labels[mine])

        are_ours = set(corrupters) <= set(NAMES)  # A user's own draws from the global generators.
        return prefetch_map(piece, np.flatnonzero(schedule[rows].any(0)).tolist(), threads * are_ours)

    source = Corruptions(source="generated", table=table_for(*clean.shape[1:]), seed=seed)
    averaged = list(corrupters if averaged is None else averaged)
    return Suite(lambda: iter([Block(clean, pieces)]), conditions, schedule, averaged, source)
