"""Several methods combined into one."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from torch import Tensor

from mixwell.methods.base import Batch, CachedBatch, Method, Stage
from mixwell.rng import draw_rng


class Combination(Method):
    """Apply several methods in one training step, in the order of their stages.

    Args:
        methods: the methods to combine. Nested combinations are flattened. At most one may be at `Stage.VIEWS`.

    Attributes:
        parts: the methods, after merging those that `Method.join` merges.
        lead: the one part that runs the forward passes and computes the loss.
    """

    def __init__(self, methods: Iterable[Method]) -> None:
        parts: list[Method] = []
        for method in methods:
            parts.extend(method.parts if isinstance(method, Combination) else [method])
        self.parts: list[Method] = _join_parts(parts)
        self.lead = _find_lead(self.parts)

    @property
    def is_baseline(self) -> bool:
        """Whether the combination is plain training, with no augmentation and no extra loss."""
        return all(type(part) is Method for part in self.parts)

    @property
    def overrides_last(self) -> bool:
        """Whether any part overrides `Method.last`."""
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
    def needs_several_views(self) -> bool:  # type: ignore[override]
        return self.lead.needs_several_views

    @property
    def cached_views_note(self) -> str:  # type: ignore[override]
        return self.lead.cached_views_note

    @property
    def resembles(self) -> Mapping[str, Sequence[str]] | None:  # type: ignore[override]
        return all_resemblances(part.resembles for part in self.parts)

    def views(self, batch: Batch) -> Batch:
        """Return the batch after each part's `views` in stage order, normalisation, and each part's `last`."""
        for part in sorted(self._parts_for_step(batch), key=lambda part: part.stage):
            if part.stage == Stage.NORMALISED:
                batch = batch.normalised()
            previous_targets = batch.targets
            batch = part.views(batch)
            if not isinstance(batch, Batch):
                raise TypeError(
                    f"{part}.views must return a Batch, such as batch.replace(views=[...]), got {type(batch).__name__}"
                )
            if part.stage == Stage.IMAGES and batch.targets is not previous_targets:
                batch = batch.replace(images=batch.views[0])
        batch = batch.normalised()
        for part in self.parts:
            batch = part.last(batch)
        return batch

    def _parts_for_step(self, batch: Batch) -> list[Method]:
        """Return the parts, with only one of those that mix images: a box cut from a mixture has other labels."""
        mixers = [part for part in self.parts if part.mixes and part.stage == Stage.NORMALISED]
        if len(mixers) < 2:
            return self.parts
        chosen = mixers[draw_rng(batch.generator).integers(len(mixers))]
        return [part for part in self.parts if part is chosen or part not in mixers]

    def logits(self, batch: Batch) -> list[Tensor]:
        """Return the logits of each view, as the lead part computes them."""
        return self.lead.logits(batch)

    def loss(self, logits: list[Tensor], batch: Batch) -> tuple[Tensor, dict[str, Tensor]]:
        """Return the lead part's loss and its terms by name."""
        return self.lead.loss(logits, batch)

    def cached_views(self) -> "list[Combination] | None":
        """Return the parts' makers of views, combined turn by turn. None means that some part needs the network."""
        if self.mixes and self.needs_several_views:  # Each cached view is another mixture, so they cannot be compared.
            return None
        by_part = []
        for part in self.parts:
            makers = part.cached_views()
            if not makers:
                return None
            by_part.append(makers)
        num_turns = math.lcm(*map(len, by_part))
        return [Combination(makers[turn % len(makers)] for makers in by_part) for turn in range(num_turns)]

    def cached_loss(self, batch: CachedBatch) -> tuple[Tensor, dict[str, Tensor]]:
        """Return the lead part's loss on cached views, and its terms by name."""
        return self.lead.cached_loss(batch)

    def setting_values(self, setting: str) -> set[Any]:
        """Return the distinct values that the transforms of all parts hold for `setting`."""
        return {value for part in self.parts for value in part.setting_values(setting)}

    def for_preview(self) -> "Combination":
        """Return the combination of each part's version for previews."""
        return Combination(part.for_preview() for part in self.parts)

    def __repr__(self) -> str:
        return " + ".join(map(repr, self.parts)) or "none"


def all_resemblances(resemblances: Iterable[Mapping[str, Sequence[str]] | None]) -> Mapping[str, Sequence[str]] | None:
    """Merge the `resembles` attributes of several methods or transforms.

    Args:
        resemblances: for each one, a map from operations to the test corruptions they resemble, or None if unknown.

    Returns:
        The merged map. It is None only if some input is unknown and no other input resembles anything.
    """
    mappings = list(resemblances)
    merged = {operation: names for mapping in mappings for operation, names in (mapping or {}).items()}
    if not merged and None in mappings:
        return None
    return merged


def _join_parts(parts: Iterable[Method]) -> list[Method]:
    """Merge the parts that `Method.join` can merge. Merged parts come last, so they act last within their stage."""
    separate: list[Method] = []
    joined: list[Method] = []
    for part in parts:
        for earlier in (*joined, *separate):
            merged = earlier.join(part) or part.join(earlier)
            if merged is not None:
                separate = [method for method in separate if method is not earlier]
                joined = [method for method in joined if method is not earlier]
                joined.append(merged)
                break
        else:
            separate.append(part)
    return separate + joined


def _find_lead(parts: Sequence[Method]) -> Method:
    """Return the part that computes the loss: the one at `VIEWS`, else the last at `IMAGES`, else the baseline."""
    view_parts = [part for part in parts if part.stage == Stage.VIEWS]
    if len(view_parts) > 1:
        raise ValueError(
            f"a method can include either {view_parts[0]} or {view_parts[1]}, not both, "
            "because each defines its own loss"
        )
    if view_parts:
        return view_parts[0]
    image_parts = [part for part in parts if part.stage == Stage.IMAGES]
    return image_parts[-1] if image_parts else Method()
