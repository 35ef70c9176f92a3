"""Images that are nearly copies of each other, and images that only look like it."""

import io

import numpy as np
from helpers import scene
from PIL import Image, ImageOps


def recompressed(image, quality=30):
    out = io.BytesIO()
    image.save(out, "JPEG", quality=quality)
    return Image.open(out)


def trimmed(image, left, top, right, bottom):
    width, height = image.size
    return image.crop((left * width, top * height, (1 - right) * width, (1 - bottom) * height))


def square(image):
    return ImageOps.fit(image, (min(image.size),) * 2)


CROPS = {
    "square": square,
    "square, as for ImageNet": lambda image: trimmed(square(image), *[1 / 16] * 4),
    "3%": lambda image: trimmed(image, *[0.03] * 4),
    "15%": lambda image: trimmed(image, *[0.15] * 4),
    "corner": lambda image: trimmed(image, 0.15, 0, 0, 0.15),
    "everything": lambda image: recompressed(ImageOps.mirror(trimmed(image, 0.1, 0.04, 0, 0.12)).resize((90, 70)), 60),
}


def burst(seed, position, length):
    """Noisy frames of one scene. The camera moves by 1.5% from one position to the next."""
    offset = 1.5 * position
    pixels = np.asarray(scene(seed, 120, 96).resize((64, 48), box=(offset, offset, offset + 100, offset + 80)))
    noise = np.random.default_rng([seed, position]).integers(-6, 7, (length, *pixels.shape))
    return list((pixels + noise).clip(0, 255).astype(np.uint8))


def cell(seed, design=None, max_grain=16):
    """A solar cell of one of four designs, whose bus bars outweigh its own faint grain."""
    rng = np.random.default_rng(seed)
    grain = np.asarray(Image.fromarray(rng.normal(size=(16, 16)).astype(np.float32)).resize((96, 96)))
    pixels = 170 + rng.uniform(2, max_grain) * grain
    if design is None:
        design = rng.integers(4)
    for row in np.linspace(0, 96, design + 4)[1:-1].astype(int):
        pixels[row - 2 : row + 2] -= 110
    pixels[:, :3] = pixels[:, -3:] = 40
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))
