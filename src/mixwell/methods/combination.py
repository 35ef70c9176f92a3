"""Several methods as one."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from torch import Tensor

from mixwell.methods.base import Batch, Method, Stage


class Combination(Method):
    """Its `parts` act on the images by stage. The `lead` alone makes the passes and the loss."""

    def __init__(self, methods: Iterable[Method]) -> None:
        self.parts: list[Method] = _joined(
            part for m in methods for part in (m.parts if isinstance(m, Combination) else [m])
        )
        leads = [part for part in self.parts if part.stage == Stage.VIEWS]
        if len(leads) > 1:
            raise ValueError(f"a method can hold one of {leads[0]} and {leads[1]}, not both: each has its own loss")
        self.lead = leads[0] if leads else next((p for p in reversed(self.parts) if p.stage == Stage.IMAGES), Method())

    @property
    def is_baseline(self) -> bool:
        """Whether it does nothing."""
        return all(type(part) is Method for part in self.parts)

    @property
    def acts_last(self) -> bool:
        """Whether any part has a `last` of its own."""
        return any(type(part).last is not Method.last for part in self.parts)

    @property
    def cost(self) -> float:  # type: ignore[override]
        return 1 + sum(part.cost - 1 for part in self.parts)

    @property
    def needs_dual_norm(self) -> bool:  # type: ignore[override]
        return any(part.needs_dual_norm for part in self.parts)

    @property
    def decays_norms(self) -> bool:  # type: ignore[override]
        return all(part.decays_norms for part in self.parts)

    @property
    def regulariser(self) -> bool:  # type: ignore[override]
        return any(part.regulariser for part in self.parts)

    @property
    def mixes(self) -> bool:  # type: ignore[override]
        return any(part.mixes for part in self.parts)

    @property
    def resembles(self) -> Mapping[str, Sequence[str]] | None:  # type: ignore[override]
        return all_resemblances(part.resembles for part in self.parts)

    def views(self, batch: Batch) -> Batch:
        for part in sorted(self.parts, key=lambda part: part.stage):
            targets, batch = batch.targets, part.views(batch.normalised() if part.stage == Stage.NORMALISED else batch)
            if not isinstance(batch, Batch):
                raise TypeError(f"{part}.views must return a Batch, such as batch.replace(views=[...])")
            if part.stage == Stage.IMAGES and batch.targets is not targets:
                batch = batch.replace(images=batch.views[0])
        batch = batch.normalised()
        for part in self.parts:
            batch = part.last(batch)
        return batch

    def logits(self, batch: Batch) -> list[Tensor]:
        return self.lead.logits(batch)

    def loss(self, logits: list[Tensor], batch: Batch) -> tuple[Tensor, dict[str, Tensor]]:
        return self.lead.loss(logits, batch)

    def carried(self, setting: str) -> set[Any]:
        return {value for part in self.parts for value in part.carried(setting)}

    def for_display(self) -> "Combination":
        return Combination(part.for_display() for part in self.parts)

    def __repr__(self) -> str:
        return " + ".join(map(repr, self.parts)) or "none"


def all_resemblances(each: Iterable[Mapping[str, Sequence[str]] | None]) -> Mapping[str, Sequence[str]] | None:
    """Those of several parts together. They are unknown only if no part is known to resemble anything."""
    parts = list(each)
    known = {operation: names for part in parts for operation, names in (part or {}).items()}
    return known if known or None not in parts else None


def _joined(parts: Iterable[Method]) -> list[Method]:
    """Parts that have joined go last in their stage."""
    alone: list[Method] = []
    joined: list[Method] = []
    for part in parts:
        for earlier in (*joined, *alone):
            if (both := earlier.join(part) or part.join(earlier)) is not None:
                alone, joined = ([m for m in kept if m is not earlier] for kept in (alone, joined))
                joined.append(both)
                break
        else:
            alone.append(part)
    return alone + joined
