"""The base classes of all transforms. A transform first draws a plan, and then applies it."""

import enum
import functools
import inspect
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, ClassVar, Generic

import numpy as np
import torch
from torch import Tensor, nn

from mixwell import checks
from mixwell.checks import Array, PerChannel
from mixwell.nn.modules import run_eagerly
from mixwell.pixels import check_images, check_mean_std
from mixwell.rng import draw_rng
from mixwell.transforms.batch import LazyBatch, same_sizes
from mixwell.transforms.inputs import Forms, Inputs
from mixwell.transforms.nested_inputs import NestedInputs
from mixwell.transforms.plans import ImagePlans, P, Plan, check_plan_type


class Masks(enum.IntEnum):
    """What a transform does with the masks that come with its images."""

    KEEP = 0  # It moves no pixels.
    MOVE = 1
    REJECT = 2


class Transform(nn.Module, Generic[P]):
    """An augmentation that holds settings but no random state.

    Call it like a torchvision transform, with the images and any labels or masks, either as separate arguments or as
    one tuple, list or dict. It returns the same structure. A list of images becomes a batch. A list of samples is
    collated first, so a transform can be the `collate_fn` of a DataLoader.
    """

    # A subclass defines `_draw` and `_apply_plan`. Every call then takes the one path through the methods below.
    forms: ClassVar[Forms] = Forms.ANY
    takes_any_sizes: ClassVar[bool] = False
    no_masks_reason: ClassVar[str] = "it would move the pixels of the image but not its annotations"
    setting_checks: ClassVar[Mapping[str, Callable[[str, Any], Any]]] = {}
    """The function that validates each of these settings whenever it is set, as a schedule may do between epochs."""
    masks = Masks.REJECT
    passthrough: tuple[str | int, ...] = ()
    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None
    keeps_size = True
    """Whether every image comes out with the size that it had."""
    is_random = True
    """Whether it makes any random choice."""
    mixes = False
    """Whether it mixes the images of a batch with each other."""
    gives_views = False
    """Whether it returns a list of batches in place of the images."""
    runs_user_code = False
    """Whether it calls code that mixwell does not know."""
    replaces: str | None = None
    """The transform of another library for which it stands in."""

    def __setattr__(self, name: str, value: Any) -> None:
        check = self.setting_checks.get(name)
        super().__setattr__(name, value if check is None else check(name, value))

    @property
    def normalises(self) -> bool:
        """Whether it subtracts a mean and divides by a standard deviation."""
        return self.mean is not None

    @property
    def gives_floats(self) -> bool:
        """Whether it converts uint8 images to floats."""
        return self.normalises

    def draw(self, shape: Sequence[int], *, generator: torch.Generator | None = None) -> P:
        """Draw the random choices for one batch.

        Args:
            shape: The shape of the batch, `(N, ..., H, W)`.
            generator: The source of randomness. Defaults to torch's global generator.

        Returns:
            The plan, which can be passed to the transform as `plan=` or to its function in `mixwell.functional`.
        """
        return self._draw(tuple(shape), draw_rng(generator))

    def forward(self, *inputs: Any, generator: torch.Generator | None = None, plan: P | None = None) -> Any:
        """Draw a plan and apply it, or replay a given plan.

        Args:
            *inputs: The images and any labels or masks, as separate arguments or as one tuple, list or dict.
            generator: The source of randomness. Defaults to torch's global generator.
            plan: A plan to replay instead of drawing a new one.

        Returns:
            The transformed inputs, in the structure and types in which they were passed.
        """
        if not self.training and plan is None and self.is_random:
            run_eagerly(warnings.warn)(
                f"{type(self).__name__} is in eval mode, but a transform augments in every mode. Do not call it on "
                "validation images. For test-time augmentation, call its train() first."
            )
        return run_eagerly(self._call)(inputs, generator, plan)

    def _call(self, arguments: tuple[Any, ...], generator: torch.Generator | None, plan: P | None) -> Any:
        inputs = self._read_inputs(arguments)
        self._transform(inputs, draw_rng(generator) if plan is None and self.is_random else None, plan)
        return inputs.rebuild()

    def _read_inputs(self, arguments: tuple[Any, ...]) -> Inputs:
        name = type(self).__name__
        if not self.passthrough and Inputs.are_plain(arguments, self.forms):
            return Inputs(arguments, name, self.forms)
        return NestedInputs(arguments, name, self.forms, self.passthrough)

    def _transform(self, inputs: Inputs, rng: Any, plan: Any) -> Plan:
        """Transform the images and their masks. The plan is drawn from `rng` unless it is given, and is returned."""
        if inputs.is_plain:
            return self._run(inputs.batch, rng, plan)
        if self.masks is not Masks.KEEP:
            inputs.reject_spatial_targets(self.no_masks_reason, masks=self.masks is Masks.REJECT)
        inputs.reject_second_image()
        masks = inputs.masks if self.masks is Masks.MOVE else []
        for batch in masks:
            batch.kind_of_images = inputs.batch.kind
        plan = self._run(inputs.batch, rng, plan)
        for batch in masks:
            self._run(batch, rng, plan)
        return plan

    def _run(self, batch: LazyBatch, rng: Any, plan: Any) -> Plan:
        """Add the transform to a batch, with its own normalisation. The arguments are as for `_transform`."""
        if batch.is_mask and self.masks is Masks.KEEP:
            return plan
        plan = self._draw_and_apply(batch, rng, plan)
        if self.mean is not None and not batch.is_blank:
            batch.check()
            batch.normalise(self.mean, self.std)
        return plan

    def _draw_and_apply(self, batch: LazyBatch, rng: Any, plan: Any) -> Plan:
        batch.check()
        if isinstance(plan, ImagePlans) or (batch.size is None and not self.takes_any_sizes):
            return self._draw_and_apply_each(batch, rng, plan)
        if batch.size is not None and not batch.is_mask:
            self._check_shape(batch.shape)
        if plan is None:
            plan = self._draw_for(batch, rng)
        if not (batch.is_blank and self.keeps_size):
            self._apply_plan(batch, plan)
        return plan

    def _draw_and_apply_each(self, batch: LazyBatch, rng: Any, plan: Any) -> Plan:
        if plan is not None:
            check_plan_type(plan, ImagePlans)
            if len(plan.images) != batch.count:
                raise ValueError(f"this plan is for {len(plan.images)} images, got {batch.count}")
        plans = [None] * batch.count if plan is None else plan.images
        return ImagePlans(batch.apply_to_each(lambda n, image: self._draw_and_apply(image, rng, plans[n])))

    def _check_shape(self, shape: tuple[int, ...]) -> None:
        check_frames(shape)

    def _draw_for(self, batch: LazyBatch, rng: np.random.Generator) -> P:
        return self._draw(batch.shape, rng)

    def _draw(self, shape: tuple[int, ...], rng: np.random.Generator) -> P:
        """Return a random plan for a batch of this shape."""
        raise NotImplementedError

    def _apply_plan(self, batch: LazyBatch, plan: P) -> None:
        """Add the stages that a plan describes to a batch."""
        raise NotImplementedError

    def extra_repr(self) -> str:
        names = inspect.signature(type(self)).parameters
        unset = {"passthrough", "multi_label"} - vars(self).keys()  # Run folders know a transform by this text.
        return format_settings(self, [name for name in names if name not in unset])


class ImageTransform(Transform[P]):
    """A transform that augments each image independently and keeps its label, so that it can be a training method."""

    @property
    def resembles(self) -> Mapping[str, Sequence[str]] | None:
        """A mapping from each operation that resembles test corruptions to their names, or None if that is unknown."""
        return {}

    def augment(
        self,
        images: Tensor,
        generator: torch.Generator | None,
        mean: PerChannel | None = None,
        std: PerChannel | None = None,
    ) -> Tensor:
        """Augment a batch with a new draw, using the given `mean` and `std` instead of the transform's.

        Args:
            images: Images of shape `(N, C, H, W)` or clips of shape `(N, T, C, H, W)`, as uint8 or as floats in [0, 1].
            generator: The source of randomness, or None for torch's global generator.
            mean: The mean to subtract, on the scale of [0, 1], as one number or one per channel. Pass it together with
                `std` to normalise the output.
            std: The standard deviation to divide by, in the same form as `mean`.

        Returns:
            The augmented images, with the shape and dtype of the input. With `mean` and `std` they are normalised, and
                uint8 input gives float32.
        """

        def apply(batch: LazyBatch) -> None:
            self._draw_and_apply(batch, draw_rng(generator), None)
            batch.check()
            if batch.shape != images.shape:
                raise ValueError(
                    f"as a training method, {type(self).__name__} must keep the shape {tuple(images.shape[1:])} of an "
                    f"image, got {batch.shape[1:]}"
                )
            batch.convert(images.dtype)

        return transform_tensor(images, apply, mean, std)


class SizedTransform(ImageTransform[P]):
    """A transform that takes images of different sizes together, since it draws from each image's own size."""

    takes_any_sizes = True
    masks = Masks.MOVE
    no_masks_reason = "it moves masks with the pixels, but not coordinates"

    def _draw_for(self, batch: LazyBatch, rng: np.random.Generator) -> P:
        return self._draw_for_sizes(batch.sizes, rng)

    def _draw(self, shape: tuple[int, ...], rng: np.random.Generator) -> P:
        check_frames(shape)
        return self._draw_for_sizes(same_sizes(shape[0], shape[-2:]), rng)

    def _draw_for_sizes(self, sizes: Array, rng: np.random.Generator) -> P:
        """Return a random plan for images whose heights and widths are the rows of `sizes`."""
        raise NotImplementedError


def transform_tensor(
    images: Tensor, apply: Callable[[LazyBatch], object], mean: PerChannel | None, std: PerChannel | None
) -> Tensor:
    """Return images or clips after `apply` has added its stages, normalised if `mean` and `std` are given."""
    check_images(images)
    check_frames(tuple(images.shape))
    mean, std = _checked_mean_std(checks.hashable("mean", mean), checks.hashable("std", std))
    batch = LazyBatch(images.as_subclass(Tensor) if type(images) is not Tensor else images)
    apply(batch)
    if mean is not None:
        batch.check()
        batch.normalise(mean, std)
    return batch.tensor()


_checked_mean_std = functools.lru_cache(maxsize=64)(check_mean_std)


@functools.lru_cache(maxsize=256)
def check_frames(shape: tuple[int, ...]) -> None:
    """Raise a ValueError unless this is the shape of a batch of images or of clips, with the channels first."""
    if len(shape) not in (4, 5) or 0 in shape[-3:]:
        raise ValueError(f"images must have shape (N, C, H, W) or (N, T, C, H, W), got {shape}")
    if shape[-3] > 4 and shape[-1] in (1, 3, 4):
        raise ValueError(
            f"image tensors must have shape (..., C, H, W), got {shape}. "
            "If the channels are last, permute them to come before H and W."
        )
    if len(shape) == 5 and shape[1] in (1, 3) and shape[2] > 4:
        raise ValueError(f"clips must have shape (N, T, C, H, W), got {shape}. Swap the C and T axes.")


def format_settings(method: object, names: Iterable[str]) -> str:
    """Return the named attributes of `method` as keyword arguments, such as "alpha=1.0, p=0.5"."""
    return ", ".join(f"{name}={getattr(method, name)!r}" for name in names)
