"""From an image of any size to a network's input."""

import math
from collections.abc import Sequence
from typing import Any, Self

import msgspec
import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import interpolate

from mixwell.checks import Array
from mixwell.data.decode import DecodeOptions, read_rgb
from mixwell.runs.data_records import Input

Box = tuple[float, float, float, float]
ELONGATED = 1.6
"""An image with one side over this many times the other is a strip or a panorama, and is seen whole."""
_NEARLY = 7 / 8  # So that a 12-megapixel JPEG decodes at an eighth of its size.
_WORTH_SHRINKING = 0.8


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
    def decode_options(self) -> DecodeOptions:
        """How stored values become bytes."""
        return DecodeOptions(self.white, self.color_managed)

    def sees_whole(self, height: int, width: int) -> bool:
        """Whether nothing is cut off an image of this size."""
        return self.whole_from is not None and max(height, width) >= self.whole_from * min(height, width)

    def __call__(self, image: Any) -> Tensor:
        """Anything that `as_image` takes, as uint8 `(3, H, W)`."""
        if (
            self.crop == 1
            and isinstance(image, Tensor)
            and (image.dtype, *image.shape) == (torch.uint8, 3, *self.shape)
        ):
            return image.as_subclass(Tensor).cpu()
        short = math.floor(max(self.shape) / self.crop)
        pixels = read_rgb(image, self.decode_options, 2 * short)[
            0
        ]  # At twice the size, reduced decoding leaves no trace.
        width, height = pixels.size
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

    def array(self, image: Any) -> Array:
        """The same as `(H, W, 3)`."""
        return self(image).permute(1, 2, 0).numpy()

    def side_for(self, min_area: float) -> int:
        """The shorter side at which a crop of `min_area` still fills the input, or nearly."""
        return math.ceil(_NEARLY * max(self.shape) / math.sqrt(min_area))

    def reduced(self, image: Any, side: int) -> Array:
        """The whole image as `(H, W, 3)` bytes, no larger than crops need."""
        pixels = read_rgb(image, self.decode_options, side)[0]
        if (scale := side / min(pixels.size)) < _WORTH_SHRINKING:
            size = round(pixels.width * scale), round(pixels.height * scale)
            pixels = pixels.resize(size, Image.Resampling.BICUBIC, reducing_gap=2)
        return np.array(pixels)

    def random(self, pixels: Array, min_area: float, draws: Sequence[float], flip: bool) -> Array:
        """A crop of `min_area` to all of a `reduced` image, with sides from 3:4 to 4:3, set by four uniform draws.

        An image that is seen whole keeps both its ends, and loses at most an eighth across.
        """
        height, width = pixels.shape[:2]
        if self.sees_whole(height, width):
            kept = 1 - min(1 - min_area, 1 / 8) * draws[0]
            across, down = (width, height * kept) if width >= height else (width * kept, height)
        else:
            area, ratio = height * width * (min_area + (1 - min_area) * draws[0]), (4 / 3) ** (2 * draws[1] - 1)
            across, down = math.sqrt(area * ratio), math.sqrt(area / ratio)
        fit = min(1, width / across, height / down)
        across, down = max(round(across * fit), 1), max(round(down * fit), 1)
        left, top = int((width - across + 1) * draws[2]), int((height - down + 1) * draws[3])
        crop = torch.from_numpy(pixels[top : top + down, left : left + across].copy())[None].permute(0, 3, 1, 2)
        # On channels-last bytes, torch's kernel is six times as fast as Pillow's.
        mode = "bilinear" if self.interpolation == "bilinear" else "bicubic"
        resized = interpolate(crop, self.shape, mode=mode, antialias=True)
        return (resized.flip(3) if flip else resized)[0].permute(1, 2, 0).numpy()

    def _bordered(self, image: Image.Image, long: int) -> Tensor:
        side = self.shape[0]
        sides = [max(round(length * long / max(image.size)), 1) for length in image.size]
        canvas = Image.new("RGB", (side, side), tuple(self.fill or (0, 0, 0)))
        corner = [(side - length) // 2 if length < side else -round((length - side) / 2) for length in sides]
        canvas.paste(
            image.resize((sides[0], sides[1]), Image.Resampling[self.interpolation.upper()]), (corner[0], corner[1])
        )
        return torch.from_numpy(np.array(canvas)).permute(2, 0, 1)

    def _resample(self, image: Image.Image, box: Box) -> Tensor:
        height, width = self.shape
        resized = image.resize((width, height), Image.Resampling[self.interpolation.upper()], box)
        return torch.from_numpy(np.array(resized)).permute(2, 0, 1)
