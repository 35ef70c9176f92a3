"""Decode a file's bytes with Pillow, and work around what real cameras and tools write."""

import io
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image, PngImagePlugin, TiffImagePlugin, UnidentifiedImageError

from mixwell.checks import Array
from mixwell.text import join_words

MAX_PIXELS = 500_000_000  # The largest pixel-shift cameras give about 400 million.
FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "PPM", "JPEG2000")
"""The formats that Pillow reads by itself."""
HEIC_ADVICE = 'HEIC images need pillow-heif 1.8.1 or later: install mixwell with its extra, pip install ".[heic]"'
_MIN_PILLOW_HEIF = (1, 8, 1)  # Earlier releases bundle a libheif with known memory errors, or add some of their own.
_HEIF_HEADER = re.compile(rb"....ftyp(he[iv][cxms]|m[is]f1)", re.DOTALL)
_HEIF_HEADER_BYTES = 12
_MAX_PNG_TEXT_BYTES = 64 << 20
_JPEG_START, _JPEG_END = b"\xff\xd8", b"\xff\xd9"
_BIGTIFF_VERSION = 43
_EXIF_TRANSPOSE_METHODS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_QUARTER_TURNS = {_EXIF_TRANSPOSE_METHODS[orientation] for orientation in (5, 6, 7, 8)}
_SWAPPED_BYTE_ORDERS = {"16B": "16L", "16L": "16B", "16N": "16B" if np.little_endian else "16L"}
_IS_16_BIT_RGB = "is_16_bit_rgb"  # The key in `Image.info` under which `decode` records that.
_limits_lock = threading.RLock()


@contextmanager
def relaxed_pillow_limits() -> Iterator[None]:
    """Lift Pillow's global limits for a moment. A phone's photo or a PNG's metadata can exceed them."""
    with _limits_lock:
        previous = Image.MAX_IMAGE_PIXELS, PngImagePlugin.MAX_TEXT_CHUNK
        Image.MAX_IMAGE_PIXELS, PngImagePlugin.MAX_TEXT_CHUNK = None, _MAX_PNG_TEXT_BYTES
        try:
            yield
        finally:
            Image.MAX_IMAGE_PIXELS, PngImagePlugin.MAX_TEXT_CHUNK = previous


def has_image_header(path: Path) -> bool:
    """Return whether a file begins as an image does. That includes HEIC, even if its decoder is not installed."""
    with suppress(OSError, ValueError), path.open("rb") as file:
        if _HEIF_HEADER.match(file.read(_HEIF_HEADER_BYTES)):
            return True
        with relaxed_pillow_limits(), Image.open(file, formats=FORMATS):
            return True
    return False


def decode(content: bytes, min_side: int | None) -> Image.Image:
    """Return the first frame with its pixels loaded. For a damaged file, this raises whatever Pillow raises."""
    try:
        return _load(content, min_side)
    except UnidentifiedImageError as error:
        raise ValueError(_explain_unknown_format(content)) from error
    except ValueError:  # Text that follows the pixels is read with them, and may exceed Pillow's limit.
        return _load(content, min_side, relax_limits=True)
    except OSError:
        if not content.startswith(_JPEG_START):
            raise
        # If only the end marker is missing, the bytes in front of a new marker make no difference to the pixels.
        repaired = [_load(content + filler * 64 + _JPEG_END, min_side) for filler in (b"", b"\x55", b"\xaa")]
        if len({image.tobytes() for image in repaired}) > 1:
            raise
        return repaired[0]


def jpeg_size(source: Any) -> tuple[int, int] | None:
    """Return the upright height and width of a JPEG from its header, or None if this is no JPEG's path or bytes."""
    if not isinstance(source, str | bytes):
        return None
    with suppress(Exception):  # Decoding it gives the reason.
        content = source if isinstance(source, bytes) else Path(source).read_bytes()
        if content.startswith(_JPEG_START):
            image = _open(content)
            return image.size if exif_transpose_method(image) in _QUARTER_TURNS else image.size[::-1]
    return None


def read_16_bit_rgb(content: bytes, decoded: Image.Image) -> Array | None:
    """Return the full values of a 16-bit RGB image that `decode` has read, or None for any other image.

    Pillow keeps only the high bytes. Decoding again with the byte order swapped gives the low ones.
    """
    if not decoded.info[_IS_16_BIT_RGB]:
        return None
    low_bytes = _load(content, None, relax_limits=True, swap_bytes=True)
    return np.asarray(decoded)[..., :3].astype(np.uint16) << 8 | np.asarray(low_bytes)[..., :3]


def exif_transpose_method(image: Image.Image) -> Image.Transpose | None:
    """Return the operation that makes an image upright. Unreadable tags are no reason to lose the pixels."""
    with suppress(Exception):
        return _EXIF_TRANSPOSE_METHODS[image.getexif()[ExifTags.Base.Orientation]]
    return None


def _open(content: bytes) -> Any:
    try:
        with relaxed_pillow_limits():
            image = Image.open(io.BytesIO(content), formats=FORMATS)
    except UnidentifiedImageError:
        if not _HEIF_HEADER.match(content):  # An AVIF file may have this header too, so Pillow tries first.
            raise
        image = _open_heic(content)
    if image.width * image.height > MAX_PIXELS:
        raise ValueError(f"its size of {image.width}×{image.height} is over the limit of {MAX_PIXELS:,} pixels.")
    return image


def _open_heic(content: bytes) -> Any:
    """Open a file with pillow-heif itself, since the plugin that a program has registered may be an outdated one."""
    try:
        import pillow_heif
    except ImportError as error:
        raise ValueError(HEIC_ADVICE) from error
    if tuple(map(int, re.findall(r"\d+", pillow_heif.__version__))) < _MIN_PILLOW_HEIF:
        raise ValueError(HEIC_ADVICE)
    return pillow_heif.HeifImageFile(io.BytesIO(content))


def _load(content: bytes, min_side: int | None, *, relax_limits: bool = False, swap_bytes: bool = False) -> Image.Image:
    image = _open(content)
    exceeds_pillow_limit = image.width * image.height > (Image.MAX_IMAGE_PIXELS or 0)
    if min_side and content.startswith(_JPEG_START):  # The draft of a HEIC file is its embedded thumbnail.
        image.draft(None, (min_side, min_side))
    raw_mode = _raw_mode(image)
    is_16_bit_rgb = (
        len(image.getbands()) > 2 and raw_mode.startswith(("RGB;", "RGBA;")) and raw_mode[-3:] in _SWAPPED_BYTE_ORDERS
    )
    if swap_bytes:
        swapped = raw_mode[:-3] + _SWAPPED_BYTE_ORDERS[raw_mode[-3:]]
        image.tile = [_with_raw_mode(tile, swapped) for tile in image.tile]
    with relaxed_pillow_limits() if relax_limits or exceeds_pillow_limit else nullcontext():
        image.load()
    image.info[_IS_16_BIT_RGB] = is_16_bit_rgb
    return image


def _raw_mode(image: Any) -> str:
    """Return how the file stores its pixels, such as "RGB;16B", or an empty string if its tiles do not agree."""
    modes = {tile.args if isinstance(tile.args, str) else str((tile.args or [""])[0]) for tile in image.tile}
    return modes.pop() if len(modes) == 1 else ""


def _with_raw_mode(tile: Any, raw_mode: str) -> Any:
    return tile._replace(args=raw_mode if isinstance(tile.args, str) else (raw_mode, *tile.args[1:]))


def _explain_unknown_format(content: bytes) -> str:
    if content[:4] not in TiffImagePlugin.PREFIXES:
        return f"it is not {join_words([*FORMATS, 'HEIC'], 'or')}."
    with suppress(Exception):
        header_length = 16 if _BIGTIFF_VERSION in content[2:4] else 8
        tags = TiffImagePlugin.ImageFileDirectory_v2(content[:header_length])
        stream = io.BytesIO(content)
        stream.seek(tags.next or 0)
        tags.load(stream)
        bands, bits = tags.get(TiffImagePlugin.SAMPLESPERPIXEL, 1), tags[TiffImagePlugin.BITSPERSAMPLE][0]
        sample_format = tags.get(TiffImagePlugin.SAMPLEFORMAT, [1])[0]
        kind = {2: "signed integers", 3: "floating-point numbers"}.get(sample_format, "integers")
        return (
            f"it is a TIFF with {bands} bands of {bits}-bit {kind}, in a form that Pillow does not read. "
            "Save the bands that you want as grey or RGB, with 8 or 16 bits."
        )
    return "it is a damaged TIFF."
