"""Argument checks. Each error names the argument, what came and what is wanted."""

import difflib
import math
from collections.abc import Collection, Sequence
from numbers import Integral, Real
from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
PerChannel = float | Sequence[float]
"""One number for all channels, or one for each."""


def number(name: str, value: Any, low: float = -math.inf, high: float = math.inf) -> float:
    """A finite number in [low, high]."""
    if isinstance(value, bool) or not isinstance(value, (float, int, Real)):
        raise TypeError(f"{name} must be a number, got {value!r}")
    if not (math.isfinite(value) and low <= float(value) <= high):
        wanted = f"at least {low:g}" if high == math.inf else f"between {low:g} and {high:g}"
        raise ValueError(f"{name} must be finite and {wanted}, got {value!r}")
    return float(value)


def positive(name: str, value: Any) -> float:
    """A finite number above zero."""
    if number(name, value) <= 0:
        raise ValueError(f"{name} must be above 0, got {value!r}")
    return float(value)


def integer(name: str, value: Any, low: int, high: float = math.inf) -> int:
    """A whole number in [low, high]."""
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{name} must be a whole number, got {value!r}")
    number(name, value, low, high)
    return int(value)


def flag(name: str, value: Any) -> bool:
    """True or False, and nothing that merely converts to one."""
    if not isinstance(value, bool):
        raise TypeError(f"{name} must be True or False, got {value!r}")
    return value


def choice(name: str, value: Any, options: Collection[str]) -> str:
    """One of `options`. The error suggests the nearest."""
    if not isinstance(value, str) or value not in options:
        raise ValueError(f"unknown {name} {value!r}.{hint(value, options)} Choose from: {', '.join(options)}")
    return value


def hint(value: Any, options: Collection[str]) -> str:
    """A sentence that suggests the nearest option, or nothing if none is near."""
    near = difflib.get_close_matches(str(value).lower(), list(options), n=1)
    return f" Did you mean {near[0]!r}?" if near else ""


def fraction_range(name: str, value: Any) -> tuple[float, float]:
    """A (min, max) pair within [0, 1]."""
    if not isinstance(value, Sequence) or len(value) != 2:
        raise TypeError(f"{name} must be a (min, max) pair of fractions, got {value!r}")
    low = number(f"{name}[0]", value[0], 0, 1)
    return low, number(f"{name}[1]", value[1], low, 1)


def per_channel(name: str, value: Any, channels: int | None = None) -> tuple[float, ...]:
    """Finite numbers, one for each channel. With `channels` given, a single number is repeated."""
    value = value.tolist() if hasattr(value, "tolist") else value
    values = tuple(number(name, v) for v in (value if isinstance(value, list | tuple) else [value]))
    if channels is None or len(values) == channels:
        return values
    if len(values) != 1:
        raise ValueError(f"{name} has {len(values)} values but the images have {channels} channels")
    return values * channels


def within(name: str, values: Array, low: float, high: float) -> None:
    """Every element is in [low, high]. NaN is not."""
    if values.size and not (values.min() >= low and values.max() <= high):
        bad = values[~((values >= low) & (values <= high))][0]
        raise ValueError(f"{name} must be between {low:g} and {high:g}, got {bad}")


def shaped(name: str, values: Array, shape: tuple[int, ...]) -> None:
    """A plan's array has the shape that its batch needs."""
    if values.shape != shape:
        raise ValueError(f"{name} must have shape {shape} for these images, got {values.shape}")
