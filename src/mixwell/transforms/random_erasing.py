"""Random erasing (Zhong et al. 2020), with torchvision's arguments and distribution."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from mixwell import checks, kernels
from mixwell.checks import Array, PerChannel
from mixwell.compiled import compiled
from mixwell.kernels.stages import Erase, EraseWithNoise, Size
from mixwell.transforms.arguments import Range, check_fractions, check_positive_range
from mixwell.transforms.base import ImageTransform, Masks
from mixwell.transforms.batch import LazyBatch
from mixwell.transforms.plans import Plan, check_plan_type

_ATTEMPTS = 10


@dataclass(frozen=True, eq=False)
class ErasingPlan(Plan):
    """The random choices of `RandomErasing` for one batch.

    Attributes:
        boxes: int64 of shape `(N, 4)`. Each box is (top, left, bottom, right) in pixels, with bottom and right
            exclusive. An image that is not erased has an empty one.
        seeds: The seed of each box's noise, if it is filled with noise, int64 of shape `(N,)`.
    """

    boxes: Array
    seeds: Array

    def __post_init__(self) -> None:
        self._freeze(boxes=np.int64, seeds=np.int64)
        checks.shaped("the plan's seeds", self.seeds, self.boxes.shape[:1])
        checks.within("the plan's seeds", self.seeds, 0, math.inf)


@compiled
def _draw_boxes(draws: Array, size: Size, p: float, scale: Range, ratio: Range) -> tuple[Array, Array]:
    boxes, seeds, (height, width) = np.zeros((len(draws), 4), np.int64), np.empty(len(draws), np.int64), size
    for n in range(len(draws)):
        place, is_erased = draws[n, _ATTEMPTS], draws[n, _ATTEMPTS + 1, 0] < p
        seeds[n] = int(draws[n, _ATTEMPTS + 1, 1] * 2**53)
        for attempt in range(_ATTEMPTS if is_erased else 0):
            area = height * width * (scale[0] + (scale[1] - scale[0]) * draws[n, attempt, 0])
            aspect_ratio = ratio[0] * (ratio[1] / ratio[0]) ** draws[n, attempt, 1]
            box_height, box_width = round(math.sqrt(area * aspect_ratio)), round(math.sqrt(area / aspect_ratio))
            if box_height < height and box_width < width:
                top, left = int(place[0] * (height - box_height + 1)), int(place[1] * (width - box_width + 1))
                boxes[n, 0], boxes[n, 1], boxes[n, 2], boxes[n, 3] = top, left, top + box_height, left + box_width
                break
    return boxes, seeds


class RandomErasing(ImageTransform[ErasingPlan]):
    """Fill a random rectangle in each image. Floats may have any range.

    If ten draws of an area and an aspect ratio give no rectangle that fits, the image stays as it is.

    Args:
        p: The probability that an image is erased.
        scale: The (min, max) area of the rectangle, as fractions of the image's area.
        ratio: The (min, max) of its height over its width. The logarithm is drawn uniformly.
        value: One number or one per channel, in the units of the images. "random" gives standard normal noise for
            floats, and uniform noise for uint8.
        inplace: It is accepted as in torchvision, and has no effect, since the input is never changed.
    """

    masks = Masks.KEEP
    setting_checks: ClassVar = {"scale": check_fractions, "ratio": check_positive_range}
    scale: Any
    ratio: Any

    def __init__(
        self,
        p: float = 0.5,
        scale: Sequence[float] = (0.02, 0.33),
        ratio: Sequence[float] = (0.3, 3.3),
        value: PerChannel | str = 0.0,
        inplace: bool = False,
    ) -> None:
        super().__init__()
        self.p = checks.number("p", p, 0, 1)
        self.scale, self.ratio = scale, ratio
        if isinstance(value, str):
            checks.choice("value", value, ["random"])
        else:
            checks.per_channel("value", value)
        self.value = value
        self.inplace = checks.flag("inplace", inplace)

    def _draw(self, shape: tuple[int, ...], rng: np.random.Generator) -> ErasingPlan:
        draws = rng.random((shape[0], _ATTEMPTS + 2, 2))
        return ErasingPlan._from_sampler(
            *_draw_boxes(draws, (shape[-2], shape[-1]), float(self.p), self.scale, self.ratio)
        )

    def _apply_plan(self, batch: LazyBatch, plan: ErasingPlan) -> None:
        check_plan_type(plan, ErasingPlan)
        checks.shaped("the plan's boxes", plan.boxes, (batch.count, 4))
        fill = None if isinstance(self.value, str) else batch.fill_of("value", self.value)
        if np.count_nonzero(plan.boxes):
            kernels.check_boxes(plan.boxes, (batch.count, 4), *batch.shape[-2:])
            batch.add(EraseWithNoise(plan.boxes, plan.seeds) if fill is None else Erase(plan.boxes[:, None], fill))
