"""Checks of the arguments that torchvision's transforms spell in several ways."""

import math
from collections.abc import Sequence
from numbers import Real
from typing import Any

from mixwell import checks
from mixwell.kernels.program import MAX_SIDE
from mixwell.kernels.stages import Size
from mixwell.kernels.windows import Filter

Range = tuple[float, float]
_PILLOW_FILTERS = {0: "nearest-exact", 1: "lanczos", 2: "bilinear", 3: "bicubic", 4: "box", 5: "hamming"}
_FILTERS = {
    "nearest": Filter.NEAREST,
    "nearest-exact": Filter.NEAREST_EXACT,
    "bilinear": Filter.BILINEAR,
    "bicubic": Filter.BICUBIC,
    "lanczos": Filter.LANCZOS,
}
_ALIASED = {Filter.BILINEAR: Filter.ALIASED_BILINEAR, Filter.BICUBIC: Filter.ALIASED_BICUBIC}


def check_size(name: str, value: Any) -> Size:
    """Return one whole number, or a sequence of one or two, as a pair."""
    sides = list(value) if isinstance(value, Sequence) and not isinstance(value, str) else [value]
    if len(sides) not in (1, 2):
        raise ValueError(f"{name} must be one whole number or two, got {value!r}")
    return checks.integer(name, sides[0], 1, MAX_SIDE), checks.integer(name, sides[-1], 1, MAX_SIDE)


def check_range(name: str, value: Any, low: float = -math.inf, high: float = math.inf) -> Range:
    """Return a (min, max) pair that lies between `low` and `high`."""
    if not isinstance(value, Sequence) or isinstance(value, str) or len(value) != 2:
        raise TypeError(f"{name} must be a (min, max) pair, got {value!r}")
    first, second = (checks.number(name, item, low, high) for item in value)
    if first > second:
        raise ValueError(f"{name} must be a (min, max) pair with the smaller number first, got {value!r}")
    return first, second


def check_positive_range(name: str, value: Any) -> Range:
    """Return a (min, max) pair of numbers above 0."""
    first, second = check_range(name, value, 0)
    return checks.positive(name, first), second


def check_fractions(name: str, value: Any) -> Range:
    """Return a (min, max) pair in [0, 1]."""
    return check_range(name, value, 0, 1)


def check_angles(name: str, value: Any) -> Range:
    """Return a range of degrees. One number d stands for (-d, d)."""
    if isinstance(value, Real):
        return -checks.number(name, value, 0), float(value)
    return check_range(name, value)


def interpolation_name(value: Any) -> Any:
    """Return the name of torchvision's `InterpolationMode` or of Pillow's constant. Anything else stays as it is."""
    value = getattr(value, "value", value)
    return _PILLOW_FILTERS.get(value, value) if isinstance(value, int) else value


def check_resampling(interpolation: Any, antialias: bool | None) -> tuple[str, bool]:
    """Validate the `interpolation` and `antialias` of a resize."""
    name = checks.choice("interpolation", interpolation_name(interpolation), _FILTERS)
    return name, antialias is not None and checks.flag("antialias", antialias)


def resize_filter(interpolation: str, antialias: bool, kind: str) -> Filter:
    """Return the filter that torchvision uses for images of this kind. Pillow always antialiases."""
    sampling = _FILTERS[interpolation]
    if kind == "PIL":
        return Filter.NEAREST_EXACT if sampling is Filter.NEAREST else sampling
    return sampling if antialias else _ALIASED.get(sampling, sampling)
