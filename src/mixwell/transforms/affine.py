"""Random rotations and affine warps, with torchvision's arguments and distributions."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch

from mixwell import checks
from mixwell.checks import Array, PerChannel
from mixwell.compiled import compiled
from mixwell.kernels.program import INTERPOLATIONS, encode_affine
from mixwell.kernels.stages import Chains, Size, Warp
from mixwell.transforms.arguments import Range, check_angles, check_positive_range, interpolation_name
from mixwell.transforms.base import ImageTransform, Masks, SizedTransform
from mixwell.transforms.batch import LazyBatch
from mixwell.transforms.plans import Plan, check_plan_type


@dataclass(frozen=True, eq=False)
class AffinePlan(Plan):
    """The random choices of `RandomAffine` or `RandomRotation` for one batch, as torchvision's `affine` takes them.

    Attributes:
        angles: The rotations in degrees clockwise, float64 of shape `(N,)`.
        translations: The shifts to the right and down in pixels, float64 of shape `(N, 2)`.
        scales: The factors by which the content grows, float64 of shape `(N,)`.
        shears: The shears along x and y in degrees, float64 of shape `(N, 2)`.
    """

    angles: Array
    translations: Array
    scales: Array
    shears: Array

    def __post_init__(self) -> None:
        self._freeze(angles=np.float64, translations=np.float64, scales=np.float64, shears=np.float64)
        count = self.angles.size
        for name, shape in (
            ("angles", (count,)),
            ("translations", (count, 2)),
            ("scales", (count,)),
            ("shears", (count, 2)),
        ):
            checks.shaped(f"the plan's {name}", getattr(self, name), shape)
            checks.within(f"the plan's {name}", getattr(self, name), 1e-6 if name == "scales" else -1e6, 1e6)


@compiled
def _draw_affine(draws: Array, ranges: tuple[Range, ...]) -> tuple[Array, Array, Array, Array]:
    """Return a plan's fields, given the ranges of the angle, the two shifts, the scale and the two shears."""
    count = len(draws)
    angles, translations, scales, shears = np.empty(count), np.empty((count, 2)), np.empty(count), np.empty((count, 2))
    for n in range(count):
        values = draws[n]
        for k in range(6):
            values[k] = ranges[k][0] + (ranges[k][1] - ranges[k][0]) * values[k]
        angles[n], scales[n] = values[0], values[3]
        translations[n, 0], translations[n, 1] = np.rint(values[1]), np.rint(values[2])
        shears[n, 0], shears[n, 1] = values[4], values[5]
    return angles, translations, scales, shears


@compiled
def _source_matrices(angles: Array, translations: Array, scales: Array, shears: Array, centre: Range) -> Array:
    """Return the `(N, 6)` matrices that lead from an output pixel back to its source.

    The content is sheared along x, sheared along y, rotated and scaled, all about the (x, y) centre, and then shifted.
    """
    matrices = np.empty((len(angles), 6))
    for n in range(len(angles)):
        cos, sin = math.cos(math.radians(angles[n])) / scales[n], math.sin(math.radians(angles[n])) / scales[n]
        shear_x, shear_y = math.tan(math.radians(shears[n, 0])), math.tan(math.radians(shears[n, 1]))
        # Undo the rotation and the scale, and then each shear.
        a, b, d, e = cos, sin, -sin, cos
        d, e = d + shear_y * a, e + shear_y * b
        a, b = a + shear_x * d, b + shear_x * e
        x, y = centre[0] + translations[n, 0], centre[1] + translations[n, 1]
        matrix = matrices[n]
        matrix[0], matrix[1], matrix[2] = a, b, centre[0] - a * x - b * y
        matrix[3], matrix[4], matrix[5] = d, e, centre[1] - d * x - e * y
    return matrices


def _check_center(name: str, value: Any) -> tuple[float, ...] | None:
    point = None if value is None else checks.per_channel(name, value)
    if point is not None and len(point) != 2:
        raise ValueError(f"{name} must be an (x, y) pair, got {value!r}")
    return point


def _check_translate(name: str, value: Any) -> tuple[float, ...]:
    if value is not None and (not isinstance(value, Sequence) or len(value) != 2):
        raise TypeError(f"{name} must be a pair of fractions, for the width and the height, got {value!r}")
    return tuple(checks.number(name, fraction, 0, 1) for fraction in value or (0, 0))


def _check_scale(name: str, value: Any) -> Range:
    return check_positive_range(name, (1, 1) if value is None else value)


def _check_shear(name: str, value: Any) -> tuple[float, ...]:
    if isinstance(value, Sequence) and len(value) == 4:
        return *check_angles(name, value[:2]), *check_angles(name, value[2:])
    return *check_angles(name, value or 0), 0.0, 0.0


class _Affine(ImageTransform[AffinePlan]):
    masks = Masks.MOVE
    no_masks_reason = SizedTransform.no_masks_reason
    setting_checks: ClassVar = {
        "degrees": check_angles,
        "center": _check_center,
        "translate": _check_translate,
        "scale": _check_scale,
        "shear": _check_shear,
    }
    degrees: Any
    center: Any
    translate: Any
    scale: Any
    shear: Any

    def __init__(self, degrees: Any, interpolation: Any, fill: PerChannel, center: Sequence[float] | None) -> None:
        super().__init__()
        self.degrees = degrees
        name = interpolation_name(interpolation)
        self.interpolation = checks.choice(
            "interpolation", "nearest" if name == "nearest-exact" else name, INTERPOLATIONS
        )
        checks.per_channel("fill", fill)
        self.fill = fill
        self.center = center

    def _matrices(self, plan: AffinePlan, shape: tuple[int, ...]) -> Array:
        check_plan_type(plan, AffinePlan)
        checks.shaped("the plan's angles", plan.angles, shape[:1])
        x, y = self.center or (shape[-1] / 2, shape[-2] / 2)
        return _source_matrices(plan.angles, plan.translations, plan.scales, plan.shears, (x - 0.5, y - 0.5))

    def _apply_plan(self, batch: LazyBatch, plan: AffinePlan) -> None:
        self._warp(batch, self._matrices(plan, batch.shape))

    def _warp(self, batch: LazyBatch, matrices: Array) -> None:
        fill, interpolation = (0, "nearest") if batch.is_mask else (self.fill, self.interpolation)
        shape = batch.count, batch.channels, *batch.shape[-2:]
        if batch.dtype is torch.uint8:
            batch.add(Chains(encode_affine(matrices, shape, fill, interpolation), None, batch.channels))
        else:
            batch.add(Warp(encode_affine(matrices, shape, 0, interpolation), batch.fill_of("fill", fill)))


class RandomAffine(_Affine):
    """Rotate, shift, scale and shear each image. Masks move with the pixels, and are filled with 0.

    Args:
        degrees: The (min, max) rotation. One number d stands for (-d, d).
        translate: The largest shifts, as fractions of the width and of the height.
        scale: The (min, max) factor by which the content grows.
        shear: The (min, max) shear along x in degrees, or (min x, max x, min y, max y). One number s is (-s, s).
        interpolation: "nearest" or "bilinear", or torchvision's constant.
        fill: The colour of the area that is uncovered, as one number or one per channel, in the units of the images.
        center: The (x, y) about which to turn, from the top left corner. Defaults to the centre of the image.
    """

    def __init__(
        self,
        degrees: float | Sequence[float],
        translate: Sequence[float] | None = None,
        scale: Sequence[float] | None = None,
        shear: float | Sequence[float] | None = None,
        interpolation: Any = "nearest",
        fill: PerChannel = 0,
        center: Sequence[float] | None = None,
    ) -> None:
        super().__init__(degrees, interpolation, fill, center)
        self.translate, self.scale, self.shear = translate, scale, shear

    def _draw(self, shape: tuple[int, ...], rng: np.random.Generator) -> AffinePlan:
        max_x, max_y = self.translate[0] * shape[-1], self.translate[1] * shape[-2]
        ranges = self.degrees, (-max_x, max_x), (-max_y, max_y), self.scale, self.shear[:2], self.shear[2:]
        return AffinePlan._from_sampler(*_draw_affine(rng.random((shape[0], 6)), ranges))


class RandomRotation(_Affine):
    """Rotate each image anticlockwise. Masks move with the pixels, and are filled with 0.

    Args:
        degrees: The (min, max) rotation. One number d stands for (-d, d).
        interpolation: "nearest" or "bilinear", or torchvision's constant.
        expand: Whether to enlarge each output so that it holds the whole image. A later step must then give the images
            of a batch one size.
        center: The (x, y) about which to turn, from the top left corner. Defaults to the centre of the image. It
            cannot be used with `expand`.
        fill: The colour of the area that is uncovered, as one number or one per channel, in the units of the images.
    """

    def __init__(
        self,
        degrees: float | Sequence[float],
        interpolation: Any = "nearest",
        expand: bool = False,
        center: Sequence[float] | None = None,
        fill: PerChannel = 0,
    ) -> None:
        super().__init__(degrees, interpolation, fill, center)
        self.expand = checks.flag("expand", expand)
        if expand and center is not None:
            raise ValueError("center cannot be used with expand=True, which turns about the centre of the image")

    @property
    def keeps_size(self) -> bool:  # type: ignore[override]
        return not self.expand

    def _draw(self, shape: tuple[int, ...], rng: np.random.Generator) -> AffinePlan:
        zero, one = (0.0, 0.0), (1.0, 1.0)
        ranges = (-self.degrees[1], -self.degrees[0]), zero, zero, one, zero, zero
        return AffinePlan._from_sampler(*_draw_affine(rng.random((shape[0], 6)), ranges))

    def _apply_plan(self, batch: LazyBatch, plan: AffinePlan) -> None:
        matrices = self._matrices(plan, batch.shape)
        if not self.expand:
            self._warp(batch, matrices)
        elif batch.count == 1:
            self._warp_expanded(batch, matrices[0])
        else:
            batch.apply_to_each(lambda n, image: self._warp_expanded(image, matrices[n]))

    def _warp_expanded(self, image: LazyBatch, matrix: Array) -> None:
        """Pad one image to a canvas that holds it both before and after the turn, turn it there, and crop."""
        image.check()
        (height, width), (a, b, _, d, e, _) = image.shape[-2:], matrix.tolist()
        size = _turned_size(height, width, abs(a), abs(b))
        image.crop(np.array([[-1, -1, max(height, size[0]) + 1, max(width, size[1]) + 1]]), None, fill=self.fill)
        x, y = (size[1] - 1) / 2, (size[0] - 1) / 2
        self._warp(image, np.array([[a, b, (width + 1) / 2 - a * x - b * y, d, e, (height + 1) / 2 - d * x - e * y]]))
        image.crop(np.array([[0, 0, *size]]), size)


def _turned_size(height: int, width: int, cos: float, sin: float) -> Size:
    """Return the whole pixels that an image covers after a turn about its centre. A quarter turn swaps its sides."""
    if cos < 1e-9:
        return width, height
    extents = (height, height * cos + width * sin), (width, width * cos + height * sin)
    new_height, new_width = (side + 2 * math.ceil(round((extent - side) / 2, 4)) for side, extent in extents)
    return max(new_height, 1), max(new_width, 1)
