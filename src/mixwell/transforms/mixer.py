"""The base class of the methods that mix two samples. It handles partners, probability and targets."""

import warnings
import weakref
from collections.abc import Sequence
from typing import Any, ClassVar, Protocol

import numpy as np
import torch
from torch import Tensor

from mixwell import checks, kernels
from mixwell.checks import Array
from mixwell.compiled import compiled
from mixwell.nn.targets import check_labels, to_targets
from mixwell.rng import draw_rng
from mixwell.transforms.base import P, Transform
from mixwell.transforms.batch import LazyBatch
from mixwell.transforms.conversions import restore_type
from mixwell.transforms.inputs import Forms, Inputs
from mixwell.transforms.plans import Plan

PARTNERS = ("derangement", "permutation", "pairs")
_DERANGEMENT, _PAIRS = PARTNERS.index("derangement"), PARTNERS.index("pairs")
_BLENDING_REASON = "a blend of two of them has no meaning. For segmentation masks, use CutMix."
_UNMIXED_BATCHES_BEFORE_WARNING = 3  # The last batch of an epoch may well have one image.
# These records are kept outside the mixers, so that using a mixer never changes its state.
_unmixed_batches: weakref.WeakKeyDictionary[object, int] = weakref.WeakKeyDictionary()
_constant_inputs: weakref.WeakKeyDictionary[object, set[Any]] = weakref.WeakKeyDictionary()


class Pairing(Protocol):
    """A plan that gives each sample a partner and a λ, which is the weight of the sample itself in the mix."""

    @property
    def partners(self) -> Array: ...
    @property
    def lam(self) -> Array: ...


def mix_targets(
    labels: Tensor,
    plan: Pairing,
    *,
    num_classes: int | None = None,
    label_smoothing: float = 0.0,
    multi_label: bool | None = None,
) -> Tensor:
    """Mix labels to match the images that the same plan mixes.

    Args:
        labels: Integer class indices of shape `(N,)`, or soft or multi-hot labels of shape `(N, K)` in [0, 1].
        plan: A `MixupPlan`, `BoxPlan` or `MaskPlan`.
        num_classes: The number of classes. Required for class indices, but not for `(N, K)` labels.
        label_smoothing: The fraction of each label that is spread over all classes, in [0, 1].
        multi_label: Whether the columns of `(N, K)` labels are independent. Smoothing then moves each towards 0.5, and
            NaN marks an unknown label. By default, a batch is smoothed so if a row sums to 0 or to more than 1.

    Returns:
        Soft targets, float32 of shape `(N, K)`.
    """
    if not hasattr(plan, "lam"):
        raise TypeError(
            f"plan must be a MixupPlan, a BoxPlan or a MaskPlan, got {type(plan).__name__}. "
            "To replay any other plan, pass it to its transform as plan=."
        )
    check_labels(labels, len(plan.partners))
    targets = to_targets(labels, num_classes, label_smoothing=label_smoothing, multi_label=multi_label)
    return kernels.mixup(targets, plan.partners, plan.lam)


class Mixer(Transform[P]):
    """The base class of transforms that mix the samples of a batch: `images, targets = mixer(images, labels)`.

    Labels are class indices of shape `(N,)`, or soft or multi-hot labels of shape `(N, K)`. The targets are float32 of
    shape `(N, K)`. A second batch of images is mixed like the first. Any other input that has numbers for each image is
    rejected, unless `passthrough` names it. Text, such as file names, passes through.

    Args:
        num_classes: The number of classes. Required for class indices, but not for `(N, K)` labels.
        p: The probability of mixing, for the batch or for each sample. Set `mixer.p = 0` to turn mixing off.
        per_sample: Whether to draw for each sample instead of once for the batch.
        partners: How samples are paired. "derangement" never pairs a sample with itself. "permutation" is a plain
            shuffle, which pairs one sample per batch with itself on average. "pairs" mixes sample i with sample N - 1 -
            i, and the two share a draw.
        label_smoothing: The fraction of each label that is spread over all classes, in [0, 1].
        multi_label: Whether the columns of `(N, K)` labels are independent. Smoothing then moves each towards 0.5, and
            NaN marks an unknown label. By default, a batch is smoothed so if a row sums to 0 or to more than 1.
        passthrough: The inputs to return unmixed, each as a dict key, a field name or a position counted from 0.
    """

    forms: ClassVar[Forms] = Forms.BATCH
    mixes = True
    moves_masks: bool = True
    regression: bool = False
    multi_label: bool | None = None

    def __init__(
        self,
        *,
        num_classes: int | None,
        p: float,
        per_sample: bool,
        partners: str,
        label_smoothing: float,
        multi_label: bool | None = None,
        passthrough: Sequence[str | int] = (),
    ) -> None:
        super().__init__()
        self.num_classes = None if num_classes is None else checks.integer("num_classes", num_classes, 1)
        self.p = checks.number("p", p, 0, 1)
        self.per_sample = checks.flag("per_sample", per_sample)
        self.partners = checks.choice("partners", partners, PARTNERS)
        self.label_smoothing = checks.number("label_smoothing", label_smoothing, 0, 1)
        if multi_label is not None:  # These defaults stay on the class, which keeps the hashes in run folders.
            self.multi_label = checks.flag("multi_label", multi_label)
        if check_passthrough(passthrough):
            self.passthrough = tuple(passthrough)

    def draw(self, shape: Sequence[int], *, generator: torch.Generator | None = None) -> P:
        return self._draw_and_count(tuple(shape), draw_rng(generator))

    def _draw_and_count(self, shape: tuple[int, ...], rng: np.random.Generator) -> P:
        plan = self._draw(shape, rng)
        if self.p:
            warn_if_never_mixed(self, shape[0])
        return plan

    def mix_images(self, images: Tensor, plan: P) -> Tensor:
        """Mix a batch of images according to a plan.

        Args:
            images: A batch of the shape for which the plan was drawn, as uint8 or as floats of any range.
            plan: A plan from this mixer's `draw`.

        Returns:
            The mixed images, with the shape and dtype of the input.
        """
        raise NotImplementedError

    def _mix_in_place(self, images: Tensor, plan: P) -> Tensor:
        """Do as `mix_images` for a drawn plan, but overwrite the images if that saves a pass over them."""
        return self.mix_images(images, plan)

    def mix_masks(self, masks: Tensor, plan: P) -> Tensor:
        """Mix segmentation masks in the same way as their images.

        Args:
            masks: Masks of shape `(N, ..., H, W)` and any dtype.
            plan: The plan with which the images are mixed.

        Returns:
            The mixed masks, with the shape and dtype of the input.
        """
        return self.mix_images(masks, plan)

    def mix_targets(self, targets: Tensor, plan: Any) -> Tensor:
        """Mix targets with the λ of each sample.

        Args:
            targets: float32 targets of shape `(N, ...)`.
            plan: The plan with which the images are mixed.

        Returns:
            The mixed targets, with the shape and dtype of the input.
        """
        if not targets.is_floating_point():  # The weighted mean of two class indices would be a third class.
            raise TypeError(
                f"targets must be floats, got {targets.dtype}. Convert class indices first, with "
                "torch.nn.functional.one_hot(labels, num_classes).float()"
            )
        return kernels.mixup(targets, plan.partners, plan.lam)

    def _draw_pairs(self, batch_size: int, rng: np.random.Generator) -> tuple[Array, Array, Array]:
        """Return each sample's partner, the index of the draw that it uses, and whether each draw is applied."""
        order = np.arange(batch_size) if self.partners == "pairs" else rng.permutation(batch_size)
        uniform = rng.random(batch_size if self.per_sample else 1)
        return _pair_up(order, uniform, float(self.p), PARTNERS.index(self.partners), bool(self.per_sample))

    def _run(self, batch: LazyBatch, rng: Any, plan: Any) -> Plan:
        """Only draw. That is all a pipeline asks of a mixer without labels, when it draws a plan in advance."""
        return self._draw(batch.shape, rng)

    def _transform(self, inputs: Inputs, rng: Any, plan: Any) -> Plan:
        if inputs.is_single:
            raise TypeError(
                f"{type(self).__name__} mixes a batch of tensors, got one image. Use it after the DataLoader."
            )
        inputs.finish_masks()  # What an earlier step moved as a mask may turn out to be labels or other images.
        images, is_own = inputs.batch.current()
        may_overwrite = is_own and plan is None  # Only a plan that was drawn is known to use each partner once.
        if plan is None:
            plan = self._draw_and_count(tuple(images.shape), rng)
        labels_index = inputs.find_labels(dense=self.regression)
        other_images = (
            {} if labels_index is None else inputs.take_other_images(labels_index, blend=not self.moves_masks)
        )
        reason = "it cannot cut them along with the images" if self.moves_masks else _BLENDING_REASON
        inputs.reject_spatial_targets(reason, masks=not self.moves_masks, labels_index=labels_index)
        masks = inputs.masks if self.moves_masks else []
        # Masks alone need no labels, unless num_classes and another tensor suggest labels under an unknown key.
        if labels_index is None and (not masks or (self.num_classes and inputs.has_other_tensors)):
            raise ValueError(
                f"{type(self).__name__} needs labels. Pass them after the images, or in a dict under 'labels'. "
                "To mix images alone, draw a plan with draw() and apply it with mixwell.functional."
            )
        if labels_index is not None:
            check_labels(inputs[labels_index], inputs.batch.count)
        if not inputs.is_plain:
            inputs.reject_unmixed_rows(labels_index, _constant_inputs.setdefault(self, set()))

        inputs.batch.start_from(self._mix_in_place(images, plan) if may_overwrite else self.mix_images(images, plan))
        for batch in masks:
            batch.start_from(self.mix_masks(batch.current()[0], plan))
        for index, other in other_images.items():
            inputs[index] = restore_type(self.mix_images(other, plan), inputs[index])
        if labels_index is not None:
            labels = inputs[labels_index]
            if not self.regression:
                labels = to_targets(
                    labels, self.num_classes, label_smoothing=self.label_smoothing, multi_label=self.multi_label
                )
            inputs[labels_index] = self.mix_targets(labels.float(), plan)
        return plan


def check_passthrough(passthrough: Sequence[str | int]) -> tuple[str | int, ...]:
    """Validate the `passthrough` argument of a mixer, and return it as a tuple."""
    if not isinstance(passthrough, list | tuple) or not all(type(name) in (str, int) for name in passthrough):
        raise TypeError(f"passthrough must be a list of keys or positions, such as ['index'], got {passthrough!r}")
    return tuple(passthrough)


def warn_if_never_mixed(method: object, batch_size: int) -> None:
    """Warn once if a method gets one batch of a single image after another, since no image then has a partner.

    Args:
        method: The mixer or training method, for which the batches are counted.
        batch_size: The number of images in the current batch.
    """
    count = _unmixed_batches.get(method, 0)
    if count == _UNMIXED_BATCHES_BEFORE_WARNING or (count == 0 and batch_size != 1):
        return
    _unmixed_batches[method] = count + 1 if batch_size == 1 else 0
    if _unmixed_batches[method] == _UNMIXED_BATCHES_BEFORE_WARNING:
        warnings.warn(
            "every batch has one image, so nothing is being mixed. Images are mixed only within a batch, and not "
            "across steps of gradient accumulation: use a batch size of at least 2.",
            stacklevel=3,
        )


def draw_lam(alpha: float, applied: Array, rng: np.random.Generator) -> Array:
    """Draw mixing weights λ ~ Beta(α, α).

    Args:
        alpha: The α of the distribution. 0 gives λ = 1.
        applied: A bool array of shape `(draws,)`. λ is 1 where it is false.
        rng: The source of randomness.

    Returns:
        A float64 array of shape `(draws,)`, in [0, 1].
    """
    return _where_applied(rng.beta(alpha, alpha, len(applied)), applied) if alpha else np.ones(len(applied))


@compiled
def _where_applied(lam: Array, applied: Array) -> Array:
    for n in range(len(lam)):
        if not applied[n]:
            lam[n] = 1
    return lam


@compiled
def _pair_up(order: Array, uniform: Array, p: float, mode: int, per_sample: bool) -> tuple[Array, Array, Array]:
    count = len(order)
    partners, draw_index, applied = (
        np.empty(count, np.int64),
        np.zeros(count, np.int64),
        np.empty(len(uniform), np.bool_),
    )
    for n in range(count):
        if mode == _DERANGEMENT:  # One random cycle has no fixed point, and gives each image a uniformly drawn partner.
            partners[order[n - 1]] = order[n]
        else:
            partners[n] = count - 1 - n if mode == _PAIRS else order[n]
        if per_sample:
            draw_index[n] = min(n, count - 1 - n) if mode == _PAIRS else n
    for n in range(len(uniform)):
        applied[n] = uniform[n] < p
    return partners, draw_index, applied
