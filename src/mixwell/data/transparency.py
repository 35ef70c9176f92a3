"""Lay an image with transparency over a background on which it can be seen."""

import numpy as np
from PIL import Image

from mixwell.checks import Array

WHITE, GREY, BLACK = 255, 128, 0
_MIN_WHITE = 235  # A pixel with no channel below this can hardly be seen on white.
_MIN_LIGHT = 170
_MAX_DARK = 64  # A pixel with no channel above this can hardly be seen on black.
_SOLID_ALPHA = 0.9  # A solid pixel has this share of the largest or the typical alpha. The others are soft edges.
_MIN_WHITE_FRACTION = 0.1
_MIN_DARK_FRACTION = 0.01
_MAX_DRAWING_COVERAGE = 0.75
_MAX_FLAT_TONES = 16
_MIN_STROKE_THINNESS = 80  # Outline² / area is 10 for a disc, and 80 for a stroke 20 times as long as it is wide.


def lay_over(image: Image.Image, background: int) -> Image.Image:
    """Return an RGBA image laid over one grey level."""
    return Image.alpha_composite(Image.new("RGBA", image.size, (background,) * 3), image)


def choose_background(image: Image.Image) -> int:
    """Return the grey level to lay an RGBA image over.

    That is white, unless the image is drawn in white. Then it is black, or grey if the drawing has dark parts too.
    """
    alpha = np.asarray(image.getchannel("A"))
    ink = np.cumsum(np.arange(256) * image.getchannel("A").histogram())
    typical_alpha = int(np.searchsorted(ink, ink[-1] / 2))  # The median, with each pixel weighted by its alpha.
    # Both count, since a small opaque mark may lie beside translucent strokes.
    solid_masks = [alpha >= int(np.ceil(_SOLID_ALPHA * level)) for level in {typical_alpha, int(alpha.max())}]
    solid_masks = [is_solid for is_solid in solid_masks if not is_solid.all()]
    if not solid_masks:
        return WHITE
    red, green, blue = (np.asarray(image.getchannel(name)) for name in "RGB")
    lightness = np.minimum(np.minimum(red, green), blue)
    if not any(_is_drawn_in_white(lightness, is_solid) for is_solid in solid_masks):
        return WHITE
    is_dark = np.maximum(np.maximum(red, green), blue) <= _MAX_DARK
    return GREY if is_dark[alpha > typical_alpha // 2].mean() >= _MIN_DARK_FRACTION else BLACK


def _is_drawn_in_white(lightness: Array, is_solid: Array) -> bool:
    """Return whether the image is strokes or flat shapes, with a fair part of their area and outline in white."""
    is_white = is_solid & (lightness >= _MIN_WHITE)
    num_solid, num_white = np.count_nonzero(is_solid), np.count_nonzero(is_white)
    if num_white == num_solid:
        return True
    if num_white < _MIN_WHITE_FRACTION * num_solid:
        return False
    if num_solid > _MAX_DRAWING_COVERAGE * is_solid.size:  # A page or a screenshot with transparent corners.
        return False
    padded = np.pad(is_solid, 1, mode="edge")
    is_interior = padded[:-2, 1:-1] & padded[2:, 1:-1] & padded[1:-1, :-2] & padded[1:-1, 2:]
    is_outline = is_solid & ~is_interior
    if is_white[is_outline].mean() < _MIN_WHITE_FRACTION:
        return False
    counts = np.bincount(lightness[is_solid & ~is_white], minlength=_MIN_WHITE)
    num_shaded = np.sort(counts)[:-_MAX_FLAT_TONES].sum()  # A photograph has many tones, and a drawing has few.
    if np.count_nonzero(is_outline) ** 2 >= _MIN_STROKE_THINNESS * num_solid:
        return num_shaded <= num_solid / 4  # Where strokes cross or were resized, their colours blend.
    num_light = counts[_MIN_LIGHT:].sum()  # The shading of a white object shows on white.
    return num_shaded <= num_white / 10 and num_light <= num_white / 2
