"""The interface that every training method implements, whether built in or user-defined."""

import dataclasses
import enum
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn

from mixwell.nn.logits import expand_binary_logits, read_logits
from mixwell.nn.losses import Loss
from mixwell.pixels import normalise


class Stage(enum.IntEnum):
    """The point at which a method acts in a combination. Methods of the same stage act in the order given."""

    IMAGES = 1
    """The method transforms the input images before normalisation: uint8, or floats in [0, 1]."""
    VIEWS = 2
    """The method makes several views of the images, or defines the loss. A combination has at most one such method."""
    NORMALISED = 3
    """The method applies the same change to every view, after normalisation."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Batch:
    """The images and labels of one training step, with everything a method may need to turn them into a loss.

    Attributes:
        views: the `(N, C, H, W)` tensors that the model will be fed. There is one until a method makes more. They are
            uint8 or floats in [0, 1] before normalisation, and floats after it.
        targets: `(N, K)` float32 soft targets in [0, 1].
        model: the network being trained.
        criterion: the classification loss, called as `criterion(logits, targets)`.
        generator: the source of all random draws. None stands for torch's global generator.
        mean: the per-channel mean that `normalised()` subtracts, or None to scale to [0, 1] only.
        std: the per-channel standard deviation that it divides by.
        images: the `(N, C, H, W)` input images, not normalised. If a method at `Stage.IMAGES` changes the targets,
            they become that method's output, so that they always match the targets.
        mixing: False once the user has turned mixing off.
        multi_label: whether each logit goes through a sigmoid, instead of all through one softmax.
        is_normalised: whether `views` have been normalised.
        plan: any value that a method wants to pass from its `views` to its `logits`.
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
        """Return a copy of the batch with some fields replaced.

        Args:
            **changes: the new value of each field, such as `views` or `targets`.

        Returns:
            A new batch, which shares all other fields with this one.
        """
        return dataclasses.replace(self, **changes)

    @property
    def only_view(self) -> Tensor:
        """The batch's single `(N, C, H, W)` view, for a method that makes several views from one."""
        if len(self.views) != 1:
            raise ValueError("two methods in this combination each make several views: use only one of them")
        return self.views[0]

    def normalised(self) -> Self:
        """Normalise the views with `mean` and `std`, unless that has been done already.

        Returns:
            A batch whose views are the `(N, C, H, W)` float tensors that the model reads.
        """
        if self.is_normalised:
            return self
        return self.replace(views=[normalise(view, self.mean, self.std) for view in self.views], is_normalised=True)

    def predict(self, images: Tensor) -> Tensor:
        """Run the model and return its logits.

        Args:
            images: normalised `(N, C, H, W)` float images.

        Returns:
            `(N, K)` logits in at least float32. With two exclusive classes, a single logit z is returned as (0, z).
        """
        logits = read_logits(self.model(images))
        return expand_binary_logits(logits) if self.targets.shape[1] == 2 and not self.multi_label else logits


class CachedBatch(NamedTuple):
    """The head's logits in one training step on cached views.

    Attributes:
        logits: an `(N, K)` float tensor for the clean images, and then one for each of their cached views. If
            those keep the labels, two more follow, which move each image's features as other images' views did.
        targets: the `(N, K)` float32 soft targets of each of those.
        criterion: the classification loss, called as `criterion(logits, targets)`.
        multi_label: whether each logit goes through a sigmoid, instead of all through one softmax.
    """

    logits: list[Tensor]
    targets: list[Tensor]
    criterion: Loss
    multi_label: bool


class Method:
    """The base class of training methods. By itself it is the baseline: subclass it and override what differs.

    A training step calls `views`, normalises the views, and then calls `last`, `logits` and `loss`. The attributes
    describe the method to the trainer, the time estimate and the verdict of a comparison. On a frozen backbone,
    `cached_views` makes a few views of each image once, and `cached_loss` trains a head on them.
    """

    stage: Stage = Stage.IMAGES
    cost: float = 1.0
    """The time that one training step takes, as a multiple of the baseline's."""
    needs_dual_norm: bool = False
    """Whether the trainer should give the network auxiliary norm layers, for `with mw.auxiliary(batch.model)`."""
    decays_norms: bool = True
    """Whether weight decay applies to the parameters of norm layers."""
    resembles: Mapping[str, Sequence[str]] | None = {}
    """A map from each operation to the names of the test corruptions that it resembles, or None if that is unknown."""
    regulariser: bool = False
    """Whether the method helps by reducing overfitting, so that a short run underestimates it."""
    mixes: bool = False
    """Whether the method mixes labels. Such a method stops mixing when `batch.mixing` is False."""
    needs_several_views: bool = False
    """Whether `cached_loss` sets an image's views against each other, so that one view does not show its worth."""
    cached_views_note: str = ""
    """How the method differs on cached views, for the report. It completes "On cached views, <name> …"."""

    def __init_subclass__(cls) -> None:
        """Move a subclass that overrides `logits` or `loss` to `Stage.VIEWS`, the only stage that is asked for them.

        One that overrides either of them or `last` has no cached views, unless it defines them itself.
        """
        parent = next(base for base in cls.__bases__ if issubclass(base, Method))
        changes_step = (cls.last, cls.logits, cls.loss) != (parent.last, parent.logits, parent.loss)
        if changes_step and cls.cached_views is parent.cached_views:
            cls.cached_views = lambda self: None  # type: ignore[method-assign]
        if (cls.logits, cls.loss) != (parent.logits, parent.loss):
            if "stage" not in vars(cls) and cls.stage is not Stage.NORMALISED:
                cls.stage = Stage.VIEWS
            if cls.stage in (Stage.IMAGES, Stage.NORMALISED):
                raise TypeError(f"{cls.__name__} overrides logits or loss, so its stage must be Stage.VIEWS")

    def views(self, batch: Batch) -> Batch:
        """Make the views that the model will be fed. By default the batch is returned unchanged.

        Args:
            batch: the current batch. Its views are normalised floats at `Stage.NORMALISED`, and otherwise uint8 or
                floats in [0, 1].

        Returns:
            The batch with new `views`, new `targets` or both, usually from `batch.replace`.
        """
        return batch

    def last(self, batch: Batch) -> Batch:
        """Change the batch after every part of a combination has made its views. By default it is left unchanged.

        Args:
            batch: the current batch, whose views are normalised floats.

        Returns:
            The batch that the model will be fed.
        """
        return batch

    def logits(self, batch: Batch) -> list[Tensor]:
        """Run the model. By default all views go through one forward pass, and so share BatchNorm statistics.

        Args:
            batch: the final batch, whose views are normalised floats.

        Returns:
            One `(N, K)` float tensor of logits for each view.
        """
        all_views = torch.cat(list(batch.views)) if len(batch.views) > 1 else batch.views[0]
        return list(batch.predict(all_views).tensor_split(len(batch.views)))

    def loss(self, logits: list[Tensor], batch: Batch) -> tuple[Tensor, dict[str, Tensor]]:
        """Compute the training loss. By default it is the classification loss of the first view.

        Args:
            logits: one `(N, K)` float tensor for each view, as `logits` returned them.
            batch: the batch that the logits were computed from.

        Returns:
            The scalar loss, and a dict of its unweighted terms by name, for logging.
        """
        loss = batch.criterion(logits[0], batch.targets)
        return loss, {"classification": loss}

    def cached_views(self) -> "Sequence[Method] | None":
        """Say how the method makes views that pass through a frozen backbone once. By default, by its own `views`.

        Each view is made from a batch of two: the image, and a partner from its fold to mix it with. The first image
        of the first view is cached, with its target. `batch.model` cannot be used.

        Returns:
            The methods whose `views` make the cached views, in turn. None means that the method needs the network at
            every step, which is the default for a subclass that overrides `last`, `logits` or `loss`.
        """
        return [self]

    def cached_loss(self, batch: CachedBatch) -> tuple[Tensor, dict[str, Tensor]]:
        """Compute the loss on cached views. By default it is the mean classification loss of the images and the views.

        Args:
            batch: the logits and targets of the clean images and of all their views.

        Returns:
            The scalar loss, and a dict of its unweighted terms by name, for logging.
        """
        loss = batch.criterion(torch.cat(batch.logits), torch.cat(batch.targets))
        return loss, {"classification": loss}

    def join(self, other: "Method") -> "Method | None":
        """Merge this method with another part of the same combination, where the two should act as one.

        Args:
            other: the other part.

        Returns:
            One method that replaces both, or None if they act separately, which is the default.
        """
        return None

    def setting_values(self, setting: str) -> set[Any]:
        """Return the values that this method's transforms hold for a setting of `Objective`.

        Args:
            setting: the name of the setting, such as "num_classes" or "mean".

        Returns:
            The distinct values. The set is empty if no transform has the setting.
        """
        return set()

    def for_preview(self) -> "Method":
        """Return a version of the method that shows its range of effects on a few images. It is only for previews."""
        return self

    def __repr__(self) -> str:
        settings = [f"{name}={value!r}" for name, value in vars(self).items() if isinstance(value, int | float | str)]
        if not settings:
            return type(self).__name__
        return f"{type(self).__name__}({', '.join(settings)})"


def carried_values(transforms: Iterable[Any], setting: str) -> set[Any]:
    """Collect the values that transforms hold for a setting, to implement `Method.setting_values`.

    Args:
        transforms: the transforms to read.
        setting: the name of an attribute, such as "num_classes".

    Returns:
        The distinct values. A missing attribute, None and 0 all count as not set.
    """
    values = (getattr(transform, setting, None) for transform in transforms)
    return {value for value in values if value}
