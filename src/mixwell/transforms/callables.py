"""Wrap any callable that takes one image as an augmentation of batches."""

import functools
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mixwell.checks import PerChannel
from mixwell.pixels import normalise, to_uint8
from mixwell.rng import draw_rng, seeded_global_rngs
from mixwell.transforms.conversions import kind_of, to_tensor

_MAX_MEAN_OVERSHOOT = 0.25  # Added noise or brightness exceeds [0, 1] by less than this, and is clamped.


def _as_floats(image: Tensor) -> Tensor:
    return normalise(image).float().clone()


def _as_bytes(image: Tensor) -> Tensor:
    return to_uint8(image).clone()


def _as_pil(image: Tensor) -> Any:
    from PIL import Image

    return Image.fromarray(to_uint8(image).cpu().movedim(0, -1).squeeze(-1).numpy())


def _looks_saturated(image: Tensor, result: Any) -> bool:
    """Return whether a callable seems to have treated uint8 input as floats in [0, 1].

    Such a callable clamps to [0, 1], which turns every pixel that is not black into 1.
    """
    if not isinstance(result, Tensor) or not result.numel() or result.max() != 1:
        return False
    threshold = 0.5 * (image > 0).float().mean()
    return bool((result == 1).float().mean() > threshold > (image >= 240).float().mean())


class PerImage:
    """Apply a callable to each image of a batch, with the global generators seeded from the given generator.

    Libraries disagree on the type of an image. The callable is therefore tried with a `(C, H, W)` tensor of the batch's
    dtype, then with the other of uint8 and float32 in [0, 1], and then with a PIL image, until one call succeeds.

    Args:
        function: A callable that takes one image and returns one of the same size, without normalising it.
        resembles: The names of the test corruptions that the callable resembles, or None if that is unknown.
    """

    def __init__(self, function: Callable[[Any], Any], resembles: Sequence[str] | None = None) -> None:
        if isinstance(function, type) or not callable(function):
            message = (
                f"a method must be a name, a configured method, a callable on one image or a list of those, "
                f"got {function!r}"
            )
            if isinstance(function, type):
                message += ". That is a class and not an instance, so call it to make one."
            raise TypeError(message)
        if isinstance(resembles, str):
            raise TypeError(f"resembles must be a list of corruption names, got {resembles!r}")
        if any(type(part).__name__ == "Normalize" for part in getattr(function, "transforms", [function])):
            raise ValueError(
                f"the augmentation {callable_name(function)} contains a Normalize transform. "
                "Remove it, since mixwell normalises last."
            )
        self.function = function
        self.resembles: Mapping[str, Sequence[str]] | None = None
        if resembles is not None:
            self.resembles = {callable_name(function): tuple(resembles)} if resembles else {}

    def augment(
        self,
        images: Tensor,
        generator: torch.Generator | None,
        mean: PerChannel | None = None,
        std: PerChannel | None = None,
    ) -> Tensor:
        """Apply the callable to each image of a batch.

        Args:
            images: Images of shape `(N, C, H, W)`, as uint8 or as floats in [0, 1].
            generator: The source of randomness, or None for torch's global generator.
            mean: The mean to subtract, on the scale of [0, 1], as one number or one per channel. Pass it together with
                `std` to normalise the output.
            std: The standard deviation to divide by, in the same form as `mean`.

        Returns:
            The augmented images, with the shape and dtype of the input. With `mean` and `std` they are normalised, and
                uint8 input gives float32.
        """
        out = torch.empty_like(images)
        with seeded_global_rngs(int(draw_rng(generator).integers(2**32)), images.device), torch.no_grad():
            for index, image in enumerate(images):
                out[index] = self._augment_image(image)
        return out if mean is None else normalise(out, mean, std)

    def _augment_image(self, image: Tensor) -> Tensor:
        """Call the function with each input format in turn, and return the first usable output."""
        converters = (_as_bytes, _as_floats) if image.dtype == torch.uint8 else (_as_floats, _as_bytes)
        errors: list[Exception] = []
        saturated_output = None
        for convert in (*converters, _as_pil):
            try:
                converted = convert(image)
                result = self.function(converted)
                if convert is not _as_bytes or not _looks_saturated(converted, result):
                    return self._convert_output(result, image)
                saturated_output = self._convert_output(result, image)
            except Exception as error:  # Each library raises a different exception for a format that it rejects.
                errors.append(error)
        if saturated_output is not None:
            return saturated_output
        # An invalid output tells the user more than the rejection of one input format does.
        cause = next((error for error in errors if isinstance(error, _InvalidOutputError)), errors[0])
        raise ValueError(f"the augmentation {callable_name(self.function)} failed: {cause}") from cause

    def _convert_output(self, result: Any, image: Tensor) -> Tensor:
        """Validate the function's output, and return it as a tensor that fits the batch of `image`."""
        if kind_of(result) == "other":
            raise _InvalidOutputError(f"it must return one image, got {type(result).__name__}")
        if isinstance(result, np.ndarray) and result.shape == image.shape:
            result = torch.from_numpy(result.copy())
        pixels = to_tensor(result)
        if pixels.shape[:-3] == (1,) and image.ndim == 3:  # kornia adds a batch dimension.
            pixels = pixels[0]
        if pixels.shape not in (image.shape, (1, *image.shape[1:])):
            raise _InvalidOutputError(f"it must keep the shape {tuple(image.shape)}, got {tuple(pixels.shape)}")
        if pixels.is_floating_point():
            clamped = pixels.clamp(0, 1)
            if not (pixels - clamped).abs().mean() < _MAX_MEAN_OVERSHOOT:
                raise _InvalidOutputError(
                    f"its float output must lie in [0, 1], got values from {pixels.min():.3g} to {pixels.max():.3g}. "
                    "Leave normalisation to mixwell, and clamp any values that overshoot."
                )
            pixels = clamped
        elif pixels.dtype != torch.uint8:
            raise _InvalidOutputError(f"it must return uint8 or floats, got {pixels.dtype}")
        return to_uint8(pixels) if image.dtype == torch.uint8 else normalise(pixels)

    def __repr__(self) -> str:
        text = " ".join(repr(self.function).split())
        return callable_name(self.function) if text.startswith("<") else re.sub(r" at 0x[0-9a-fA-F]+", "", text)


class _InvalidOutputError(ValueError):
    """The callable accepted the image, but did not return a valid image."""


def callable_name(function: Any) -> str:
    """Return the name of a function or, for a callable object, the name of its class."""
    inner = function.func if isinstance(function, functools.partial) else function
    return str(getattr(inner, "__name__", type(inner).__name__)).strip("<>")
