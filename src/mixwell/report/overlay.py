"""Draw a heat map over its image."""

import numpy as np
from PIL import Image
from torch import Tensor

# The image is drawn in this range of greys, so that any colour is heat, and shows on white and on black alike.
_DARKEST, _LIGHTEST = 24, 200

# The colour and opacity at evenly spaced values from 0 to 1. The colours get steadily lighter, so their order does not
# depend on telling hues apart.
_RGBA_STOPS = np.array(
    [(60, 20, 160, 0), (120, 30, 190, 70), (225, 40, 90, 130), (255, 135, 0, 150), (255, 240, 30, 160)]
)


def overlay(image: Image.Image, heat_map: Tensor) -> Image.Image:
    """Draw an image in grey, with its heat map on top: clear at 0, and then purple, red, orange and yellow at 1.

    Args:
        image: An upright image with 8 bits for each channel.
        heat_map: `(H, W)` values in [0, 1] that cover the whole image. It is resized to the image if need be.

    Returns:
        A new RGB image of the same size.
    """
    if heat_map.ndim != 2:
        raise ValueError(f"heat_map must have shape (H, W), got {tuple(heat_map.shape)}")
    levels = np.linspace(0, 1, 256)
    greys = np.interp(levels, [0, 1], [_DARKEST, _LIGHTEST])
    background = image.convert("L").point(greys.round().astype(int).tolist()).convert("RGB")

    heat_bytes = heat_map.detach().float().cpu().clamp(0, 1).mul(255).round().byte()
    heat = Image.fromarray(heat_bytes.numpy()).resize(image.size, Image.Resampling.BILINEAR)
    stops = np.linspace(0, 1, len(_RGBA_STOPS))
    tables = [np.interp(levels, stops, channel).round().astype(int).tolist() for channel in _RGBA_STOPS.T]
    *colours, opacity = (heat.point(table) for table in tables)
    return Image.composite(Image.merge("RGB", colours), background, opacity)
