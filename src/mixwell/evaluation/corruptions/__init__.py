"""The common corruptions at 5 severities: 15 from the benchmark, 4 held out for validation, and 3 added by mixwell.

Each corruption is a function of `(N, C, H, W)` uint8 images, a `Context` and its constants. It returns an array of the
same shape, either uint8 or floats on the 0-255 scale. `corrupt` clips the floats and then rounds them down, as the
benchmark's reference code does.
"""

import numpy as np
import torch
from torch import Tensor

from mixwell import checks
from mixwell.evaluation.corruptions import blur, camera, digital, noise, weather
from mixwell.evaluation.corruptions.constants import CONSTANTS
from mixwell.evaluation.corruptions.filters import Context
from mixwell.pixels import check_images
from mixwell.rng import draw_rng

_FUNCTIONS = {
    function.__name__: function
    for function in (
        *(noise.gaussian_noise, noise.shot_noise, noise.impulse_noise),
        *(blur.defocus_blur, blur.glass_blur, blur.motion_blur, blur.zoom_blur),
        *(weather.snow, weather.frost, weather.fog, digital.brightness),
        *(digital.contrast, digital.elastic_transform, digital.pixelate, digital.jpeg_compression),
        *(noise.speckle_noise, blur.gaussian_blur, weather.spatter, digital.saturate),
        *(camera.low_light, camera.color_cast, camera.rotation),
    )
}
NAMES = tuple(_FUNCTIONS)
BENCHMARK, HELD_OUT = NAMES[:15], NAMES[15:19]
SEVERITIES = (1, 2, 3, 4, 5)
_CHUNK_SIZE = 1 << 19  # The number of pixel values corrupted at a time, so that temporaries stay in cache.


def constants_size_for(height: int, width: int) -> int:
    """Choose the table of constants for an image size.

    Args:
        height, width: the image size in pixels.

    Returns:
        32 for a shorter side of up to 48 pixels, 64 for one of up to 128, and otherwise 224.
    """
    shorter_side = min(height, width)
    if shorter_side <= 48:
        return 32
    return 64 if shorter_side <= 128 else 224


def corrupt(
    images: Tensor, name: str, *, severity: int = 3, table: int | None = None, generator: torch.Generator | None = None
) -> Tensor:
    """Apply one of the common corruptions, with independent random draws for each image.

    Args:
        images: a uint8 `(N, C, H, W)` batch or `(C, H, W)` image, greyscale or RGB.
        name: the corruption, such as "gaussian_noise" or "fog".
        severity: the strength, from 1 to 5.
        table: the image size whose constants are used: 32, 64 or 224. By default it follows the size of `images`.
        generator: the source of all random draws. By default it is torch's global generator.

    Returns:
        New uint8 images with the shape and device of `images`. The work itself is done on the CPU.
    """
    function = _FUNCTIONS[checks.choice("corruption", name, NAMES)]
    checks.integer("severity", severity, 1, 5)
    check_images(images, (3, 4), "(N, C, H, W) or (C, H, W)")
    if images.dtype != torch.uint8:
        raise TypeError(f"corrupt takes uint8 images, before any normalisation, got {images.dtype}")
    if images.shape[-3] not in (1, 3):
        raise ValueError(
            f"corrupt takes greyscale or RGB images, with 1 or 3 channels, got shape {tuple(images.shape)}"
        )
    if table not in (None, 32, 64, 224):
        raise ValueError(f"table must be 32, 64 or 224, got {table!r}")
    context = Context(draw_rng(generator), table or constants_size_for(*images.shape[-2:]))
    constants = CONSTANTS[name][context.table][severity - 1]
    arguments = constants if isinstance(constants, tuple) else (constants,)
    pixels = images.cpu().numpy().reshape(-1, *images.shape[-3:])
    out = np.empty(pixels.shape, np.uint8)
    images_per_chunk = max(1, _CHUNK_SIZE // images.shape[-3:].numel())
    for start in range(0, len(pixels), images_per_chunk):
        chunk = slice(start, start + images_per_chunk)
        corrupted = function(np.ascontiguousarray(pixels[chunk]), context, *arguments)
        if corrupted.dtype != np.uint8:
            np.clip(corrupted, 0, 255, out=corrupted)
        out[chunk] = corrupted
    return torch.from_numpy(out).view(images.shape).to(images.device)
