"""The base class of plans, and the plans that several transforms share."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, Self, TypeVar

import numpy as np

from mixwell.checks import Array


@dataclasses.dataclass(frozen=True, eq=False)
class Plan:
    """An immutable record of every random choice for one batch. Its fields accept lists, arrays and CPU tensors."""

    @classmethod
    def _from_sampler(cls, *arrays: Array) -> Self:
        """Build a plan without copying or validating, since a sampler's arrays are contiguous and valid already."""
        plan = object.__new__(cls)
        for array in arrays:
            array.setflags(write=False)
        vars(plan).update(zip(cls.__dataclass_fields__, arrays, strict=True))
        return plan

    @classmethod
    def _from_plans(cls, plans: Sequence["Plan"], *arrays: Array) -> Self:
        """Build a plan whose last field holds other plans, without validating."""
        plan = object.__new__(cls)
        vars(plan).update(zip(cls.__dataclass_fields__, (*arrays, tuple(plans)), strict=True))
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

    def _freeze_plans(self, name: str) -> None:
        """Replace the named field with a tuple of plans. Each may have been given as the dict from its `to_dict()`."""
        plans = [_plan_from_dict(plan) if isinstance(plan, dict) else plan for plan in getattr(self, name)]
        object.__setattr__(self, name, tuple(plans))

    def to_dict(self) -> dict[str, Any]:
        """Convert the plan to plain lists, ready for JSON.

        Returns:
            The fields by name. `type(plan)(**plan.to_dict())` is equal to the plan.
        """
        return {name: _to_plain(value) for name, value in vars(self).items()}

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and isinstance(other, Plan) and self.to_dict() == other.to_dict()


P = TypeVar("P", bound=Plan)


def _to_plain(value: Any) -> Any:
    if isinstance(value, tuple):
        return [plan.to_dict() for plan in value]
    return value.to_dict() if isinstance(value, Plan) else np.asarray(value).tolist()


def _plan_types(base: type[Plan]) -> Iterator[type[Plan]]:
    for plan_type in base.__subclasses__():
        yield plan_type
        yield from _plan_types(plan_type)


def _plan_from_dict(fields: dict[str, Any]) -> Plan:
    """Build a plan of the type that has exactly these fields."""
    for plan_type in _plan_types(Plan):
        if plan_type.__dataclass_fields__.keys() == fields.keys():
            return plan_type(**fields)
    raise ValueError(f"plans holds a dict that matches no type of plan. Its keys are: {', '.join(fields)}")


@dataclasses.dataclass(frozen=True, eq=False)
class EmptyPlan(Plan):
    """The plan of a transform that makes no random choice."""


EMPTY_PLAN = EmptyPlan()


@dataclasses.dataclass(frozen=True, eq=False)
class AppliedPlan(Plan):
    """The random choices of a transform that changes each image with some probability, such as a flip.

    Attributes:
        applied: Whether each image is changed, bool of shape `(N,)`.
    """

    applied: Array

    def __post_init__(self) -> None:
        self._freeze(applied=np.bool_)

    @classmethod
    def draw(cls, count: int, p: float, rng: np.random.Generator) -> Self:
        """Choose each of `count` images with probability `p`."""
        return cls._from_sampler(rng.random(count) < p)


@dataclasses.dataclass(frozen=True, eq=False)
class ImagePlans(Plan):
    """The random choices of a transform for images of different sizes.

    Attributes:
        images: The plan for each image as a batch of one, or the dict from its `to_dict()`.
    """

    images: Sequence[Any]

    def __post_init__(self) -> None:
        self._freeze_plans("images")


def check_plan_type(plan: object, plan_type: type[Plan]) -> None:
    """Raise a TypeError unless `plan` is an instance of `plan_type`."""
    if not isinstance(plan, plan_type):
        raise TypeError(f"plan must be a {plan_type.__name__}, got {type(plan).__name__}")
