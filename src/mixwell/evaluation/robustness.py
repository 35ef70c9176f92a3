"""Score models on a suite. Each corrupted batch is made once, shown to every model, and dropped."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor

from mixwell.checks import Array
from mixwell.data.batches import Batches
from mixwell.evaluation.calibration import Calibration, Outcomes
from mixwell.evaluation.corruptions import BENCHMARK
from mixwell.evaluation.passes import Runner, over_batches
from mixwell.evaluation.scores import corrupted_fields
from mixwell.evaluation.suites import CorruptedSet, Suite
from mixwell.progress import Progress
from mixwell.world import World

Scored = tuple[Runner, float | None]
"""A model, and its temperature if it has one."""


def outcomes(
    models: Sequence[Scored], images: CorruptedSet | Batches, workers: int | None, world: World
) -> list[tuple[Outcomes, Outcomes | None]]:
    """For each model, its outcomes on one set: as they are, and after temperature scaling."""
    source = images if isinstance(images, CorruptedSet) else CorruptedSet("", 0, images)

    def score(number: int, batch: Tensor, labels: Tensor) -> Array:
        batch = source.damage(number, batch)
        every = ((runner(batch), temperature or 1.0) for runner, temperature in models)
        return np.array([[Outcomes.of(logits, labels, t) for t in (1.0, own)] for logits, own in every])

    table = np.concatenate(over_batches(source.batches, score, workers, world), axis=-1)
    return [
        (Outcomes(*plain), Outcomes(*scaled) if temperature else None)
        for (plain, scaled), (_, temperature) in zip(table, models, strict=True)
    ]


class Tally:
    """One model's results over a suite. It keeps a few numbers for each set and one for each image."""

    def __init__(self) -> None:
        self.errors: dict[str, dict[str, float]] = defaultdict(dict)
        self._plain: list[Calibration] = []
        self._scaled: list[Calibration] = []
        self._correct: Any = 0.0

    def add(self, name: str, severity: int, plain: Outcomes, scaled: Outcomes | None, *, headline: bool) -> None:
        """Record one set. Only `headline` sets count towards the means."""
        self.errors[name][str(severity)] = 1 - float(plain.correct.mean())
        if headline:
            self._plain.append(Calibration.of(plain))
            self._scaled += [] if scaled is None else [Calibration.of(scaled)]
            self._correct = self._correct + plain.correct

    @property
    def per_image(self) -> Array:
        """For each image, the share of its corrupted versions that were classified rightly."""
        return self._correct / len(self._plain)

    def fields(self) -> dict[str, Any]:
        """The fields of `Scores` for corrupted images."""
        pooled = (Calibration.pooled(parts) if parts else None for parts in (self._plain, self._scaled))
        return corrupted_fields(dict(self.errors), *pooled)


def tally(
    models: Sequence[Scored],
    suite: Suite,
    workers: int | None,
    world: World,
    progress: Progress,
    *,
    headline: Sequence[str] = BENCHMARK,
    label: str = "Scoring on corrupted images",
) -> list[Tally]:
    """Every model on every set of `suite`."""
    tallies = [Tally() for _ in models]
    with progress.task(label, len(suite.keys)) as advance:
        for images in suite.sets():
            for own, pair in zip(tallies, outcomes(models, images, workers, world), strict=True):
                own.add(images.name, images.severity, *pair, headline=images.name in headline)
            advance(1)
    return tallies
