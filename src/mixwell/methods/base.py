"""The protocol that every method follows, ours and users' own."""

import dataclasses
import enum
from collections.abc import Mapping, Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn

from mixwell.nn.logits import expand_binary_logits, read_logits
from mixwell.nn.losses import Loss
from mixwell.pixels import normalise


class Stage(enum.IntEnum):
    """When a method acts in a combination. Methods of one stage act in the order given."""

    IMAGES = 1
    """It changes the images as they came: uint8, or floats in [0, 1]."""
    VIEWS = 2
    """It makes several views of those, or has a loss of its own. A combination holds at most one such method."""
    NORMALISED = 3
    """It changes every view alike, after normalisation."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Batch:
    """One training step's images and labels, and all that a method may need to turn them into a loss.

    Attributes:
        views: `(N, C, H, W)` tensors. There is one until a method makes more.
        targets: `(N, K)` float32 rows.
        images: as they came, or as the last method that changed the targets left them.
        plan: whatever a method wants to hand from its `views` to its `logits`.
        model: the network.
        criterion: `(logits, targets)` to the classification loss.
        generator: draw from this. None stands for torch's global generator.
        mean, std: what `normalised()` applies.
        mixing: False once the user has turned mixing off.
        multi_label: the logits are sigmoids'.
    """

    views: Sequence[Tensor]
    targets: Tensor
    model: nn.Module
    criterion: Loss
    generator: torch.Generator | None
    mean: tuple[float, ...] | None
    std: tuple[float, ...] | None
    images: Tensor
    mixing: bool
    multi_label: bool
    is_normalised: bool = False
    plan: Any = None

    def replace(self, **changes: Any) -> Self:
        """A copy with other `views` or `targets`."""
        return dataclasses.replace(self, **changes)

    @property
    def only_view(self) -> Tensor:
        """For a method that makes its own views from one."""
        if len(self.views) != 1:
            raise ValueError("two methods of this combination each make several views: use one of them")
        return self.views[0]

    def normalised(self) -> Self:
        """With the views as the floats that the model reads."""
        if self.is_normalised:
            return self
        return self.replace(views=[normalise(view, self.mean, self.std) for view in self.views], is_normalised=True)

    def predict(self, images: Tensor) -> Tensor:
        """The model's `(N, K)` logits for normalised images."""
        logits = read_logits(self.model(images))
        return expand_binary_logits(logits) if self.targets.shape[1] == 2 and not self.multi_label else logits


class Method:
    """What a training step does. Subclass it and override what differs; as it stands, it is the baseline.

    A step is `views`, normalisation, `last`, `logits` and `loss`. The attributes are what the trainer, the time
    estimate and the verdict ask of a method.
    """

    stage: Stage = Stage.IMAGES
    cost: float = 1.0
    """The time of a step, in baseline steps."""
    needs_dual_norm: bool = False
    """The trainer then gives the network auxiliary norms, for `with mw.auxiliary(batch.model)`."""
    decays_norms: bool = True
    """False keeps weight decay off the norms' parameters."""
    resembles: Mapping[str, Sequence[str]] | None = {}
    """For each operation that is like some test corruptions, their names. None where that is not known."""
    regulariser: bool = False
    """It pays by holding back overfitting, so that a short run is unfair to it."""
    mixes: bool = False
    """It mixes labels, and stops when `batch.mixing` is False."""

    def __init_subclass__(cls) -> None:
        """Only the part at `Stage.VIEWS` is asked for the loss, so one with a loss of its own belongs there."""
        parent = next(base for base in cls.__bases__ if issubclass(base, Method))
        if (cls.logits, cls.loss) != (parent.logits, parent.loss):
            if "stage" not in vars(cls) and cls.stage is not Stage.NORMALISED:
                cls.stage = Stage.VIEWS
            if cls.stage in (Stage.IMAGES, Stage.NORMALISED):
                raise TypeError(f"{cls.__name__} has its own logits or loss, so its stage must be Stage.VIEWS")

    def views(self, batch: Batch) -> Batch:
        """The batch with the images that the model will be fed, and their targets."""
        return batch

    def last(self, batch: Batch) -> Batch:
        """The same, once every other part of a combination has acted. The views are normalised."""
        return batch

    def logits(self, batch: Batch) -> list[Tensor]:
        """One tensor for each view. By default all go through in one pass, and share BatchNorm statistics."""
        together = torch.cat(list(batch.views)) if len(batch.views) > 1 else batch.views[0]
        return list(batch.predict(together).tensor_split(len(batch.views)))

    def loss(self, logits: list[Tensor], batch: Batch) -> tuple[Tensor, dict[str, Tensor]]:
        """The loss, and its terms by name. By default, the classification loss of the first view."""
        loss = batch.criterion(logits[0], batch.targets)
        return loss, {"classification": loss}

    def join(self, other: "Method") -> "Method | None":
        """One method that stands for this and `other` in a combination, or None if each acts by itself."""
        return None

    def carried(self, setting: str) -> set[Any]:
        """The values that its transforms hold for a setting of `Objective`, such as `num_classes`."""
        return set()

    def for_display(self) -> "Method":
        """A version that shows its range on a few images. It is never trained with."""
        return self

    def __repr__(self) -> str:
        plain = {key: own for key, own in vars(self).items() if isinstance(own, int | float | str)}
        return type(self).__name__ + f"({', '.join(f'{key}={own!r}' for key, own in plain.items())})" * bool(plain)
