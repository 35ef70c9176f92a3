"""The one way that an image is read, for training, scoring and prediction alike."""

import functools
import io
import os
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image, ImageCms
from torch import Tensor

from mixwell import checks
from mixwell.checks import Array
from mixwell.data.formats import FORMATS, decode, deep_colour, our_limits, turn_of
from mixwell.pixels import check_channels_first, check_images, to_bytes

FULL_RANGE = 65535
_READABLE = ".jpg .jpeg .jpe .jfif .png .apng .webp .gif .bmp .tif .tiff .avif .heic .heif .hif .ppm .pgm .pbm .pnm"
_UNREADABLE = ".jxl .svg .psd .ico .tga .exr .dcm .dng .raw .cr2 .cr3 .nef .arw .raf .orf .rw2"
_SUFFIXES = tuple(f"{_READABLE} .jp2 .j2k .mpo {_UNREADABLE}".split())  # The second kind is reported, not passed over.
_HOT_PIXELS = 0.01  # The share of an image that may lie above white.


class DecodeOptions(NamedTuple):
    """How stored values become bytes. It belongs to a data set and to the models trained on it, never to one image.

    `white` is the 16-bit value that becomes 255. `color_managed` honours colour profiles and TIFF's white-is-zero.
    """

    white: int = FULL_RANGE
    color_managed: bool = True


DEFAULT_OPTIONS = DecodeOptions()


class Pixels(NamedTuple):
    """uint8 `(C, H, W)`, and the largest value that the image held if it had 16 bits."""

    values: Tensor
    peak: int | None = None


def has_image_suffix(name: str) -> bool:
    """Whether a name ends as pictures' do."""
    return name.lower().endswith(_SUFFIXES)


def is_image_file(path: Path) -> bool:
    """Whether a file is meant as a picture, by its suffix or else by its first bytes."""
    if has_image_suffix(path.name):
        return True
    with suppress(OSError, ValueError), our_limits(), Image.open(path, formats=FORMATS):
        return True
    return False


def read_image(
    source: str | os.PathLike[str] | bytes, *, min_side: int | None = None, white: int = FULL_RANGE
) -> Tensor:
    """A file, or its bytes, as uint8 `(3, H, W)`: upright, in sRGB, with any transparency laid over white.

    With `min_side`, a JPEG may be decoded at 1/2, 1/4 or 1/8 of its size, but no smaller than that. In a 16-bit image
    `white` becomes 255: pass 4095 for 12-bit values.
    Raises `ValueError`, naming the file, if it is damaged, of an unknown format, or over 500 million pixels.
    """
    return as_image(source, DecodeOptions(checks.integer("white", white, 1, FULL_RANGE)), min_side)


def read_pixels(image: Any, reading: DecodeOptions = DEFAULT_OPTIONS, min_side: int | None = None) -> Pixels:
    """A path, encoded bytes, a PIL image, an HWC array or a CHW tensor."""
    if isinstance(image, str | os.PathLike | bytes | Image.Image):
        rgb, largest = read_rgb(image, reading, min_side)
        return Pixels(torch.from_numpy(np.array(rgb)).permute(2, 0, 1), largest)
    if isinstance(image, np.ndarray) and image.ndim in (2, 3):
        deep = image.dtype == np.uint16
        array, peak = (_scaled(image, reading.white), _peak(image)) if deep else (image.copy(), None)
        return Pixels(read_pixels(torch.from_numpy(np.atleast_3d(array)).permute(2, 0, 1)).values, peak)
    check_images(image, (3,), "(C, H, W)")
    check_channels_first(image)
    return Pixels(to_bytes(image.as_subclass(Tensor).cpu()))


def read_rgb(image: Any, reading: DecodeOptions, min_side: int | None = None) -> tuple[Image.Image, int | None]:
    """The same as an RGB PIL image, which for a photograph saves a slow copy; and its `peak`."""
    if isinstance(image, str | os.PathLike | bytes):
        return _from_file(image, min_side, reading)
    if isinstance(image, Image.Image):
        return _from_pil(image, reading)
    values, peak = read_pixels(image, reading)
    return Image.fromarray(to_rgb(values).permute(1, 2, 0).numpy()), peak


def as_image(image: Any, reading: DecodeOptions = DEFAULT_OPTIONS, min_side: int | None = None) -> Tensor:
    """Anything that `read_pixels` takes, as uint8 `(C, H, W)`."""
    return read_pixels(image, reading, min_side).values


def to_rgb(pixels: Tensor) -> Tensor:
    """With three channels: grey is repeated, and a second or fourth channel is transparency."""
    if len(pixels) in (2, 4):
        return as_image(Image.fromarray(pixels.permute(1, 2, 0).numpy()))
    if len(pixels) > 4:
        raise ValueError(f"images must be grey or RGB, got {len(pixels)} channels")
    return pixels.expand(3, -1, -1)


def _from_file(
    source: str | os.PathLike[str] | bytes, min_side: int | None, reading: DecodeOptions
) -> tuple[Image.Image, int | None]:
    try:
        content = source if isinstance(source, bytes) else Path(source).read_bytes()
        image = decode(content, min_side)
        return _from_pil(image, reading, deep_colour(content, image) if image.info["deep_colour"] else None)
    except Exception as error:  # Pillow's decoders raise many types for a damaged file.
        name = "the image" if isinstance(source, bytes) else os.fspath(source)
        raise ValueError(f"cannot read {name}: {getattr(error, 'strerror', None) or error}") from error


def _from_pil(image: Image.Image, reading: DecodeOptions, deep: Array | None = None) -> tuple[Image.Image, int | None]:
    turn, profile, peak = turn_of(image), image.info.get("icc_profile"), None
    if image.mode.startswith(("I", "F")):
        image, peak = _deep_grey(image, reading)
    elif deep is not None:
        peak = _peak(deep)
        if reading.white != FULL_RANGE:  # Otherwise Pillow's high bytes are right as they are.
            image = Image.fromarray(np.dstack([_scaled(deep, reading.white), np.asarray(image)[..., 3:]]))
    alpha = (image := image.convert("RGBA")).getchannel("A") if image.has_transparency_data else None
    if (
        profile
        and reading.color_managed
        and (transform := _to_srgb(profile, mode := {"CMYK": "CMYK", "L": "L"}.get(image.mode, "RGB")))
    ):
        image = transform.apply(image.convert(mode))
    if alpha is not None:
        image.putalpha(alpha)
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
    image = image if image.mode == "RGB" else image.convert("RGB")
    return image if turn is None else image.transpose(turn), peak


@functools.lru_cache(maxsize=32)
def _to_srgb(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """None for sRGB itself, and for a profile that is damaged or is not one for this mode, which viewers ignore too."""
    with suppress(OSError, ImageCms.PyCMSError):
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if not (source.profile.profile_description or "").startswith("sRGB"):
            # Without its cache of the last pixel, one transform may serve several threads.
            return ImageCms.buildTransform(
                source, ImageCms.createProfile("sRGB"), mode, "RGB", flags=ImageCms.Flags.NOCACHE
            )
    return None


def _deep_grey(image: Image.Image, reading: DecodeOptions) -> tuple[Image.Image, int | None]:
    """Scale 16-bit and float grey to bytes. Pillow's own conversion clips it to white."""
    values, is_float = np.asarray(image), image.mode == "F"
    if is_float and not (values.min() >= 0 and values.max() <= 1):
        raise ValueError(
            "its floating-point values are outside [0, 1], and have no agreed white: save it with 8 or 16 bits"
        )
    if image.mode == "I" and (image.format == "TIFF" or values.min() < 0 or values.max() > FULL_RANGE):
        raise ValueError("its signed or 32-bit values have no agreed white: save it with 8 or 16 bits")
    grey = _scaled(values, 1 if is_float else reading.white)
    if reading.color_managed and getattr(image, "tag_v2", {}).get(262) == 0:  # Pillow inverts only up to 8 bits.
        grey = 255 - grey
    grey[values == image.info.get("transparency", -1)] = 255
    return Image.fromarray(grey), None if is_float else _peak(values)


def _peak(values: Array) -> int:
    """A few dead or saturated pixels say nothing of a sensor's range."""
    is_stuck = values == FULL_RANGE
    return int(values.max(initial=0, where=~is_stuck) if is_stuck.mean() <= _HOT_PIXELS else values.max())


def _scaled(values: Array, white: int) -> Array:
    if np.mean(values > white) > _HOT_PIXELS:
        raise ValueError(f"its values reach {values.max()}, but white is {white} in the data that this belongs to")
    return np.rint(np.minimum(values, white) * np.float32(255 / white)).astype(np.uint8)
