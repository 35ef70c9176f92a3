"""Any callable on one image, as an augmentation of batches."""

import functools
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mixwell.checks import PerChannel
from mixwell.pixels import normalise, to_bytes
from mixwell.rng import draw_rng, seeded_global_rngs
from mixwell.transforms.kinds import kind_of, to_tensor

_OVERSHOOT = 0.25  # Added noise or light leaves [0, 1] by less than this on average, and is clamped.


def _as_floats(image: Tensor) -> Tensor:
    return normalise(image).float().clone()


def _as_bytes(image: Tensor) -> Tensor:
    return to_bytes(image).clone()


def _as_pil(image: Tensor) -> Any:
    from PIL import Image

    return Image.fromarray(to_bytes(image).cpu().movedim(0, -1).squeeze(-1).numpy())


def _took_bytes_for_floats(given: Tensor, result: Any) -> bool:
    """Clamping to [0, 1] then turns all but the black pixels to 1."""
    if not isinstance(result, Tensor) or not result.numel() or result.max() != 1:
        return False
    lit = 0.5 * (given > 0).float().mean()
    return bool((result == 1).float().mean() > lit > (given >= 240).float().mean())


class PerImage:
    """Calls `function` on each `(C, H, W)` image of a batch, with the global generators seeded from ours.

    Libraries disagree on what an image is. So `function` is offered the image in its own dtype, then in the other of
    uint8 and float32 in [0, 1], then as a PIL image, until it takes one. It gives back an image of the same size.
    """

    def __init__(self, function: Callable[[Any], Any], resembles: Sequence[str] | None = None) -> None:
        if isinstance(function, type) or not callable(function):
            raise TypeError(
                f"a method must be a name, a configured method, a callable on one image or a list of those, "
                f"got {function!r}{': call it to make one' if isinstance(function, type) else ''}"
            )
        if isinstance(resembles, str):
            raise TypeError(f"resembles must be a list of corruptions, got {resembles!r}")
        if any(type(part).__name__ == "Normalize" for part in getattr(function, "transforms", [function])):
            raise ValueError(f"{callable_name(function)} normalises: take that out, since mixwell normalises last")
        self.function = function
        self.resembles: Mapping[str, Sequence[str]] | None = (
            None if resembles is None else {callable_name(function): tuple(resembles)} if resembles else {}
        )

    def augment(
        self,
        images: Tensor,
        generator: torch.Generator | None,
        mean: PerChannel | None = None,
        std: PerChannel | None = None,
    ) -> Tensor:
        """As `ImageTransform.augment`."""
        out = torch.empty_like(images)
        with seeded_global_rngs(int(draw_rng(generator).integers(2**32)), images.device), torch.no_grad():
            for index, image in enumerate(images):
                out[index] = self._one(image)
        return out if mean is None else normalise(out, mean, std)

    def _one(self, image: Tensor) -> Tensor:
        forms = (_as_bytes, _as_floats) if image.dtype == torch.uint8 else (_as_floats, _as_bytes)
        errors: list[Exception] = []
        doubtful = None
        for form in (*forms, _as_pil):
            try:
                result = self.function(given := form(image))
                if form is not _as_bytes or not _took_bytes_for_floats(given, result):
                    return self._read(result, image)
                doubtful = self._read(result, image)
            except Exception as error:  # Each library refuses in its own way.
                errors.append(error)
        if doubtful is not None:
            return doubtful
        # What was wrong with a result says more than a refusal of one form of input.
        cause = next((own for own in errors if isinstance(own, _BadResult)), errors[0])
        raise ValueError(f"the augmentation {callable_name(self.function)} failed: {cause}") from cause

    def _read(self, result: Any, image: Tensor) -> Tensor:
        """The result in the dtype of `image`."""
        if kind_of(result) == "other":
            raise _BadResult(f"it must return one image, got {type(result).__name__}")
        if isinstance(result, np.ndarray) and result.shape == image.shape:
            result = torch.from_numpy(result.copy())
        pixels = to_tensor(result)
        pixels = pixels[0] if pixels.shape[:-3] == (1,) and image.ndim == 3 else pixels  # kornia adds a batch.
        if pixels.shape not in (image.shape, (1, *image.shape[1:])):
            raise _BadResult(f"it must keep the shape {tuple(image.shape)}, got {tuple(pixels.shape)}")
        if pixels.is_floating_point():
            inside = pixels.clamp(0, 1)
            if not (pixels - inside).abs().mean() < _OVERSHOOT:
                raise _BadResult(_RANGE.format(pixels.min(), pixels.max()))
            pixels = inside
        elif pixels.dtype != torch.uint8:
            raise _BadResult(f"it must return uint8 or floats, got {pixels.dtype}")
        return to_bytes(pixels) if image.dtype == torch.uint8 else normalise(pixels)

    def __repr__(self) -> str:
        text = " ".join(repr(self.function).split())
        return callable_name(self.function) if text.startswith("<") else re.sub(r" at 0x[0-9a-fA-F]+", "", text)


_RANGE = (
    "its floats must lie in [0, 1], got values from {:.3g} to {:.3g}. Leave normalisation to mixwell, "
    "and clamp what overshoots"
)


class _BadResult(ValueError):
    """The function took the image, but gave back something else."""


def callable_name(function: Any) -> str:
    """A function's name, or its class's."""
    inner = function.func if isinstance(function, functools.partial) else function
    return str(getattr(inner, "__name__", type(inner).__name__)).strip("<>")
