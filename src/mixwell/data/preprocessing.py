"""From an image of any size to a network's square input."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from mixwell.checks import Array
from mixwell.data.images import as_rgb


@dataclass(frozen=True)
class Preprocessing:
    """Scale the shorter side to `size / crop`, and keep the central `size` × `size`."""

    size: int
    crop: float = 1.0
    interpolation: str = "bicubic"

    def __call__(self, image: Any) -> Tensor:
        """Anything that `as_image` takes, as uint8 `(3, size, size)`."""
        short = math.floor(self.size / self.crop)
        pixels = as_rgb(image, min_side=2 * short)  # At twice the size, reduced decoding leaves no trace.
        sides = pixels.shape[:0:-1]
        scaled = [side * short // min(sides) for side in sides]
        (left, right), (top, bottom) = (
            ((start := round((new - self.size) / 2)) * old / new, (start + self.size) * old / new)
            for old, new in zip(sides, scaled, strict=True)
        )
        return self._resample(pixels, (left, top, right, bottom))

    def random(self, image: Any, min_area: float, draws: Array) -> Tensor:
        """A crop of `min_area` to all of the image, with sides from 3:4 to 4:3, set by four uniform draws."""
        pixels = as_rgb(image, min_side=math.ceil(self.size / math.sqrt(min_area)))
        height, width = pixels.shape[1:]
        area, ratio = height * width * (min_area + (1 - min_area) * draws[0]), (4 / 3) ** (2 * draws[1] - 1)
        across, down = math.sqrt(area * ratio), math.sqrt(area / ratio)
        fit = min(1, width / across, height / down) * (1 - 1e-6)
        left, top = (width - across * fit) * draws[2], (height - down * fit) * draws[3]
        return self._resample(pixels, (left, top, left + across * fit, top + down * fit))

    def _resample(self, pixels: Tensor, box: tuple[float, float, float, float]) -> Tensor:
        if pixels.shape[1:] == (self.size, self.size) and box == (0, 0, self.size, self.size):
            return pixels
        image = Image.fromarray(pixels.permute(1, 2, 0).numpy())
        resized = image.resize((self.size, self.size), Image.Resampling[self.interpolation.upper()], box)
        return torch.from_numpy(np.array(resized)).permute(2, 0, 1)
