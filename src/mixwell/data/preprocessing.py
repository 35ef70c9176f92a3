"""Turn an image of any size into a network's input."""

import math
from collections.abc import Sequence
from typing import Any, Self

import msgspec
import numpy as np
import torch
from PIL import Image
from torch import Tensor

from mixwell.checks import Array
from mixwell.data.decode import DecodeOptions, read_rgb
from mixwell.runs.data_records import Input

Box = tuple[float, float, float, float]
"""The left, top, right and bottom edges of a region."""
ELONGATED = 1.6
"""An image with one side this many times the other is a strip or a panorama, and the network sees all of it."""
_MAX_ELONGATED_CUT = 1 / 8


class Preprocessing(Input, frozen=True):
    """Scale the shorter side to `size / crop`, and keep the central `size` × `size`.

    The `mode` "squash" scales both sides to that length. The mode "border" scales the longer side to it, and pads the
    rest with `fill`. An image whose longer side is at least `whole_from` times its shorter side is instead resized to
    the input as a whole.
    """

    @classmethod
    def of(cls, stored: Input) -> Self:
        """Return the preprocessing that a stored record describes."""
        return cls(**msgspec.structs.asdict(stored))

    def __repr__(self) -> str:
        """The cache and a folder's stored scores are found by this text, so a later field shows only if it is on."""
        return super().__repr__().replace(", adaptive_background=False", "")

    @property
    def decode_options(self) -> DecodeOptions:
        """How stored pixel values become bytes."""
        return DecodeOptions(self.white, self.color_managed, self.adaptive_background)

    def sees_whole(self, height: int, width: int) -> bool:
        """Return whether an image of this size is resized to the input without being cropped."""
        return self.whole_from is not None and max(height, width) >= self.whole_from * min(height, width)

    def __call__(self, image: Any) -> Tensor:
        """Return anything that `as_image` takes as the network's uint8 `(3, H, W)` input."""
        is_input_already = isinstance(image, Tensor) and image.dtype == torch.uint8 and image.shape == (3, *self.shape)
        if self.crop == 1 and is_input_already:
            return image.as_subclass(Tensor).cpu()
        scaled_side = math.floor(max(self.shape) / self.crop)
        # Decoding at a reduced scale leaves no trace if the result is at least twice as large as needed.
        rgb, _ = read_rgb(image, self.decode_options, 2 * scaled_side)
        width, height = rgb.size
        if self.sees_whole(height, width):
            return self._resample(rgb, (0, 0, width, height))
        if self.mode == "border":
            return self._pad(rgb, scaled_side)
        left, right = self._central_range(width, min(height, width), scaled_side)
        top, bottom = self._central_range(height, min(height, width), scaled_side)
        return self._resample(rgb, (left, top, right, bottom))

    def array(self, image: Any) -> Array:
        """Return the network's input as a uint8 `(H, W, 3)` array."""
        return self(image).permute(1, 2, 0).numpy()

    def random_crop(self, height: int, width: int, min_area: float, draws: Sequence[float]) -> tuple[int, ...]:
        """Return the (top, left, bottom, right) of a training crop in an image of this size.

        The crop covers from `min_area` to all of the image. Its aspect ratio is from 3/4 to 4/3 of that of the region
        that is scored. An elongated image keeps both its ends, and loses at most an eighth of its shorter side. Four
        uniform `draws` set the crop's area, aspect ratio, left edge and top edge.
        """
        crop_height, crop_width = self._random_crop_size(height, width, min_area, draws)
        left, top = int((width - crop_width + 1) * draws[2]), int((height - crop_height + 1) * draws[3])
        return top, left, top + crop_height, left + crop_width

    def _random_crop_size(self, height: int, width: int, min_area: float, draws: Sequence[float]) -> tuple[int, int]:
        is_whole = self.sees_whole(height, width)
        is_elongated = max(height, width) >= ELONGATED * min(height, width) or not isinstance(self.size, int)
        if is_whole and is_elongated:
            kept = 1 - min(1 - min_area, _MAX_ELONGATED_CUT) * draws[0]
            crop_width, crop_height = (width, height * kept) if width >= height else (width * kept, height)
        else:
            area = height * width * (min_area + (1 - min_area) * draws[0])
            aspect_ratio = (4 / 3) ** (2 * draws[1] - 1) * (width / height if is_whole else 1)
            crop_width, crop_height = math.sqrt(area * aspect_ratio), math.sqrt(area / aspect_ratio)
        scale_to_fit = min(1, width / crop_width, height / crop_height)
        return max(round(crop_height * scale_to_fit), 1), max(round(crop_width * scale_to_fit), 1)

    def visible_fractions(self, height: int, width: int) -> tuple[float, float]:
        """Return the fractions of an image's height and of its width that reach the network."""
        if self.sees_whole(height, width):
            return 1.0, 1.0
        if self.mode == "squash":
            return self.crop, self.crop
        side = self.crop * (max(height, width) if self.mode == "border" else min(height, width))
        return min(side / height, 1.0), min(side / width, 1.0)

    def _central_range(self, length: int, shorter_side: int, scaled_side: int) -> tuple[float, float]:
        """Return where the central crop begins and ends along one side, in the pixels of the unscaled image."""
        scaled_length = scaled_side if self.mode == "squash" else length * scaled_side // shorter_side
        start = round((scaled_length - self.shape[0]) / 2)
        return start * length / scaled_length, (start + self.shape[0]) * length / scaled_length

    def _pad(self, image: Image.Image, longer_side: int) -> Tensor:
        side = self.shape[0]
        width, height = (max(round(length * longer_side / max(image.size)), 1) for length in image.size)
        left, top = (
            (side - length) // 2 if length < side else -round((length - side) / 2) for length in (width, height)
        )
        canvas = Image.new("RGB", (side, side), tuple(self.fill or (0, 0, 0)))
        canvas.paste(image.resize((width, height), Image.Resampling[self.interpolation.upper()]), (left, top))
        return torch.from_numpy(np.array(canvas)).permute(2, 0, 1)

    def _resample(self, image: Image.Image, box: Box) -> Tensor:
        height, width = self.shape
        resized = image.resize((width, height), Image.Resampling[self.interpolation.upper()], box)
        return torch.from_numpy(np.array(resized)).permute(2, 0, 1)
