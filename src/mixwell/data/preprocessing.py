"""From an image of any size to a network's input."""

import math
from typing import Any, Self

import msgspec
import numpy as np
import torch
from PIL import Image
from torch import Tensor

from mixwell.checks import Array
from mixwell.data.images import Reading, as_image, to_rgb
from mixwell.results.records import Input

Box = tuple[float, float, float, float]
ELONGATED = 1.6
"""An image with one side over this many times the other is a strip or a panorama, and is seen whole."""


class Preprocessing(Input, frozen=True):
    """Scale the shorter side to `size / crop`, and keep the central `size` × `size`.

    In the `mode` "squash" both sides are scaled to that, and in "border" the longer one, with `fill` round the rest.
    An image whose longer side is at least `whole_from` times its shorter is resized to the input whole instead.
    """

    @classmethod
    def of(cls, stored: Input) -> Self:
        """From its record."""
        return cls(**msgspec.structs.asdict(stored))

    @property
    def reading(self) -> Reading:
        """How stored values become bytes."""
        return Reading(self.white, self.color_managed)

    def sees_whole(self, height: int, width: int) -> bool:
        """Whether nothing is cut off an image of this size."""
        return self.whole_from is not None and max(height, width) >= self.whole_from * min(height, width)

    def __call__(self, image: Any) -> Tensor:
        """Anything that `as_image` takes, as uint8 `(3, H, W)`."""
        short = math.floor(max(self.shape) / self.crop)
        pixels = to_rgb(
            as_image(image, self.reading, 2 * short)
        )  # At twice the size, reduced decoding leaves no trace.
        height, width = pixels.shape[1:]
        if self.sees_whole(height, width):
            return self._resample(pixels, (0, 0, width, height))
        if self.mode == "border":
            return self._bordered(pixels, short)
        scaled = [short if self.mode == "squash" else side * short // min(height, width) for side in (width, height)]
        (left, right), (top, bottom) = (
            ((start := round((new - self.shape[0]) / 2)) * old / new, (start + self.shape[0]) * old / new)
            for old, new in zip((width, height), scaled, strict=True)
        )
        return self._resample(pixels, (left, top, right, bottom))

    def random(self, image: Any, min_area: float, draws: Array) -> Tensor:
        """A crop of `min_area` to all of the image, with sides from 3:4 to 4:3, set by four uniform draws.

        An image that is seen whole keeps both its ends, and loses at most an eighth across.
        """
        pixels = to_rgb(as_image(image, self.reading, math.ceil(max(self.shape) / math.sqrt(min_area))))
        height, width = pixels.shape[1:]
        if self.sees_whole(height, width):
            kept = 1 - min(1 - min_area, 1 / 8) * draws[0]
            across, down = (width, height * kept) if width >= height else (width * kept, height)
        else:
            area, ratio = height * width * (min_area + (1 - min_area) * draws[0]), (4 / 3) ** (2 * draws[1] - 1)
            across, down = math.sqrt(area * ratio), math.sqrt(area / ratio)
        fit = min(1, width / across, height / down) * (1 - 1e-6)
        left, top = (width - across * fit) * draws[2], (height - down * fit) * draws[3]
        return self._resample(pixels, (left, top, left + across * fit, top + down * fit))

    def _bordered(self, pixels: Tensor, long: int) -> Tensor:
        image, side = Image.fromarray(pixels.permute(1, 2, 0).numpy()), self.shape[0]
        sides = [max(round(length * long / max(image.size)), 1) for length in image.size]
        canvas = Image.new("RGB", (side, side), tuple(self.fill or (0, 0, 0)))
        corner = [(side - length) // 2 if length < side else -round((length - side) / 2) for length in sides]
        canvas.paste(
            image.resize((sides[0], sides[1]), Image.Resampling[self.interpolation.upper()]), (corner[0], corner[1])
        )
        return torch.from_numpy(np.array(canvas)).permute(2, 0, 1)

    def _resample(self, pixels: Tensor, box: Box) -> Tensor:
        height, width = self.shape
        if pixels.shape[1:] == (height, width) and box == (0, 0, width, height):
            return pixels
        image = Image.fromarray(pixels.permute(1, 2, 0).numpy())
        resized = image.resize((width, height), Image.Resampling[self.interpolation.upper()], box)
        return torch.from_numpy(np.array(resized)).permute(2, 0, 1)
