"""The one way that an image is read, for training, scoring and prediction alike."""

import io
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps, UnidentifiedImageError
from torch import Tensor

from mixwell.pixels import check_channels_first, check_images, to_bytes

MAX_PIXELS = 500_000_000  # The largest pixel-shift cameras give about 400 million.
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "PPM", "JPEG2000")
_READABLE = ".jpg .jpeg .jpe .jfif .png .apng .webp .gif .bmp .tif .tiff .avif .ppm .pgm .pbm .pnm .jp2 .j2k .mpo"
_UNREADABLE = ".heic .heif .jxl .svg .psd .ico .tga .exr .dcm .dng .raw .cr2 .cr3 .nef .arw .raf .orf .rw2"
_SUFFIXES = set(f"{_READABLE} {_UNREADABLE}".split())  # The second kind is reported, not passed over.
_limit_lock = threading.Lock()


@contextmanager
def _our_limit() -> Iterator[None]:
    """Lift Pillow's global limit, which is under a phone camera's size, just while we apply our own."""
    with _limit_lock:
        theirs, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
        try:
            yield
        finally:
            Image.MAX_IMAGE_PIXELS = theirs


def is_picture(path: Path) -> bool:
    """Whether a file is meant as a picture, by its suffix or else by its first bytes."""
    if path.suffix.lower() in _SUFFIXES:
        return True
    try:
        with _our_limit(), Image.open(path, formats=_FORMATS):
            return True
    except (OSError, ValueError):
        return False


def read_image(source: str | os.PathLike[str] | bytes, *, min_side: int | None = None) -> Tensor:
    """A file, or its bytes, as uint8 `(3, H, W)`: upright, with any transparency laid over white.

    With `min_side`, a JPEG may be decoded at 1/2, 1/4 or 1/8 of its size, but no smaller than that.
    Raises `ValueError`, naming the file, if it is damaged, of an unknown format, or over 500 million pixels.
    """
    name = "the image" if isinstance(source, bytes) else os.fspath(source)
    try:
        with _our_limit():
            image = Image.open(io.BytesIO(source) if isinstance(source, bytes) else source, formats=_FORMATS)
        with image:
            if (pixels := image.width * image.height) > MAX_PIXELS:
                raise ValueError(f"{image.width}×{image.height} is over the limit of {MAX_PIXELS:,} pixels")
            if min_side:
                image.draft(None, (min_side, min_side))
            with _our_limit() if pixels > (Image.MAX_IMAGE_PIXELS or 0) else nullcontext():
                image.load()
            ImageOps.exif_transpose(image, in_place=True)
            return _from_pil(image)
    except UnidentifiedImageError as error:
        raise ValueError(f"cannot read {name}: it is not {', '.join(_FORMATS[:-1])} or {_FORMATS[-1]}") from error
    except Exception as error:  # Pillow's decoders raise many types for a damaged file.
        raise ValueError(f"cannot read {name}: {getattr(error, 'strerror', None) or error}") from error


def _from_pil(image: Image.Image) -> Tensor:
    if image.mode.startswith(("I", "F")):
        image = _deep_grey(image)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return torch.from_numpy(np.array(image if image.mode == "RGB" else image.convert("RGB"))).permute(2, 0, 1)


def _deep_grey(image: Image.Image) -> Image.Image:
    """Scale 16-bit and float grey to bytes. Pillow's own conversion clips it to white."""
    values = np.asarray(image)
    white = 1 if image.mode == "F" else 65535
    if (image.mode == "I" and image.format == "TIFF") or not (values.min() >= 0 and values.max() <= white):
        raise ValueError("its signed or 32-bit values have no agreed white: save it with 8 or 16 bits")
    grey = np.rint(values * np.float32(255 / white)).astype(np.uint8)
    grey[values == image.info.get("transparency", -1)] = 255
    return Image.fromarray(grey)


def as_image(image: Any, *, min_side: int | None = None) -> Tensor:
    """A path, encoded bytes, a PIL image, an HWC array or a CHW tensor, as uint8 `(C, H, W)`."""
    if isinstance(image, str | os.PathLike | bytes):
        return read_image(image, min_side=min_side)
    if isinstance(image, Image.Image):
        return _from_pil(ImageOps.exif_transpose(image))
    if isinstance(image, np.ndarray) and image.ndim in (2, 3):
        image = torch.from_numpy(np.atleast_3d(image).copy()).permute(2, 0, 1)
    check_images(image, (3,), "(C, H, W)")
    check_channels_first(image)
    return to_bytes(image.as_subclass(Tensor).cpu())


def as_rgb(image: Any, *, min_side: int | None = None) -> Tensor:
    """Like `as_image`, with three channels: grey is repeated and a fourth channel is transparency."""
    pixels = as_image(image, min_side=min_side)
    if len(pixels) in (2, 4):
        return _from_pil(Image.fromarray(pixels.permute(1, 2, 0).numpy()))
    if len(pixels) > 4:
        raise ValueError(f"images must be grey or RGB, got {len(pixels)} channels")
    return pixels.expand(3, -1, -1)
