"""What all methods share: a transform draws a plan, then applies it."""

import dataclasses
import inspect
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar, Generic, Self, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from mixwell.checks import Array, PerChannel
from mixwell.nn.modules import outside_graph
from mixwell.rng import draw_rng
from mixwell.transforms.inputs import Inputs


@dataclasses.dataclass(frozen=True, eq=False)
class Plan:
    """A frozen record of every random choice for one batch. Fields accept lists, arrays and CPU tensors."""

    @classmethod
    def _drawn(cls, *arrays: Array) -> Self:
        """A sampler's own dense arrays are right by construction, so they skip the copies and the checks."""
        plan = object.__new__(cls)
        for name, array in zip(cls.__dataclass_fields__, arrays, strict=True):
            array.setflags(write=False)
            vars(plan)[name] = array
        return plan

    def _freeze(self, **dtypes: type) -> None:
        for name, dtype in dtypes.items():
            given = np.asarray(getattr(self, name))
            if given.size and not np.can_cast(given.dtype, dtype, "same_kind"):
                wanted = "whole numbers" if dtype is np.int64 else "numbers"
                raise TypeError(f"{type(self).__name__}.{name} must hold {wanted}, got {given.dtype}")
            array: Array = given.astype(dtype, order="C")
            array.flags.writeable = False
            object.__setattr__(self, name, array)

    def to_dict(self) -> dict[str, Any]:
        """Plain lists, ready for JSON. `type(plan)(**plan.to_dict())` is the same plan."""
        return {name: np.asarray(value).tolist() for name, value in vars(self).items()}

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and isinstance(other, Plan) and self.to_dict() == other.to_dict()


P = TypeVar("P", bound=Plan)


class Transform(nn.Module, Generic[P]):
    """A method that holds settings and no random state.

    Call it as torchvision's transforms are called: with the images and whatever goes with them, as
    arguments or as one tuple, list or dict. A list of such samples is collated first, so it can be a
    DataLoader's `collate_fn`. The same structure comes back.
    """

    takes_one_image: ClassVar[bool] = True

    def draw(self, shape: Sequence[int], *, generator: torch.Generator | None = None) -> P:
        """Draw the plan for a batch of this shape: `(N, ..., H, W)`."""
        return self._draw(tuple(shape), draw_rng(generator))

    def forward(self, *inputs: Any, generator: torch.Generator | None = None, plan: P | None = None) -> Any:
        """Apply a fresh plan, or replay `plan`."""
        return outside_graph(self._call)(inputs, generator, plan)

    def _call(self, arguments: tuple[Any, ...], generator: torch.Generator | None, plan: P | None) -> Any:
        inputs = Inputs(arguments, type(self).__name__, takes_one_image=self.takes_one_image)
        return self._fresh(inputs, generator) if plan is None else self._transform(inputs, plan)

    def _fresh(self, inputs: Inputs, generator: torch.Generator | None) -> Any:
        return self._transform(inputs, self.draw(inputs.images.shape, generator=generator))

    def _draw(self, shape: tuple[int, ...], rng: np.random.Generator) -> P:
        raise NotImplementedError

    def _transform(self, inputs: Inputs, plan: P) -> Any:
        raise NotImplementedError

    def extra_repr(self) -> str:
        return describe(self, inspect.signature(type(self)).parameters)


class ImageTransform(Transform[P]):
    """A transform that changes each image by itself, keeps its label, and can normalise in the same pass."""

    mean: tuple[float, ...] | None
    std: tuple[float, ...] | None
    why_no_masks: ClassVar[str] = "it moves the pixels of the image alone"

    @property
    def resembles(self) -> Mapping[str, Sequence[str]]:
        """For each of its operations that is like some test corruptions, their names."""
        return {}

    def augment(
        self,
        images: Tensor,
        generator: torch.Generator | None,
        mean: PerChannel | None = None,
        std: PerChannel | None = None,
    ) -> Tensor:
        """A fresh draw on a batch, normalised as the caller says and not as the transform's own settings do."""
        return self._render(images, self.draw(images.shape, generator=generator), mean, std)

    def _render(self, images: Tensor, plan: P, mean: PerChannel | None, std: PerChannel | None) -> Tensor:
        raise NotImplementedError

    def _fresh(self, inputs: Inputs, generator: torch.Generator | None) -> Any:
        inputs.refuse_geometry(self.why_no_masks)
        return inputs.rebuild(self.augment(inputs.images, generator, self.mean, self.std))

    def _transform(self, inputs: Inputs, plan: P) -> Any:
        inputs.refuse_geometry(self.why_no_masks)
        return inputs.rebuild(self._render(inputs.images, plan, self.mean, self.std))


def describe(method: object, names: Iterable[str]) -> str:
    """Settings as keyword arguments."""
    return ", ".join(f"{name}={getattr(method, name)!r}" for name in names)


def expect_plan(plan: object, kind: type[Plan]) -> None:
    """Refuse the plan of another method."""
    if not isinstance(plan, kind):
        raise TypeError(f"plan must be a {kind.__name__}, got {type(plan).__name__}")
