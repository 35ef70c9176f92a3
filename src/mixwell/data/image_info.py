"""What one full decoding shows about an image: its digest, size and thumbnail."""

import hashlib
import math
from typing import Any

import msgspec
import numpy as np
from PIL import Image
from torch import Tensor

from mixwell.data.decode import DecodeOptions, read_rgb
from mixwell.data.stamps import Stamp
from mixwell.pixels import SMALL_IMAGE_MAX_SIDE

THUMBNAIL_SIDE = 32
_SAMPLED_SIDE = 16 * THUMBNAIL_SIDE  # A large image's thumbnail averages this many of its rows and columns.
_MAX_BOX_SIDE = 4
_STRIP_BYTES = 1 << 18


class ImageInfo(msgspec.Struct, array_like=True, frozen=True, gc=False):
    """The result of decoding an image. The cache stores the fields by position.

    Attributes:
        stamp: The state of the image's file before it was read, if it has a file.
        digest: A hash of the pixels.
        size: The height and the width.
        thumbnail: The bytes of a grey square with `THUMBNAIL_SIDE` pixels on each side.
        peak: The largest value of a 16-bit image, and None for any other image.
        pixels: The `(H, W, 3)` bytes of an image that is small enough to stay in memory.
    """

    stamp: Stamp | None
    digest: str
    size: tuple[int, int]
    thumbnail: bytes
    peak: int | None
    pixels: bytes | None


def image_digest(image: Image.Image) -> str:
    """Return the first 16 hex digits of the SHA-256 of an RGB image's `(H, W, C)` shape and bytes."""
    width, height = image.size
    hasher = hashlib.sha256(repr((height, width, 3)).encode())
    strip_height = max(_STRIP_BYTES // (3 * width), 1)  # A strip fits in the processor's cache. A photograph does not.
    for top in range(0, height, strip_height):
        strip = image.crop((0, top, width, min(top + strip_height, height))) if height > strip_height else image
        hasher.update(strip.tobytes())
    return hasher.hexdigest()[:16]


def tensor_digest(pixels: Tensor) -> str:
    """Return the same hash as `image_digest` for a uint8 `(C, H, W)` tensor. A grey image counts as RGB."""
    if len(pixels) == 1:
        pixels = pixels.expand(3, -1, -1)
    array = np.ascontiguousarray(pixels.permute(1, 2, 0).numpy())
    return hashlib.sha256(repr(array.shape).encode() + array.tobytes()).hexdigest()[:16]


def inspect_image(source: Any, options: DecodeOptions, stamp: Stamp | None, max_kept_bytes: int) -> ImageInfo:
    """Decode anything that `as_image` takes. The pixels of a small image are kept if they fit in `max_kept_bytes`."""
    image, peak = read_rgb(source, options)
    keeps_pixels = max(image.size) <= SMALL_IMAGE_MAX_SIDE and 3 * image.width * image.height <= max_kept_bytes
    pixels = image.tobytes() if keeps_pixels else None
    return ImageInfo(stamp, image_digest(image), (image.height, image.width), _thumbnail(image), peak, pixels)


def _thumbnail(image: Image.Image) -> bytes:
    if min(image.size) > 2 * _SAMPLED_SIDE:
        image = image.resize((_SAMPLED_SIDE, _SAMPLED_SIDE), Image.Resampling.NEAREST)
    # Pillow's box filter rounds its boxes to whole pixels, which would give a resized copy another thumbnail.
    across, down = (min(math.ceil(side / THUMBNAIL_SIDE), _MAX_BOX_SIDE) for side in image.size)
    grey = image.convert("L").resize((across * THUMBNAIL_SIDE, down * THUMBNAIL_SIDE), Image.Resampling.BILINEAR)
    return grey.reduce((across, down)).tobytes()
