"""The common corruptions: 15 for the benchmark, 4 held out for validation and 3 of our own, at 5 severities.

Each is a function of `(n, C, H, W)` uint8 pixels, a `Context` and its constants. It returns bytes, or floats on
the scale of bytes, which are clipped and then rounded down as the benchmark's generator does.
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
_CHUNK = 1 << 19  # Values at a time, so that temporaries stay in cache.


def table_for(height: int, width: int) -> int:
    """The constants for an image: those of 32 px up to a shorter side of 48, of 64 px up to 128, else of 224."""
    side = min(height, width)
    return 32 if side <= 48 else 64 if side <= 128 else 224


def corrupt(
    images: Tensor, name: str, *, severity: int = 3, table: int | None = None, generator: torch.Generator | None = None
) -> Tensor:
    """Corrupt a uint8 `(N, C, H, W)` batch or `(C, H, W)` image, grey or RGB, with fresh draws for each image.

    `table` is 32, 64 or 224, and follows the image size by default. The work is done on the CPU; the result is
    on the input's device.
    """
    function = _FUNCTIONS[checks.choice("corruption", name, NAMES)]
    checks.integer("severity", severity, 1, 5)
    check_images(images, (3, 4), "(N, C, H, W) or (C, H, W)")
    if images.dtype != torch.uint8:
        raise TypeError(f"corrupt takes uint8 images, before any normalisation, got {images.dtype}")
    if images.shape[-3] not in (1, 3):
        raise ValueError(f"corrupt takes grey or RGB images, with 1 or 3 channels, got {tuple(images.shape)}")
    if table not in (None, 32, 64, 224):
        raise ValueError(f"table must be 32, 64 or 224, got {table!r}")
    context = Context(draw_rng(generator), table or table_for(*images.shape[-2:]))
    constants = CONSTANTS[name][context.table][severity - 1]
    pixels = images.cpu().numpy().reshape(-1, *images.shape[-3:])
    out, step = np.empty(pixels.shape, np.uint8), max(1, _CHUNK // images.shape[-3:].numel())
    for start in range(0, len(pixels), step):
        chunk = np.ascontiguousarray(pixels[start : start + step])
        result = function(chunk, context, *(constants if isinstance(constants, tuple) else [constants]))
        out[start : start + step] = result if result.dtype == np.uint8 else np.clip(result, 0, 255, out=result)
    return torch.from_numpy(out).view(images.shape).to(images.device)
