"""The one way in which an image is read, for training, scoring and prediction alike."""

import functools
import io
import os
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image, ImageCms, TiffImagePlugin
from torch import Tensor

from mixwell import checks
from mixwell.checks import Array
from mixwell.data.formats import decode, exif_transpose_method, has_image_header, read_16_bit_rgb
from mixwell.data.transparency import WHITE, choose_background, lay_over
from mixwell.pixels import check_channels_first, check_images, to_uint8

FULL_RANGE = 65535
_SUPPORTED_SUFFIXES = (
    ".jpg .jpeg .jpe .jfif .png .apng .webp .gif .bmp .tif .tiff .avif .heic .heif .hif .ppm .pgm .pbm .pnm "
    ".jp2 .j2k .mpo"
)
# These count as images so that they are reported as unreadable, rather than silently ignored.
_UNSUPPORTED_SUFFIXES = ".jxl .svg .psd .ico .tga .exr .dcm .dng .raw .cr2 .cr3 .nef .arw .raf .orf .rw2"
_IMAGE_SUFFIXES = (*_SUPPORTED_SUFFIXES.split(), *_UNSUPPORTED_SUFFIXES.split())
_MAX_HOT_PIXEL_FRACTION = 0.01  # This share of an image may lie above white.
_WHITE_IS_ZERO = 0


class DecodeOptions(NamedTuple):
    """How stored pixel values become bytes. They belong to a data set and its models, and never to one image.

    Attributes:
        white: The 16-bit value that becomes 255.
        color_managed: Whether colour profiles and TIFF's white-is-zero tag are applied.
        adaptive_background: Whether a white drawing on a transparent ground is laid over black or grey. Otherwise all
            transparency is laid over white.
    """

    white: int = FULL_RANGE
    color_managed: bool = True
    adaptive_background: bool = True


DEFAULT_OPTIONS = DecodeOptions()


def has_image_suffix(name: str) -> bool:
    """Return whether a file name ends in the suffix of an image format."""
    return name.lower().endswith(_IMAGE_SUFFIXES)


def is_image_file(path: Path) -> bool:
    """Return whether a file is meant as an image, by its suffix or else by its first bytes."""
    return has_image_suffix(path.name) or has_image_header(path)


def read_image(
    source: str | os.PathLike[str] | bytes, *, min_side: int | None = None, white: int = FULL_RANGE
) -> Tensor:
    """Read an image exactly as mixwell does for training, scoring and prediction.

    The image is rotated upright by its EXIF orientation and converted to sRGB. Transparency is laid over white,
    unless that would hide a white drawing, which is laid over black, or over grey if it has dark parts too.

    Args:
        source: The path of an image file, or the bytes of one. The format is recognised by the content.
        min_side: If given, a JPEG may be decoded at 1/2, 1/4 or 1/8 of its size, which is faster, as long as both sides
            keep at least this many pixels.
        white: The value of a 16-bit image that becomes 255. Pass 4095 for 12-bit values.

    Returns:
        A uint8 tensor of shape `(3, H, W)`.

    Raises:
        ValueError: If the file is damaged, has an unknown format or has over 500 million pixels. The message names it.
    """
    return as_image(source, DecodeOptions(checks.integer("white", white, 1, FULL_RANGE)), min_side)


def as_image(image: Any, options: DecodeOptions = DEFAULT_OPTIONS, min_side: int | None = None) -> Tensor:
    """Return a path, encoded bytes, a PIL image, an HWC array or a CHW tensor as a uint8 `(C, H, W)` tensor."""
    if isinstance(image, str | os.PathLike | bytes | Image.Image):
        rgb, _ = read_rgb(image, options, min_side)
        return torch.from_numpy(np.array(rgb)).permute(2, 0, 1)
    pixels, _ = _convert_array(image, options)
    return pixels


def read_rgb(image: Any, options: DecodeOptions, min_side: int | None = None) -> tuple[Image.Image, int | None]:
    """Return anything that `as_image` takes as an RGB PIL image, which for a photograph saves a slow copy.

    The second result is the largest value of a 16-bit image, and None for any other image.
    """
    if isinstance(image, str | os.PathLike | bytes):
        return _read_file(image, options, min_side)
    if isinstance(image, Image.Image):
        return _convert_pil(image, options)
    pixels, peak = _convert_array(image, options)
    if len(pixels) > 4:
        raise ValueError(f"Images must be grey or RGB, got {len(pixels)} channels.")
    if len(pixels) == 1:
        pixels = pixels.expand(3, -1, -1)
    converted = Image.fromarray(pixels.permute(1, 2, 0).numpy())
    if converted.mode != "RGB":  # A second or fourth channel is transparency.
        converted, _ = _convert_pil(converted, options)
    return converted, peak


def _convert_array(image: Any, options: DecodeOptions) -> tuple[Tensor, int | None]:
    """Return an HWC array or a CHW tensor as a uint8 `(C, H, W)` tensor, and its peak if it has 16 bits."""
    peak = None
    if isinstance(image, np.ndarray) and image.ndim in (2, 3):
        if image.dtype == np.uint16:
            array, peak = _scale_to_uint8(image, options.white), _find_peak(image)
        else:
            array = image.copy()
        image = torch.from_numpy(np.atleast_3d(array)).permute(2, 0, 1)
    check_images(image, (3,), "(C, H, W)")
    check_channels_first(image)
    return to_uint8(image.as_subclass(Tensor).cpu()), peak


def _read_file(
    source: str | os.PathLike[str] | bytes, options: DecodeOptions, min_side: int | None
) -> tuple[Image.Image, int | None]:
    try:
        content = source if isinstance(source, bytes) else Path(source).read_bytes()
        image = decode(content, min_side)
        return _convert_pil(image, options, read_16_bit_rgb(content, image))
    except Exception as error:  # Pillow's decoders raise many types for a damaged file.
        name = "the image" if isinstance(source, bytes) else os.fspath(source)
        raise ValueError(f"Cannot read {name}: {getattr(error, 'strerror', None) or error}") from error


def _convert_pil(
    image: Image.Image, options: DecodeOptions, rgb_16_bit: Array | None = None
) -> tuple[Image.Image, int | None]:
    """Return an image upright, opaque and in 8-bit sRGB, and its peak if it has 16 bits."""
    transpose_method, profile = exif_transpose_method(image), image.info.get("icc_profile")
    peak = alpha = None
    if image.mode.startswith(("I", "F")):
        if "transparency" in image.info:
            alpha = Image.fromarray(np.asarray(image) != image.info["transparency"]).convert("L")
        image, peak = _scale_grey(image, options)
    elif rgb_16_bit is not None:
        peak = _find_peak(rgb_16_bit)
        if options.white != FULL_RANGE:  # Otherwise the high bytes that Pillow kept are right as they are.
            image = Image.fromarray(np.dstack([_scale_to_uint8(rgb_16_bit, options.white), np.asarray(image)[..., 3:]]))
    if image.mode == "La":  # Pillow converts premultiplied grey to no other mode.
        image = image.convert("LA")
    if image.has_transparency_data:
        image = image.convert("RGBA")
        alpha = image.getchannel("A")
    if profile and options.color_managed:
        mode = image.mode if image.mode in ("CMYK", "L") else "RGB"
        transform = _srgb_transform(profile, mode)
        if transform is not None:
            image = transform.apply(image.convert(mode))
    if alpha is not None:
        image = image.convert("RGBA")
        image.putalpha(alpha)
        image = _make_opaque(image, options)
    if image.mode != "RGB":
        image = image.convert("RGB")
    if transpose_method is not None:
        image = image.transpose(transpose_method)
    return image, peak


def _make_opaque(image: Image.Image, options: DecodeOptions) -> Image.Image:
    background = choose_background(image)
    if background != WHITE and not options.adaptive_background:
        warnings.warn(
            "An image has white strokes on a transparent ground, which this model cannot see: it was trained when all "
            "transparency was laid over white. Train a new model, or save such images on an opaque background.",
            stacklevel=1,
        )
        background = WHITE
    return lay_over(image, background)


@functools.lru_cache(maxsize=32)
def _srgb_transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """Return the conversion from a colour profile to sRGB.

    Return None for sRGB itself, and for a profile that is damaged or does not suit the mode, which viewers ignore too.
    """
    with suppress(OSError, ImageCms.PyCMSError):
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if not (source.profile.profile_description or "").startswith("sRGB"):
            # Without its cache of the last pixel, one transform can serve several threads.
            return ImageCms.buildTransform(
                source, ImageCms.createProfile("sRGB"), mode, "RGB", flags=ImageCms.Flags.NOCACHE
            )
    return None


def _scale_grey(image: Image.Image, options: DecodeOptions) -> tuple[Image.Image, int | None]:
    """Scale a 16-bit or floating-point grey image to bytes. Pillow's conversion would clip it to white."""
    values, is_float = np.asarray(image), image.mode == "F"
    if is_float and not (values.min() >= 0 and values.max() <= 1):
        raise ValueError(
            "its floating-point values are outside [0, 1], so their range is unknown. Save it with 8 or 16 bits."
        )
    if image.mode == "I" and (image.format == "TIFF" or values.min() < 0 or values.max() > FULL_RANGE):
        raise ValueError("its values are signed or have 32 bits, so their range is unknown. Save it with 8 or 16 bits.")
    grey = _scale_to_uint8(values, 1 if is_float else options.white)
    interpretation = getattr(image, "tag_v2", {}).get(TiffImagePlugin.PHOTOMETRIC_INTERPRETATION)
    if options.color_managed and interpretation == _WHITE_IS_ZERO:  # Pillow inverts only images of up to 8 bits.
        grey = 255 - grey
    return Image.fromarray(grey), None if is_float else _find_peak(values)


def _find_peak(values: Array) -> int:
    """Return the largest 16-bit value. A few stuck pixels are ignored, since they do not show the sensor's range."""
    is_stuck = values == FULL_RANGE
    if is_stuck.mean() <= _MAX_HOT_PIXEL_FRACTION:
        return int(values.max(initial=0, where=~is_stuck))
    return int(values.max())


def _scale_to_uint8(values: Array, white: int) -> Array:
    if np.mean(values > white) > _MAX_HOT_PIXEL_FRACTION:
        raise ValueError(f"its values reach {values.max()}, but white is {white} for this data set or model.")
    return np.rint(np.minimum(values, white) * np.float32(255 / white)).astype(np.uint8)
