"""Argument checks. Each error names the argument, the value received and what is expected."""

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
    """Check that an argument is a finite number within a range.

    Args:
        name: the argument's name, for the error message.
        value: the value to check. A bool is not accepted.
        low, high: the inclusive bounds.

    Returns:
        The value as a float.
    """
    if type(value) not in (float, int) and (isinstance(value, bool) or not isinstance(value, Real)):
        raise TypeError(f"{name} must be a number, got {value!r}")
    if not (math.isfinite(value) and low <= float(value) <= high):
        bounds = f"at least {low:g}" if high == math.inf else f"between {low:g} and {high:g}"
        raise ValueError(f"{name} must be finite and {bounds}, got {value!r}")
    return float(value)


def positive(name: str, value: Any) -> float:
    """Check that an argument is a finite number above zero.

    Args:
        name: the argument's name, for the error message.
        value: the value to check.

    Returns:
        The value as a float.
    """
    if number(name, value) <= 0:
        raise ValueError(f"{name} must be above 0, got {value!r}")
    return float(value)


def integer(name: str, value: Any, low: int, high: float = math.inf) -> int:
    """Check that an argument is an integer within a range.

    Args:
        name: the argument's name, for the error message.
        value: the value to check. A bool or a float is not accepted.
        low, high: the inclusive bounds.

    Returns:
        The value as an int.
    """
    if type(value) is not int and (isinstance(value, bool) or not isinstance(value, Integral)):
        raise TypeError(f"{name} must be a whole number, got {value!r}")
    number(name, value, low, high)
    return int(value)


def flag(name: str, value: Any) -> bool:
    """Check that an argument is True or False, and not merely convertible to one.

    Args:
        name: the argument's name, for the error message.
        value: the value to check.

    Returns:
        The value.
    """
    if not isinstance(value, bool):
        raise TypeError(f"{name} must be True or False, got {value!r}")
    return value


def choice(name: str, value: Any, options: Collection[str]) -> str:
    """Check that an argument is one of several strings. The error suggests the closest one.

    Args:
        name: what the value is, such as "method", for the error message.
        value: the value to check.
        options: the valid values.

    Returns:
        The value.
    """
    if not isinstance(value, str) or value not in options:
        raise ValueError(f"unknown {name} {value!r}.{did_you_mean(value, options)} Choose from: {', '.join(options)}")
    return value


def did_you_mean(value: Any, options: Collection[str]) -> str:
    """Suggest the option that is closest to a misspelt value.

    Args:
        value: the value that was not recognised.
        options: the valid values.

    Returns:
        A sentence with a leading space, such as " Did you mean 'fog'?", or "" if no option is close.
    """
    matches = difflib.get_close_matches(str(value).lower(), list(options), n=1)
    return f" Did you mean {matches[0]!r}?" if matches else ""


def fraction_range(name: str, value: Any) -> tuple[float, float]:
    """Check that an argument is a (min, max) pair with 0 ≤ min ≤ max ≤ 1.

    Args:
        name: the argument's name, for the error message.
        value: the value to check.

    Returns:
        The pair as a tuple of floats.
    """
    if not isinstance(value, Sequence) or len(value) != 2:
        raise TypeError(f"{name} must be a (min, max) pair of fractions, got {value!r}")
    low = number(f"{name}[0]", value[0], 0, 1)
    return low, number(f"{name}[1]", value[1], low, 1)


def per_channel(name: str, value: Any, channels: int | None = None) -> tuple[float, ...]:
    """Check that an argument is one finite number, or one for each channel.

    Args:
        name: the argument's name, for the error message.
        value: a number, or a list, tuple, array or tensor of numbers.
        channels: the number of channels, or None to accept any length.

    Returns:
        A tuple of floats. If `channels` is given, a single number is repeated to that length.
    """
    value = value.tolist() if hasattr(value, "tolist") else value
    items = value if isinstance(value, list | tuple) else [value]
    values = tuple(number(name, item) for item in items)
    if channels is None or len(values) == channels:
        return values
    if len(values) != 1:
        raise ValueError(f"{name} has {len(values)} values but the images have {channels} channels")
    return values * channels


def hashable(name: str, value: Any) -> Any:
    """Return a per-channel argument in a form that can be the key of a cache.

    Args:
        name: the argument's name, for the error message.
        value: None, a number, or a list, tuple, array or tensor of numbers.

    Returns:
        None, a number or a tuple. Its values are checked only if they had to be converted.
    """
    return value if value is None or type(value) in (tuple, int, float) else per_channel(name, value)


def within(name: str, values: Array, low: float, high: float) -> None:
    """Check that every element of an array is within a range. NaN never is.

    Args:
        name: the array's name, for the error message.
        values: a numeric array of any shape.
        low, high: the inclusive bounds.
    """
    if values.size and not (values.min() >= low and values.max() <= high):
        first_invalid = values[~((values >= low) & (values <= high))][0]
        raise ValueError(f"{name} must be between {low:g} and {high:g}, got {first_invalid}")


def shaped(name: str, values: Array, shape: tuple[int, ...]) -> None:
    """Check that an array in a plan has the shape that the batch of images needs.

    Args:
        name: the array's name, for the error message.
        values: the array to check.
        shape: the expected shape.
    """
    if values.shape != shape:
        raise ValueError(f"{name} must have shape {shape} for these images, got {values.shape}")
