"""Pipelines of transforms: `Compose`, `RandomApply` and `MultiView`."""

import textwrap
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mixwell import checks
from mixwell.checks import Array, PerChannel
from mixwell.rng import draw_rng
from mixwell.transforms import from_torchvision
from mixwell.transforms.base import ImageTransform, Masks, Transform
from mixwell.transforms.batch import LazyBatch
from mixwell.transforms.foreign import Foreign
from mixwell.transforms.inputs import Inputs
from mixwell.transforms.plans import AppliedPlan, P, Plan, check_plan_type

Step = Callable[..., Any]


@dataclass(frozen=True, eq=False)
class ComposePlan(Plan):
    """The random choices of `Compose` or `MultiView` for one batch.

    Attributes:
        plans: One plan for each of its `transforms`, or the dict from its `to_dict()`.
    """

    plans: Sequence[Any]

    def __post_init__(self) -> None:
        self._freeze_plans("plans")


@dataclass(frozen=True, eq=False)
class RandomApplyPlan(Plan):
    """The random choices of `RandomApply` for one batch.

    Attributes:
        applied: Whether each image gets the transforms, bool of shape `(N,)`.
        plans: One plan for each transform, for those images alone. It is empty if there are none.
    """

    applied: Array
    plans: Sequence[Any]

    def __post_init__(self) -> None:
        self._freeze(applied=np.bool_)
        self._freeze_plans("plans")


def as_steps(step: Step) -> list[Transform[Any]]:
    """Return the transforms that do what one item of a user's pipeline does. A nested pipeline gives its own steps."""
    if type(step) is Compose:
        return list(step.transforms)
    if isinstance(step, Transform):
        return [step]
    if from_torchvision.is_sequence(step):
        return _flatten(from_torchvision.steps_of(step))
    replacement: Transform[Any] | None
    if from_torchvision.name_of(step) == "RandomApply":
        replacement = _random_apply(_flatten(from_torchvision.steps_of(step)), step.p)  # type: ignore[attr-defined]
    else:
        replacement = from_torchvision.equivalent_of(step)
    if replacement is None:
        return [Foreign(step)]
    replacement.replaces = f"torchvision's {type(step).__name__}"
    return [replacement]


def _random_apply(steps: list[Transform[Any]], p: float) -> Transform[Any]:
    if len(steps) == 1 and steps[0].mixes:
        return from_torchvision.sometimes(steps[0], p)
    return RandomApply(steps, p)


def _flatten(steps: Iterable[Step]) -> list[Transform[Any]]:
    return [transform for step in steps for transform in as_steps(step)]


def _check_list(transforms: Any) -> list[Step]:
    if not isinstance(transforms, list | tuple | torch.nn.ModuleList):
        raise TypeError(f"transforms must be a list of transforms, got {type(transforms).__name__}")
    return list(transforms)


class _Container(ImageTransform[P]):
    """A transform that is made of others, and has their properties."""

    def __init__(self, transforms: Sequence[Transform[Any]]) -> None:
        super().__init__()
        self.transforms = tuple(transforms)
        self.is_random = any(transform.is_random for transform in transforms)
        self.mixes = any(transform.mixes for transform in transforms)
        self.runs_user_code = any(transform.runs_user_code for transform in transforms)
        self.gives_views = any(transform.gives_views for transform in transforms)

    @property
    def masks(self) -> Masks:  # type: ignore[override]
        return max((transform.masks for transform in self.transforms), default=Masks.KEEP)

    @property
    def keeps_size(self) -> bool:  # type: ignore[override]
        return all(transform.keeps_size for transform in self.transforms)

    @property
    def no_masks_reason(self) -> str:  # type: ignore[override]
        return max(self.transforms, key=lambda transform: transform.masks).no_masks_reason

    @property
    def normalises(self) -> bool:
        return any(transform.normalises for transform in self.transforms)

    @property
    def gives_floats(self) -> bool:
        return any(transform.gives_floats for transform in self.transforms)

    @property
    def resembles(self) -> Mapping[str, Sequence[str]] | None:
        parts = [getattr(transform, "resembles", {}) for transform in self.transforms]
        if any(part is None for part in parts):
            return None
        return {name: corruptions for part in parts for name, corruptions in part.items()}

    def draw(self, shape: Sequence[Any], *, generator: torch.Generator | None = None) -> P:
        """Draw the random choices for one batch.

        A step that mixwell does not know is taken to keep the size of its images.

        Args:
            shape: The shape of the batch, `(N, C, H, W)`, or a list with the `(C, H, W)` of each image.
            generator: The source of randomness. Defaults to torch's global generator.

        Returns:
            The plan, which can be passed to the transform as `plan=`.
        """
        return self._run(LazyBatch.blank(shape), draw_rng(generator), None)  # type: ignore[return-value]

    def augment(
        self,
        images: Tensor,
        generator: torch.Generator | None,
        mean: PerChannel | None = None,
        std: PerChannel | None = None,
    ) -> Tensor:
        if self.normalises or self.mixes or self.gives_views:
            raise ValueError(
                f"as a training method, a {type(self).__name__} must neither normalise, nor mix images, nor make "
                "several views. mixwell normalises last, and a mixer goes beside the pipeline in a list of methods."
            )
        return super().augment(images, generator, mean, std)

    def _plans_in(self, plan: Any, plan_type: type[Plan]) -> Sequence[Any]:
        if plan is None:
            return [None] * len(self.transforms)
        check_plan_type(plan, plan_type)
        if len(plan.plans) != len(self.transforms):
            raise ValueError(f"this plan is for {len(plan.plans)} transforms, and there are {len(self.transforms)}")
        return plan.plans

    def _run_in_turn(self, batch: LazyBatch, rng: Any, plans: Sequence[Any]) -> list[Plan]:
        return [transform._run(batch, rng, plan) for transform, plan in zip(self.transforms, plans, strict=True)]

    def _settings(self) -> str:
        return ""

    def __repr__(self) -> str:
        lines = []
        for transform in self.transforms:
            note = f"  # in place of {transform.replaces}" if transform.replaces else ""
            lines.append(textwrap.indent(f"{transform!r}{note}", "  ") + "\n")
        return f"{type(self).__name__}([\n{''.join(lines)}]{self._settings()})"


class Compose(_Container[ComposePlan]):
    """Apply transforms in order: `batch, targets = Compose([...])(images, labels)`.

    It takes a list of PIL images, HWC arrays or CHW tensors of any sizes, and returns one `(N, C, H, W)` tensor. It
    also takes a batch, one image, or a list of samples as a `collate_fn`. Each image has its own draws. On the CPU, a
    few images at a time go through all the steps, so that memory is read once and written once.

    torchvision's transforms are replaced by mixwell's where there is one with the same distribution. Any other callable
    runs as it is, on one image at a time. Printing the pipeline shows which is which.

    Args:
        transforms: mixwell's transforms, torchvision's, or any callables on one image. It may also be a torchvision
            `Compose`.
    """

    def __init__(self, transforms: Sequence[Step] | Step) -> None:
        is_pipeline = isinstance(transforms, Compose) or from_torchvision.is_sequence(transforms)
        steps = _flatten([transforms] if is_pipeline else _check_list(transforms))  # type: ignore[list-item]
        if any(step.gives_views for step in steps[:-1]):
            raise ValueError("MultiView must be the last step of a Compose. Put the later steps into each view.")
        super().__init__(steps)
        self.passthrough = tuple(name for step in steps for name in step.passthrough)

    def split(self) -> tuple["Compose", "Compose"]:
        """Divide the pipeline where its images become floats or are mixed, if they have their final size by then.

        Returns:
            The steps that can run on a few images at a time, and those that are best run on the whole batch, on the
                device that trains.
        """
        steps = self.transforms
        end = next((position for position, step in enumerate(steps) if step.mixes), len(steps))
        start = end
        while start > 0 and steps[start - 1].keeps_size and not steps[start - 1].gives_views:
            start -= 1
        middle = next((position for position in range(start, end) if steps[position].gives_floats), end)
        return Compose(steps[:middle]), Compose(steps[middle:])

    def _transform(self, inputs: Inputs, rng: Any, plan: Any) -> Plan:
        steps = zip(self.transforms, self._plans_in(plan, ComposePlan), strict=True)
        return ComposePlan._from_plans([transform._transform(inputs, rng, step_plan) for transform, step_plan in steps])

    def _draw_and_apply(self, batch: LazyBatch, rng: Any, plan: Any) -> Plan:
        return ComposePlan._from_plans(self._run_in_turn(batch, rng, self._plans_in(plan, ComposePlan)))


class RandomApply(_Container[RandomApplyPlan]):
    """Apply a list of transforms to each image with some probability.

    Args:
        transforms: The transforms, as for `Compose`. Mixers have a `p` of their own instead.
        p: The probability that an image gets all of them.
    """

    def __init__(self, transforms: Sequence[Step], p: float = 0.5) -> None:
        super().__init__(_flatten(_check_list(transforms)))
        if self.mixes or self.gives_views:
            raise ValueError(
                "RandomApply chooses for each image, so it takes neither a mixer nor a MultiView. Give a mixer its own "
                "p= instead."
            )
        self.p = checks.number("p", p, 0, 1)
        self.is_random = True

    def _settings(self) -> str:
        return f", p={self.p!r}"

    def _draw_and_apply(self, batch: LazyBatch, rng: Any, plan: Any) -> Plan:
        if plan is None:
            applied = AppliedPlan.draw(batch.count, self.p, rng).applied
        else:
            check_plan_type(plan, RandomApplyPlan)
            applied = plan.applied
        plans = batch.apply_to_some(
            applied, lambda chosen: self._run_in_turn(chosen, rng, self._plans_in(plan, RandomApplyPlan))
        )
        return RandomApplyPlan._from_plans(plans or [], applied)


class MultiView(_Container[ComposePlan]):
    """Make several views of each image, from one decoding: `first, second = MultiView([a, b])(images)`.

    In place of the images, it returns a list with the result of each pipeline. Labels pass through.

    Args:
        transforms: One transform, pipeline or list of transforms for each view. None of them may mix images, since the
            views share their labels.
    """

    def __init__(self, transforms: Sequence[Step | Sequence[Step]]) -> None:
        views = [Compose(view if isinstance(view, list | tuple) else [view]) for view in _check_list(transforms)]
        checks.integer("the number of views", len(views), 1)
        super().__init__(views)
        if self.mixes or self.gives_views:
            raise ValueError(
                "the views of a MultiView share their labels, so none can hold a mixer or another MultiView. "
                "To mix all views alike, pass each to the mixer with the same plan=."
            )
        self.gives_views = True

    def _transform(self, inputs: Inputs, rng: Any, plan: Any) -> Plan:
        inputs.reject_spatial_targets("each view would need its own")
        inputs.views, plan = self._make_views(inputs.batch, rng, plan)
        return plan

    def _draw_and_apply(self, batch: LazyBatch, rng: Any, plan: Any) -> Plan:
        return self._make_views(batch, rng, plan)[1]

    def _make_views(self, batch: LazyBatch, rng: Any, plan: Any) -> tuple[list[LazyBatch], Plan]:
        views = [batch.fork() for _ in self.transforms]
        steps = zip(self.transforms, views, self._plans_in(plan, ComposePlan), strict=True)
        plans = [transform._run(view, rng, view_plan) for transform, view, view_plan in steps]
        batch.load_for(views)
        return views, ComposePlan._from_plans(plans)
