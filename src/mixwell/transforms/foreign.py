"""Run a transform that mixwell does not know as one step of a pipeline."""

import re
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

from mixwell import checks
from mixwell.checks import Array
from mixwell.fingerprint import fingerprint
from mixwell.rng import seeded_user_code
from mixwell.transforms.base import ImageTransform
from mixwell.transforms.batch import LazyBatch
from mixwell.transforms.callables import callable_name
from mixwell.transforms.conversions import kind_of
from mixwell.transforms.plans import Plan, check_plan_type


@dataclass(frozen=True, eq=False)
class SeedPlan(Plan):
    """The random choices of a transform that mixwell does not know.

    Attributes:
        seed: The seed of the global generators while it runs, an int64.
    """

    seed: Array

    def __post_init__(self) -> None:
        self._freeze(seed=np.int64)
        checks.shaped("the plan's seed", self.seed, ())
        checks.within("the plan's seed", self.seed, 0, 2**63)


class Foreign(ImageTransform[SeedPlan]):
    """Call a function on each image, in the type that it would get in torchvision's `Compose`.

    Args:
        function: A callable that takes one image. It may return anything if it is the last step.
    """

    keeps_size = False
    no_masks_reason = "it has a step that mixwell does not know, which may move the pixels"

    def __init__(self, function: Callable[[Any], Any]) -> None:
        super().__init__()
        if isinstance(function, type):
            raise TypeError(f"a transform must be an instance, got the class {function.__name__}. Call it to make one.")
        if not callable(function):
            raise TypeError(f"a transform must be callable, got {function!r}")
        self.function = function
        # torchvision's own transforms keep no state between calls, unless they hold somebody else's.
        self.runs_user_code = not type(function).__module__.startswith("torchvision.") or fingerprint(function) is None

    @property
    def resembles(self) -> None:
        return None

    def _draw(self, shape: tuple[int, ...], rng: np.random.Generator) -> SeedPlan:
        return SeedPlan._from_sampler(np.array(rng.integers(2**63)))

    def _draw_and_apply(self, batch: LazyBatch, rng: Any, plan: Any) -> Plan:
        plan = self._draw((), rng) if plan is None else plan
        check_plan_type(plan, SeedPlan)
        if not batch.is_blank:
            images = batch.images()
            if batch.is_tv_image and batch.kind == "Tensor":
                images = [image.as_subclass(sys.modules["torchvision.tv_tensors"].Image) for image in images]
            with seeded_user_code(int(plan.seed), getattr(images[0], "device", None) if images else None):
                results = [self._call_function(image) for image in images]
            if results:
                batch.replace(results)
                batch.is_tv_image = kind_of(results[0]) == "Image"
        return plan

    def _call_function(self, image: Any) -> Any:
        result = self.function(image)
        if result is None:
            raise TypeError(f"the transform {callable_name(self.function)} must return the image, got None")
        if isinstance(result, Tensor) and isinstance(image, Tensor) and result.shape[:-3] == (1,) and image.ndim == 3:
            return result[0]  # kornia adds a batch dimension.
        return result

    def __repr__(self) -> str:
        text = " ".join(repr(self.function).split())
        text = callable_name(self.function) if text.startswith("<") else re.sub(r" at 0x[0-9a-fA-F]+", "", text)
        return f"{text}  # runs as it is, on one image at a time"
