"""From a file's bytes to an upright Pillow image, whatever real cameras and tools have done to them."""

import io
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import Any

import numpy as np
import pi_heif
from PIL import ExifTags, Image, PngImagePlugin, TiffImagePlugin, UnidentifiedImageError

from mixwell.checks import Array

MAX_PIXELS = 500_000_000  # The largest pixel-shift cameras give about 400 million.
FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "HEIF", "PPM", "JPEG2000")
_MAX_TEXT = 64 << 20
_END_OF_JPEG = b"\xff\xd9"
_TURNS = {2: "FLIP_LEFT_RIGHT", 3: "ROTATE_180", 4: "FLIP_TOP_BOTTOM", 5: "TRANSPOSE", 6: "ROTATE_270"}
_TURNS |= {7: "TRANSVERSE", 8: "ROTATE_90"}
_LOW_BYTES = {"16B": "16L", "16L": "16B", "16N": "16B" if np.little_endian else "16L"}
_limit_lock = threading.RLock()

if "HEIF" not in Image.OPEN:  # The user may have registered pillow-heif, which can also write.
    pi_heif.register_heif_opener()


@contextmanager
def our_limits() -> Iterator[None]:
    """Lift Pillow's global limits, which a phone's photo or a PNG's metadata exceeds, just while we apply our own."""
    with _limit_lock:
        theirs = Image.MAX_IMAGE_PIXELS, PngImagePlugin.MAX_TEXT_CHUNK
        Image.MAX_IMAGE_PIXELS, PngImagePlugin.MAX_TEXT_CHUNK = None, _MAX_TEXT
        try:
            yield
        finally:
            Image.MAX_IMAGE_PIXELS, PngImagePlugin.MAX_TEXT_CHUNK = theirs


def decode(content: bytes, min_side: int | None) -> Image.Image:
    """The first frame, loaded. Raises whatever Pillow does for a damaged file."""
    try:
        return _load(content, min_side, lifted=False)
    except UnidentifiedImageError as error:
        raise ValueError(_why_unknown(content)) from error
    except ValueError:  # Text after the pixels is read while they load.
        return _load(content, min_side, lifted=True)
    except OSError:
        if not content.startswith(b"\xff\xd8"):
            raise
        # If only the end marker is missing, what stands in front of a new one makes no difference to the pixels.
        ends = [
            _load(content + filler * 64 + _END_OF_JPEG, min_side, lifted=False) for filler in (b"", b"\x55", b"\xaa")
        ]
        if len({image.tobytes() for image in ends}) > 1:
            raise
        return ends[0]


def _open(content: bytes) -> Any:
    with our_limits():
        image = Image.open(io.BytesIO(content), formats=FORMATS)
    if image.width * image.height > MAX_PIXELS:
        raise ValueError(f"{image.width}×{image.height} is over the limit of {MAX_PIXELS:,} pixels")
    return image


def _load(content: bytes, min_side: int | None, *, lifted: bool, low_bytes: bool = False) -> Image.Image:
    image = _open(content)
    is_large = image.width * image.height > (Image.MAX_IMAGE_PIXELS or 0)
    if min_side:
        image.draft(None, (min_side, min_side))
    rawmodes = {tile.args if isinstance(tile.args, str) else str((tile.args or [""])[0]) for tile in image.tile}
    deep = (
        len(image.getbands()) > 2
        and len(rawmodes) == 1
        and (rawmode := rawmodes.pop())[-3:] in _LOW_BYTES
        and ";" in rawmode
    )
    if low_bytes:
        other = rawmode[:-3] + _LOW_BYTES[rawmode[-3:]]
        image.tile = [
            tile._replace(args=other if isinstance(tile.args, str) else (other, *tile.args[1:])) for tile in image.tile
        ]
    with our_limits() if lifted or is_large else nullcontext():
        image.load()
    image.info["deep_colour"] = deep and rawmode.split(";")[0] in ("RGB", "RGBA")
    return image


def deep_colour(content: bytes, high: Image.Image) -> Array:
    """The 16-bit values of an RGB image. Pillow keeps the `high` bytes, and with their order swapped the low ones."""
    low = _load(content, None, lifted=True, low_bytes=True)
    return np.asarray(high)[..., :3].astype(np.uint16) << 8 | np.asarray(low)[..., :3]


def turn_of(image: Image.Image) -> Image.Transpose | None:
    """What makes the image upright. Tags that cannot be read say nothing, and are no reason to lose the pixels."""
    with suppress(Exception):
        return Image.Transpose[_TURNS[image.getexif()[ExifTags.Base.Orientation]]]
    return None


def _why_unknown(content: bytes) -> str:
    if content[:4] in TiffImagePlugin.PREFIXES:
        with suppress(Exception):
            tags = TiffImagePlugin.ImageFileDirectory_v2(content[: 16 if 43 in content[2:4] else 8])
            (stream := io.BytesIO(content)).seek(tags.next or 0)
            tags.load(stream)
            bits, kind = tags[258][0], {2: "signed", 3: "floating-point"}.get(tags.get(339, [1])[0], "whole")
            return (
                f"it is a TIFF with {tags.get(277, 1)} bands of {bits}-bit {kind} numbers, in a form that Pillow "
                "does not "
                "read. Save the bands that you want as grey or RGB, with 8 or 16 bits"
            )
        return "it is a damaged TIFF"
    return f"it is not {', '.join(FORMATS[:-1])} or {FORMATS[-1]}"
