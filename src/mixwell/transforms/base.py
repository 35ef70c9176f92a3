"""The base classes of all transforms. A transform first draws a plan, and then applies it."""

import dataclasses
import inspect
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar, Generic, Self, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from mixwell.checks import Array, PerChannel
from mixwell.nn.modules import run_eagerly
from mixwell.rng import draw_rng
from mixwell.transforms.inputs import Inputs


@dataclasses.dataclass(frozen=True, eq=False)
class Plan:
    """An immutable record of every random choice for one batch. Its fields accept lists, arrays and CPU tensors."""

    @classmethod
    def _from_sampler(cls, *arrays: Array) -> Self:
        """Build a plan without copying or validating, since a sampler's arrays are contiguous and valid already."""
        plan = object.__new__(cls)
        for name, array in zip(cls.__dataclass_fields__, arrays, strict=True):
            array.setflags(write=False)
            vars(plan)[name] = array
        return plan

    def _freeze(self, **dtypes: type) -> None:
        """Replace each named field with a read-only, contiguous copy of the given dtype."""
        for name, dtype in dtypes.items():
            values = np.asarray(getattr(self, name))
            if dtype is np.bool_:
                if values.dtype != np.bool_ and not np.isin(values, (0, 1)).all():
                    raise ValueError(f"{type(self).__name__}.{name} must hold only True and False, or 1 and 0")
            elif values.size and not np.can_cast(values.dtype, dtype, "same_kind"):
                expected = "integers" if dtype is np.int64 else "numbers"
                raise TypeError(f"{type(self).__name__}.{name} must hold {expected}, got {values.dtype}")
            array: Array = values.astype(dtype, order="C")
            array.flags.writeable = False
            object.__setattr__(self, name, array)

    def to_dict(self) -> dict[str, Any]:
        """Convert the plan to plain lists, ready for JSON.

        Returns:
            The fields by name. `type(plan)(**plan.to_dict())` is equal to the plan.
        """
        return {name: np.asarray(value).tolist() for name, value in vars(self).items()}

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and isinstance(other, Plan) and self.to_dict() == other.to_dict()


P = TypeVar("P", bound=Plan)


class Transform(nn.Module, Generic[P]):
    """An augmentation that holds settings but no random state.

    Call it like a torchvision transform, with the images and any labels or masks, either as separate arguments or as
    one tuple, list or dict. It returns the same structure. A list of samples is collated first, so a transform can be
    the `collate_fn` of a DataLoader.
    """

    takes_one_image: ClassVar[bool] = True
    passthrough: tuple[str | int, ...] = ()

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
        if not self.training and plan is None:
            run_eagerly(warnings.warn)(
                f"{type(self).__name__} is in eval mode, but a transform augments in every mode. Do not call it on "
                "validation images. For test-time augmentation, call its train() first."
            )
        return run_eagerly(self._call)(inputs, generator, plan)

    def _call(self, arguments: tuple[Any, ...], generator: torch.Generator | None, plan: P | None) -> Any:
        name = type(self).__name__
        inputs = Inputs(arguments, name, takes_one_image=self.takes_one_image, passthrough=self.passthrough)
        return self._draw_and_transform(inputs, generator) if plan is None else self._transform(inputs, plan)

    def _draw_and_transform(self, inputs: Inputs, generator: torch.Generator | None) -> Any:
        return self._transform(inputs, self.draw(inputs.images.shape, generator=generator))

    def _draw(self, shape: tuple[int, ...], rng: np.random.Generator) -> P:
        """Return a random plan for a batch of this shape."""
        raise NotImplementedError

    def _transform(self, inputs: Inputs, plan: P) -> Any:
        """Apply `plan` to the inputs, and return them in their original structure."""
        raise NotImplementedError

    def extra_repr(self) -> str:
        names = inspect.signature(type(self)).parameters
        return format_settings(self, [name for name in names if name != "passthrough" or self.passthrough])


class ImageTransform(Transform[P]):
    """A transform that augments each image independently, keeps its label, and can normalise in the same pass."""

    mean: tuple[float, ...] | None
    std: tuple[float, ...] | None
    no_masks_reason: ClassVar[str] = "it would move the pixels of the image but not its annotations"

    @property
    def resembles(self) -> Mapping[str, Sequence[str]]:
        """A mapping from each operation that resembles test corruptions to the names of those corruptions."""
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
        return self._render(images, self.draw(images.shape, generator=generator), mean, std)

    def _render(self, images: Tensor, plan: P, mean: PerChannel | None, std: PerChannel | None) -> Tensor:
        """Apply `plan` to a batch, and normalise the result if `mean` and `std` are given."""
        raise NotImplementedError

    def _draw_and_transform(self, inputs: Inputs, generator: torch.Generator | None) -> Any:
        inputs.reject_spatial_targets(self.no_masks_reason)
        return inputs.rebuild(self.augment(inputs.images, generator, self.mean, self.std))

    def _transform(self, inputs: Inputs, plan: P) -> Any:
        inputs.reject_spatial_targets(self.no_masks_reason)
        return inputs.rebuild(self._render(inputs.images, plan, self.mean, self.std))


def format_settings(method: object, names: Iterable[str]) -> str:
    """Return the named attributes of `method` as keyword arguments, such as "alpha=1.0, p=0.5"."""
    return ", ".join(f"{name}={getattr(method, name)!r}" for name in names)


def check_plan_type(plan: object, plan_type: type[Plan]) -> None:
    """Raise a TypeError unless `plan` is an instance of `plan_type`."""
    if not isinstance(plan, plan_type):
        raise TypeError(f"plan must be a {plan_type.__name__}, got {type(plan).__name__}")
