"""The mixing images of PixMix, which are generated from a seed and cached, or read from a user's folder."""

import functools
import io
import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from mixwell.checks import Array
from mixwell.files import cache_folder, write_bytes
from mixwell.kernels.extended import BANK_PADDING, Banks
from mixwell.kernels.stages import Interleaved
from mixwell.kernels.windows import Filter
from mixwell.transforms.batch import LazyBatch

NUM_FRACTALS = 500
_SIDE = 256
_MAX_CACHED_BYTES = 256 << 20
_MAX_KEPT_IMAGES = 512  # Decoded images of up to a megabyte each.
_MAX_KEPT_PIXELS = (1 << 20) // 3
_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff", ".avif")

Source = str | int
"""A folder, or the seed of generated fractals."""


@functools.lru_cache(maxsize=2)
def list_images(source: Source) -> Sequence[bytes | Path]:
    """List the mixing images of a source.

    Args:
        source: A folder, which is searched recursively, or the seed of generated fractals.

    Returns:
        The sorted paths of the folder's images, or the JPEG bytes of each fractal.
    """
    if isinstance(source, int):
        return _generate_fractals(source)
    paths = []
    for path in Path(source).rglob("*"):
        is_hidden = any(part.startswith((".", "__")) for part in path.relative_to(source).parts)
        if not is_hidden and path.suffix.lower() in _SUFFIXES:
            paths.append(path)
    if not paths:
        raise ValueError(f"pictures must be a folder that contains images, but {source!r} has none")
    return sorted(paths)


def _generate_fractals(seed: int) -> list[bytes]:
    """Return the fractals of a seed as JPEG bytes, which are the same whether or not they were cached."""
    from mixwell.transforms.fractals import fractal

    cache_file = cache_folder() / f"fractals-1-{NUM_FRACTALS}-{seed}.npz"
    with suppress(Exception), np.load(cache_file) as stored:  # A missing or damaged cache is simply rebuilt.
        return [jpeg.tobytes() for jpeg in np.split(stored["bytes"], stored["ends"][:-1])]
    jpegs = []
    for index in range(NUM_FRACTALS):
        buffer = io.BytesIO()
        fractal(_SIDE, np.random.default_rng([seed, index])).save(buffer, "JPEG", quality=92, subsampling=0)
        jpegs.append(buffer.getvalue())
    archive = io.BytesIO()
    np.savez(archive, bytes=np.frombuffer(b"".join(jpegs), np.uint8), ends=np.cumsum([len(jpeg) for jpeg in jpegs]))
    with suppress(OSError):
        cache_file.parent.mkdir(parents=True, exist_ok=True)
        write_bytes(cache_file, archive.getvalue())
    return jpegs


def load_bank(source: Source, indices: Array, shape: tuple[int, int, int]) -> tuple[Banks, Array]:
    """Decode mixing images into a bank that the kernels can read.

    If all of the source's images fit in the cache, they are resized once. Otherwise each call resizes those it needs.

    Args:
        source: A folder, or the seed of generated fractals.
        indices: The integer indices of the images that are needed, or -1 where none is.
        shape: The `(C, H, W)` to which each image is resized and cropped.

    Returns:
        The bank of uint8 images, and the position in it of each of `indices`.
    """
    if len(list_images(source)) * math.prod(shape) <= _MAX_CACHED_BYTES:
        return _full_bank(source, shape), indices
    needed = np.unique(indices[indices >= 0])
    decode = _decode_and_keep if len(list_images(source)) <= _MAX_KEPT_IMAGES else _decode
    return _fit_into_bank(lambda index: decode(source, index, shape), needed.tolist(), shape), needed.searchsorted(
        indices
    )


@functools.lru_cache(maxsize=4)
def _full_bank(source: Source, shape: tuple[int, int, int]) -> Banks:
    return _fit_into_bank(lambda index: _decode(source, index, shape), range(len(list_images(source))), shape)


def _fit_into_bank(decode: Callable[[int], Array], indices: Sequence[int], shape: tuple[int, int, int]) -> Banks:
    """Resize `(H, W, C)` images to the `(C, H, W)` shape, and pack them into one flat array."""
    flat = np.empty(len(indices) * math.prod(shape) + BANK_PADDING, np.uint8)
    for out, index in zip(flat[:-BANK_PADDING].reshape(-1, *shape), indices, strict=True):
        batch = LazyBatch(Interleaved(decode(index)[None], shape[0]))
        batch.resize(shape[1:], Filter.BILINEAR)
        out[:] = batch.tensor().numpy()
    return Banks(bytes=flat)


_kept_images: dict[tuple[Source, int, tuple[int, int, int]], Array] = {}


def _decode_and_keep(source: Source, index: int, shape: tuple[int, int, int]) -> Array:
    image = _kept_images.get((source, index, shape))
    if image is None:
        image = _decode(source, index, shape)
        if len(_kept_images) >= _MAX_KEPT_IMAGES:
            _kept_images.clear()
        if image.shape[0] * image.shape[1] <= _MAX_KEPT_PIXELS:
            _kept_images[source, index, shape] = image
    return image


def _decode(source: Source, index: int, shape: tuple[int, int, int]) -> Array:
    """Return the centre of a mixing image as an `(H, W, C)` array, with the aspect ratio and channels of `shape`."""
    from PIL import Image

    (channels, height, width), file = shape, list_images(source)[index]
    try:
        with Image.open(io.BytesIO(file) if isinstance(file, bytes) else file) as image:
            image.draft(None, (2 * width, 2 * height))
            pixels = np.atleast_3d(np.asarray(image.convert("L" if channels == 1 else "RGB")))
    except OSError as error:
        raise ValueError(f"cannot read the mixing image {file!s}: {error}") from error
    scale = min(pixels.shape[0] / height, pixels.shape[1] / width)
    kept_height, kept_width = max(round(height * scale), 1), max(round(width * scale), 1)
    top, left = (pixels.shape[0] - kept_height) // 2, (pixels.shape[1] - kept_width) // 2
    centre = pixels[top : top + kept_height, left : left + kept_width]
    return np.ascontiguousarray(centre if channels in (1, 3) else centre[..., np.arange(channels) % 3])
